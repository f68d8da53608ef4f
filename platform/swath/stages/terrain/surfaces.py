"""Heights on a grid. Each pixel depends only on points within a fixed reach, so tiles agree.

Pixels are counted from the origin of the CRS, which gives every cloud the same lattice.
"""

from __future__ import annotations

import math
from collections.abc import Iterable

import numpy as np
from scipy import ndimage, spatial

from swath.store.grids import Array, Window

_GROUND_GAP = 100.0  # metres: the widest gap that the terrain bridges, as under a building
_SURFACE_GAP = 10.0  # metres, between the points of a sparse survey
_FEWEST, _MOST = 4, 256  # pixels that a gap may span, whatever their size
_LONGEST_WALK = 2000  # triangles


def reach(resolution: float, gap: float = _GROUND_GAP) -> int:
    """In pixels."""
    return min(max(math.ceil(gap / resolution), _FEWEST), _MOST)


def surroundings(block: Window, resolution: float) -> Window:
    """The pixels whose points bear on those of a block."""
    return block.pad(reach(resolution) + 2)


def heights(
    points: Iterable[tuple[Array, Array, Array, Array]], block: Window, resolution: float
) -> dict[str, Array]:
    """From the rows, columns, heights and groundness of the points of its surroundings."""
    around = surroundings(block, resolution)
    size = around.height * around.width
    top, total, count = np.full(size, np.nan), np.zeros(size), np.zeros(size)
    for rows, cols, z, ground in points:
        cells = (rows - around.row) * around.width + (cols - around.col)
        np.fmax.at(top, cells, z)
        total += np.bincount(cells[ground], z[ground], size)
        count += np.bincount(cells[ground], minlength=size)
    mean = np.divide(total, count, out=np.full(size, np.nan), where=count > 0)
    top, mean = top.reshape(around.shape), mean.reshape(around.shape)
    inner = block.within(around).slices
    # A pixel on the edge of a survey lies in no triangle, but still among others.
    among = ndimage.convolve(np.isfinite(top).astype(np.uint8), np.ones((3, 3)))[inner] > 3
    dsm = _filled(top, around, block, reach(resolution, _SURFACE_GAP), needed=among)
    dtm = _filled(mean, around, block, reach(resolution), needed=np.isfinite(dsm))
    dsm = np.where(np.isnan(top[inner]) & (dsm < dtm), dtm, dsm)
    dtm, dsm = dtm.astype(np.float32), dsm.astype(np.float32)
    return {"dtm": dtm, "dsm": dsm, "chm": np.maximum(dsm - dtm, 0)}


def _filled(values: Array, around: Window, block: Window, gap: int, needed: Array) -> Array:
    """The block, with gaps interpolated in the Delaunay triangles of the pixels around them.

    A triangle counts if its circle is at most `gap` across, since nothing further off can change
    it. Pixels that are in none, and `needed`, take the nearest value within `gap`.
    """
    result = values[block.within(around).slices].copy()
    holes = np.isnan(result)
    window = block.pad(gap + 2)
    values = values[window.within(around).slices]
    missing = np.isnan(values)
    rim = ndimage.binary_dilation(missing, np.ones((3, 3), bool)) & ~missing
    if not holes.any() or not rim.any():
        return result
    known, z = _shaken(np.argwhere(rim), window), values[rim]
    wanted = np.argwhere(holes) + (gap + 2.0)
    found = np.full(len(wanted), np.nan)
    distance, nearest = spatial.KDTree(known).query(wanted, distance_upper_bound=gap)
    near = np.flatnonzero(np.isfinite(distance))
    if len(near):
        found[near] = _interpolated(known, z, wanted[near], nearest[near], gap)
    rest = np.isnan(found) & np.isfinite(distance) & needed[holes]
    found[rest] = z[nearest[rest]]
    result[holes] = found
    return result


def _interpolated(known: Array, z: Array, wanted: Array, nearest: Array, gap: int) -> Array:
    """Each point walks from a triangle of its nearest pixel to the one that it lies in.

    SciPy's own search takes twice as long to prepare as the mesh does to build.
    """
    # Far corners keep every walk inside the mesh, and points in one line from failing.
    far = np.array([(-1, -1), (-1, 2), (2, -1), (2.1, 2)]) * (wanted.max() + 4 * gap)
    mesh = spatial.Delaunay(np.vstack([known, far]))
    result = np.full(len(wanted), np.nan)
    walking, triangles = np.arange(len(wanted)), mesh.vertex_to_simplex[nearest]
    for _ in range(_LONGEST_WALK):
        corners = mesh.simplices[triangles]  # anticlockwise
        a, b, c = np.moveaxis(mesh.points[corners] - wanted[walking, None], 1, 0)
        edges = (b, c), (c, a), (a, b)
        areas = np.column_stack([p[:, 0] * q[:, 1] - p[:, 1] * q[:, 0] for p, q in edges])
        there, total = areas.min(axis=1) >= 0, areas.sum(axis=1)  # twice the triangle's area
        small = there & (np.prod([np.hypot(*(p - q).T) for p, q in edges], axis=0) <= gap * total)
        result[walking[small]] = (areas[small] * z[corners[small]]).sum(axis=1) / total[small]
        walking, triangles = walking[~there], mesh.neighbors[triangles, areas.argmin(1)][~there]
        if not len(walking):
            break
    return result


def _shaken(pixels: Array, window: Window) -> Array:
    """Each moved a little, the same way in any window: a lattice has many triangulations."""
    rows, cols = (pixels + np.array([window.row, window.col])).astype(np.uint64).T
    mixed = rows * np.uint64(0x9E3779B97F4A7C15) + cols * np.uint64(0xC2B2AE3D27D4EB4F)
    mixed = (mixed ^ mixed >> np.uint64(31)) * np.uint64(0xD6E8FEB86659FD93)
    shifts = np.column_stack([mixed >> np.uint64(48), mixed >> np.uint64(32) & np.uint64(0xFFFF)])
    return pixels + (shifts / 0xFFFF - 0.5) * 2e-3
