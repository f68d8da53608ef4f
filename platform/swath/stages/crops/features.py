"""A network's input: each pixel's clear observations, as they are or on the model's calendar."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from typing import NamedTuple

import numpy as np
from odc.geo.geobox import GeoBox

from swath.stages.crops.interpolation import interpolate
from swath.stages.crops.spec import Spec
from swath.stages.tiles import Tile
from swath.store import grids, mosaic
from swath.store.geozarr import CHUNK
from swath.store.grids import Array, Window
from swath.store.raster import Raster

_CACHED = 4 << 20  # bytes that stay in the processor's cache
# Sides, and the most bytes of each. Blocks smaller than a chunk decode it several times.
_BLOCKS = (2 * CHUNK, 96 << 20), (CHUNK, 256 << 20), (CHUNK // 2, 256 << 20)


class Series(NamedTuple):
    values: Array  # (date, band, y, x), NaN where cloudy or missing
    days: Array  # of the season

    @classmethod
    def read(
        cls,
        scenes: Sequence[Raster],
        bands: Sequence[str],
        whole: GeoBox,
        first: date,
        window: Window | None = None,
    ) -> Series:
        """Beyond the grid, it repeats the edge. With no scene, it has one date, of nothing."""
        window = window or Window.of(whole)
        inside = window.clip(Window.of(whole))
        grid, (rows, cols) = grids.subgrid(whole, inside), inside.within(window).slices
        days = mosaic.by_day(scenes, grid) or {first: []}
        stack = np.empty((len(days), len(bands), *window.shape), np.float32)
        for day, target in zip(days.values(), stack, strict=True):
            mosaic.physical(day, bands, grid, target[:, rows, cols])
            for values, known in ((target.mT, cols), (target, rows)):
                values[:, : known.start] = values[:, [known.start]]
                values[:, known.stop :] = values[:, [known.stop - 1]]
        return cls(stack, np.array([(day - first).days for day in days], np.float32))

    def counts(self) -> Array:
        """Each pixel's number of dates with all bands."""
        counts = np.zeros(self.values.shape[2:], np.int16)
        for values in self.values:  # a date at a time stays in the processor's cache
            counts += np.isfinite(values.sum(axis=0))
        return counts

    def on(self, calendar: Sequence[float]) -> Array:
        """Interpolated linearly. It spoils `values`."""
        flat = self.values.reshape(len(self.days), -1)
        return interpolate(flat, self.days, np.array(calendar)).reshape(-1, *self.values.shape[1:])


@dataclass(frozen=True, slots=True)
class Block:
    inputs: list[Array]  # with the halo: values on the calendar, or each sensor's values and days
    seen: Array  # (y, x) without the halo
    borrowed: bool  # whether neighbouring tiles were read


def depths(tile: Tile, spec: Spec) -> list[tuple[int, int]]:
    """The most dates of each stack of values in a block, and its bands."""
    if spec.fixed:
        return [(len(spec.calendar), len(spec.all_bands))]
    sensors = (tile.scenes + lenders(tile), spec.bands), (tile.radar, spec.sar_bands)
    return [(len({it.day for it in scenes}) or 1, len(bands)) for scenes, bands in sensors if bands]


def block_size(tile: Tile, spec: Spec) -> int:
    """The side of a block, in whole chunks where memory allows."""
    read = len(tile.days) * len(spec.bands) + len(tile.radar) * len(spec.sar_bands)
    depth = 4 * max(read, len(spec.calendar) * len(spec.all_bands))
    return next((side for side, most in _BLOCKS if depth * side * side <= most), CHUNK // 4)


def read(tile: Tile, spec: Spec, window: Window) -> Block:
    """Beyond the tile, the halo repeats the edge. No pixel's values depend on the window."""
    wanted = window.pad(spec.halo)
    optical, counts, borrowed = _optical(tile, spec, wanted)
    seen, sensors = counts > 0, [optical]
    if spec.sar_bands:
        radar = Series.read(tile.radar, spec.sar_bands, tile.grid, tile.season.first, wanted)
        sensors.append(radar)
        seen = seen & (radar.counts() > 0) if spec.fixed else seen | (radar.counts() > 0)
    if spec.fixed:
        stacks = [series.on(spec.calendar) for series in sensors]
        inputs = [np.concatenate(stacks, axis=1)] if stacks[1:] else stacks
    else:
        inputs = [part for series in sensors for part in series]
    return Block(inputs, seen[window.within(wanted).slices], borrowed)


def normalise(inputs: Sequence[Array], spec: Spec) -> None:
    """In place. On a calendar, what is missing becomes the mean."""
    figures = np.array([spec.mean, spec.deviation], np.float32)[..., None, None]
    for values in inputs[::2]:
        (mean, deviation), figures = np.split(figures, [values.shape[-3]], axis=1)
        for part in np.array_split(values, values.nbytes // _CACHED + 1):
            part -= mean
            part *= 1 / deviation
            if spec.fixed:
                np.copyto(part, 0, where=np.isnan(part))


def lenders(tile: Tile) -> list[Raster]:
    return [scene for neighbour in tile.neighbours for scene in neighbour.scenes]


def _optical(tile: Tile, spec: Spec, window: Window) -> tuple[Series, Array, bool]:
    """With its counts. Where a tile has hardly any view, those that overlap it lend theirs."""
    first = tile.season.first
    own = Series.read(tile.scenes, spec.bands, tile.grid, first, window)
    counts = own.counts()
    poor = counts < np.clip(len(tile.days) // 4, 1, 3)
    if tile.neighbours and poor.any():
        inside = window.clip(Window.of(tile.grid))
        others = (grids.burn(grids.outline(it.grid, tile.grid), inside) for it in tile.neighbours)
        top, left, height, width = inside.within(window)
        edges = (top, window.height - top - height), (left, window.width - left - width)
        if (poor := poor & np.pad(np.logical_or.reduce(list(others)), edges, "edge")).any():
            more = Series.read(tile.scenes + lenders(tile), spec.bands, tile.grid, first, window)
            places = {day: place for place, day in enumerate(own.days.tolist())}
            for day, values in zip(more.days.tolist(), more.values, strict=True):
                kept = own.values[places[day]] if day in places else np.nan
                np.copyto(values, kept, where=~poor)
            return more, more.counts(), True
    return own, counts, False
