"""The network's input: each pixel's clear observations, interpolated onto the model's calendar."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from odc.geo.geobox import GeoBox

from swath.stages.crops.spec import Spec
from swath.stages.tiles import Tile
from swath.store import grids, mosaic
from swath.store.geozarr import CHUNK
from swath.store.grids import Array, Window
from swath.store.raster import Raster

_BLOCK_BYTES = 96 << 20


@dataclass(frozen=True, slots=True)
class Block:
    values: Array  # (date, band, y, x) with the halo; NaN where nothing was ever seen
    seen: Array  # (y, x) without the halo
    borrowed: bool  # whether neighbouring tiles were read


def block_size(tile: Tile, spec: Spec) -> int:
    """The side of a block, in whole chunks where memory allows."""
    depth = 4 * len(spec.bands) * max(len(tile.days), len(spec.calendar))
    sides = (2 * CHUNK, CHUNK, CHUNK // 2)
    return next((side for side in sides if depth * side * side <= _BLOCK_BYTES), CHUNK // 4)


def read(tile: Tile, spec: Spec, window: Window, halo: int) -> Block:
    """Beyond the tile, the halo repeats the edge. No pixel's values depend on the window."""
    wanted = window.pad(halo)
    inside = wanted.clip(Window.of(tile.grid))
    grid = grids.subgrid(tile.grid, inside)
    values, counts = _resampled(tile, tile.scenes, spec, grid)
    # Where a tile has hardly any view of its own, the tiles that overlap it lend theirs.
    poor = counts < np.clip(len(tile.days) // 4, 1, 3)
    borrowed = False
    if tile.neighbours and poor.any():
        others = (grids.burn(grids.outline(it.grid, tile.grid), inside) for it in tile.neighbours)
        poor &= np.logical_or.reduce(list(others))
        if borrowed := bool(poor.any()):
            more, more_counts = _resampled(tile, tile.scenes + lenders(tile), spec, grid)
            np.copyto(values, more, where=poor)
            np.copyto(counts, more_counts, where=poor)
    if inside != wanted:
        top, left, height, width = inside.within(wanted)
        edges = (top, wanted.height - top - height), (left, wanted.width - left - width)
        values = np.pad(values, [(0, 0), (0, 0), *edges], mode="edge")
    return Block(values, counts[window.within(inside).slices] > 0, borrowed)


def lenders(tile: Tile) -> list[Raster]:
    return [scene for neighbour in tile.neighbours for scene in neighbour.scenes]


def _resampled(
    tile: Tile, scenes: Sequence[Raster], spec: Spec, grid: GeoBox
) -> tuple[Array, Array]:
    """Values on the calendar, and each pixel's number of clear dates in its scarcest band."""
    days = mosaic.by_day(scenes, grid)
    stack = np.empty((len(days), len(spec.bands), grid.height, grid.width), np.float32)
    for day, target in zip(days.values(), stack, strict=True):
        mosaic.physical(day, spec.bands, grid, target)
    times = np.array([(day - tile.season.first).days for day in days], np.float32)
    values, counts = interpolate(stack.reshape(len(days), -1), times, np.array(spec.calendar))
    return values.reshape(-1, *stack.shape[1:]), counts.reshape(stack.shape[1:]).min(axis=0)


def interpolate(series: Array, times: Array, calendar: Array) -> tuple[Array, Array]:
    """`np.interp` for each column of (time, n), over its values that are not NaN.

    Also gives how many those are. `series` is overwritten.
    """
    missing = np.isnan(series)
    counts = len(times) - missing.sum(axis=0, dtype=np.int16)
    if gappy := np.flatnonzero(missing.any(axis=1)).tolist():
        _fill(series, missing, gappy, times)
    if len(calendar) == len(times) and (calendar == times).all():
        return series, counts
    # With every gap filled on a straight line, all columns share the same weights.
    position = np.interp(calendar, times, np.arange(len(times)))
    out = np.empty((len(calendar), series.shape[1]), np.float32)
    for target, before, share in zip(out, position.astype(int), position % 1, strict=True):
        if share:
            np.subtract(series[before + 1], series[before], out=target)
            target *= np.float32(share)
            target += series[before]
        else:
            target[:] = series[before]
    return out, counts


def _fill(series: Array, missing: Array, gappy: list[int], times: Array) -> None:
    """Fill gaps in place. The work grows with the gaps, not with the stack."""
    gaps = {row: np.flatnonzero(missing[row]) for row in gappy}
    # Backwards: each gap takes the next clear value, and notes the time of it.
    ahead = np.full(series.shape[1], np.inf, np.float32)
    next_time = {}
    for row in reversed(gappy):
        at = gaps[row]
        if row + 1 < len(times):
            series[row, at] = series[row + 1, at]
            ahead[at] = np.where(missing[row + 1, at], ahead[at], times[row + 1])
        next_time[row] = ahead[at]
    # Forwards: each lies on the line from the date before, which is filled already, to that value.
    for row in filter(None, gappy):
        at = gaps[row]
        before, after = series[row - 1, at], series[row, at]
        share = (times[row] - times[row - 1]) / (next_time[row] - times[row - 1])
        series[row, at] = np.where(share > 0, before + (after - before) * share, before)
