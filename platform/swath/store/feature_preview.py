"""A small picture of stored polygons and points."""

from __future__ import annotations

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import shapely
from affine import Affine
from odc.geo.geobox import GeoBox

from swath.store import features, preview
from swath.store.bands import Category
from swath.store.features import Features
from swath.store.grids import LONLAT
from swath_catalog.geometry import bounds


def draw(stored: Features, classes: Sequence[Category], count: int, path: Path) -> None:
    """Polygons in their class's colour. Points, and polygons too small to see, are dots."""
    west, south, east, north = bounds(stored.footprint)
    east += 360 * (east < west)
    stretch = 1 / math.cos(math.radians((south + north) / 2))
    margin, radius = 6, 3 if count < 2000 else 0  # pixels
    size = max((east - west) / stretch, north - south) / (preview.SIDE - 2 * margin - 1)
    shape = [
        math.ceil(span / size) + 2 * margin for span in (north - south, (east - west) / stretch)
    ]
    corner = Affine(size * stretch, 0, west, 0, -size, north) @ Affine.translation(-margin, -margin)
    out, unused = np.zeros(shape, np.uint16), np.zeros(shape, bool)
    for table, shapes in stored.on(GeoBox(out.shape, corner, LONLAT)):
        parts, index = features.parts_of(shapes)
        if (small := shapely.area(parts) < 1).any():
            dots = shapely.centroid(parts[small])
            parts[small] = shapely.buffer(dots, radius, quad_segs=3) if radius else dots
        features.paint(parts, table[features.CODE].to_numpy()[index], out, unused)
    lookup = np.zeros((1 << 16, 3), np.uint8)
    lookup[[c.value for c in classes]] = [list(bytes.fromhex(c.colour)) for c in classes]
    preview.save(lookup[out], out != 0, path)
