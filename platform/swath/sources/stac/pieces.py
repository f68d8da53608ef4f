"""A STAC file in pieces, which any process can decode."""

from __future__ import annotations

from codecs import BOM_UTF8
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from datetime import datetime
from functools import partial
from io import SEEK_CUR, BytesIO
from itertools import chain, filterfalse
from pathlib import Path
from typing import TYPE_CHECKING, Any

import orjson
import shapely
from arro3.core import Array
from pydantic_core import from_json

from swath.jobs import SourceError
from swath_catalog.item import Json
from swath_catalog.times import rfc3339

if TYPE_CHECKING:
    import pyarrow

MOST_BYTES = 2 << 30  # of one JSON file
PARQUET = (".parquet", ".geoparquet")

_PIECE = 1 << 20  # bytes of lines
_RUN = 1 << 17  # bytes; decoded, they fit the processor's cache, which saves a third of the time
_ROWS = 100
_SIMPLE = {str, int, float}
_TOP = ("type", "stac_version", "stac_extensions", "id", "collection", "links", "assets")

Piece = Callable[[], Iterable[Iterable[Any]]]  # gives documents, in runs


def split(path: Path, label: object) -> Iterator[Piece]:
    with _reading(label):
        if path.suffix.lower() in PARQUET:
            import pyarrow.parquet

            with pyarrow.parquet.ParquetFile(path) as table:
                yield from (partial(_rows, batch) for batch in table.iter_batches(_ROWS))
            return
        if (size := path.stat().st_size) > MOST_BYTES:
            raise SourceError(label, f"It is past the limit of {MOST_BYTES >> 30} GiB. Split it.")
        with path.open("rb") as file:
            first = next((line for line in file if not line.isspace()), b"").removeprefix(BOM_UTF8)
            start = file.tell() - len(first)
            # A file has a document on each line, or is one.
            lined = first.rstrip().endswith(b"}") and first.count(b"{") == first.count(b"}")
            del first  # which may be all of it
            if not lined:
                yield partial(_whole, path, start)
            while lined and start < size:
                file.seek(_PIECE, SEEK_CUR)
                file.readline()
                end = min(file.tell(), size)
                yield partial(_lines, path, start, end)
                start = end


def decode(piece: Piece, label: object) -> Iterator[Any]:
    with _reading(label):
        yield from chain.from_iterable(piece())


def is_item(document: Any) -> bool:
    """Or else it lists items, or links to them. What is no object is an item that fails."""
    if not isinstance(document, dict):
        return True
    return "features" not in document and ("geometry" in document or "properties" in document)


@contextmanager
def _reading(label: object) -> Iterator[None]:
    try:
        yield
    except (ValueError, RecursionError, OSError) as error:
        cause = str(error).splitlines()[0]
        raise SourceError(
            label, f"It cannot be read as STAC ({cause}). Download it again."
        ) from None


def _whole(path: Path, start: int) -> Iterator[list[Any]]:
    with path.open("rb") as file:
        file.seek(start)
        found = from_json(file.read())
    yield found if isinstance(found, list) else [found]


def _lines(path: Path, start: int, end: int) -> Iterator[Iterator[Any]]:
    with path.open("rb") as file:
        file.seek(start)
        content = BytesIO(file.read(end - start))
    while lines := content.readlines(_RUN):
        yield map(_line, filterfalse(bytes.isspace, lines))


def _line(text: bytes) -> Any:
    try:
        return orjson.loads(text)
    except ValueError:  # it is the quicker, but refuses the NaN that Python writes
        return from_json(text)


def _rows(batch: pyarrow.RecordBatch) -> Iterator[Iterator[Json]]:
    # arro3 is three times as quick on nested columns, and differs from pyarrow on rarer types.
    columns = [
        (Array.from_arrow(it) if _is_json(it.type) else it).to_pylist() for it in batch.columns
    ]
    names = batch.schema.names
    yield (_item(dict(zip(names, row, strict=True))) for row in zip(*columns, strict=True))


def _is_json(kind: pyarrow.DataType) -> bool:
    from pyarrow import types

    if types.is_struct(kind) or types.is_list(kind):
        return all(_is_json(kind.field(n).type) for n in range(kind.num_fields))
    return str(kind) in ("string", "int32", "int64", "double", "bool")


def _item(row: Json) -> Json:
    """stac-geoparquet has a column for each property, and nulls for what an item lacks."""
    row = _plain(row)
    outline = row.pop("geometry", None)
    row.pop("bbox", None)
    item = {key: row.pop(key) for key in _TOP if key in row}
    shape = outline and shapely.geometry.mapping(shapely.from_wkb(outline))
    properties = {k: v for k, v in row.items() if not isinstance(v, bytes)}
    return item | {"geometry": shape, "properties": properties.pop("properties", properties)}


def _plain(value: Any) -> Any:
    kind = type(value)
    if kind is dict:
        return {
            key: inner if type(inner) in _SIMPLE else _plain(inner)
            for key, inner in value.items()
            if inner is not None
        }
    if kind is list:
        return [inner if type(inner) in _SIMPLE else _plain(inner) for inner in value]
    return rfc3339(value) if isinstance(value, datetime) else value
