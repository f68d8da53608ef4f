"""The one raster writer: whole shards in, from any thread; a finished Zarr group out."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np
import shapely
from odc.geo.geobox import GeoBox

from swath.store import arrays, geozarr, preview, summary, threads
from swath.store.bands import Band
from swath.store.geozarr import SHARD
from swath.store.grids import Array, Window
from swath.store.raster import Layer

_HELD = 32 << 20  # bytes of a level that stays in memory, for the next one and the preview


class RasterWriter:
    """Bands of one grid. `put` every window of `shards` once for each band, then `finish`."""

    def __init__(self, group: Path, grid: GeoBox, bands: Sequence[Band]) -> None:
        self.grid = grid
        self.shards = list(Window.of(grid).split(SHARD))
        self._group = group
        self._bands = {band.name: band for band in bands}
        self._factors = geozarr.factors(grid)
        self._moments: dict[str, list[summary.Moments]] = {name: [] for name in self._bands}
        self._hulls: list[shapely.Geometry] = []
        self._nodes = geozarr.nodes(grid, bands)
        arrays.write_metadata(group, self._nodes)
        self._layers = {band.name: Layer(group, grid, band) for band in bands}
        for factor in self._factors:
            level = geozarr.level_grid(grid, factor)
            for axis, centres in geozarr.coordinates(level).items():
                arrays.write_plain(group / geozarr.node(factor, axis), centres)
            size = level.height * level.width * sum(np.dtype(b.dtype).itemsize for b in bands)
            needed = factor > 1 or max(level.shape) <= preview.SIDE
            for band in bands if needed and size <= _HELD else ():
                self._layers[band.name].held[factor] = _blank(level, band)

    def put(self, name: str, window: Window, data: Array, mask: Array | None = None) -> None:
        """Write a shard and its part of the first overview. `mask` is 0 for missing pixels."""
        band = self._bands[name]
        data = np.ascontiguousarray(data, band.dtype)
        if band.nodata is not None and data.flat[0] == band.nodata and (data == band.nodata).all():
            return  # what is not written reads as nodata
        self._write(name, 1, window, data)
        valid, moments = summary.scan(band, data, mask)
        if moments:
            self._moments[name].append(moments)
            if band.role in ("data", "classes"):
                self._hulls.append(summary.hull(valid, window))
        for factor in self._factors[1:2]:
            self._overview(band, 1, factor, window, data, valid)

    def finish(self) -> list[Layer]:
        for finer, factor in pairwise(self._factors[1:]):
            windows = Window.of(geozarr.level_grid(self.grid, finer)).split(SHARD)
            tasks = [(band, finer, factor, w) for w in windows for band in self._bands.values()]
            threads.each(lambda task: self._continue(*task), tasks)
        pixels = self.grid.height * self.grid.width
        return [
            replace(
                self._layers[name],
                band=replace(band, statistics=summary.statistics(self._moments[name], pixels)),
            )
            for name, band in self._bands.items()
        ]

    @property
    def outline(self) -> shapely.Geometry:
        """The convex hull of the valid pixels, in columns and rows. Empty if there are none."""
        return shapely.GeometryCollection(self._hulls).convex_hull

    def _continue(self, band: Band, finer: int, factor: int, window: Window) -> None:
        data = self._layers[band.name].read(window, finer)
        valid = band.valid(data)
        if band.mask:
            valid &= self._layers[band.mask].read(window, finer) != 0
        self._overview(band, finer, factor, window, data, None if valid.all() else valid)

    def _overview(
        self, band: Band, finer: int, factor: int, window: Window, data: Array, valid: Array | None
    ) -> None:
        step = factor // finer
        small = summary.shrink(band, data, valid, step)
        window = Window(window.row // step, window.col // step, *small.shape)
        self._write(band.name, factor, window, small)

    def _write(self, name: str, factor: int, window: Window, data: Array) -> None:
        node = geozarr.node(factor, name)
        arrays.write_shard(self._group / node, self._nodes[node], window[:2], data)
        if (held := self._layers[name].held.get(factor)) is not None:
            held[window.slices] = data


def _blank(level: GeoBox, band: Band) -> Array:
    shape = level.height, level.width
    # Zeros cost nothing until they are written over.
    return np.full(shape, band.fill, band.dtype) if band.fill else np.zeros(shape, band.dtype)
