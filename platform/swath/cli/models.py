"""Commands that derive items from others: models' outputs and scores, and terrain."""

from __future__ import annotations

from collections import Counter
from typing import Annotated, Literal

import typer

from swath import scores
from swath.cli import output
from swath.cli.common import (
    Bands,
    Bbox,
    BboxCrs,
    Classes,
    Collection,
    Datetime,
    Ignore,
    Sar,
    print_report,
    say,
    tell,
    workspace,
)

To = Annotated[str, typer.Option(metavar="NAME", help="The collection to write to.")]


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
    sar: Sar = None,
    bbox: Bbox = None,
    bbox_crs: BboxCrs = None,
    datetime: Datetime = None,
    days: Annotated[
        int | None, typer.Option(help="Restoration: how far each way references are sought.")
    ] = None,
    trust_mask: Annotated[
        bool, typer.Option("--trust-mask", help="Restoration: fill only what the mask flags.")
    ] = False,
) -> None:
    """Run a model over a collection, and print its COG or COPC files, or its labels."""
    opened = workspace(context)
    report = opened.predict(**context.params)
    tell(to, report)
    if labels := Counter(
        it.properties["swath:label"] for it in report.items if it.kind == "diagnosis"
    ):
        output.print_rows(["label", "photos"], labels.most_common())
        return
    for item in report.items:
        print(opened.root / (item.assets.get("cog") or item.assets["copc"])["href"])


def evaluate(
    context: typer.Context,
    maps: Annotated[str, typer.Argument(metavar="OUTPUT")],
    truth: Annotated[str, typer.Option(metavar="NAME", help="The labels, or the clear scenes.")],
    bbox: Bbox = None,
    bbox_crs: BboxCrs = None,
    datetime: Datetime = None,
    ignore: Ignore = None,
    classes: Classes = None,
    probability_sample: Annotated[
        bool,
        typer.Option("--probability-sample", help="The labelled pixels were drawn at random."),
    ] = False,
    format: Annotated[Literal["table", "json"], typer.Option()] = "table",
) -> None:
    """Score a model's output against labels, or against clear scenes."""
    opened = workspace(context)
    settings = {key: it for key, it in context.params.items() if key not in ("maps", "format")}
    (item,) = (done := opened.evaluate(maps, **settings)).items
    for note in done.notes:
        say(note)
    if format == "json":
        report = str(opened.root / item.assets["report"]["href"])
        output.print_json(
            {"item": str(item.key), "report": report, **scores.summary(item.properties)}
        )
    else:
        print_report(opened.root, item)


def parcels(
    context: typer.Context,
    maps: Annotated[str, typer.Argument(metavar="MAPS")],
    parcels: Annotated[str, typer.Option(metavar="NAME", help="The collection of polygons.")],
    to: To,
    bbox: Bbox = None,
    bbox_crs: BboxCrs = None,
    datetime: Datetime = None,
) -> None:
    """Give each parcel the class that the maps give most of it."""
    opened = workspace(context)
    tell(to, report := opened.parcels(**context.params))
    for item in report.items:
        print(opened.root / item.assets["features"]["href"])


def zonal(
    context: typer.Context,
    collection: Collection,
    zones: Annotated[str, typer.Option(metavar="NAME", help="The collection of polygons.")],
    to: To,
    bands: Bands = None,
    bbox: Bbox = None,
    bbox_crs: BboxCrs = None,
    datetime: Datetime = None,
) -> None:
    """Measure each band, and NDVI, in each polygon on each day, for the view zonal_stats."""
    tell(to, workspace(context).zonal(**context.params))
