"""Labels as polygons and points."""

from __future__ import annotations

import csv
import re
import sqlite3
from contextlib import closing, suppress
from itertools import islice
from pathlib import Path

from swath import options
from swath.sources.vectors import columns, text
from swath_catalog.errors import SwathError

GEOJSON = (".geojson", ".geojsonl", ".geojsons", ".json", ".jsonl", ".ndjson")
PARQUET = (".parquet", ".geoparquet")
TEXT = (".csv", ".tsv", ".txt")
SUFFIXES = (".gpkg", ".shp", ".fgb", *GEOJSON, *PARQUET, *TEXT)

# What Planet, Maxar and OpenDroneMap put beside their pictures.
_METADATA = re.compile(
    r"(metadata|\.bounds|^shots|^ground_control_points|_(order|pixel|product|strip|tile)_shape)$",
    re.I,
)
_ROWS = 200  # that tell what a table is


def recognises(path: Path, settings: options.Ingest) -> bool:
    suffix = path.suffix.lower()
    asked = settings.kind == "labels"
    if suffix not in SUFFIXES or (_METADATA.search(path.stem) and not asked):
        return False
    try:
        if suffix in TEXT:
            return _is_label_table(_text_sample(path), settings)
        if suffix in PARQUET:
            return _is_label_parquet(path, settings)
        if suffix in GEOJSON:
            return _is_geojson(path)
        return suffix != ".gpkg" or _has_features(path)
    except (OSError, ValueError, csv.Error, SwathError):
        return suffix in PARQUET  # reading it will say that it is damaged


def doubt(path: Path, settings: options.Ingest) -> str | None:
    """Why a table that was named outright may not be labels."""
    suffix = path.suffix.lower()
    if settings.kind == "labels" or suffix not in (*TEXT, *PARQUET):
        return None
    sample = _text_sample(path) if suffix in TEXT else _parquet_sample(path)
    return columns.doubt(sample or {}, settings.label_field)


def _is_label_table(sample: dict[str, list[str]], settings: options.Ingest) -> bool:
    if not columns.place(names := list(sample)):
        return False
    if settings.kind == "labels":
        return True
    named = columns.class_like(names, settings.label_field) or columns.class_like(names)
    # Numbers under a name that says nothing of classes are measurements, such as yields.
    likely = named or any(columns.has_words(sample[name]) for name in columns.guessed(names))
    return bool(likely) and not columns.doubt(sample, settings.label_field)


def _text_sample(path: Path) -> dict[str, list[str]]:
    header, rows = text.header(path, blocks=1), list[list[str]]()
    with suppress(SwathError, UnicodeError):  # reading it will say what is wrong
        rows.extend(islice(text.rows(path, header), _ROWS))
    return {name: [row[n] for row in rows] for n, name in enumerate(header.names)}


def _parquet_sample(path: Path) -> dict[str, list[str]] | None:
    """None if it has geometries of its own."""
    import pyarrow.parquet as pq

    with pq.ParquetFile(path) as file:
        if columns.parquet_geometry(file):
            return None
        names = file.schema_arrow.names
        batches = islice(file.iter_batches(_ROWS), bool(columns.place(names)))
        rows = [row for batch in batches for row in batch.to_pylist()]
    return {name: [str(row[name] or "") for row in rows] for name in names}


def _is_label_parquet(path: Path, settings: options.Ingest) -> bool:
    import pyarrow.parquet as pq

    if "stac_version" in pq.read_schema(path).names:
        return False
    return (sample := _parquet_sample(path)) is None or _is_label_table(sample, settings)


def _is_geojson(path: Path) -> bool:
    with path.open("rb") as file:
        head = file.read(1 << 18)
    if re.search(rb'"stac_version"|"item_type"\s*:|"assets"\s*:\s*\{', head):
        return False
    return "geo" in path.suffix.lower() or bool(re.search(rb'"type"\s*:\s*"Feature', head))


def _has_features(path: Path) -> bool:
    """A GeoPackage may hold a raster instead."""
    query = "select data_type from gpkg_contents"
    try:
        with closing(sqlite3.connect(f"{path.absolute().as_uri()}?immutable=1", uri=True)) as file:
            kinds = {kind for (kind,) in file.execute(query)}
    except sqlite3.Error:
        return True  # reading it will say that it is damaged
    return "features" in kinds or kinds.isdisjoint({"tiles", "2d-gridded-coverage"})
