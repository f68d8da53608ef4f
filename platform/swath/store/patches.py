"""Batches of random patches with their labels, for users' own training loops."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import date
from functools import partial
from typing import NamedTuple

import numpy as np
import shapely
from odc.geo.geobox import GeoBox

from swath.store import grids, mosaic, threads
from swath.store.footprint import Region
from swath.store.geozarr import SHARD
from swath.store.grids import Array, Window
from swath.store.labels import Labels, Legend, Validity
from swath.store.layout import Layout, physical_dtype
from swath.store.raster import Raster, with_any
from swath_catalog.errors import SwathError

_TRIES = 500
_ANCHORS = 20_000  # labelled pixels of a shard that patches are placed on
_MOST_BYTES = 4 << 30  # of a batch


class Batch(NamedTuple):
    image: Array  # (patch, band, y, x), or of a series (patch, day, band, y, x)
    label: Array | None  # (patch, y, x), 0 where there is none
    grids: Sequence[GeoBox]
    days: Sequence[Sequence[date]]


@dataclass(frozen=True, slots=True)
class _Ground:
    """Where on a grid patches may lie. The dates of a tile share one."""

    grid: GeoBox
    shape: shapely.Geometry  # in pixels
    window: Window
    labels: Sequence[Labels]
    holding: frozenset[Validity]
    anchors: Array | None  # rows and columns of labelled pixels, and their summed weights
    weight: float


class Patches:
    """Each pass over it draws `count` new patches, a batch ahead of its reader."""

    def __init__(
        self,
        scenes: Sequence[Raster],
        labels: Sequence[Labels],
        region: Region | None,
        *,
        bands: Sequence[str] | None,
        size: int,
        count: int,
        batch: int,
        series: bool,
        seed: int,
    ) -> None:
        pictures = {layer.band.name: 0 for scene in scenes for layer in scene.having("data")}
        versions = Layout.versions(scenes, bands or list(pictures))
        for own in versions.values():
            physical_dtype(own)
        self.bands, self._legend = list(versions), Legend.of(labels)
        self.classes = {category.value: category.name for category in self._legend.classes}
        self._size, self._count, self._batch, self._seed = size, count, batch, seed
        self._series, self._passes = series, itertools.count()
        if series:
            layout = Layout.of(scenes, self.bands, region)
            stacks = [(layout.days, layout.grid)]
        else:
            stacks = [([[it]], it.grid_of(self.bands)) for it in with_any(scenes, self.bands)]
        self._shape = len(stacks[0][0]), len(self.bands), size, size
        if (needed := 4 * min(batch, count) * int(np.prod(self._shape))) > _MOST_BYTES:
            raise SwathError(
                f"A batch would take {needed / 2**30:.0f} GiB, past the limit of "
                f"{_MOST_BYTES >> 30}. Choose a smaller batch or size."
            )
        grounds: dict[object, _Ground] = {}
        self._sources = []
        for days, grid in stacks:
            dates = [day[0].day for day in days]
            holding = frozenset(v for it in labels for v in it.validities if _holds(v, dates))
            if (key := (grid, holding)) not in grounds:
                grounds[key] = self._ground(grid, region, labels, holding)
            self._sources.append((days, grounds[key]))
        self._weights = np.cumsum([ground.weight for _, ground in self._sources])
        if not self._weights[-1]:
            labelled = " and labels that hold there on its day" * bool(labels)
            raise SwathError(
                f"No selected scene has room for {size} x {size} pixels{labelled}. "
                "Choose a smaller size, or select more."
            )

    def __len__(self) -> int:
        return -(-self._count // self._batch)

    def __iter__(self) -> Iterator[Batch]:
        read = partial(self._read, next(self._passes))
        with ThreadPoolExecutor(1) as ahead:
            coming = ahead.submit(read, 0)
            for start in range(self._batch, self._count, self._batch):
                ready, coming = coming, ahead.submit(read, start)
                yield ready.result()
            yield coming.result()

    def _ground(
        self,
        grid: GeoBox,
        region: Region | None,
        labels: Sequence[Labels],
        holding: frozenset[Validity],
    ) -> _Ground:
        shape = region.on(grid) if region else Window.of(grid).box
        window = Window.around(shape.bounds) if shape.area else Window(0, 0, 0, 0)
        held = [it for it in labels if holding & it.validities.keys()]
        weight, anchors = shape.area * (min(window.shape) >= self._size), None
        if labels and weight:
            found = [np.empty((3, 0))]
            for shard in window.split(SHARD) if held else ():
                codes = self._legend.burn(held, grids.subgrid(grid, shard), holding.__contains__)
                flat = np.flatnonzero(grids.burn(shape, shard) & (codes != 0))
                some = np.random.default_rng(0).choice(flat, min(len(flat), _ANCHORS), False)
                rows, cols = np.divmod(some, shard.width)
                shares = np.full(len(some), len(flat) / max(len(some), 1))
                found.append(np.array([rows + shard.row, cols + shard.col, shares]))
            anchors = np.hstack(found)
            weight, anchors[2] = anchors[2].sum(), anchors[2].cumsum()
        loose = shape.buffer(grids.SNAP, join_style="mitre")
        return _Ground(grid, loose, window, held, holding, anchors, weight)

    def _read(self, turn: int, start: int) -> Batch:
        count = min(self._batch, self._count - start)
        image = np.empty((count, *self._shape), np.float32)
        label = np.empty((count, self._size, self._size), np.int64) if self.classes else None

        def draw(row: int) -> tuple[GeoBox, list[date]]:
            rng = np.random.default_rng([self._seed, turn, start + row])
            for _ in range(_TRIES):
                days, ground = self._sources[_drawn(self._weights, rng)]
                if not ground.shape.covers((window := self._place(ground, rng)).box):
                    continue
                grid = grids.subgrid(ground.grid, window)
                for day, target in zip(days, image[row], strict=True):
                    mosaic.physical(day, self.bands, grid, target)
                if np.isfinite(image[row, ..., 0, 0]).any() or np.isfinite(image[row]).any():
                    if label is not None:
                        holds = ground.holding.__contains__
                        label[row] = self._legend.burn(ground.labels, grid, holds)
                    return grid, [day[0].day for day in days]
            raise SwathError(
                f"None of {_TRIES} patches lay inside the selection and had a clear pixel. Choose "
                "a smaller size, or clearer scenes with a filter."
            )

        places, days = zip(*threads.each(draw, range(count)), strict=True)
        return Batch(image if self._series else image[:, 0], label, places, days)

    def _place(self, ground: _Ground, rng: np.random.Generator) -> Window:
        size, (top, left, height, width) = self._size, ground.window
        low, high = (top, left), (top + height - size, left + width - size)
        if ground.anchors is not None:
            pixel = ground.anchors[:2, _drawn(ground.anchors[2], rng)].astype(int)
            low, high = np.maximum(low, pixel - size + 1), np.minimum(high, pixel)
        row, col = (int(rng.integers(*ends, endpoint=True)) for ends in zip(low, high, strict=True))
        return Window(row, col, size, size)


def _drawn(summed: Array, rng: np.random.Generator) -> int:
    return int(summed.searchsorted(rng.random() * summed[-1], "right"))


def _holds(validity: Validity, days: Sequence[date]) -> bool:
    if validity.year:
        return validity.year == days[-1].year
    return any((validity.first or date.min) <= day <= (validity.last or date.max) for day in days)
