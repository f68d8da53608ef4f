"""The declared schema of the catalog table, and items as its rows.

The table is append-only: a row per version of an item, and a `deleted` row when one is retired.
"""

from __future__ import annotations

import json
from collections.abc import Sequence
from datetime import datetime

import duckdb
import orjson
import shapely

from swath_catalog import views
from swath_catalog.geometry import bounds
from swath_catalog.item import Input, Item, Json, Watch
from swath_catalog.times import utc

_TIME = "timestamptz"
_BOX = dict.fromkeys(("west", "south", "east", "north"), "double")
SCHEMA = {
    "collection": "varchar",
    "id": "varchar",
    "version": "bigint",
    "committed": _TIME,
    "deleted": "boolean",
    "kind": "varchar",
    "fingerprint": "varchar",
    "datetime": _TIME,
    "end_datetime": _TIME,
    **_BOX,
    "geometry": "varchar",  # hex on the way in; the column holds WKB
    "place": "varchar",
    "bands": ["varchar"],
    "cloud_cover": "double",
    "properties": "varchar",  # JSON
    "assets": "varchar",  # JSON
    "inputs": [dict.fromkeys(Input._fields, "varchar")],
    "watches": [
        {
            "collection": "varchar",
            "bands": ["varchar"],
            "places": ["varchar"],
            **_BOX,
            "start": _TIME,
            "end": _TIME,
        }
    ],
}


def relation(rows: Sequence[Json]) -> duckdb.DuckDBPyRelation:
    """Rows in the declared types. Building them in pyarrow would import pandas, which is slow."""
    return views.shared().cursor().sql(query("?"), params=[json.dumps(rows, default=str)])


def query(rows: str) -> str:
    """Turns an SQL value, which is a JSON array, into rows."""
    return (
        "select * replace (from_hex(geometry) as geometry) "
        f"from (select unnest(from_json_strict({rows}, '{json.dumps([SCHEMA])}'), max_depth := 2))"
    )


def to_row(item: Item, *, version: int, committed: datetime, deleted: bool) -> Json:
    box = [None] * 4 if item.geometry.is_empty else bounds(item.geometry)
    return {
        "collection": item.collection,
        "id": item.id,
        "version": version,
        "committed": committed,
        "deleted": deleted,
        "kind": item.kind,
        "fingerprint": item.fingerprint,
        "datetime": item.datetime,
        "end_datetime": item.end_datetime,
        **dict(zip(_BOX, box, strict=True)),
        "geometry": item.geometry.wkb_hex,
        "place": item.properties.get("swath:place"),
        "bands": item.bands,
        "cloud_cover": item.properties.get("eo:cloud_cover"),
        "properties": json.dumps(item.properties, allow_nan=False, ensure_ascii=False),
        "assets": json.dumps(item.assets, allow_nan=False, ensure_ascii=False),
        "inputs": [source._asdict() for source in item.inputs],
        "watches": [watch._asdict() for watch in item.watches],
    }


def from_rows(rows: Sequence[Json]) -> list[Item]:
    shapes = shapely.from_wkb([row["geometry"] for row in rows])
    return [
        Item(
            collection=row["collection"],
            id=row["id"],
            kind=row["kind"],
            fingerprint=row["fingerprint"],
            geometry=shape,
            datetime=utc(row["datetime"]),
            end_datetime=row["end_datetime"] and utc(row["end_datetime"]),
            properties=orjson.loads(row["properties"]),
            assets=orjson.loads(row["assets"]),
            inputs=tuple(Input(**source) for source in row["inputs"]),
            watches=tuple(Watch(**watch) for watch in row["watches"]),
            version=row["version"],
            committed=utc(row["committed"]),
        )
        for row, shape in zip(rows, shapes, strict=True)
    ]
