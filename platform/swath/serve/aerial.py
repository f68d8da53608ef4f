"""A point cloud seen from above, as a raster with overviews."""

from __future__ import annotations

import json
import math
from functools import partial
from pathlib import Path

import numpy as np
from affine import Affine
from odc.geo.geobox import GeoBox

from swath.serve.derived import Cache
from swath.store import axes, raster
from swath.store.bands import Band, Category, Role, colours
from swath.store.points import Cloud
from swath.store.raster import Layer
from swath.store.writer import RasterWriter
from swath_catalog.item import Item
from swath_catalog.places import Place

LARGEST = 4096  # pixels a side
_POINTS = 4  # to a pixel, so that few stay empty
_RGB = ("red", "green", "blue")
_ASPRS = {
    2: "C9A66B",
    3: "B5D96B",
    4: "6FBF4B",
    5: "2E7D46",
    6: "D1495B",
    9: "3F7FBF",
    17: "8E5EA8",
}
_ASPRS |= dict.fromkeys((0, 1), "A8A8A8")


def layers(root: Place, cache: Cache, item: Item) -> dict[str, Layer]:
    """The `height`, `class` and any colour of the highest point in each pixel."""
    folder = cache.folder(f"{item.assets['data']['href']} from above", partial(_write, root, item))
    return raster.layers_of(folder, json.loads((folder / "assets.json").read_text()))


def _write(root: Place, item: Item, folder: Path) -> None:
    cloud = Cloud.open(root, item)
    west, south, _, east, north, _ = item.properties["proj:bbox"]
    sides = east - west, north - south
    even = math.sqrt(_POINTS * sides[0] * sides[1] / item.properties["pc:count"])
    size = max(even, max(sides) / (LARGEST - 1)) or 0.5 / cloud.metres[0]
    shape = int(sides[1] / size) + 1, int(sides[0] / size) + 1
    grid = GeoBox(shape, Affine(size, 0, west, 0, -size, north), axes.horizontal(cloud.crs))
    height = np.full(shape[0] * shape[1], -np.inf, np.float32)
    names = ["classification", *(_RGB if "red" in cloud.paths else ())]
    planes = {name: np.zeros(len(height), np.uint16) for name in names}
    for span in cloud.spans(None):
        x, y, z = (cloud.physical(axis, span) for axis in "XYZ")
        cells = ((north - y) / size).astype(int) * shape[1] + ((x - west) / size).astype(int)
        z = (z * cloud.metres[2]).astype(np.float32)
        z[np.isin(cloud.stored("classification", span), (7, 18))] = -np.inf  # noise
        np.maximum.at(height, cells, z)
        top = z == height[cells]
        for name, plane in planes.items():
            plane[cells[top]] = cloud.stored(name, span)[top]
    seen, codes, categories = np.isfinite(height), planes.pop("classification"), _classes(item)
    role: Role = "classes" if categories[1:] else "quality"
    # 0 is a class of points, and stands for none in a raster.
    made = {
        Band(name="height", dtype="float32", nodata=math.nan, unit="m"): np.where(
            seen, height, np.nan
        ),
        Band(name="class", dtype="uint16", role=role, nodata=0, classes=categories): (codes + 1)
        * seen,
    }
    if brightest := max((plane.max() for plane in planes.values()), default=0):
        for name, plane in planes.items():
            shown = np.maximum(plane >> (8 if brightest > 255 else 0), 1) * seen
            made[Band(name=name, dtype="uint8", nodata=0)] = shown
    writer = RasterWriter(folder / "data.zarr", grid, list(made))
    for band, values in made.items():
        for shard in writer.shards:
            writer.put(band.name, shard, values.reshape(shape)[shard.slices])
    (folder / "assets.json").write_text(json.dumps(raster.zarr_assets(folder, writer.finish())))


def _classes(item: Item) -> tuple[Category, ...]:
    if listed := item.properties.get("classification:classes"):
        own = list(map(Category.from_stac, listed))
    else:
        rows = item.properties["swath:class_stats"]
        spare = colours([row["class"] for row in rows])
        own = [
            Category(row["class"], row["name"], _ASPRS.get(row["class"], colour))
            for row, colour in zip(rows, spare, strict=True)
        ]
    return tuple(Category(it.value + 1, it.name, it.colour) for it in own)
