"""Labels as polygons and points."""

from __future__ import annotations

import csv
import re
import sqlite3
from contextlib import closing
from pathlib import Path

from swath import options
from swath.sources.vectors import columns, text
from swath_catalog.errors import SwathError

GEOJSON = (".geojson", ".json", ".geojsonl")
PARQUET = (".parquet", ".geoparquet")
TEXT = (".csv", ".tsv", ".txt")
SUFFIXES = (".gpkg", ".shp", ".fgb", *GEOJSON, *PARQUET, *TEXT)

# What Planet, Maxar and OpenDroneMap put beside their pictures.
_METADATA = re.compile(r"(metadata|\.bounds|^shots|_(order|pixel|product|strip|tile)_shape)$", re.I)


def recognises(path: Path, settings: options.Ingest) -> bool:
    suffix = path.suffix.lower()
    asked = settings.kind == "labels"
    if suffix not in SUFFIXES or (_METADATA.search(path.stem) and not asked):
        return False
    try:
        if suffix in TEXT:
            return _is_label_table(text.header(path, blocks=1).names, suffix, settings)
        if suffix in PARQUET:
            return _is_label_parquet(path, settings)
        if suffix in GEOJSON:
            return _is_geojson(path)
        return suffix != ".gpkg" or _has_features(path)
    except (OSError, ValueError, csv.Error, SwathError):
        return suffix in PARQUET  # reading it will say that it is damaged


def _is_label_table(names: list[str], suffix: str, settings: options.Ingest) -> bool:
    if not (place := columns.place(names)):
        return False
    if settings.kind == "labels":
        return True
    keys = set(map(columns.key, names))
    if not place.degrees and "z" in keys:  # a point cloud
        return False
    asked = settings.label_field and columns.key(settings.label_field) in keys
    # The positions of photos, control points and soundings have a height, and no class.
    unlikely = suffix == ".txt" or not keys.isdisjoint(columns.SURVEY)
    return bool(asked or columns.class_like(names) or not unlikely)


def _is_label_parquet(path: Path, settings: options.Ingest) -> bool:
    import pyarrow.parquet as pq

    with pq.ParquetFile(path) as file:
        names = file.schema_arrow.names
        spatial = columns.parquet_geometry(file) is not None
    return "stac_version" not in names and (spatial or _is_label_table(names, "", settings))


def _is_geojson(path: Path) -> bool:
    with path.open("rb") as file:
        head = file.read(1 << 18)
    if re.search(rb'"stac_version"|"item_type"\s*:|"assets"\s*:\s*\{', head):
        return False
    return path.suffix.lower() != ".json" or bool(re.search(rb'"type"\s*:\s*"Feature', head))


def _has_features(path: Path) -> bool:
    """A GeoPackage may hold a raster instead."""
    query = "select data_type from gpkg_contents"
    try:
        with closing(sqlite3.connect(f"{path.absolute().as_uri()}?immutable=1", uri=True)) as file:
            kinds = {kind for (kind,) in file.execute(query)}
    except sqlite3.Error:
        return True  # reading it will say that it is damaged
    return "features" in kinds or kinds.isdisjoint({"tiles", "2d-gridded-coverage"})
