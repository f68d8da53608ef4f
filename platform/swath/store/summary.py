"""What one pass over a block of pixels yields: statistics, outline and the next overview."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import shapely

from swath.store.bands import Band
from swath.store.grids import Array, Window
from swath_catalog.item import Json

_STRIP = 1 << 17  # values converted at a time, so that they stay in the processor's cache


@dataclass(frozen=True, slots=True)
class Moments:
    count: int
    minimum: float
    maximum: float
    mean: float
    deviation: float  # the sum of squared differences from the mean


def scan(band: Band, data: Array, mask: Array | None) -> tuple[Array | None, Moments | None]:
    """Which pixels are valid (None if all are), and their moments (None if there are none)."""
    low, high = data.min(), data.max()
    gaps = mask is not None or band.role == "classes" or not np.isfinite([low, high]).all()
    valid = None
    values = data.reshape(-1)
    if gaps or (band.nodata is not None and low <= data.dtype.type(band.nodata) <= high):
        valid = band.valid(data) if mask is None else band.valid(data) & (mask != 0)
        if valid.all():
            valid = None
        else:
            values = data[valid]
            if not values.size:
                return valid, None
            low, high = values.min(), values.max()
    shift, total, squares = float(values[0]), 0.0, 0.0  # the shift keeps the variance precise
    with np.errstate(over="ignore", invalid="ignore"):
        for start in range(0, values.size, _STRIP):
            strip = values[start : start + _STRIP].astype(np.float64)
            strip -= shift
            total += float(np.einsum("i->", strip))
            squares += float(np.einsum("i,i->", strip, strip))
    mean = total / values.size
    return valid, Moments(
        values.size, low.item(), high.item(), shift + mean, squares - mean * total
    )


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


def halve(band: Band, data: Array, valid: Array | None) -> tuple[Array, Array | None]:
    """The next overview: a pixel is valid where any of its four is, and is made of those alone."""
    if any(size % 2 for size in data.shape):
        odd = [(0, size % 2) for size in data.shape]
        data = np.pad(data, odd, mode="edge")
        valid = None if valid is None else np.pad(valid, odd, mode="edge")
    count = None if valid is None else _sum4(valid.view(np.uint8), np.dtype(np.uint8))
    if band.role == "validity":
        rows = np.maximum(data[0::2], data[1::2])
        small = np.maximum(rows[:, 0::2], rows[:, 1::2])
    elif not band.continuous:
        small = data[1::2, 1::2].copy()
        if valid is not None:
            for row, col in ((0, 0), (0, 1), (1, 0), (1, 1)):
                np.copyto(small, data[row::2, col::2], where=valid[row::2, col::2])
    else:
        small = _mean4(data if valid is None else np.where(valid, data, 0), count)
        if count is not None:
            small[count == 0] = band.fill
    return small, None if count is None else count > 0


def _mean4(data: Array, count: Array | None) -> Array:
    exact = data.dtype.kind in "iu" and data.itemsize <= 2
    wide = (
        np.dtype(f"{data.dtype.kind}{2 * data.itemsize}") if exact else np.result_type(data, "f4")
    )
    with np.errstate(over="ignore"):
        total = _sum4(data, wide)
    if exact and count is None:
        total += 2
        total >>= 2
        return total.astype(data.dtype)
    mean = total.astype(np.result_type(data, "f4"), copy=False)
    mean /= 4 if count is None else np.maximum(count, 1)
    return (mean if data.dtype.kind == "f" else np.floor(mean + 0.5)).astype(data.dtype, copy=False)


def _sum4(data: Array, dtype: np.dtype[np.generic]) -> Array:
    rows = np.add(data[0::2], data[1::2], dtype=dtype)
    return rows[:, 0::2] + rows[:, 1::2]
