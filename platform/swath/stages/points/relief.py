"""The network's inputs: heights above the local ground, found with no help from classes.

An opening of the lowest points by a square takes off whatever is narrower than the square, and
leaves slopes alone. No one size is right for both a shrub and a warehouse, so the network gets
the height above several, and learns which to believe.
"""

from __future__ import annotations

from dataclasses import dataclass

import cv2
import numpy as np

from swath.stages.points import traits
from swath.store.grids import Array

_OPENINGS = (5, 13, 33, 65)  # cells
_PIT = 2000  # millimetres below all but one of its surroundings: a stray point
_FINE = 100  # millimetres. Heights are on a linear scale below it, and a logarithmic one above.
COUNT = 14 + traits.COUNT


@dataclass(frozen=True, slots=True)
class Relief:
    """Surfaces on a grid. Coordinates are float32 millimetres from an origin nearby."""

    corner: Array
    cell: float
    layers: Array  # (layer, row, column): surfaces, the highest points, and two unevennesses
    smooth: Array

    @classmethod
    def of(cls, xyz: Array, cell: float) -> Relief:
        corner, low, high = extremes(xyz, cell)
        opened = [opening(low, side) for side in _OPENINGS]
        known = np.isfinite(opened[0]) & np.isfinite(low)
        ground = np.where(known, opened[0], np.float32(np.inf))
        surfaces = [low, *opened, _least(low, 33), -_least(-high, 3)]
        turned = np.where(known, -ground, ground)
        with np.errstate(invalid="ignore"):
            uneven = [-_least(turned, side) - _least(ground, side) for side in (5, 13)]
            blurred = (
                cv2.GaussianBlur(it.astype(np.float32), (5, 5), 1)
                for it in (np.where(known, ground, 0), known)
            )
            return cls(corner, cell, np.array(surfaces + uneven), np.divide(*blurred))

    def describe(self, xyz: Array, own: Array, voxel: float) -> Array:
        """A row of inputs for each point, given its traits."""
        places = (xyz[:2] - self.corner) / np.float32(self.cell)
        cells = _cells(places, self.smooth.shape)
        found = np.empty((COUNT - traits.COUNT, len(cells)), np.float32)
        self.layers.reshape(len(self.layers), -1).take(cells, 1, found[:9], "clip")
        found[9] = self._between(places)
        with np.errstate(invalid="ignore"):
            found[:7], found[9] = xyz[2] - found[:7], xyz[2] - found[9]
        found[:10][~(abs(found[:10]) < 1e9)] = 0  # where a stray point has no surface
        found[10] = np.clip(found[4] / 10_000, -1, 3)
        found[7:9] *= 4  # water differs from a field by centimetres
        found[:10] = np.arcsinh(found[:10].clip(-100_000, 100_000) / _FINE) / 2
        steps = xyz / np.float32(voxel)
        found[11:] = 2 * (steps - np.floor(steps)) - 1
        return np.hstack([found.T, own * np.float32(1 / traits.ONE)])

    def _between(self, places: Array) -> Array:
        padded = np.pad(self.smooth, 1, "edge")
        whole = np.floor(places + 0.5)
        (east, north), cells = places + 0.5 - whole, _cells(whole, padded.shape)
        a, b, c, d = (
            padded.take(cells + step, mode="clip")
            for step in (0, 1, padded.shape[1], padded.shape[1] + 1)
        )
        return (a + (b - a) * east) * (1 - north) + (c + (d - c) * east) * north


def ground(xyz: Array, cell: float) -> Array:
    """A rough height of the ground under each point."""
    corner, low, _ = extremes(xyz, cell)
    found = opening(low, _OPENINGS[-1]).take(_cells((xyz[:2] - corner) / cell, low.shape))
    return np.where(abs(found) < 1e9, found, xyz[2])


def extremes(xyz: Array, cell: float) -> tuple[Array, Array, Array]:
    """The grid's corner, and each cell's lowest and highest point, or an infinity."""
    corner = np.floor(xyz[:2].min(axis=1, keepdims=True) / (4 * cell)) * np.float32(4 * cell)
    places = (xyz[:2] - corner) / np.float32(cell)
    columns, rows = places.max(axis=1).astype(int) // 4 + 1
    low, high = (np.full((4 * rows, 4 * columns), end, np.float32) for end in (np.inf, -np.inf))
    cells = _cells(places, low.shape)
    np.minimum.at(low.reshape(-1), cells, xyz[2])
    np.maximum.at(high.reshape(-1), cells, xyz[2])
    coarse = np.pad(_least(low, 4)[2::4, 2::4], 1, constant_values=np.inf)
    around = [coarse[r : r + rows, c : c + columns] for r in range(3) for c in range(3)]
    floor = np.sort(around, axis=0)[2].repeat(4, 0).repeat(4, 1) - _PIT * cell / 500
    low[(low < floor) & np.isfinite(floor)] = np.inf
    return corner, low, high


def opening(low: Array, side: int) -> Array:
    # Squares stand only on cells with points, or a roof at the survey's edge would be ground.
    return -_least(np.where(np.isfinite(low), -_least(low, side), low), side)


def _least(surface: Array, side: int) -> Array:
    return cv2.erode(surface, np.ones((side, side), np.uint8), borderValue=np.inf)


def _cells(places: Array, shape: tuple[int, ...]) -> Array:
    columns, rows = places.astype(np.int32)
    return rows.clip(0, shape[0] - 1) * shape[1] + columns.clip(0, shape[1] - 1)
