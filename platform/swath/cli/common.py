"""Options that several commands share, so that they are spelled alike."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Annotated

import typer

import swath
from swath.cli import output

if TYPE_CHECKING:
    from swath.jobs import Report
    from swath.workspace import Workspace
    from swath_catalog.item import Item
    from swath_catalog.places import Place

Collection = Annotated[
    str, typer.Option("--collection", "-c", metavar="NAME", help="The collection.")
]
Bbox = Annotated[
    str | None, typer.Option(metavar="W,S,E,N", help="Only inside this box, in degrees.")
]
BboxCrs = Annotated[
    str | None, typer.Option(metavar="CRS", help="The CRS of --bbox, if it is not in degrees.")
]
Datetime = Annotated[
    str | None,
    typer.Option(metavar="A/B", help="Only this period: 2019, 2019-04/2019-09, 2019-04-15/.."),
]
Filter = Annotated[str | None, typer.Option(metavar="CQL2", help='Such as "eo:cloud_cover < 20".')]
Bands = Annotated[str | None, typer.Option(metavar="A,B", help="Only these bands.")]
Ignore = Annotated[str | None, typer.Option(metavar="1,9", help="Class codes to leave out.")]
Sar = Annotated[str | None, typer.Option(metavar="NAME", help="The collection of SAR scenes.")]
Classes = Annotated[
    str | None,
    typer.Option(metavar="FILE", help="For clouds: classes and their codes, or asprs or rural."),
]


def workspace(context: typer.Context) -> Workspace:
    return swath.open(context.obj)


def say(message: str) -> None:
    print(message, file=sys.stderr)


def print_report(root: Place, item: Item) -> None:
    output.print_scores(item.properties)
    pictures = [asset for asset in item.assets.values() if "overview" in asset["roles"]]
    for asset in [item.assets["report"]] if "report" in item.assets else pictures:
        say(f"{asset.get('title', 'Report')}: {root / asset['href']}")


def tell(subject: str, report: Report) -> None:
    for note in report.notes:
        say(note)
    say(f"{subject}: {report}")
