"""The one raster writer: whole shards in, from any thread; a finished Zarr group out."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import shapely
from odc.geo.geobox import GeoBox

from swath.store import arrays, geozarr, summary, threads
from swath.store.bands import Band
from swath.store.geozarr import SHARD, STRIDE
from swath.store.grids import Array, Window
from swath.store.raster import Layer


class RasterWriter:
    """Bands of one grid. `put` every window of `shards` once for each band, then `finish`."""

    def __init__(self, group: Path, grid: GeoBox, bands: Sequence[Band]) -> None:
        self.grid = grid
        self.shards = list(Window.of(grid).split(SHARD))
        self._group = group
        self._bands = {band.name: band for band in bands}
        self._levels = geozarr.level_count(grid)
        self._moments: dict[str, list[summary.Moments]] = {name: [] for name in self._bands}
        self._hulls: list[shapely.Geometry] = []
        nodes = geozarr.nodes(grid, bands)
        arrays.write_metadata(group, nodes)
        self._arrays = {}
        for level in range(self._levels):
            for axis, centres in geozarr.coordinates(geozarr.level_grid(grid, level)).items():
                centres.astype("<f8").tofile(group / geozarr.node(level, axis) / "c.0")
            for name in self._bands:
                node = geozarr.node(level, name)
                self._arrays[name, level] = arrays.handle(group / node, nodes[node])

    def put(self, name: str, window: Window, data: Array, mask: Array | None = None) -> None:
        """Write one shard and its overviews. `mask` is 0 where pixels are missing."""
        band = self._bands[name]
        self._arrays[name, 0][window.slices] = data
        valid, moments = summary.scan(band, data, mask)
        if moments:
            self._moments[name].append(moments)
            if band.role in ("data", "classes"):
                self._hulls.append(summary.hull(valid, window))
        self._descend(band, 0, window, data, valid)

    def finish(self) -> list[Layer]:
        for level in range(STRIDE, self._levels - 1, STRIDE):
            windows = Window.of(geozarr.level_grid(self.grid, level)).split(SHARD)
            tasks = [(band, level, window) for window in windows for band in self._bands.values()]
            threads.each(lambda task: self._resume(*task), tasks)
        pixels = self.grid.height * self.grid.width
        return [
            Layer(
                self._group,
                self.grid,
                replace(band, statistics=summary.statistics(self._moments[name], pixels)),
            )
            for name, band in self._bands.items()
        ]

    @property
    def outline(self) -> shapely.Geometry:
        """The convex hull of the valid pixels, in columns and rows. Empty if there are none."""
        return shapely.GeometryCollection(self._hulls).convex_hull

    def _resume(self, band: Band, level: int, window: Window) -> None:
        data = np.asarray(self._arrays[band.name, level][window.slices])
        valid = band.valid(data)
        if band.mask:
            valid &= self._arrays[band.mask, level][window.slices] != 0
        self._descend(band, level, window, data, valid)

    def _descend(
        self, band: Band, level: int, window: Window, data: Array, valid: Array | None
    ) -> None:
        for below in range(level + 1, min(level + STRIDE + 1, self._levels)):
            data, valid = summary.halve(band, data, valid)
            window = Window(window.row // 2, window.col // 2, *data.shape)
            self._arrays[band.name, below][window.slices] = data
