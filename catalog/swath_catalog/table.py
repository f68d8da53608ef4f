"""The declared schema of the catalog table, and items as its rows.

The table is append-only: a row per version of an item, and a `deleted` row when one is retired.
"""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import compress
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


@dataclass(frozen=True, slots=True)
class Rows:
    """Items in the form that is stored, which is small and quick to send to another process."""

    columns: dict[str, list[Any]]

    @classmethod
    def of(cls, items: Sequence[Item]) -> Rows:
        shapes = [item.geometry for item in items]
        edges = boxes(shapes)
        plain = "collection", "id", "kind", "fingerprint"
        return cls(
            {
                **{name: list(map(attrgetter(name), items)) for name in plain},
                **{name: [box and box[n] for box in edges] for n, name in enumerate(_BOX)},
                "datetime": [_ticks(item.datetime) for item in items],
                "end_datetime": [it.end_datetime and _ticks(it.end_datetime) for it in items],
                "geometry": shapely.to_wkb(shapes).tolist() if shapes else [],
                "place": [item.properties.get("swath:place") for item in items],
                "cloud_cover": [item.properties.get("eo:cloud_cover") for item in items],
                "properties": [_json(item.properties) for item in items],
                "assets": [_json(item.assets) for item in items],
                "nested": list(map(_lists, items)),
            }
        )

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def ids(self) -> list[str]:
        return self.columns["id"]

    @property
    def keys(self) -> list[tuple[str, str]]:
        return list(zip(self.columns["collection"], self.ids, strict=True))

    @property
    def fingerprints(self) -> list[str]:
        return self.columns["fingerprint"]

    @property
    def size(self) -> int:
        """Roughly, in bytes."""
        return sum(sum(map(len, self.columns[it])) for it in ("properties", "assets", "geometry"))

    def where(self, kept: Sequence[bool]) -> Rows:
        if all(kept):
            return self
        return Rows({name: list(compress(values, kept)) for name, values in self.columns.items()})

    def extend(self, more: Rows) -> None:
        for name, values in self.columns.items():
            values += more.columns[name]


def to_table(rows: Rows, versions: list[int], deleted: list[bool], committed: datetime) -> Table:
    """Building it in pyarrow would import pandas, which is slow."""
    columns = dict(rows.columns)
    columns.update(version=versions, deleted=deleted, committed=[_ticks(committed)] * len(rows))
    nested = _nested(columns["nested"])
    arrays = {
        name: nested[name] if name in _NESTED else _array(columns[name], str(kind))
        for name, kind in SCHEMA.items()
    }
    schema = Schema([Field(name, it.type) for name, it in arrays.items()])
    return Table.from_arrays(list(arrays.values()), schema=schema)


def _ticks(moment: datetime) -> int:
    return (moment - _EPOCH) // TICK


def _array(values: list[Any], kind: str) -> Array:
    if kind != _TIME:
        return Array(values, _ARROW[kind])
    return Array(values, DataType.int64()).cast(DataType.timestamp("us", tz="UTC"))


def _lists(item: Item) -> str:
    """What it has in the columns of lists, as JSON."""
    inputs = item.inputs and [*map(Input._asdict, item.inputs)]
    return _json([item.bands, inputs, item.watches and [*map(Watch._asdict, item.watches)]])


def _nested(lists: Sequence[str]) -> dict[str, Array]:
    """Many items have the same in all of these columns, so each distinct row is read once."""
    distinct = {text: number for number, text in enumerate(dict.fromkeys(lists))}
    columns = ", ".join(
        f"from_json_strict(own -> {number}, '{json.dumps(kind)}') as {name}"
        for number, (name, kind) in enumerate(_NESTED.items())
    )
    query = f"select {columns} from unnest(?::json[]) with ordinality t(own, n) order by n"
    table = Table.from_arrow(views.shared().cursor().sql(query, params=[list(distinct)]))
    order = Array([distinct[text] for text in lists], DataType.int64())
    return {name: table[name].combine_chunks().take(order) for name in _NESTED}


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
