"""The one raster writer: whole shards in, from any thread; a finished Zarr group out."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np
import shapely
from odc.geo.geobox import GeoBox

from swath.store import arrays, geozarr, summary, threads
from swath.store.bands import Band
from swath.store.geozarr import SHARD
from swath.store.grids import Array, Window
from swath.store.raster import Layer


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
        nodes = geozarr.nodes(grid, bands)
        arrays.write_metadata(group, nodes)
        self._arrays = {}
        for factor in self._factors:
            for axis, centres in geozarr.coordinates(geozarr.level_grid(grid, factor)).items():
                centres.astype("<f8").tofile(group / geozarr.node(factor, axis) / "c.0")
            for name in self._bands:
                node = geozarr.node(factor, name)
                self._arrays[name, factor] = arrays.handle(group / node, nodes[node])

    def put(self, name: str, window: Window, data: Array, mask: Array | None = None) -> None:
        """Write a shard and its part of the first overview. `mask` is 0 for missing pixels."""
        band = self._bands[name]
        data = np.ascontiguousarray(data)
        if band.nodata is not None and data.flat[0] == band.nodata and (data == band.nodata).all():
            return  # what is not written reads as nodata
        self._arrays[name, 1][window.slices] = data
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

    def _continue(self, band: Band, finer: int, factor: int, window: Window) -> None:
        data = np.asarray(self._arrays[band.name, finer][window.slices])
        valid = band.valid(data)
        if band.mask:
            valid &= self._arrays[band.mask, finer][window.slices] != 0
        self._overview(band, finer, factor, window, data, None if valid.all() else valid)

    def _overview(
        self, band: Band, finer: int, factor: int, window: Window, data: Array, valid: Array | None
    ) -> None:
        step = factor // finer
        small = summary.shrink(band, data, valid, step)
        window = Window(window.row // step, window.col // step, *small.shape)
        self._arrays[band.name, factor][window.slices] = small
