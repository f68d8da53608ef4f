"""Which stored pixel lies under each pixel of another grid."""

from __future__ import annotations

import math
import threading
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, ParamSpec, TypeVar

import numpy as np
from affine import Affine
from cachetools import LRUCache, cached
from odc.geo.geobox import GeoBox

from swath.store import grids
from swath.store.grids import SNAP, Array, Window

P = ParamSpec("P")
T = TypeVar("T")

_ALL = slice(None), slice(None)


@dataclass(frozen=True, slots=True)
class Lookup:
    """`target[where] = source[window][which]`, with slices wherever the grids agree."""

    window: Window
    where: Any
    which: Any

    def pick(self, source: Array) -> Array:
        """`source[which]`, which is several times as fast one axis at a time."""
        rows, cols = self.which
        if isinstance(rows, np.ndarray) and rows.ndim == 2:
            return source.take(cols[0], axis=1).take(rows[:, 0], axis=0)
        return source[self.which]


def _kept(size: int) -> Callable[[Callable[P, T]], Callable[P, T]]:
    """As `lru_cache`. A grid's own hash writes out its CRS, which takes as long as a chunk."""

    def key(*given: Any) -> Hashable:
        return tuple(
            (*it.shape, it.affine, str(it.crs)) if isinstance(it, GeoBox) else it for it in given
        )

    return cached(LRUCache(size), key, threading.Lock())


def lookup(source: GeoBox, target: GeoBox) -> Lookup | None:
    """Nearest neighbours, or None where the grids do not meet.

    Each pixel centre is transformed exactly, so the answer does not depend on chunking.
    """
    upright = not any((source.affine.b, source.affine.d, target.affine.b, target.affine.d))
    if upright and grids.crs_of(source) == grids.crs_of(target):
        return _part(source, target) or _by_axis(source, target)
    return _by_pixel(source, target)


@_kept(256)
def nested(source: GeoBox, target: GeoBox) -> Window | None:
    """The source's window under a target whose pixels are whole squares of the source's."""
    relation = np.array(list(~source.affine @ target.affine)[:6])
    factor, _, col, _, _, row = np.rint(relation).astype(int).tolist()
    slack = SNAP / np.array([target.width, target.height, 1] * 2)
    whole = (abs(relation - [factor, 0, col, 0, factor, row]) <= slack).all()
    if not whole or factor < 1 or grids.crs_of(source) != grids.crs_of(target):
        return None
    return Window(row, col, factor * target.height, factor * target.width)


def _part(source: GeoBox, target: GeoBox) -> Lookup | None:
    """Where the target has the source's pixel size, and lies inside it."""
    own, other = source.affine, target.affine
    if own.a != other.a or own.e != other.e:
        return None
    row = math.floor((other.f - own.f) / own.e + 0.5 + SNAP)
    col = math.floor((other.c - own.c) / own.a + 0.5 + SNAP)
    height, width = target.height, target.width
    inside = 0 <= row <= source.height - height and 0 <= col <= source.width - width
    return Lookup(Window(row, col, height, width), _ALL, _ALL) if inside else None


@_kept(256)
def _by_axis(source: GeoBox, target: GeoBox) -> Lookup | None:
    crs = grids.crs_of(target)
    across, down = np.arange(target.width) + 0.5, np.arange(target.height) + 0.5
    cols, _ = grids.locate(source, *grids.apply(target.affine, across, 0 * across), crs)
    _, rows = grids.locate(source, *grids.apply(target.affine, 0 * down, down), crs)
    rows, cols = np.floor(rows + SNAP).astype(int), np.floor(cols + SNAP).astype(int)
    where = (
        np.flatnonzero((rows >= 0) & (rows < source.height)),
        np.flatnonzero((cols >= 0) & (cols < source.width)),
    )
    rows, cols = rows[where[0]], cols[where[1]]
    if not rows.size or not cols.size:
        return None
    window = Window.holding(rows, cols)
    return Lookup(window, _outer(*where), _outer(rows - window.row, cols - window.col))


@_kept(16)  # the bands and dates of a chunk share one
def _by_pixel(source: GeoBox, target: GeoBox) -> Lookup | None:
    across, down = np.meshgrid(np.arange(target.width) + 0.5, np.arange(target.height) + 0.5)
    cols, rows = grids.locate(
        source, *grids.apply(target.affine, across, down), grids.crs_of(target)
    )
    rows, cols = rows + SNAP, cols + SNAP
    where = (rows >= 0) & (rows < source.height) & (cols >= 0) & (cols < source.width)
    if not where.any():
        return None
    rows, cols = rows[where].astype(np.int32), cols[where].astype(np.int32)
    window = Window.holding(rows, cols)
    return Lookup(window, where, (rows - window.row, cols - window.col))


def pixel_size_in(source: GeoBox, crs: str) -> float:
    """The size of a grid's central pixel in the units of another CRS."""
    return grids.pixel_size(source) if crs == grids.crs_of(source) else _size_in(source, crs)


@_kept(256)
def _size_in(source: GeoBox, crs: str) -> float:
    centre = grids.subgrid(source, Window(source.height // 2, source.width // 2, 1, 1))
    x, y = grids.transformer(grids.crs_of(source), crs).transform(*(centre.affine @ (0, 0)))
    return grids.outline(centre, GeoBox((1, 1), Affine.translation(x, y), crs)).area ** 0.5


def _outer(rows: Array, cols: Array) -> Any:
    if all((np.diff(axis) == 1).all() for axis in (rows, cols)):
        return slice(rows[0], rows[-1] + 1), slice(cols[0], cols[-1] + 1)
    return np.ix_(rows, cols)
