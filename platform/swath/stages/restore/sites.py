"""Training data: a bounded sample of the archive, as windows with all their dates, in memory."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from swath import progress
from swath.nets.fusion import CELL
from swath.stages.restore.series import Stack, View, in_cells
from swath.stages.restore.spec import Spec
from swath.stages.tiles import Tile
from swath.store import grids, threads
from swath.store.footprint import grid_footprint
from swath.store.grids import Array, Window
from swath.store.raster import Raster

SMALLEST = 16  # pixels a side, of an area to train on
TRUE = 128  # the trust from which a pixel serves as truth

_MOST_BYTES = 1 << 30
_MOST_DATES = 150  # of a site, in one run
_MOST_TRIES = 400
_HELD_OUT = 3 / 16
_ENOUGH = 8  # sites, from which whole ones are held out


@dataclass(frozen=True, slots=True)
class Site:
    """A `Series` in memory, whose corner is pixel (0, 0). Arrays are (date, ..., y, x)."""

    days: Sequence[int]
    southern: bool
    values: Array
    trust: Array
    radar: Array
    radar_cells: Array

    @property
    def extent(self) -> Window:
        return Window(0, 0, *self.trust.shape[1:])

    def view(self, date: int, window: Window, need: Array | None = None) -> View | None:
        return View(_cut(self.values[date], window, 0), _cut(self.trust[date], window, 0))

    def sar(self, date: int, window: Window) -> Array:
        return _cut(self.radar[date], window, np.nan)

    def sar_cells(self, date: int, window: Window) -> Array:
        return _cut(self.radar_cells[date], in_cells(window), np.nan)

    def part(self, window: Window) -> Site:
        fine = {name: getattr(self, name)[..., *window.slices] for name in _BY_PIXEL}
        return replace(self, **fine, radar_cells=self.radar_cells[..., *in_cells(window).slices])


_BY_PIXEL = ("values", "trust", "radar")


def draw(
    tiles: Sequence[Tile], radar: Sequence[Raster], spec: Spec, side: int, rng: np.random.Generator
) -> list[Site]:
    """Windows in a random order, for as long as memory allows. Those with SAR come first."""
    depth = 4 * (len(spec.bands) + len(spec.sar_bands)) + 2
    places = []
    for tile in tiles:
        for window in tile.window.aligned(CELL).split(side):
            if min(window.shape) >= SMALLEST and (tile.owned & window.box).area >= SMALLEST**2:
                places.append((tile, window, rng.random()))
    places = [places[number] for number in rng.permutation(len(places))[:_MOST_TRIES]]

    def passes(tile: Tile, window: Window) -> list[Raster]:
        ground = grid_footprint(tile.grid, window.box)
        return [scene for scene in radar if scene.item.geometry.intersects(ground)]

    def read(place: tuple[Tile, Window, float]) -> Site | None:
        tile, window, lot = place
        scenes = sorted(tile.scenes, key=lambda scene: (scene.day, scene.item.id))
        start = int(lot * max(len(scenes) - _MOST_DATES + 1, 1))
        scenes = scenes[start : start + _MOST_DATES]
        stack = Stack(spec, tile.grid, window, scenes, passes(tile, window), spec.dilate)
        return _site(stack, grids.burn(tile.owned, window))

    places.sort(key=lambda place: not passes(*place[:2]))
    sites: list[Site] = []
    with progress.bar("Reading the archive", len(places)) as advance:
        for start in range(0, len(places), 2):
            sites += filter(None, threads.each(read, places[start : start + 2]))
            advance(2)
            if depth * sum(site.trust.size for site in sites) > _MOST_BYTES:
                break
    return sites


def split(sites: Sequence[Site]) -> tuple[list[Site], list[Site]]:
    """For training and for validation, which share no ground: whole sites, or a strip of each."""
    if len(sites) >= _ENOUGH:
        count = round(len(sites) * _HELD_OUT)
        return list(sites[count:]), list(sites[:count])
    training, validation = [], []
    for site in sites:
        whole = site.extent
        cut = max(round(max(whole.shape) * (1 - _HELD_OUT) / CELL) * CELL, SMALLEST)
        parts = (
            whole.split(cut, whole.width)
            if whole.height > whole.width
            else whole.split(whole.height, cut)
        )
        first, *rest = map(site.part, parts)
        training.append(first)
        validation += rest
    return training, validation


def _site(stack: Stack, owned: Array) -> Site | None:
    window = stack.region
    views = {
        date: View(np.where(view.trust > 0, view.values, 0), view.trust * owned)
        for date in range(len(stack.scenes))
        if (view := stack.view(date, window, owned)) and view.trust[owned].any()
    }
    if not views:
        return None
    return Site(
        [stack.days[date] for date in views],
        stack.southern,
        np.stack([view.values for view in views.values()]),
        np.stack([view.trust for view in views.values()]),
        np.stack([stack.sar(date, window) for date in views]),
        np.stack([stack.sar_cells(date, window) for date in views]),
    )


def _cut(array: Array, window: Window, beyond: float) -> Array:
    inside = window.clip(Window(0, 0, *array.shape[-2:]))
    if inside == window:
        return array[..., *window.slices]
    out = np.full((*array.shape[:-2], *window.shape), beyond, array.dtype)
    out[..., *inside.within(window).slices] = array[..., *inside.slices]
    return out
