"""A collection's items as stac-geoparquet 1.1."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
import shapely

from swath.export.seals import MARK
from swath.store.features import BBOX, EDGES, GEOMETRY
from swath_catalog import stac
from swath_catalog.item import Item, Json
from swath_catalog.places import Place

_TIMES = ("datetime", "start_datetime", "end_datetime", "updated")
_PLAIN = {bool: pa.bool_(), int: pa.int64(), float: pa.float64(), str: pa.string()}
_NOT_FINITE = ("nan", "inf", "-inf")  # as STAC spells such a nodata value

_Column = tuple[pa.DataType, Callable[[Any], Any]]


def write(root: Place, items: Sequence[Item], collection: Json, path: Path, mark: str) -> None:
    rows = stac.item_documents(items, root)
    for row in rows:
        row |= {key: it for key, it in row.pop("properties").items() if key not in row}
    shapes = [None if item.geometry.is_empty else item.geometry for item in items]
    boxes = [dict(zip(EDGES, row[BBOX], strict=True)) if BBOX in row else None for row in rows]
    columns = {
        GEOMETRY: pa.array(shapely.to_wkb(shapely.orient_polygons(shapes)), pa.binary()),
        BBOX: pa.array(boxes, pa.struct(dict.fromkeys(EDGES, pa.float64()))),
    }
    for name in dict.fromkeys(key for row in rows for key in row if key not in columns):
        values = [row.get(name) for row in rows]
        timed = pa.timestamp("us", "UTC"), datetime.fromisoformat
        kind, convert = timed if name in _TIMES else _column(values)
        columns[name] = pa.array([None if it is None else convert(it) for it in values], kind)
    covering = {"bbox": {edge: [BBOX, edge] for edge in EDGES}}
    column = {"encoding": "WKB", "geometry_types": [], "covering": covering}
    metadata = {
        "geo": {"version": "1.1.0", "primary_column": GEOMETRY, "columns": {GEOMETRY: column}},
        "stac-geoparquet": {"version": "1.1.0", "collections": {collection["id"]: collection}},
    }
    described = {key: json.dumps(value) for key, value in metadata.items()} | {MARK: mark}
    pq.write_table(pa.table(columns, metadata=described), path, 20_000, compression="zstd")


def _column(values: Sequence[Any]) -> _Column:
    """A type that holds all these values. Where they differ in kind, they become JSON text."""
    present = [it for it in values if it is not None]
    kinds = set(map(type, present))
    if kinds == {dict} and (keys := dict.fromkeys(key for it in present for key in it)):
        fields = {key: _column([it.get(key) for it in present]) for key in keys}
        return pa.struct({key: kind for key, (kind, _) in fields.items()}), lambda value: {
            key: fields[key][1](it) for key, it in value.items() if it is not None
        }
    if kinds == {dict}:  # Parquet has no struct without fields
        return pa.struct({"none": pa.bool_()}), dict
    if kinds == {list}:
        kind, convert = _column([inner for it in present for inner in it])
        return pa.list_(kind), lambda value: [None if it is None else convert(it) for it in value]
    if len(kinds) == 1 and (kinds != {int} or max(map(abs, present)) < 2**63):
        return _PLAIN[type(present[0])], lambda value: value
    if kinds and all(type(it) in (int, float) or it in _NOT_FINITE for it in present):
        return pa.float64(), float
    return pa.string(), lambda value: value if isinstance(value, str) else json.dumps(value)
