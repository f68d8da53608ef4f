"""Polygons and points as GeoPackage or GeoParquet."""

from __future__ import annotations

import re
import shutil
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

import pyarrow as pa
import pyarrow.parquet as pq
import pyogrio
import shapely
from pyogrio.errors import DataLayerError, DataSourceError

from swath import progress
from swath.export import legends
from swath.export.seals import MARK
from swath.store import features
from swath.store.bands import Category
from swath.store.features import BBOX, GEOMETRY, Features
from swath.store.footprint import Region
from swath_catalog.errors import SwathError
from swath_catalog.item import Item
from swath_catalog.places import Place

_MULTI = {"MultiPoint": shapely.multipoints, "MultiPolygon": shapely.multipolygons}


def write(root: Place, item: Item, path: Path, mark: str, region: Region | None = None) -> None:
    """The features that meet the region go out whole."""
    stored = Features.open(root, item)
    with (
        pq.ParquetFile(stored.path) as file,
        progress.bar(item.id, file.metadata.num_rows) as advance,
    ):

        def batches() -> Iterator[pa.RecordBatch]:
            for batch in file.iter_batches(features.BATCH):
                advance(len(batch))
                if region:
                    shapes = shapely.from_wkb(batch[GEOMETRY].tolist())
                    batch = batch.filter(stored.meeting(shapes, region.footprint))
                if len(batch):
                    yield batch

        schema = file.schema_arrow
        if path.suffix.lower() == ".gpkg":
            kinds = item.properties["swath:geometry_types"]
            listed = item.assets[features.ASSET].get("classification:classes", ())
            legend = stored.code, list(map(Category.from_stac, listed))
            geopackage(item.kind, kinds, stored.crs, schema, batches(), path, mark, *legend)
        else:
            parquet(schema, batches(), path, mark)


def parquet(schema: pa.Schema, batches: Iterable[pa.RecordBatch], path: Path, mark: str) -> None:
    marked = schema.with_metadata((schema.metadata or {}) | {MARK: mark})
    with pq.ParquetWriter(path, marked, compression="zstd") as writer:
        for batch in batches:
            writer.write_batch(batch)


def geopackage(
    layer: str,
    kinds: Sequence[str],
    crs: str,
    schema: pa.Schema,
    batches: Iterator[pa.RecordBatch],
    path: Path,
    mark: str,
    column: str = "",
    classes: Sequence[Category] = (),
) -> None:
    """It opens coloured by the `classes` in `column`."""
    # A layer has one type, and some GIS software cannot open the one that stands for any.
    kind, *others = kinds
    promote = kind in _MULTI and others == [kind.removeprefix("Multi")]
    kept = [field for field in schema if field.name != BBOX and not pa.types.is_null(field.type)]
    names = [field.name for field in kept]

    def converted(batch: pa.RecordBatch) -> pa.RecordBatch:
        columns = batch.select(names).columns
        if promote:
            parts, index = features.parts_of(shapely.from_wkb(columns[-1].tolist()))
            columns[-1] = shapely.to_wkb(_MULTI[kind](parts, indices=index))
        return pa.record_batch(columns, schema=pa.schema(kept))

    fid = "fid"
    while fid in map(str.casefold, names):  # the source's own may be text, or repeat
        fid += "_"
    # pyogrio cannot write to a path with a "!" in it.
    with TemporaryDirectory(dir=None if "!" in str(path.absolute()) else path.parent) as folder:
        try:
            pyogrio.write_arrow(
                pa.RecordBatchReader.from_batches(pa.schema(kept), map(converted, batches)),
                draft := Path(folder, "draft.gpkg").absolute(),
                layer=layer,
                driver="GPKG",
                geometry_name=GEOMETRY,
                geometry_type="Unknown" if others and not promote else kind,
                crs=crs,
                layer_metadata={MARK: mark},
                layer_options={"FID": fid, "GEOMETRY_NAME": GEOMETRY},
            )
        except (DataSourceError, DataLayerError) as error:
            raise SwathError(f"It cannot be a GeoPackage: {error}. Use another format.") from None
        if classes:
            legends.add_style(draft, layer, column, classes, points="Point" in kind)
        shutil.move(draft, path)


def mark_of(path: Path) -> str | None:
    """What `write` marked a file with, or None if it is not Swath's."""
    try:
        if path.suffix.lower() != ".gpkg":
            return (pq.read_metadata(path).metadata or {}).get(MARK.encode(), b"").decode() or None
        # GDAL may leave an .aux.xml file beside a GeoPackage that it opens.
        with closing(sqlite3.connect(f"{path.absolute().as_uri()}?immutable=1", uri=True)) as file:
            layers = file.execute(
                "select 1 from gpkg_contents where table_name <> ?", [legends.STYLES]
            ).fetchall()
            metadata = str(file.execute("select metadata from gpkg_metadata").fetchall())
    except (pa.ArrowException, OSError, sqlite3.Error):
        return None
    found = re.search(rf'key="{MARK}">(\w+)<', metadata)
    return found[1] if found and len(layers) == 1 else None  # a layer more makes it the user's
