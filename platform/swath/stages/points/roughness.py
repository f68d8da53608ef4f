"""How far the points of each cube lie from one plane. That tells a roof from a dense crown."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from swath.stages.points.reading import hashed
from swath.store.grids import Array

SIDES = (2, 4)  # of the cubes, in cells
_FEWEST = 6  # points, or the cube says nothing
_SMOOTH = 15  # millimetres: a scanner's own noise


@dataclass(frozen=True, slots=True)
class Roughness:
    side: float
    keys: Array  # ascending
    values: Array  # 0 where unknown, from 1 for a plane, and about 4 for foliage

    @classmethod
    def of(cls, xyz: Array, side: float) -> Roughness:
        cubes = np.floor(xyz / np.float32(side))
        keys, rows, counts = np.unique(hashed(cubes), return_inverse=True, return_counts=True)
        own = (xyz - cubes * side).astype(np.float64)
        means = [np.bincount(rows, axis) / counts for axis in own]
        xx, yy, zz, xy, xz, yz = (
            np.bincount(rows, own[a] * own[b]) / counts - means[a] * means[b]
            for a, b in ((0, 0), (1, 1), (2, 2), (0, 1), (0, 2), (1, 2))
        )
        # The determinant over the sum of its minors is close to the least eigenvalue.
        minors = yy * zz - yz**2, xx * zz - xz**2, xx * yy - xy**2
        volume = xx * minors[0] - xy * (xy * zz - yz * xz) + xz * (xy * yz - yy * xz)
        variance = volume.clip(0) / (sum(minors) + 1) * counts / np.maximum(counts - 3, 1)
        values = 1 + np.log1p(variance / _SMOOTH**2) / 2
        return cls(side, keys, np.where(counts >= _FEWEST, values, 0).astype(np.float32))

    def at(self, xyz: Array) -> Array:
        wanted = hashed(np.floor(xyz / np.float32(self.side)))
        rows = self.keys.searchsorted(wanted).clip(max=len(self.keys) - 1)
        return self.values[rows] * (self.keys[rows] == wanted)
