"""Results on stdout, as aligned tables, JSON or CSV."""

from __future__ import annotations

import csv
import json
import math
import shutil
import sys
from collections.abc import Iterable, Sequence
from decimal import Decimal
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from swath import cells, scores
from swath_catalog.errors import SwathError

if TYPE_CHECKING:
    import duckdb

Json = dict[str, Any]

_WIDEST = 80  # characters of a table cell


def print_json(document: object) -> None:
    print(
        json.dumps(
            cells.plain(document), ensure_ascii=False, indent=2 if sys.stdout.isatty() else None
        )
    )


def print_relation(relation: duckdb.DuckDBPyRelation, format: str) -> None:
    """Geometry comes out as WKT, and JSON columns stay JSON."""
    if format == "parquet":
        _print_parquet(relation)
        return
    names, types = relation.columns, [str(kind) for kind in relation.types]
    columns = (
        f"st_astext(#{n})" if kind.startswith("GEOMETRY") else f"#{n}"
        for n, kind in enumerate(types, 1)
    )
    rows: Iterable[Sequence[Any]] = relation.project(", ".join(columns)).fetchall()
    if format == "json":
        rows = (
            [
                json.loads(v) if v and kind == "JSON" else v
                for v, kind in zip(row, types, strict=True)
            ]
            for row in rows
        )
    elif format == "table":  # also in a pipe, as a document or a shape may be of any length
        rows = ([_cut(cells.text(v)) if _is_long(v) else v for v in row] for row in rows)
    print_rows(names, rows, format)


def _print_parquet(relation: duckdb.DuckDBPyRelation) -> None:
    if sys.stdout.isatty():
        raise SwathError("Parquet is not text. Send it to a file, with `> result.parquet`.")
    with TemporaryDirectory() as folder:
        relation.write_parquet(str(path := Path(folder, "rows.parquet")), compression="zstd")
        with path.open("rb") as file:
            shutil.copyfileobj(file, sys.stdout.buffer)


def print_scores(properties: Json) -> None:
    for number, table in enumerate(it for it in scores.tables(properties) if it.brief):
        print("\n" * bool(number) + table.text)
        print_rows(table.columns, table.rows)


def print_rows(names: Sequence[str], rows: Iterable[Sequence[Any]], format: str = "table") -> None:
    if format == "json":
        keys = [
            f"{name}_{names[:n].count(name)}" if name in names[:n] else name
            for n, name in enumerate(names)
        ]
        print_json([dict(zip(keys, row, strict=True)) for row in rows])
    elif format == "csv":
        writer = csv.writer(sys.stdout, lineterminator="\n")
        writer.writerows(map(cells.for_spreadsheet, row) for row in (names, *rows))
    else:
        _print_table(names, list(rows))


def _print_table(names: Sequence[str], rows: Sequence[Sequence[Any]]) -> None:
    from rich.cells import cell_len  # Korean and Chinese characters are two columns wide

    columns = []
    for number, name in enumerate(names):
        values = [row[number] for row in rows]
        numeric = any(type(value) in (int, float, Decimal) for value in values)
        cells = [_table_cell(value) for value in (name, *_aligned(values))]
        width = max(map(cell_len, cells))
        cells.insert(1, "-" * width)
        padded = ((cell, " " * (width - cell_len(cell))) for cell in cells)
        columns.append([pad + cell if numeric else cell + pad for cell, pad in padded])
    for line in zip(*columns, strict=True):
        print("  ".join(line).rstrip())


def _aligned(values: Sequence[Any]) -> list[Any]:
    """Floats with as many decimals as the column needs, up to four, or more if all are small."""
    floats = [value for value in values if isinstance(value, float) and math.isfinite(value)]
    largest = max(map(abs, floats), default=0)
    if not floats or largest >= 1e15 or 0 < largest < 1e-3:
        return list(values)
    decimals = max(len(f"{value:.4f}".rstrip("0").partition(".")[2]) for value in floats)
    return [f"{value:.{decimals}f}" if isinstance(value, float) else value for value in values]


def _table_cell(value: Any) -> str:
    text = "".join(char if char.isprintable() else " " for char in cells.text(value))
    return _cut(text) if _is_long(text) and sys.stdout.isatty() else text


def _is_long(value: Any) -> bool:
    return len(cells.text(value)) > _WIDEST


def _cut(text: str) -> str:
    return text[: _WIDEST - 3] + "..."
