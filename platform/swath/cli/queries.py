"""Commands that read the catalog."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from swath.cli import output
from swath.cli.common import Bbox, BboxCrs, Datetime, Filter, say, workspace
from swath_catalog.errors import SwathError

if TYPE_CHECKING:
    from swath_catalog.item import Item

Format = Annotated[Literal["table", "json", "csv"], typer.Option()]
AsOf = Annotated[
    str | None, typer.Option(metavar="TIME", help="The catalog as it was then, in UTC.")
]


def search(
    context: typer.Context,
    collection: Annotated[
        str | None, typer.Option("--collection", "-c", metavar="NAME", help="Default: all.")
    ] = None,
    bbox: Bbox = None,
    bbox_crs: BboxCrs = None,
    datetime: Datetime = None,
    filter: Filter = None,
    intersects: Annotated[
        str | None,
        typer.Option(metavar="SHAPE", help="WKT, GeoJSON or a file of either, in degrees."),
    ] = None,
    as_of: AsOf = None,
    format: Format = "table",
) -> None:
    """Find items by place, time and properties."""
    opened = workspace(context)
    if intersects and not intersects.rstrip().endswith((")", "}")):
        intersects = Path(intersects).read_text("utf-8-sig", errors="replace")
    items = opened.search(
        collection,
        bbox=bbox,
        bbox_crs=bbox_crs,
        datetime=datetime,
        filter=filter,
        intersects=intersects,
        as_of=as_of,
    )
    if format == "json":
        from swath_catalog import stac

        output.print_json(stac.item_collection(items, opened.root))
    else:
        _print_items(items, format)


def sql(
    context: typer.Context,
    query: Annotated[str, typer.Argument(metavar="QUERY")],
    as_of: AsOf = None,
    format: Annotated[Literal["table", "json", "csv", "parquet"], typer.Option()] = "table",
) -> None:
    """Query the views items, lineage, class_stats, metrics, history and failures with DuckDB."""
    import duckdb

    relation = workspace(context).sql(query, as_of=as_of)
    try:
        output.print_relation(relation, format)
    except duckdb.Error as error:
        raise SwathError(str(error)) from None


def show(
    context: typer.Context,
    name: Annotated[str | None, typer.Argument(metavar="[COLLECTION[/ITEM]]")] = None,
    format: Annotated[Literal["table", "json"], typer.Option(help="json is STAC.")] = "table",
) -> None:
    """Summarise the workspace, a collection or an item."""
    from swath.cli import summaries

    opened = workspace(context)
    name = name and name.rstrip("/")
    document = opened.show(name)
    if format == "json":
        output.print_json(document)
    elif not name:
        summaries.print_collections(document["collections"])
    elif "/" in name:
        summaries.print_item(document)
    else:
        summaries.print_collection(document)
        items = opened.search(name)
        if len(items) == 1:
            summaries.print_item(opened.show(str(items[0].key)))
        else:
            _print_items(items[:20], "table")
            if items[20:]:
                print(f"... and {len(items) - 20} more: swath search -c {name}")


def serve(
    context: typer.Context,
    port: Annotated[int, typer.Option(min=0, max=65535)] = 8000,
    host: Annotated[str, typer.Option(help="Any but loopback needs SWATH_TOKEN.")] = "127.0.0.1",
    cache: Annotated[
        float, typer.Option(metavar="GB", min=0, help="Room for the COGs and COPCs that it makes.")
    ] = 20,
) -> None:
    """Serve a STAC API, map tiles and a page, until stopped."""
    from swath.serve import app

    app.run(workspace(context).catalog, host, port, cache, say)


def _print_items(items: list[Item], format: str) -> None:
    from swath_catalog.times import rfc3339

    rows: list[tuple[object, ...]] = [
        (
            i.collection,
            i.id,
            i.kind,
            rfc3339(i.datetime),
            i.properties.get("eo:cloud_cover"),
            i.stale,
            i.properties.get("title"),
        )
        for i in items
    ]
    names = ["collection", "id", "kind", "datetime", "cloud_cover", "stale", "title"]
    end = None if any(row[-1] for row in rows) else -1
    output.print_rows(names[:end], [row[:end] for row in rows], format)
