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
    context: typer.Context, pipeline: Annotated[Path, typer.Argument(metavar="PIPELINE.yaml")]
) -> None:
    """Run a pipeline file as a Prefect flow. Only what has changed is redone."""
    from swath_flows import run_pipeline

    run_pipeline(pipeline, context.obj, report=say)


def study(context: typer.Context, file: Annotated[Path, typer.Argument(metavar="FILE")]) -> None:
    """Train and score over a grid of settings, and compare the results. It resumes."""
    from swath_flows.study import load

    loaded = load(file)
    workspace = swath.open(context.obj or loaded.workspace)
    print_report(workspace.root, loaded.run(workspace, say))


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
    print(f'\nswath -w {os.path.relpath(workspace.root)} sql "{HECTARES}"\n')
    output.print_relation(workspace.sql(HECTARES), "table")
    scenes = workspace.search(
        "farm-scenes", filter="eo:cloud_cover > 5", datetime="2024-06/2024-08"
    )
    shown = [scenes[0], *workspace.search("farm-crops"), *workspace.search("farm-lidar")]
    print("\nPictures")
    for item in shown:
        print(" ", os.path.relpath(workspace.root / item.assets["preview"]["href"]))
    print("GIS files")
    for path in sorted((folder / "out").iterdir()):
        print(" ", path)
