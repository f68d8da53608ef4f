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
from swath.stages.points.roughness import SIDES, Roughness
from swath.store.grids import Array

_OPENINGS = (5, 13, 33, 65)  # cells
_PATCH, _LAYERS = 8, 512  # cells along a patch, and layers of two cells in it
_SOLID = 0.02  # of a patch's points
_FINE = 100  # millimetres. Heights are on a linear scale below it, and a logarithmic one above.
COUNT = 18 + traits.COUNT


@dataclass(frozen=True, slots=True)
class Relief:
    """Surfaces on a grid. Coordinates are float32 millimetres from an origin nearby."""

    corner: Array
    cell: float
    layers: Array  # (layer, row, column): surfaces, the highest points, and two unevennesses
    smooth: Array
    roughness: list[Roughness]

    @classmethod
    def of(cls, xyz: Array, cell: float, near: Array | slice) -> Relief:
        """All points give the ground, and the `near` ones their roughness."""
        rough = [Roughness.of(xyz[:, near], side * cell) for side in SIDES]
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
            return cls(corner, cell, np.array(surfaces + uneven), np.divide(*blurred), rough)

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
        found[11:14] = 2 * (steps - np.floor(steps)) - 1
        found[14:16] = [it.at(xyz) for it in self.roughness]
        found[16:] = found[14:16] > 0
        found[14:16] -= 2 * found[16:]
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


def top(xyz: Array, cell: float) -> Array:
    """The height of the highest point in each point's cell."""
    corner, _, high = extremes(xyz, cell)
    return high.take(_cells((xyz[:2] - corner) / np.float32(cell), high.shape))


def extremes(xyz: Array, cell: float) -> tuple[Array, Array, Array]:
    """The grid's corner, and each cell's lowest and highest point, or an infinity."""
    side = np.float32(_PATCH * cell)
    corner = np.floor(xyz[:2].min(axis=1, keepdims=True) / side) * side
    places = (xyz[:2] - corner) / np.float32(cell)
    columns, rows = (places.max(axis=1).astype(int) // _PATCH + 1).tolist()
    shape = rows, columns
    low, high = (np.full(np.multiply(shape, _PATCH), end, np.float32) for end in (np.inf, -np.inf))
    cells = _cells(places, low.shape)
    floor = _floor(xyz[2], patches := _cells(places / _PATCH, shape), shape, 2 * cell)
    np.minimum.at(low.reshape(-1), cells, np.where(xyz[2] < floor.take(patches), np.inf, xyz[2]))
    np.maximum.at(high.reshape(-1), cells, xyz[2])
    return corner, low, high


def _floor(z: Array, patches: Array, shape: tuple[int, int], layer: float) -> Array:
    """For each patch, the height below which points are strays.

    A few would drag the ground down for many metres around. They are spread thinly, so the ground
    is in the lowest layer that has a fair share of the patch's points, as its neighbours confirm.
    """
    bottom = (np.median(z) // layer - _LAYERS // 2) * layer
    layers = ((z - bottom) / layer).clip(0, _LAYERS - 1).astype(np.int32)
    flat = np.bincount(patches * _LAYERS + layers, minlength=shape[0] * shape[1] * _LAYERS)
    counts = flat.reshape(*shape, _LAYERS)
    solid = counts >= np.maximum(_SOLID * counts.sum(axis=2, keepdims=True), 3)
    own = np.where(solid.any(axis=2), solid.argmax(axis=2), np.inf)
    padded = np.pad(own, 1, constant_values=np.inf)
    around = [padded[r : r + shape[0], c : c + shape[1]] for r in range(3) for c in range(3)]
    both = np.array([own, np.sort(around, axis=0)[2] - 1])
    floor = np.where(np.isfinite(both), both, 0).max(axis=0) - 1
    return np.where(floor > 0, bottom + floor * layer, -np.inf)


def opening(low: Array, side: int) -> Array:
    # Squares stand only on cells with points, or a roof at the survey's edge would be ground.
    return -_least(np.where(np.isfinite(low), -_least(low, side), low), side)


def _least(surface: Array, side: int) -> Array:
    return cv2.erode(surface, np.ones((side, side), np.uint8), borderValue=np.inf)


def _cells(places: Array, shape: tuple[int, ...]) -> Array:
    columns, rows = places.astype(np.int32)
    return rows.clip(0, shape[0] - 1) * shape[1] + columns.clip(0, shape[1] - 1)
