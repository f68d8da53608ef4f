"""A class map as polygons: one for each patch of pixels of a class that share an edge."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyproj
import shapely
from affine import Affine
from rasterio.features import shapes

from swath import progress
from swath.export import vector
from swath.store import grids, mosaic, threads
from swath.store.features import GEOMETRY, densified
from swath.store.footprint import Region
from swath.store.geozarr import SHARD
from swath.store.grids import Array, Window
from swath.store.raster import Raster
from swath_catalog.item import Item
from swath_catalog.places import Place

_SCHEMA = pa.schema(
    {"class": pa.int32(), "name": pa.string(), "hectares": pa.float64(), GEOMETRY: pa.binary()}
)


def write(root: Place, item: Item, path: Path, mark: str, region: Region | None = None) -> None:
    found = Raster.open(root, item)
    (layer,) = found.having("classes")
    grid, classes = layer.grid, layer.band.classes
    names, crs = {it.value: it.name for it in classes}, grids.crs_of(grid)
    inside = region.on(grid) if region else Window.of(grid).box
    level = pyproj.Transformer.from_crs(crs, "EPSG:6933", always_xy=True).transform

    def batch(codes: Array, patches: Array) -> pa.RecordBatch:
        placed = grids.to_world(patches, grid)
        flat = shapely.transform(densified(placed, crs), level, interleaved=False)
        pixels = shapely.area(patches)
        metres = pixels * grids.as_reported(shapely.area(flat) / pixels, grid)  # as `class_stats`
        columns = codes, [names[it] for it in codes.tolist()], metres / 1e4
        return pa.record_batch([*columns, shapely.to_wkb(placed)], schema=_SCHEMA)

    def batches() -> Iterator[pa.RecordBatch]:
        cut: dict[int, list[shapely.Geometry]] = defaultdict(list)
        shards = [it for it in Window.of(grid).split(SHARD) if inside.intersects(it.box)]
        whole = Window.of(grid).box.bounds
        with progress.bar(item.id, len(shards)) as advance:
            for shard in shards:
                pixels = mosaic.classes([found.layers], grids.subgrid(grid, shard))
                codes, patches = _patches(pixels * grids.burn(inside, shard), shard)
                edges = np.array(shard.box.bounds)
                joins = ((shapely.bounds(patches) == edges) & (edges != whole)).any(axis=1)
                for code, patch in zip(codes[joins].tolist(), patches[joins], strict=True):
                    cut[code].append(patch)
                yield batch(codes[~joins], patches[~joins])
                advance(1)
        for code, pieces in cut.items():
            joined = shapely.get_parts(shapely.union_all(pieces))
            yield batch(np.full(len(joined), code), joined)

    vector.geopackage(item.kind, ["Polygon"], crs, _SCHEMA, batches(), path, mark, "class", classes)


def _patches(codes: Array, shard: Window) -> tuple[Array, Array]:
    with threads.quietly():
        found = list(shapes(codes, codes != 0, transform=Affine.translation(shard.col, shard.row)))
    patches = np.array([shapely.geometry.shape(outline) for outline, _ in found], object)
    return np.array([code for _, code in found], np.int32), patches
