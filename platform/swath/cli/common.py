"""Options that several commands share, so that they are spelled alike."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Annotated

import typer

import swath

if TYPE_CHECKING:
    from swath.jobs import Report
    from swath.workspace import Workspace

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
Ignore = Annotated[str | None, typer.Option(metavar="1,9", help="Class codes to leave out.")]


def workspace(context: typer.Context) -> Workspace:
    return swath.open(context.obj)


def say(message: str) -> None:
    print(message, file=sys.stderr)


def tell(subject: str, report: Report) -> None:
    for note in report.notes:
        say(note)
    say(f"{subject}: {report}")
