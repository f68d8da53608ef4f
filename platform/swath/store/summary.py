"""What one pass over a block of pixels yields: statistics, outline and the next overview."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np
import shapely
from numpy.typing import DTypeLike

from swath.store.bands import Band
from swath.store.grids import Array, Window
from swath_catalog.item import Json

_STRIP = 1 << 17  # values converted at a time, so that they stay in the processor's cache
_LARGE = 1 << 20  # values from which it pays to import OpenCV


@dataclass(frozen=True, slots=True)
class Moments:
    count: int
    minimum: float
    maximum: float
    mean: float
    deviation: float  # the sum of squared differences from the mean


def scan(band: Band, data: Array, mask: Array | None) -> tuple[Array | None, Moments | None]:
    """Which pixels are valid (None if all are), and their moments (None if there are none)."""
    valid = band.valid_or_none(data, mask)
    if data.size >= _LARGE and data.dtype.name in ("uint8", "uint16", "int16"):
        return valid, _of_counts(data, valid)
    values = data.reshape(-1) if valid is None else data[valid]
    if not values.size:
        return valid, None
    return valid, Moments(values.size, values.min().item(), values.max().item(), *_spread(values))


def _of_counts(data: Array, valid: Array | None) -> Moments | None:
    """OpenCV sums small integers exactly, in a third of the time."""
    import cv2

    mask = None if valid is None else valid.view(np.uint8)
    if not (count := data.size if mask is None else cv2.countNonZero(mask)):
        return None
    low, high, _, _ = cv2.minMaxLoc(data, mask)
    mean, deviation = (found.item() for found in cv2.meanStdDev(data, mask=mask))
    return Moments(count, int(low), int(high), mean, count * deviation**2)


def _spread(values: Array) -> tuple[float, float]:
    """The mean, and the sum of squared differences from it, counted from near it."""
    total = squares = 0.0
    with np.errstate(over="ignore", invalid="ignore"):
        shift = float(values[:: values.size // 101 + 1].mean(dtype="f8"))
        for start in range(0, values.size, _STRIP):
            strip = np.subtract(values[start : start + _STRIP], shift, dtype="f8")
            total += float(strip.sum())
            squares += float(np.square(strip, out=strip).sum())
    return shift + total / values.size, squares - total * total / values.size


def statistics(parts: Sequence[Moments], pixels: int) -> Json:
    """STAC statistics of the whole band from those of its blocks."""
    count = sum(part.count for part in parts)
    found: Json = {"count": count, "valid_percent": 100 * count / pixels}
    if count:
        mean = math.fsum(part.mean * (part.count / count) for part in parts)
        between = (part.count * (part.mean - mean) * (part.mean - mean) for part in parts)
        deviation = math.fsum([*between, *(part.deviation for part in parts)])
        found["minimum"] = min(part.minimum for part in parts)
        found["maximum"] = max(part.maximum for part in parts)
        found |= {"mean": mean, "stddev": math.sqrt(max(deviation, 0) / count)}
    return {key: value for key, value in found.items() if math.isfinite(value)}


def hull(valid: Array | None, window: Window) -> shapely.Geometry:
    """The convex hull of the valid pixels, in the columns and rows of the whole grid."""
    if valid is None or valid[[0, 0, -1, -1], [0, -1, 0, -1]].all():
        return window.box
    rows = np.flatnonzero(valid.any(axis=1))
    left = valid.argmax(axis=1)[rows]
    right = window.width - valid[:, ::-1].argmax(axis=1)[rows]
    x = np.concatenate([left, left, right, right]) + window.col
    y = np.concatenate([rows, rows + 1, rows, rows + 1]) + window.row
    return shapely.linestrings(x, y).convex_hull


def shrink(band: Band, data: Array, valid: Array | None, factor: int) -> Array:
    """An overview: a pixel is valid where any under it is, and is made of the valid ones alone."""
    if any(size % factor for size in data.shape):
        short = [(0, -size % factor) for size in data.shape]
        data = np.pad(data, short, mode="edge")
        valid = None if valid is None else np.pad(valid, short, mode="edge")
    count = None if valid is None else _pool(np.add, valid.view(np.uint8), factor, "u1")
    if band.role == "validity":
        small = _pool(np.maximum, data, factor, data.dtype)
    elif not band.continuous:
        middle = slice(factor // 2, None, factor)
        small = data[middle, middle].copy()
        if valid is not None and count is not None:
            rows, cols = np.nonzero(~valid[middle, middle] & (count > 0))
            cells = (len(small), factor, -1, factor)
            under, usable = (
                a.reshape(cells)[rows, :, cols].reshape(-1, factor**2) for a in (data, valid)
            )
            small[rows, cols] = under[np.arange(len(rows)), usable.argmax(axis=1)]
    else:
        small = np.empty((data.shape[0] // factor, data.shape[1] // factor), data.dtype)
        step = max(2 * _STRIP // (factor * data.shape[1]), 1)
        for row in range(0, len(small), step):
            to, source = slice(row, row + step), slice(factor * row, factor * (row + step))
            if valid is None or count is None or valid[source].all():
                small[to] = _mean(data[source], factor, factor**2)
            else:
                part, known = data[source], valid[source]
                # NaN survives multiplying by 0, which is otherwise much the faster.
                part = np.where(known, part, 0) if data.dtype.kind == "f" else part * known
                mean = _mean(part, factor, np.maximum(count[to], 1))
                small[to] = np.where(count[to], mean, data.dtype.type(band.fill))
    return small


def block_means(data: Array, factor: int) -> Array:
    """Of the values that are not NaN, in whole squares."""
    if (known := np.isfinite(data)).all():
        return _mean(data, factor, factor**2)
    with np.errstate(invalid="ignore"):
        return _mean(np.where(known, data, 0), factor, _pool(np.add, known, factor, "f4"))


def _mean(data: Array, factor: int, count: Array | int) -> Array:
    with np.errstate(over="ignore"):
        mean = _pool(np.add, data, factor, np.result_type(data, "f4"))  # exact for 16-bit integers
    mean /= count
    return mean if data.dtype.kind == "f" else np.rint(mean, out=mean).astype(data.dtype)


def _pool(combine: np.ufunc, data: Array, factor: int, dtype: DTypeLike) -> Array:
    rows = combine.reduce(data.reshape(-1, factor, data.shape[1]), axis=1, dtype=dtype)
    return reduce(combine, (rows[:, col::factor] for col in range(factor)))
