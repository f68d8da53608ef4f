"""Commands that derive items from others: models, their maps and scores, and terrain."""

from __future__ import annotations

from typing import Annotated, Literal

import typer

from swath.cli import output
from swath.cli.common import Bbox, BboxCrs, Collection, Datetime, Ignore, tell, workspace

To = Annotated[str, typer.Option(metavar="NAME", help="The collection to write to.")]

train = typer.Typer(help="Train a model.", no_args_is_help=True, rich_markup_mode=None)


@train.command()
def crops(
    context: typer.Context,
    collection: Collection,
    labels: Annotated[str, typer.Option(metavar="NAME", help="The collection of labels.")],
    name: Annotated[str, typer.Option(metavar="MODEL", help="What to call the model.")],
    arch: Annotated[str | None, typer.Option(metavar="A", help="The architecture: cnn2d.")] = None,
    bbox: Bbox = None,
    bbox_crs: BboxCrs = None,
    datetime: Datetime = None,
    bands: Annotated[
        str | None, typer.Option(metavar="A,B", help="Default: all but masks.")
    ] = None,
    ignore: Ignore = None,
    season_start: Annotated[
        str | None, typer.Option(metavar="MM-DD", help="The day that each season begins.")
    ] = None,
    season_days: Annotated[int | None, typer.Option(help="Its length. Default: a year.")] = None,
    patch: Annotated[int | None, typer.Option(help="Patch side in pixels. Default: 5.")] = None,
    kernel: Annotated[int | None, typer.Option(help="Kernel side. Default: 3.")] = None,
    filters: Annotated[
        str | None,
        typer.Option(metavar="A,B", help="In the early and late layers. Default: 32,64."),
    ] = None,
    depth: Annotated[int | None, typer.Option(help="Convolution layers. Default: 5.")] = None,
    epochs: Annotated[int | None, typer.Option(help="Default: 30.")] = None,
    seed: Annotated[int | None, typer.Option(help="Default: 0.")] = None,
) -> None:
    """Learn crop or land-cover classes from a time stack and labels."""
    report = workspace(context).train("crops", **context.params)
    tell(f"model {name}", report)
    output.print_scores(report.items[0].properties)


def terrain(
    context: typer.Context,
    collection: Collection,
    to: To,
    resolution: Annotated[
        float | None, typer.Option(metavar="METRES", help="The pixel size. Default: 1.")
    ] = None,
    ground: Annotated[
        str | None, typer.Option(metavar="2,9", help="The class codes of ground. Default: 2.")
    ] = None,
    ignore: Ignore = None,
    bbox: Bbox = None,
    bbox_crs: BboxCrs = None,
    datetime: Datetime = None,
) -> None:
    """Make terrain, surface and canopy-height rasters from point clouds."""
    tell(to, workspace(context).terrain(**context.params))


def predict(
    context: typer.Context,
    model: Annotated[str, typer.Argument(metavar="MODEL")],
    collection: Collection,
    to: To,
    bbox: Bbox = None,
    bbox_crs: BboxCrs = None,
    datetime: Datetime = None,
) -> None:
    """Run a model over a collection, and print the paths of the COGs."""
    opened = workspace(context)
    report = opened.predict(**context.params)
    tell(to, report)
    for item in report.items:
        print(opened.root / item.assets["cog"]["href"])


def evaluate(
    context: typer.Context,
    maps: Annotated[str, typer.Argument(metavar="OUTPUT")],
    truth: Annotated[str, typer.Option(metavar="NAME", help="The collection of labels.")],
    bbox: Bbox = None,
    bbox_crs: BboxCrs = None,
    datetime: Datetime = None,
    ignore: Ignore = None,
    format: Annotated[Literal["table", "json"], typer.Option()] = "table",
) -> None:
    """Score a model's output against labels."""
    (item,) = (
        workspace(context)
        .evaluate(maps, truth=truth, bbox=bbox, bbox_crs=bbox_crs, datetime=datetime, ignore=ignore)
        .items
    )
    if format == "json":
        output.print_json({"item": str(item.key), **output.scores(item.properties)})
    else:
        output.print_scores(item.properties)
