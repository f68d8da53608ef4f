"""A file's pixels on another grid: measurements averaged or interpolated, codes picked.

GDAL's warper takes ten to thirty times as long once a band has a nodata value.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import cv2
import numpy as np
from affine import Affine
from odc.geo.geobox import GeoBox

from swath.sources.rasters.gdal import READ_BYTES, Block, Reader
from swath.sources.rasters.placing import Placement
from swath.store import threads
from swath.store.bands import Band
from swath.store.grids import SNAP, Array, Window

_STEP = 32  # pixels between the points that are transformed exactly
_ERROR = 0.05  # pixels, at most, of what is interpolated between them
_PART = 1024  # pixels of the file along the side of what is resampled at a time
_LONGEST = 32_000  # pixels; OpenCV takes no longer side
_INTERPOLATED = ("uint8", "uint16", "int16", "float32", "float64")  # by OpenCV
_LAYOUT = {1: "uint8", 2: "uint16", 4: "int32", 8: "float64"}  # what it can pick from, by size


@dataclass(frozen=True, slots=True)
class _Piece:
    """A window of the target, and the file's columns and rows at points spread over it."""

    window: Window
    cols: Array
    rows: Array
    exact: bool  # whether the points are the pixel centres, and not a lattice from edge to edge
    under: Window  # the part of the file that it needs


@dataclass(frozen=True)
class Resampler:
    placement: Placement
    target: GeoBox
    striped: bool

    def read(self, source: Reader, bands: Sequence[Band], window: Window) -> Iterator[Block]:
        out = {band.name: np.full(window.shape, _blank(band), band.dtype) for band in bands}
        depth = sum(np.dtype(band.dtype).itemsize for band in bands)
        # Turned pieces share strips, which are decoded anew for each.
        most = READ_BYTES // (2 if self.striped and not self._mapping else 6) // max(depth, 4)
        threads.each(
            lambda piece: self._fill(piece, list(source(piece.under)), out, window),
            list(self._pieces(self._piece(window), most)),
        )
        for band in bands:
            yield band, out[band.name], out.get(band.mask or "")

    @property
    def coarsening(self) -> float:
        return max(self._spans)

    def covers(self) -> bool:
        """Whether every pixel of the target has some of the file under it."""
        if not (mapping := self._mapping):
            return False
        inner = [mapping @ (1, 1), mapping @ (self.target.width - 1, self.target.height - 1)]
        outer = [mapping @ (0, 0), mapping @ (self.target.width, self.target.height)]
        ends = self.placement.shape[::-1]
        return all(
            max(pair) > 0 and min(pair) < end
            for near, far in zip(inner, outer, strict=True)
            for *pair, end in zip(near, far, ends, strict=True)
        )

    @cached_property
    def _mapping(self) -> Affine | None:
        return self.placement.onto(self.target)

    @cached_property
    def _spans(self) -> tuple[float, float]:
        """How many of the file's columns, and of its rows, lie under a pixel of the target."""
        x, y = np.meshgrid(*(np.linspace(0, size, 9) for size in self.target.shape.xy))
        here, right, down = (
            np.stack(self.placement.locate(self.target, x + dx, y + dy))
            for dx, dy in ((0, 0), (1, 0), (0, 1))
        )
        with np.errstate(invalid="ignore"):
            spans = np.hypot(right - here, down - here).reshape(2, -1)
        spans = spans[:, np.isfinite(spans).all(axis=0)]
        across, along = np.median(spans, axis=1) if spans.size else (1, 1)
        return float(across), float(along)

    def _piece(self, window: Window, exact: bool = False) -> _Piece:
        axes = (
            np.arange(size) + 0.5 if exact else np.linspace(0, size, max(size // _STEP, 2) + 1)
            for size in window.shape[::-1]
        )
        x, y = np.meshgrid(*axes)
        cols, rows = self.placement.locate(self.target, x + window.col, y + window.row)
        under = Window(0, 0, 0, 0)
        if (known := np.isfinite(cols) & np.isfinite(rows)).any():
            bounds = [end(axis[known]) for end in (np.min, np.max) for axis in (cols, rows)]
            margin = 1 if self._mapping else 2 + math.ceil(1.5 * self.coarsening)
            under = Window.around(bounds).pad(margin).clip(self.placement.whole)
        return _Piece(window, cols, rows, exact, under)

    def _pieces(self, piece: _Piece, most: int) -> Iterator[_Piece]:
        """Halve it until it fits in memory, and its lattice is good or can be done without."""
        window, under = piece.window, piece.under
        smooth = piece.exact or _smooth(piece)
        large = math.prod(under.shape) > most or max(*under.shape, *window.shape) > _LONGEST
        if not smooth and math.prod(window.shape) <= 256 * 256:
            yield from self._pieces(self._piece(window, exact=True), most)
        elif (large or not smooth) and max(window.shape) > 1:
            height, width = window.shape
            ways = ((-(-height // 2), width), (height, -(-width // 2)))
            halves = [
                [self._piece(w) for w in window.split(*way)] for way in ways if way != window.shape
            ]
            if smooth and max(*under.shape, *window.shape) <= _LONGEST:
                # A strip is decoded whole, however little of it is wanted.
                halves.sort(key=lambda two: sum(self._cost(half.under) for half in two))
            elif width > height:
                halves.reverse()
            for half in halves[0]:
                yield from self._pieces(half, most)
        elif under.height and under.width:
            yield piece

    def _fill(
        self, piece: _Piece, blocks: list[Block], out: dict[str, Array], whole: Window
    ) -> None:
        """Part by part, so that what is worked on stays in the processor's cache."""
        side = max(int(_PART / max(self.coarsening, 1)), 8)
        for part in [piece] if piece.exact else map(self._piece, piece.window.split(side)):
            part = replace(part, under=part.under.clip(piece.under))
            if part.under.height and part.under.width:
                kernel, span = self._kernel(part), part.under.within(piece.under).slices
                for band, data, mask in blocks:
                    target = out[band.name][part.window.within(whole).slices]
                    kernel.apply(band, data[span], None if mask is None else mask[span], target)

    def _cost(self, under: Window) -> int:
        return under.height if self.striped else (under.height + 256) * (under.width + 256)

    def _kernel(self, piece: _Piece) -> _Kernel:
        if self._mapping and self.coarsening > 1 + SNAP:
            return _Areas(piece, self._mapping)
        # Interpolating between means of this many pixels blurs about as much as a true average.
        across, along = (max(round(span / math.sqrt(3)), 1) for span in self._spans)
        return _Points(piece, self.placement.whole, (along, across), clamped=self.covers())


class _Kernel:
    def pick(self, data: Array) -> Array:
        raise NotImplementedError

    def blend(self, data: Array) -> Array:
        raise NotImplementedError

    def seen(self, valid: Array | None) -> Array | None:
        """Which pixels of the target have a measurement; None if all do."""
        raise NotImplementedError

    inside: Array | None  # which lie on the file at all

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


class _Areas(_Kernel):
    """The exact mean of the ground under each pixel, for grids whose axes agree."""

    def __init__(self, piece: _Piece, mapping: Affine) -> None:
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


class _Points(_Kernel):
    """Bilinear interpolation at each pixel's centre, between means of `cell` pixels."""

    def __init__(self, piece: _Piece, whole: Window, cell: tuple[int, int], clamped: bool) -> None:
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


def _smooth(piece: _Piece) -> bool:
    """Whether straight lines between the lattice's points stay close to the truth."""
    with np.errstate(invalid="ignore"):
        bends = (np.diff(axis, 2, along) for axis in (piece.cols, piece.rows) for along in (0, 1))
        return all((abs(bend) < 8 * _ERROR).all() for bend in bends)


def _spread(piece: _Piece, values: Array) -> Array:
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


def _blank(band: Band) -> float:
    marked = band.nodata is not None or band.dtype.startswith("float")
    return band.fill if marked else 0


def _beside(band: Band) -> float:
    nodata: Callable[[float], Any] = np.dtype(band.dtype).type
    if band.dtype.startswith("float"):
        return np.nextafter(nodata(band.fill), nodata(1))
    return band.fill + (1 if band.fill <= 0 else -1)
