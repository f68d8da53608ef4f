"""The declared schema of the catalog table, and items as its rows.

The table is append-only: a row per version of an item, and a `deleted` row when one is retired.
"""

from __future__ import annotations

import json
from collections.abc import Sequence
from datetime import UTC, datetime
from operator import attrgetter
from typing import Any

import orjson
import shapely
from arro3.core import Array, DataType, Field, Schema, Table

from swath_catalog import views
from swath_catalog.geometry import boxes
from swath_catalog.item import Input, Item, Json, Watch
from swath_catalog.times import TICK, utc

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
    "geometry": "blob",  # WKB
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


READ = (  # what `from_rows` needs
    "collection, id, kind, fingerprint, geometry, datetime, end_datetime, properties, assets, "
    "inputs, watches, version, committed"
)
_NESTED = {name: kind for name, kind in SCHEMA.items() if isinstance(kind, list)}
_ARROW = {
    "varchar": DataType.string(),
    "blob": DataType.binary(),
    "bigint": DataType.int64(),
    "double": DataType.float64(),
    "boolean": DataType.bool(),
}
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
EMPTY = f"(select unnest(from_json('[]', '{json.dumps([SCHEMA])}'), max_depth := 2))"


def to_table(versions: Sequence[tuple[Item, int, bool]], committed: datetime) -> Table:
    """Of items, each with its version and whether it is retired.

    Building it in pyarrow would import pandas, which is slow.
    """
    items = [item for item, _, _ in versions]
    shapes = [item.geometry for item in items]
    edges = boxes(shapes)
    plain = "collection", "id", "kind", "fingerprint", "datetime", "end_datetime"
    columns: dict[str, list[Any]] = {
        **{name: list(map(attrgetter(name), items)) for name in plain},
        **{name: [box and box[n] for box in edges] for n, name in enumerate(_BOX)},
        "version": [version for _, version, _ in versions],
        "committed": [committed] * len(items),
        "deleted": [deleted for _, _, deleted in versions],
        "geometry": shapely.to_wkb(shapes).tolist() if shapes else [],
        "place": [item.properties.get("swath:place") for item in items],
        "cloud_cover": [item.properties.get("eo:cloud_cover") for item in items],
        "properties": [_json(item.properties) for item in items],
        "assets": [_json(item.assets) for item in items],
    }
    nested = _nested(items)
    arrays = {
        name: nested[name].combine_chunks() if name in _NESTED else _array(columns[name], str(kind))
        for name, kind in SCHEMA.items()
    }
    schema = Schema([Field(name, it.type) for name, it in arrays.items()])
    return Table.from_arrays(list(arrays.values()), schema=schema)


def _array(values: list[Any], kind: str) -> Array:
    if kind != _TIME:
        return Array(values, _ARROW[kind])
    ticks = [it and (it - _EPOCH) // TICK for it in values]
    return Array(ticks, DataType.int64()).cast(DataType.timestamp("us", tz="UTC"))


def _nested(items: Sequence[Item]) -> Table:
    """The columns of lists. Many items have the same in all, so each distinct row is read once."""
    distinct: dict[str, int] = {}
    order = [
        distinct.setdefault(
            _json([it.bands, [*map(Input._asdict, it.inputs)], [*map(Watch._asdict, it.watches)]]),
            len(distinct),
        )
        for it in items
    ]
    columns = ", ".join(
        f"from_json_strict(own -> {number}, '{json.dumps(kind)}') as {name}"
        for number, (name, kind) in enumerate(_NESTED.items())
    )
    query = (
        f"with own as materialized (select number, {columns} "
        "from unnest(?::json[]) with ordinality t(own, number)) "
        "select own.* exclude (number) from unnest(?::json::int[]) with ordinality t(n, place) "
        "join own on number = n + 1 order by place"
    )
    rows = views.shared().cursor().sql(query, params=[list(distinct), _json(order)])
    return Table.from_arrow(rows)


def _json(value: object) -> str:
    """What is not finite becomes null."""
    return orjson.dumps(value, option=orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_NON_STR_KEYS).decode()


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
