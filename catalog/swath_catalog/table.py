"""The declared schema of the catalog table, and items as its rows.

The table is append-only: a row per version of an item, and a `deleted` row when one is retired.
"""

from __future__ import annotations

import json
from datetime import datetime

import pyarrow as pa
import shapely

from swath_catalog.geometry import bounds
from swath_catalog.item import Input, Item, Json, Watch

_TEXT = pa.string()
_TIME = pa.timestamp("us", "UTC")
_WATCH = pa.struct([("collection", _TEXT), ("place", _TEXT), ("start", _TIME), ("end", _TIME)])

SCHEMA = pa.schema(
    [
        ("collection", _TEXT),
        ("id", _TEXT),
        ("version", pa.int64()),
        ("committed", _TIME),
        ("deleted", pa.bool_()),
        ("kind", _TEXT),
        ("fingerprint", _TEXT),
        ("datetime", _TIME),
        ("end_datetime", _TIME),
        *((edge, pa.float64()) for edge in ("west", "south", "east", "north")),
        ("geometry", pa.binary()),  # WKB
        ("place", _TEXT),
        ("cloud_cover", pa.float64()),
        ("properties", _TEXT),  # JSON
        ("assets", _TEXT),  # JSON
        ("inputs", pa.list_(pa.struct([(name, _TEXT) for name in Input._fields]))),
        ("watches", pa.list_(_WATCH)),
    ]
)


def to_row(item: Item, *, version: int, committed: datetime, deleted: bool) -> Json:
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
        **dict(zip(("west", "south", "east", "north"), bounds(item.geometry), strict=True)),
        "geometry": item.geometry.wkb,
        "place": item.properties.get("swath:place"),
        "cloud_cover": item.properties.get("eo:cloud_cover"),
        "properties": json.dumps(item.properties, allow_nan=False, ensure_ascii=False),
        "assets": json.dumps(item.assets, allow_nan=False, ensure_ascii=False),
        "inputs": [source._asdict() for source in item.inputs],
        "watches": [watch._asdict() for watch in item.watches],
    }


def from_row(row: Json) -> Item:
    return Item(
        collection=row["collection"],
        id=row["id"],
        kind=row["kind"],
        fingerprint=row["fingerprint"],
        geometry=shapely.from_wkb(row["geometry"]),
        datetime=row["datetime"],
        end_datetime=row["end_datetime"],
        properties=json.loads(row["properties"]),
        assets=json.loads(row["assets"]),
        inputs=tuple(Input(**source) for source in row["inputs"]),
        watches=tuple(Watch(**watch) for watch in row["watches"]),
        version=row["version"],
        committed=row["committed"],
    )
