"""The commands that this package adds to `swath`."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Annotated

import typer

import swath
from swath.cli import output
from swath.cli.common import print_report, say


def run(
    context: typer.Context,
    pipeline: Annotated[Path, typer.Argument(metavar="PIPELINE.yaml")],
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Only list what would run, and why.")
    ] = False,
) -> None:
    """Run a pipeline file as a Prefect flow. Only what has changed is redone."""
    from swath_flows import run_pipeline

    if not dry_run:
        run_pipeline(pipeline, context.obj, report=say)
        return
    from swath_flows import forecast
    from swath_flows.pipeline import load

    loaded = load(pipeline)
    if rows := forecast.of(loaded.steps, loaded.open(context.obj)):
        output.print_rows(["step", "would", "what", "because"], rows)
    else:
        say("Everything is up to date.")


def schedule(
    context: typer.Context,
    pipelines: Annotated[list[Path], typer.Argument(metavar="PIPELINE.yaml...")],
    port: Annotated[
        int, typer.Option(min=0, max=65535, help="Of the local server, without PREFECT_API_URL.")
    ] = 4200,
    pool: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Deploy to this work pool, whose workers then run it."),
    ] = None,
) -> None:
    """Run pipeline files on their schedules, until stopped."""
    from swath_flows import scheduling

    scheduling.serve(pipelines, context.obj, port=port, pool=pool, report=say)


def study(context: typer.Context, file: Annotated[Path, typer.Argument(metavar="FILE")]) -> None:
    """Train and score over a grid of settings, and compare the results. It resumes."""
    from swath_flows.study import run

    workspace, item = run(file, context.obj, say)
    print_report(workspace.root, item)


def demo(
    context: typer.Context,
    folder: Annotated[Path, typer.Argument(help="Where its files go.")] = Path("demo"),
) -> None:
    """Run the whole path on a synthetic farm landscape."""
    from swath_flows import run_pipeline
    from swath_flows.demo import HECTARES, prepare

    say(f"Generating a synthetic farm landscape in {folder}")
    pipeline = prepare(folder)
    workspace = swath.open(context.obj or os.environ.get("SWATH_WORKSPACE") or folder / "workspace")
    run_pipeline(pipeline, workspace.root, report=say)
    print(f'\nswath -w {_near(workspace.root)} sql "{HECTARES}"\n')
    output.print_relation(workspace.sql(HECTARES), "table")
    scenes = workspace.search(
        "farm-scenes", filter="eo:cloud_cover > 5", datetime="2024-06/2024-08"
    )
    shown = [scenes[0], *workspace.search("farm-crops"), *workspace.search("farm-lidar")]
    print("\nPictures")
    for item in shown:
        print(" ", _near(workspace.root / item.assets["preview"]["href"]))
    print("GIS files")
    for path in sorted(it for it in (folder / "out").iterdir() if it.suffix != ".xml"):
        print(" ", path)


def _near(place: object) -> str:
    return os.path.relpath(place) if isinstance(place, Path) else str(place)
