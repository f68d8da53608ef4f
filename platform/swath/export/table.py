"""Photos and diagnoses as one table, with a row for each: GeoPackage or CSV."""

from __future__ import annotations

import csv
from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa
import shapely

from swath import cells
from swath.export import vector
from swath.store.features import GEOMETRY
from swath.store.grids import LONLAT
from swath_catalog.item import Item, Json

KINDS = ("photo", "diagnosis")
_FIXED = {
    **{"id": pa.string(), "title": pa.string(), "datetime": pa.timestamp("ms", "UTC")},
    **{"longitude": pa.float64(), "latitude": pa.float64(), "label": pa.string()},
    **{"confidence": pa.float64(), "uncertain": pa.bool_(), "reason": pa.string()},
    **{"subset": pa.string(), "model": pa.string()},
}
_MARK = "swath_export"  # the last column of a CSV file, filled in its first row
_CHANCE = "p_"  # before the name of a class
_ENCODING = "utf-8-sig"  # by whose mark Excel knows it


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


def write(items: Sequence[Item], path: Path, mark: str) -> None:
    table = _table(items)
    if path.suffix.lower() == ".csv":
        table = table.append_column(_MARK, [[mark, *[None] * (len(table) - 1)]])
        rows = [table.column_names, *(row.values() for row in table.to_pylist())]
        with path.open("w", encoding=_ENCODING, newline="") as file:
            csv.writer(file).writerows(map(cells.for_spreadsheet, row) for row in rows)
        return
    places = [None if item.geometry.is_empty else shapely.to_wkb(item.geometry) for item in items]
    table = table.append_column(GEOMETRY, pa.array(places, pa.binary()))
    batches = iter(table.to_batches())
    vector.geopackage(items[0].kind, ["Point"], LONLAT, table.schema, batches, path, mark)


def mark_of(path: Path) -> str | None:
    """What `write` marked a CSV file with, or None if it is not Swath's."""
    with path.open(encoding=_ENCODING, errors="replace", newline="") as file:
        try:
            return next(csv.DictReader(file), {}).get(_MARK) or None
        except csv.Error:
            return None
