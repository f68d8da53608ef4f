"""Photos, diagnoses or zonal statistics as one table: CSV, Parquet or GeoPackage."""

from __future__ import annotations

import csv
import json
from collections.abc import Iterable, Sequence
from itertools import chain
from pathlib import Path

import pyarrow as pa
import shapely

from swath import cells
from swath.export import vector
from swath.store.features import BATCH, GEOMETRY
from swath.store.grids import LONLAT
from swath_catalog import places, views
from swath_catalog.item import Item, Json
from swath_catalog.places import Place

PHOTOS, STATISTICS = ("photo", "diagnosis"), "table"
KINDS = (*PHOTOS, STATISTICS)
_FIXED = {
    **{"id": pa.string(), "title": pa.string(), "datetime": pa.timestamp("ms", "UTC")},
    **{"longitude": pa.float64(), "latitude": pa.float64(), "label": pa.string()},
    **{"confidence": pa.float64(), "uncertain": pa.bool_(), "reason": pa.string()},
    **{"subset": pa.string(), "model": pa.string()},
}
_MARK = "swath_export"  # the last column of a CSV file, filled in its first row
_CHANCE = "p_"  # before the name of a class
_ENCODING = "utf-8-sig"  # by whose mark Excel knows it
_POINTS = {"encoding": "WKB", "geometry_types": ["Point"]}  # in degrees, as it names no CRS
_GEO = {"version": "1.1.0", "primary_column": GEOMETRY, "columns": {GEOMETRY: _POINTS}}


def _table(items: Sequence[Item]) -> pa.Table:
    rows = list(map(_row, items))
    chances = dict.fromkeys((key for row in rows for key in row if key not in _FIXED), pa.float64())
    return pa.Table.from_pylist(rows, pa.schema(_FIXED | chances))


def _row(item: Item) -> Json:
    fields = item.properties
    return {
        **{name: fields.get(f"swath:{name}") for name in _FIXED},
        **{"id": item.id, "title": fields["title"], "datetime": item.datetime},
        **(
            {}
            if item.geometry.is_empty
            else {"longitude": item.geometry.x, "latitude": item.geometry.y}
        ),
        **{_CHANCE + name: it for name, it in fields.get("swath:probabilities", {}).items()},
    }


def write(root: Place, items: Sequence[Item], path: Path, mark: str) -> None:
    suffix = path.suffix.lower()
    plain = _csv if suffix == ".csv" else vector.parquet
    if items[0].kind == STATISTICS:
        files = [str(places.local(root / item.assets["table"]["href"])) for item in items]
        with views.connect() as connection:  # the columns of `zonal_stats`
            rows = connection.sql(f"from {views.parquet(files, union=True)}").to_arrow_reader(BATCH)
            plain(rows.schema, rows, path, mark)
        return
    table = _table(items)
    if suffix != ".csv":
        points = [None if it.geometry.is_empty else shapely.to_wkb(it.geometry) for it in items]
        table = table.append_column(GEOMETRY, pa.array(points, pa.binary()))
    batches = iter(table.to_batches())
    if suffix == ".gpkg":
        vector.geopackage(items[0].kind, ["Point"], LONLAT, table.schema, batches, path, mark)
    else:
        plain(table.schema.with_metadata({"geo": json.dumps(_GEO)}), batches, path, mark)


def _csv(schema: pa.Schema, batches: Iterable[pa.RecordBatch], path: Path, mark: str) -> None:
    rows = (row.values() for batch in batches for row in batch.to_pylist())
    first = [*next(rows, [None] * len(schema)), mark]
    lines = chain([[*schema.names, _MARK], first], ([*row, None] for row in rows))
    with path.open("w", encoding=_ENCODING, newline="") as file:
        csv.writer(file).writerows(map(cells.for_spreadsheet, line) for line in lines)


def mark_of(path: Path) -> str | None:
    """What `write` marked a CSV file with, or None if it is not Swath's."""
    with path.open(encoding=_ENCODING, errors="replace", newline="") as file:
        try:
            return next(csv.DictReader(file), {}).get(_MARK) or None
        except csv.Error:
            return None
