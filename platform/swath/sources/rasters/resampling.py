"""A file's pixels on another grid: measurements averaged or interpolated, codes picked.

GDAL's warper takes ten to thirty times as long once a band has a nodata value.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from affine import Affine
from odc.geo.geobox import GeoBox

from swath.sources.rasters.gdal import READ_BYTES, Block, Reader
from swath.sources.rasters.kernels import Areas, Kernel, Piece, Points
from swath.sources.rasters.placing import Placement
from swath.store import threads
from swath.store.bands import Band
from swath.store.grids import SNAP, Array, Window

_STEP = 32  # pixels between the points that are transformed exactly
_ERROR = 0.05  # pixels, at most, of what is interpolated between them
_PART = 1024  # pixels of the file along the side of what is resampled at a time
_LONGEST = 32_000  # pixels; OpenCV takes no longer side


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

    def _piece(self, window: Window, exact: bool = False) -> Piece:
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
        return Piece(window, cols, rows, exact, under)

    def _pieces(self, piece: Piece, most: int) -> Iterator[Piece]:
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
        self, piece: Piece, blocks: list[Block], out: dict[str, Array], whole: Window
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

    def _kernel(self, piece: Piece) -> Kernel:
        if self._mapping and self.coarsening > 1 + SNAP:
            return Areas(piece, self._mapping)
        # Interpolating between means of this many pixels blurs about as much as a true average.
        across, along = (max(round(span / math.sqrt(3)), 1) for span in self._spans)
        return Points(piece, self.placement.whole, (along, across), clamped=self.covers())


def _smooth(piece: Piece) -> bool:
    """Whether straight lines between the lattice's points stay close to the truth."""
    with np.errstate(invalid="ignore"):
        bends = (np.diff(axis, 2, along) for axis in (piece.cols, piece.rows) for along in (0, 1))
        return all((abs(bend) < 8 * _ERROR).all() for bend in bends)


def _blank(band: Band) -> float:
    marked = band.nodata is not None or band.dtype.startswith("float")
    return band.fill if marked else 0
