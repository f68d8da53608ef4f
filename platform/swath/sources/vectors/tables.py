"""Each format as tables of features that are read in batches."""

from __future__ import annotations

import re
import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pyogrio
import pyproj
import shapely
from pyogrio.errors import DataLayerError, DataSourceError

from swath.sources.files import beside
from swath.sources.vectors import GEOJSON, PARQUET, TEXT, columns, text, values
from swath.store.features import BATCH
from swath.store.grids import Array
from swath.store.threads import quietly
from swath_catalog.errors import SwathError

_SIGNATURES = {".gpkg": b"SQLite format 3", ".shp": b"\0\0\x27\x0a", ".fgb": b"fgb"}
# dBASE language bytes that software writes whatever the text is: none, and two for "ANSI".
_NO_LANGUAGE = (0, 0x03, 0x57)
_NO_FIX = (-999, -9999, -99999)  # what tables have in place of a missing coordinate
_GEOMETRY = re.compile(rb'"geometry"\s*:\s*\{\s*"(?:type|coordinates)"')
_UNREADABLE = (
    *(DataSourceError, DataLayerError, pa.ArrowException, shapely.errors.ShapelyError),
    *(OSError, ValueError, struct.error),
)

Batches = Iterator[tuple[pa.RecordBatch, Array]]  # attributes, and geometries or None


@dataclass(frozen=True, slots=True)
class Table:
    layer: str | None  # where the format has several
    schema: pa.Schema  # of the attributes
    read: Callable[[], Batches]
    crs: Any = None  # as the file declares it
    degrees: bool = False  # whether it is in longitude and latitude by custom, if it declares none
    count: int = 0  # where the header tells
    wgs84: bool = False  # whether its format says that undeclared degrees are WGS 84


def parts(path: Path) -> list[Path]:
    """The file, and those beside it that change what it means."""
    suffix = path.suffix.lower()
    others = {".shp": (".shx", ".dbf", ".prj", ".cpg"), ".csv": (".prj",)}.get(suffix, ())
    if (log := path.with_name(f"{path.name}-wal")).is_file() and log.stat().st_size:
        raise SwathError(f"Some of its edits are still in {log.name}. Close it in your GIS first.")
    return [path, *filter(None, (beside(path, other) for other in others))]


@contextmanager
def reading() -> Iterator[None]:
    """Give the libraries' errors as one message."""
    try:
        yield
    except UnicodeError:
        raise SwathError(text.NOT_UTF8) from None
    except _UNREADABLE as error:
        cause = str(error).partition("\n")[0].partition("; It might help")[0].rstrip(". ")
        raise SwathError(f"It cannot be read: {cause}. Export or copy it again.") from None


def open_all(path: Path) -> list[Table]:
    suffix = path.suffix.lower()
    if suffix in TEXT:
        return [_text(path)]
    return [_parquet(path)] if suffix in PARQUET else _gdal(path, suffix)


def _text(path: Path) -> Table:
    header = text.header(path)
    schema = pa.schema([(name, pa.string()) for name in unique(header.names)])

    def batches() -> Iterator[pa.RecordBatch]:
        rows = text.rows(path, header)
        # Rows of WKT are long, and Python holds each cell several times over.
        while some := list(islice(rows, BATCH // 4)):
            cells = ([cell or None for cell in column] for column in zip(*some, strict=True))
            yield pa.record_batch(list(cells), schema=schema)

    prj = beside(path, ".prj") if path.suffix.lower() == ".csv" else None
    return _placed(schema, batches, prj and prj.read_text(errors="replace"))


def _placed(schema: pa.Schema, batches: Callable[[], Iterator[pa.RecordBatch]], crs: Any) -> Table:
    """A plain table, with coordinates or WKT among its columns."""
    if not (place := columns.place(schema.names)):
        raise SwathError("It has no geometry. Give it the columns longitude and latitude, or wkt.")
    kept = [name for name in schema.names if (name,) != place.names]

    def read() -> Batches:
        for batch in batches():
            if len(place.names) == 1:
                yield batch.select(kept), values.shapes(batch[place.names[0]])
                continue
            x, y = (values.numbers(batch[name], name, place.degrees) for name in place.names)
            known = np.isfinite(x + y) & ((x != 0) | (y != 0))  # 0, 0 is a receiver with no fix
            blank = np.isin([x, y], _NO_FIX)
            known &= ~(blank.any(axis=0) if place.degrees else blank.all(axis=0))
            points = np.full(len(batch), None)
            points[known] = shapely.points(x[known], y[known])
            yield batch, points

    return Table(None, pa.schema(map(schema.field, kept)), read, crs, place.degrees)


def _parquet(path: Path) -> Table:
    with pq.ParquetFile(path) as file:
        schema, count = file.schema_arrow, file.metadata.num_rows
        found = columns.parquet_geometry(file)

    def batches() -> Iterator[pa.RecordBatch]:
        with pq.ParquetFile(path) as file:
            yield from file.iter_batches(BATCH)

    if not found or found[0] not in schema.names:
        return _placed(schema, batches, None)
    name, described = found
    covering = described.get("covering", {}).get("bbox", {}).get("xmin", [None])[0]
    kept = [other for other in schema.names if other not in (name, covering)]
    encoding = described.get("encoding", "WKB").upper()

    def read() -> Batches:
        for batch in batches():
            decode = values.shapes if encoding == "WKB" else partial(_geoarrow, encoding)
            yield batch.select(kept), decode(batch[name])

    crs = described.get("crs", "OGC:CRS84")
    return Table(None, pa.schema(map(schema.field, kept)), read, crs, count=count)


def _geoarrow(kind: str, column: pa.Array) -> Array:
    nested = column.drop_null()
    offsets: list[Array] = []
    while not pa.types.is_struct(nested.type):
        offsets.insert(0, nested.offsets.to_numpy() - nested.offsets[0].as_py())
        nested = nested.flatten()
    points = np.column_stack([nested.field(axis).to_numpy() for axis in "xy"])
    shapes = np.full(len(column), None)
    shapes[np.asarray(column.is_valid())] = shapely.from_ragged_array(
        shapely.GeometryType[kind], points, offsets or None
    )
    return shapes


def _gdal(path: Path, suffix: str) -> list[Table]:
    with path.open("rb") as file:
        head = file.read(text.SAMPLE)
    # GDAL goes by content, and some of its formats name other files to read.
    if not head.startswith(_SIGNATURES.get(suffix, b"")):
        raise SwathError(f"It is damaged, or not a {suffix} file. Export or copy it again.")
    name, keywords = _gdal_name(path), {}
    if suffix in GEOJSON:
        lines = re.search(rb"\x1e|\}\s*\n\s*\{", head) or suffix not in (".geojson", ".json")
        lines = lines and not re.search(rb'"features"\s*:\s*\[', head)
        name = f"GeoJSON{'Seq' * bool(lines)}:{path.absolute()}"
        keywords = {} if lines else {"DATE_AS_STRING": "YES"}
    elif suffix == ".shp":
        keywords = _shapefile_encoding(path, head)
    layers: list[str | None] = [None]
    if suffix == ".gpkg":
        with quietly():
            layers = [layer for layer, kind in pyogrio.list_layers(name) if kind]
    tables = []
    for layer in layers:
        with _stream(name, layer, keywords) as (meta, stream):
            schema = pa.schema(map(stream.schema.field, _attributes(meta, stream.schema)))
        by_custom = suffix in GEOJSON and not re.search(rb'"crs"\s*:\s*\{', head)
        with quietly():
            count = pyogrio.read_info(name, layer, **keywords)["features"]
        if suffix in GEOJSON and "geometry" not in schema.names:
            _check_features(path, count)
        crs = meta["crs"]
        if by_custom or (crs and pyproj.CRS(crs).name.lower().startswith("undefined")):
            crs = None
        read = partial(_gdal_batches, name, layer, keywords)
        tables.append(Table(layer, schema, read, crs, by_custom, count, by_custom))
    return tables


def _check_features(path: Path, count: int) -> None:
    """GDAL passes in silence over what does not call itself a Feature."""
    written, rest = 0, b""
    with path.open("rb") as file:
        for block in iter(partial(file.read, text.SAMPLE), b""):
            *before, rest = _GEOMETRY.split(rest[-200:] + block)
            written += len(before)
    if written > count:
        raise SwathError(
            f"Only {count} of its {written} features can be read. Check that each is whole and "
            'has "type": "Feature", or export it again.'
        )


def _gdal_name(path: Path) -> str:
    """As a part of itself, where pyogrio would take a `!` for the end of an archive's name, or
    GDAL would leave an .aux.xml file beside a GeoPackage.
    """
    name = str(path.absolute())
    return f"/vsisubfile/0,{name}" if path.suffix.lower() == ".gpkg" or "!" in name else name


def _shapefile_encoding(path: Path, head: bytes) -> dict[str, str]:
    """Also checks that it is whole: GDAL gives the features of a cut file no geometry."""
    for suffix in (".shx", ".dbf"):
        if not (table := beside(path, suffix)):
            raise SwathError(f"Its {suffix} file is missing. Put that beside it.")
    assert table is not None
    with table.open("rb") as file:
        count, start, width, language = struct.unpack("<4xIHH17xB2x", file.read(32))
        short = table.stat().st_size < start + count * width
        if short or path.stat().st_size < 2 * struct.unpack_from(">I", head, 24)[0]:
            raise SwathError("It or its .dbf file is cut short. Copy them again.")
        cpg = beside(path, ".cpg")
        declared = cpg.read_text("utf-8-sig", "replace").strip().upper() if cpg else ""
        if page := re.fullmatch(r"(?:ANSI|OEM|MS|(?:X-)?WINDOWS)\W*(\d+)", declared):
            return {"encoding": f"CP{page[1]}"}
        if declared.startswith(("EUC-KR", "KS_C_5601")):  # by which Windows means its superset
            return {"encoding": "CP949"}
        if declared not in ("", "SYSTEM", "ANSI") or (not cpg and language not in _NO_LANGUAGE):
            return {}
        names = [file.read(32).partition(b"\0")[0] for _ in range((start - 33) // 32)]
        file.seek(start)
        # A name that was cut to ten bytes may end in half a character, so the values come first.
        blocks = chain(iter(partial(file.read, 1000 * width), b""), [b" ".join(names)])
        return {"encoding": text.encoding_of(blocks).replace("_", "-").upper()}


@contextmanager
def _stream(name: str, layer: str | None, keywords: dict[str, str]) -> Iterator[tuple[Any, Any]]:
    with ExitStack() as stack:
        with quietly():
            opened = stack.enter_context(
                pyogrio.raw.open_arrow(
                    name, layer, batch_size=BATCH, use_pyarrow=True, return_fids=True, **keywords
                )
            )
        yield opened


def _attributes(meta: Any, schema: pa.Schema) -> list[int]:
    """The feature id comes first, and is kept where it is a column. The geometry comes last."""
    own = bool(meta["fid_column"]) and schema.names.count(schema.names[0]) == 1
    return list(range(0 if own and schema.names[0] != "OGC_FID" else 1, len(schema) - 1))


def _gdal_batches(name: str, layer: str | None, keywords: dict[str, str]) -> Batches:
    with _stream(name, layer, keywords) as (meta, stream):
        while True:
            with quietly():
                batch = next(iter(stream), None)
            if batch is None:
                return
            try:
                shapes = values.shapes(batch.columns[-1])
            except NotImplementedError:  # arcs, which GDAL turns into lines when read this way
                with quietly():
                    fids = batch.columns[0].to_numpy()
                    shapes = values.shapes(pa.array(pyogrio.raw.read(name, layer, fids=fids)[2]))
            yield batch.select(_attributes(meta, batch.schema)), shapes


def unique(names: Sequence[str], taken: Sequence[str] = ()) -> list[str]:
    """Names that differ in more than case, as DuckDB and GeoPackage need."""
    used, found = {name.casefold() for name in taken}, []
    for number, name in enumerate(names, 1):
        name = name or f"column{number}"
        while name.casefold() in used:
            name += "_"
        used.add(name.casefold())
        found.append(name)
    return found
