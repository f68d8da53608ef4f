"""Making the pixels of a piece of the target from those of the file under it."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from affine import Affine

from swath.store.bands import Band
from swath.store.grids import SNAP, Array, Window

_INTERPOLATED = ("uint8", "uint16", "int16", "float32", "float64")  # by OpenCV
_LAYOUT = {1: "uint8", 2: "uint16", 4: "int32", 8: "float64"}  # what it can pick from, by size


@dataclass(frozen=True, slots=True)
class Piece:
    """A window of the target, and the file's columns and rows at points spread over it."""

    window: Window
    cols: Array
    rows: Array
    exact: bool  # whether the points are the pixel centres, and not a lattice from edge to edge
    under: Window  # the part of the file that it needs


class Kernel(ABC):
    inside: Array | None  # which pixels of the target lie on the file at all

    @abstractmethod
    def pick(self, data: Array) -> Array: ...

    @abstractmethod
    def blend(self, data: Array) -> Array: ...

    @abstractmethod
    def seen(self, valid: Array | None) -> Array | None:
        """Which pixels of the target have a measurement; None if all do."""

    def apply(self, band: Band, data: Array, mask: Array | None, out: Array) -> None:
        if band.role == "validity":
            seen = self.seen(None if data.all() else data != 0)
            np.copyto(out, data.max(), where=True if seen is None else seen)
        elif not band.continuous:
            np.copyto(out, self.pick(data), where=True if self.inside is None else self.inside)
        else:
            valid = band.valid_or_none(data, mask)
            if valid is None:
                values = self.blend(data)
            elif not valid.any():
                return
            else:
                weights = valid.astype(band.physical_dtype)
                values = self.blend(np.where(valid, data, weights))
                values /= np.maximum(self.blend(weights), 1e-12)
            seen = self.seen(valid)
            if values.dtype.kind == "f" and out.dtype.kind != "f":
                np.rint(values, out=values)
            if band.nodata is not None and (clash := values == out.dtype.type(band.nodata)).any():
                values[clash] = _beside(band)  # such as 0, between -1 and 1
            np.copyto(out, values, casting="unsafe", where=True if seen is None else seen)


class Areas(Kernel):
    """The exact mean of the ground under each pixel, for grids whose axes agree."""

    def __init__(self, piece: Piece, mapping: Affine) -> None:
        window, under = piece.window, piece.under
        rows = mapping.f + mapping.e * (window.row + np.arange(window.height + 1)) - under.row
        cols = mapping.c + mapping.a * (window.col + np.arange(window.width + 1)) - under.col
        self._weights = _shares(rows, under.height), _shares(cols, under.width)
        self._nearest = [
            np.floor((edges[:-1] + edges[1:]) / 2 + SNAP).astype(int).clip(0, size - 1)
            for edges, size in zip((rows, cols), under.shape, strict=True)
        ]
        reached = [np.diff(weights.indptr) > 0 for weights in self._weights]
        self.inside = None if all(map(np.all, reached)) else np.logical_and.outer(*reached)

    def pick(self, data: Array) -> Array:
        return data[np.ix_(*self._nearest)]

    def blend(self, data: Array) -> Array:
        return _mean(data, *self._weights)

    def seen(self, valid: Array | None) -> Array | None:
        return self.inside if valid is None else self.blend(valid) > 0


class Points(Kernel):
    """Bilinear interpolation at each pixel's centre, between means of `cell` pixels."""

    def __init__(self, piece: Piece, whole: Window, cell: tuple[int, int], clamped: bool) -> None:
        under = piece.under
        # OpenCV counts from the centre of the first pixel.
        self._maps = [
            _spread(piece, axis - start - 0.5)
            for axis, start in ((piece.cols, under.col), (piece.rows, under.row))
        ]
        self.inside = None
        ends = [(piece.cols, whole.width), (piece.rows, whole.height)]
        if not clamped and not all(((axis >= 0) & (axis <= end)).all() for axis, end in ends):
            x, y = self._maps
            self.inside = (x >= -0.5) & (x < under.width - 0.5) & (y >= -0.5)
            self.inside &= y < under.height - 0.5
        self._weights, self._coarse = [], self._maps
        if max(cell) > 1:
            # Cells count from the file's corner, so that neighbouring pieces agree.
            starts = [-(start % side) for start, side in zip(under[:2], cell, strict=True)]
            axes = list(zip(starts, cell, under.shape, strict=True))
            self._weights = [
                _shares(np.arange(a, size + side, side), size) for a, side, size in axes
            ]
            self._coarse = [
                (fine + np.float32(0.5 - start)) / side - np.float32(0.5)
                for fine, (start, side, _) in zip(self._maps, axes[::-1], strict=True)
            ]

    def pick(self, data: Array) -> Array:
        plain = data.view(_LAYOUT[data.itemsize])
        return _remap(plain, self._maps, cv2.INTER_NEAREST).view(data.dtype)

    def blend(self, data: Array) -> Array:
        if self._weights:
            data = _mean(data, *self._weights)
        elif data.dtype.name not in _INTERPOLATED:
            data = data.astype(np.float64)
        return _remap(data, self._coarse, cv2.INTER_LINEAR)

    def seen(self, valid: Array | None) -> Array | None:
        if valid is None:
            return self.inside
        return self.pick(valid) if self.inside is None else self.pick(valid) & self.inside


def _remap(data: Array, maps: Sequence[Array], how: int) -> Array:
    return cv2.remap(data, maps[0], maps[1], how, borderMode=cv2.BORDER_REPLICATE)


def _spread(piece: Piece, values: Array) -> Array:
    """From the piece's points to its pixel centres."""
    if piece.exact:
        return np.nan_to_num(values, nan=-9, posinf=-9, neginf=-9).clip(-9, 1e6).astype(np.float32)
    height, width = piece.window.shape
    down, across = (values.shape[0] - 1) / height, (values.shape[1] - 1) / width
    matrix = np.array([[across, 0, across / 2], [0, down, down / 2]])
    return cv2.warpAffine(
        values.astype(np.float32),
        matrix,
        (width, height),
        flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
        borderMode=cv2.BORDER_REPLICATE,
    )


def _shares(edges: Array, size: int) -> Any:
    """A sparse matrix: the share that each of `size` pixels has in each span between the edges."""
    from scipy.sparse import csr_array

    low, high = np.sort([edges[:-1], edges[1:]], axis=0).clip(0, size)[..., None]
    pixels = np.floor(low).astype(int) + np.arange(math.ceil((high - low).max()) + 1)
    lengths = np.minimum(high, pixels + 1) - np.maximum(low, pixels)
    lengths[lengths < SNAP] = 0
    spans, taps = np.nonzero(lengths)
    shares = lengths[spans, taps] / lengths.sum(axis=1)[spans]
    return csr_array((shares, (spans, pixels[spans, taps])), (len(low), size))


def _mean(data: Array, rows: Any, cols: Any) -> Array:
    dtype = np.result_type(data, np.float32)
    shorter = rows.astype(dtype) @ data.astype(dtype, copy=False)
    return cv2.transpose(cols.astype(dtype) @ cv2.transpose(shorter))


def _beside(band: Band) -> float:
    nodata: Callable[[float], Any] = np.dtype(band.dtype).type
    if band.dtype.startswith("float"):
        return np.nextafter(nodata(band.fill), nodata(1))
    return band.fill + (1 if band.fill <= 0 else -1)
