"""Counts and areas per class."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from swath.store import grids, mosaic, threads
from swath.store.bands import Category
from swath.store.geozarr import CHUNK, SHARD
from swath.store.grids import Window
from swath.store.raster import Layer
from swath_catalog.item import Json


def measure(layers: Mapping[str, Layer]) -> dict[int, tuple[int, float]]:
    """Pixels and hectares of each class that occurs."""
    grid = next(layer.grid for layer in layers.values() if layer.band.role == "classes")

    def tally(shard: Window) -> list[tuple[int, int, float]]:
        codes = mosaic.classes([layers], grids.subgrid(grid, shard))
        found = []
        for strip in shard.split(SHARD, CHUNK):
            part = codes[strip.within(shard).slices].ravel()
            areas = grids.pixel_areas(grids.subgrid(grid, strip))
            counts = np.bincount(part)
            if (areas == areas[0]).all():
                metres = counts * areas[0]
            else:
                metres = np.bincount(part, np.repeat(areas, strip.width))
            found += [(int(c), int(counts[c]), float(metres[c])) for c in np.flatnonzero(counts)]
        return found

    pixels: Counter[int] = Counter()
    area: dict[int, float] = {}
    for found in threads.each(tally, list(Window.of(grid).split(SHARD))):
        for code, count, metres in found:
            pixels[code] += count
            area[code] = area.get(code, 0) + metres
    return {code: (pixels[code], area[code] / 1e4) for code in sorted(pixels) if code}


def class_stats(
    categories: Sequence[Category], measured: dict[int, tuple[int, float]]
) -> list[Json]:
    """Rows of the `class_stats` view."""
    names = {category.value: category.name for category in categories}
    return [
        {"class": code, "name": names[code], "count": count, "hectares": hectares}
        for code, (count, hectares) in measured.items()
    ]
