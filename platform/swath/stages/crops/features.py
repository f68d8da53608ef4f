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

_BLOCK_BYTES = 96 << 20


class Series(NamedTuple):
    values: Array  # (date, band, y, x), NaN where cloudy or missing
    days: Array  # of the season

    @classmethod
    def read(
        cls, scenes: Sequence[Raster], bands: Sequence[str], grid: GeoBox, first: date
    ) -> Series:
        """With no scene, it has one date, at which nothing is seen."""
        days = mosaic.by_day(scenes, grid) or {first: []}
        stack = np.empty((len(days), len(bands), grid.height, grid.width), np.float32)
        for day, target in zip(days.values(), stack, strict=True):
            mosaic.physical(day, bands, grid, target)
        return cls(stack, np.array([(day - first).days for day in days], np.float32))

    def counts(self) -> Array:
        """Each pixel's number of dates with all bands."""
        return np.isfinite(self.values.sum(axis=1)).sum(axis=0, dtype=np.int16)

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
    sides = (2 * CHUNK, CHUNK, CHUNK // 2)
    return next((side for side in sides if depth * side * side <= _BLOCK_BYTES), CHUNK // 4)


def read(tile: Tile, spec: Spec, window: Window) -> Block:
    """Beyond the tile, the halo repeats the edge. No pixel's values depend on the window."""
    wanted = window.pad(spec.halo)
    inside = wanted.clip(Window.of(tile.grid))
    optical, counts, borrowed = _optical(tile, spec, inside)
    seen, sensors = counts > 0, [optical]
    if spec.sar_bands:
        grid = grids.subgrid(tile.grid, inside)
        sensors.append(radar := Series.read(tile.radar, spec.sar_bands, grid, tile.season.first))
        seen = seen & (radar.counts() > 0) if spec.fixed else seen | (radar.counts() > 0)
    if spec.fixed:
        stacks = [series.on(spec.calendar) for series in sensors]
        inputs = [np.concatenate(stacks, axis=1)] if stacks[1:] else stacks
    else:
        inputs = [part for series in sensors for part in series]
    if inside != wanted:
        top, left, height, width = inside.within(wanted)
        edges = (top, wanted.height - top - height), (left, wanted.width - left - width)
        inputs[::2] = [np.pad(it, [(0, 0), (0, 0), *edges], mode="edge") for it in inputs[::2]]
    return Block(inputs, seen[window.within(inside).slices], borrowed)


def normalise(inputs: Sequence[Array], spec: Spec) -> None:
    """In place. On a calendar, what is missing becomes the mean."""
    figures = np.array([spec.mean, spec.deviation], np.float32)[..., None, None]
    for values in inputs[::2]:
        (mean, deviation), figures = np.split(figures, [values.shape[-3]], axis=1)
        values -= mean
        values *= 1 / deviation
        if spec.fixed:
            np.copyto(values, 0, where=np.isnan(values))


def lenders(tile: Tile) -> list[Raster]:
    return [scene for neighbour in tile.neighbours for scene in neighbour.scenes]


def _optical(tile: Tile, spec: Spec, window: Window) -> tuple[Series, Array, bool]:
    """With its counts. Where a tile has hardly any view, those that overlap it lend theirs."""
    grid, first = grids.subgrid(tile.grid, window), tile.season.first
    own = Series.read(tile.scenes, spec.bands, grid, first)
    counts = own.counts()
    poor = counts < np.clip(len(tile.days) // 4, 1, 3)
    if tile.neighbours and poor.any():
        others = (grids.burn(grids.outline(it.grid, tile.grid), window) for it in tile.neighbours)
        if (poor := poor & np.logical_or.reduce(list(others))).any():
            more = Series.read(tile.scenes + lenders(tile), spec.bands, grid, first)
            places = {day: place for place, day in enumerate(own.days.tolist())}
            for day, values in zip(more.days.tolist(), more.values, strict=True):
                kept = own.values[places[day]] if day in places else np.nan
                np.copyto(values, kept, where=~poor)
            return more, more.counts(), True
    return own, counts, False
