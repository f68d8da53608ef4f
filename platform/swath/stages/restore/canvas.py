"""The bands of a restored scene: the source's own values, painted over where they are filled."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
from odc.geo.geobox import GeoBox

from swath.stages.restore.spec import ERROR, FILLED, Spec
from swath.store import grids, sampling
from swath.store.bands import Band
from swath.store.grids import Array, Window
from swath.store.raster import Layer, Raster
from swath.store.writer import RasterWriter

LEFT = "cloud"  # the band of what a GAN could not fill


class Canvas:
    """Windows are in the pixels of `grid`, the finest of the model's bands, cut to `window`.

    A shard is read when it is first painted, and written once no later one of `shards` touches it.
    """

    def __init__(self, group: Path, scene: Raster, spec: Spec, window: Window) -> None:
        self.grid, self._spec = scene.grid_of(spec.bands), spec
        self._sources = _kept(scene, spec)
        bands: dict[GeoBox, list[Band]] = defaultdict(list, {self.grid: []})
        for name, layer in self._sources.items():
            role = "quality" if layer.band.role == "cloud" else layer.band.role
            bands[layer.grid].append(replace(layer.band, name=name, role=role))
        bands[self.grid] += _added(spec)
        self._bands = {band.name: band for members in bands.values() for band in members}
        self._grids = {band.name: grid for grid, members in bands.items() for band in members}
        self._cuts = {grid: self._under(grid, window).clip(Window.of(grid)) for grid in bands}
        self._writers = {
            grid: RasterWriter(
                group / (f"grid_{number}" if number > 1 else ""),
                grids.subgrid(grid, self._cuts[grid]),
                members,
            )
            for number, (grid, members) in enumerate(bands.items(), 1)
        }
        self.shards = self._shards(self.grid)
        self._open: dict[tuple[str, Window], Array] = {}
        self._due: dict[Window, list[tuple[str, Window]]] = defaultdict(list)
        for name, grid in self._grids.items():
            for shard in self._shards(grid):
                touching = (it for it in self.shards[::-1] if self._under(grid, it).meets(shard))
                self._due[next(touching, self.shards[-1])].append((name, shard))

    def paint(
        self, block: Window, window: Window, fill: Array, restored: Array, error: Array
    ) -> None:
        """Of arrays over `window`, the pixels `fill` in `block`."""
        planes = dict(zip(self._spec.bands, restored, strict=True))
        planes |= {ERROR: error, FILLED: fill}
        for grid in self._writers:
            if not (names := [name for name in planes if self._grids.get(name) == grid]):
                continue
            under = self._under(grid, block)
            found = sampling.lookup(grids.subgrid(self.grid, block), grids.subgrid(grid, under))
            if found is None:
                continue
            # A coarser pixel is the mean of those in it, and is replaced only if they all are.
            side = round(grids.pixel_size(grid) / grids.pixel_size(self.grid))
            part = found.window.placed_in(block).within(window).slices
            where = np.zeros(under.shape, bool)
            whole = cv2.erode(fill.view(np.uint8), np.ones((side, side), np.uint8))
            where[found.where] = found.pick(whole[part])
            for name in names:
                plane = cv2.blur(planes[name], (side, side)) if side > 1 else planes[name]
                values = np.zeros(under.shape, self._bands[name].dtype)
                values[found.where] = self._stored(name, found.pick(plane[part]))
                self._set(name, under, values, where)

    def leave(self, block: Window, cloudy: Array) -> None:
        self._set(LEFT, block, cloudy.view(np.uint8), cloudy)

    def close(self, shard: Window) -> None:
        for name, due in self._due.pop(shard):
            grid, data = self._grids[name], self._shard(name, due)
            mask = self._bands[name].mask
            valid = self._sources[mask].read(due) if mask else None
            self._writers[grid].put(name, due.within(self._cuts[grid]), data, valid)
            del self._open[name, due]

    def finish(self) -> dict[str, Layer]:
        written = (layer for writer in self._writers.values() for layer in writer.finish())
        return {layer.band.name: layer for layer in written}

    def _stored(self, name: str, values: Array) -> Array:
        band = self._bands[name]
        if name in self._spec.ranges:
            values = values.clip(*(self._spec.ranges[name][end] for end in ("minimum", "maximum")))
        return values if name == FILLED else band.stored(values)

    def _set(self, name: str, window: Window, values: Array, where: Array) -> None:
        for shard in self._shards(self._grids[name]):
            if shard.meets(window):
                part = window.clip(shard)
                source, target = part.within(window).slices, part.within(shard).slices
                np.copyto(self._shard(name, shard)[target], values[source], where=where[source])

    def _shard(self, name: str, shard: Window) -> Array:
        if (name, shard) not in self._open:
            source = self._sources.get(name)
            data = source.read(shard) if source else np.zeros(shard.shape, self._bands[name].dtype)
            self._open[name, shard] = data
        return self._open[name, shard]

    def _shards(self, grid: GeoBox) -> list[Window]:
        return [shard.placed_in(self._cuts[grid]) for shard in self._writers[grid].shards]

    def _under(self, grid: GeoBox, window: Window) -> Window:
        """The pixels of another grid that a window touches."""
        if grid == self.grid:
            return window
        if window == Window.of(self.grid):
            return Window.of(grid)
        return Window.around(grids.outline(grids.subgrid(self.grid, window), grid).bounds)


def _kept(scene: Raster, spec: Spec) -> Mapping[str, Layer]:
    """By new name. A band that the model does not know would keep its clouds, and is left out."""
    return {
        f"source_{name}" if layer.band.role == "cloud" else name: layer
        for name, layer in scene.layers.items()
        if name in spec.bands or (layer.band.role != "data" and name not in (FILLED, ERROR))
    }


def _added(spec: Spec) -> list[Band]:
    scale = 10.0 ** (math.ceil(math.log10(spec.white)) - 4)
    return [
        Band(name=FILLED, dtype="uint8", role="quality"),
        Band(name=ERROR, dtype="uint16", role="quality", scale=scale),
        *([] if spec.arch == "fusion" else [Band(name=LEFT, dtype="uint8", role="cloud")]),
    ]
