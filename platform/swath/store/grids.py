"""Pixel arithmetic. A grid is an odc-geo GeoBox; its transform maps pixel corners."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import pyproj
import shapely
from affine import Affine
from numpy.typing import NDArray
from odc.geo.geobox import GeoBox

from swath.store import threads
from swath_catalog.errors import SwathError
from swath_catalog.item import Json

Array = NDArray[Any]

LONLAT = "EPSG:4326"
LOCAL = "local"  # what --assume-crs calls coordinates with no place on Earth
SNAP = 1e-4  # pixels: edges this close count as equal


class Window(NamedTuple):
    row: int
    col: int
    height: int
    width: int

    @classmethod
    def of(cls, grid: GeoBox) -> Window:
        return cls(0, 0, grid.height, grid.width)

    @classmethod
    def around(cls, bounds: Iterable[float]) -> Window:
        """The whole pixels that cover (left, top, right, bottom), and at least one."""
        left, top, right, bottom = bounds
        row, col = math.floor(top + SNAP), math.floor(left + SNAP)
        height, width = math.ceil(bottom - SNAP) - row, math.ceil(right - SNAP) - col
        return cls(row, col, max(height, 1), max(width, 1))

    @classmethod
    def holding(cls, rows: Array, cols: Array) -> Window:
        """The smallest one that holds these pixels."""
        return cls(int(rows.min()), int(cols.min()), int(np.ptp(rows)) + 1, int(np.ptp(cols)) + 1)

    @property
    def shape(self) -> tuple[int, int]:
        return self.height, self.width

    @property
    def slices(self) -> tuple[slice, slice]:
        return slice(self.row, self.row + self.height), slice(self.col, self.col + self.width)

    @property
    def box(self) -> shapely.Polygon:
        return shapely.box(self.col, self.row, self.col + self.width, self.row + self.height)

    def pad(self, pixels: int) -> Window:
        more = 2 * pixels
        return Window(self.row - pixels, self.col - pixels, self.height + more, self.width + more)

    def clip(self, other: Window) -> Window:
        row, col = max(self.row, other.row), max(self.col, other.col)
        bottom = min(self.row + self.height, other.row + other.height)
        right = min(self.col + self.width, other.col + other.width)
        return Window(row, col, max(bottom - row, 0), max(right - col, 0))

    def within(self, outer: Window) -> Window:
        """The same pixels, counted from the corner of `outer`."""
        return self._replace(row=self.row - outer.row, col=self.col - outer.col)

    def placed_in(self, outer: Window) -> Window:
        """The reverse of `within`."""
        return self._replace(row=self.row + outer.row, col=self.col + outer.col)

    def meets(self, other: Window) -> bool:
        return all(self.clip(other).shape)

    def union(self, other: Window) -> Window:
        row, col = min(self.row, other.row), min(self.col, other.col)
        bottom = max(self.row + self.height, other.row + other.height)
        right = max(self.col + self.width, other.col + other.width)
        return Window(row, col, bottom - row, right - col)

    def aligned(self, step: int) -> Window:
        """Grown until its edges are multiples of `step`."""
        row, col = self.row // step * step, self.col // step * step
        height, width = self.row + self.height - row, self.col + self.width - col
        return Window(row, col, height + -height % step, width + -width % step)

    def split(self, height: int, width: int | None = None) -> Iterator[Window]:
        width = width or height
        for row in range(self.row, self.row + self.height, height):
            for col in range(self.col, self.col + self.width, width):
                yield Window(row, col, height, width).clip(self)


def subgrid(grid: GeoBox, window: Window) -> GeoBox:
    """The grid of a window, which may reach beyond `grid`."""
    return GeoBox(window.shape, grid.affine @ Affine.translation(window.col, window.row), grid.crs)


def pixel_size(grid: GeoBox) -> float:
    """In the CRS's units."""
    return math.sqrt(abs(grid.affine.determinant))


@lru_cache(maxsize=256)
def canonical_crs(text: str | int) -> str:
    """One spelling per CRS: `EPSG:n` where that means the same, else WKT2."""
    try:
        crs = pyproj.CRS.from_user_input(text)
    except pyproj.exceptions.CRSError:
        raise SwathError(
            f"'{str(text)[:80]}' is not a known CRS. Write one like EPSG:32633."
        ) from None
    code = crs.to_epsg()
    if code and pyproj.CRS.from_epsg(code).equals(crs, ignore_axis_order=True):
        return f"EPSG:{code}"
    return crs.to_wkt()


def crs_of(grid: GeoBox) -> str:
    return str(grid.crs)


def crs_fields(crs: str) -> Json:
    return {"proj:code": crs} if crs.startswith("EPSG:") else {"proj:code": None, "proj:wkt2": crs}


def crs_from(fields: Json) -> str:
    return fields["proj:code"] or fields["proj:wkt2"]


def proj_fields(grid: GeoBox) -> Json:
    placement = {"proj:shape": [grid.height, grid.width], "proj:transform": list(grid.affine)[:6]}
    return crs_fields(crs_of(grid)) | placement


def grid_from(fields: Json) -> GeoBox:
    return _grid(tuple(fields["proj:shape"]), tuple(fields["proj:transform"]), crs_from(fields))


@lru_cache(maxsize=4096)  # the dates of a tile then share one, which is quick to compare
def _grid(shape: tuple[int, int], transform: tuple[float, ...], crs: str) -> GeoBox:
    return GeoBox(shape, Affine(*transform), crs)


def place(crs: str, bounds: Iterable[float]) -> str:
    """A short name for an extent, the same whatever file or resolution it comes in."""
    text = ",".join([crs, *(f"{edge + 0.0:.10g}" for edge in bounds)])
    return hashlib.sha256(text.encode()).hexdigest()[:12]


def grid_place(grid: GeoBox) -> str:
    return place(crs_of(grid), to_world(Window.of(grid).box, grid).bounds)


@lru_cache(maxsize=64)
def transformer(source: str, target: str) -> pyproj.Transformer:
    try:
        return pyproj.Transformer.from_crs(source, target, always_xy=True)
    except pyproj.exceptions.ProjError:
        raise SwathError(f"The CRS '{source[:60]}' has no place on Earth.") from None


def apply(transform: Affine, x: Array, y: Array) -> tuple[Array, Array]:
    a, b, c, d, e, f = list(transform)[:6]
    return a * x + b * y + c, d * x + e * y + f


def to_world(shape: shapely.Geometry, grid: GeoBox) -> shapely.Geometry:
    return shapely.transform(shape, lambda x, y: apply(grid.affine, x, y), interleaved=False)


def locate(grid: GeoBox, x: Array, y: Array, crs: str) -> tuple[Array, Array]:
    """Fractional columns and rows of points given in `crs`; NaN where they have none."""
    if crs != crs_of(grid):
        x, y = transformer(crs, crs_of(grid)).transform(x, y)
    with np.errstate(invalid="ignore"):
        if grid.crs and grid.crs.geographic:  # the grid may run from 0 to 360 degrees
            middle, _ = grid.affine @ (grid.width / 2, grid.height / 2)
            x = np.where(abs(x - middle) > 180 + 1e-9, (x - middle + 180) % 360 + middle - 180, x)
        return apply(~grid.affine, x, y)


def to_pixels(shape: shapely.Geometry, crs: str, grid: GeoBox) -> shapely.Geometry:
    """A shape given in `crs`, in the columns and rows of a grid."""
    if crs != crs_of(grid) and shape.length:
        shape = shape.segmentize(shape.length / 256)
    moved = shapely.transform(shape, lambda x, y: locate(grid, x, y, crs), interleaved=False)
    points = shapely.get_coordinates(moved)
    finite = np.isfinite(points).all(axis=1)
    if not finite.all():
        return shapely.multipoints(points[finite]).convex_hull
    return shapely.make_valid(moved)


def outline(source: GeoBox, target: GeoBox) -> shapely.Geometry:
    """The extent of one grid in the columns and rows of another."""
    return to_pixels(to_world(Window.of(source).box, source), crs_of(source), target)


def union(anchor: GeoBox, grids: Iterable[GeoBox]) -> GeoBox:
    """The pixels of `anchor`, extended or cut to cover exactly `grids`."""
    bounds = shapely.total_bounds([outline(grid, anchor) for grid in set(grids)])
    return subgrid(anchor, Window.around(bounds))


def burn(shape: shapely.Geometry, window: Window) -> Array:
    """True for each pixel of the window whose centre lies in a shape given in pixels."""
    from rasterio.features import geometry_mask

    if shape.covers(window.box):
        return np.ones(window.shape, bool)
    parts = [part for part in shapely.get_parts(shape & window.box) if part.area]
    if not parts:
        return np.zeros(window.shape, bool)
    # GDAL takes an identity transform for none at all, so work at twice the scale.
    doubled = [shapely.transform(part, lambda points: points * 2) for part in parts]
    transform = Affine.scale(2) @ Affine.translation(window.col, window.row)
    with threads.quietly():
        return geometry_mask(doubled, window.shape, transform, invert=True)


def pixel_areas(grid: GeoBox) -> Array:
    """Square metres per pixel for each row, taken along the middle of the grid, `as_reported`."""
    rows = np.arange(grid.height) + 0.5
    cols = np.full(grid.height, grid.width / 2)

    def geocentric(right: float, down: float) -> Array:
        x, y = apply(grid.affine, cols + right, rows + down)
        lon, lat = transformer(crs_of(grid), LONLAT).transform(x, y)
        return np.stack(transformer(LONLAT, "EPSG:4978").transform(lon, lat, 0 * rows), axis=1)

    with np.errstate(invalid="ignore"):
        across = geocentric(0.05, 0) - geocentric(-0.05, 0)
        along = geocentric(0, 0.05) - geocentric(0, -0.05)
        ground = np.nan_to_num(np.linalg.norm(np.cross(across, along), axis=1) * 100, posinf=0)
    return as_reported(ground, grid)


def as_reported(ground: Array, grid: GeoBox) -> Array:
    """From square metres of ground per pixel.

    Where the projection is within 1% of true, as UTM is, this is the map area that a GIS reports.
    """
    if grid.crs and grid.crs.projected:
        metres = grid.crs.proj.axis_info[0].unit_conversion_factor
        nominal = (pixel_size(grid) * metres) ** 2
        return np.where(abs(ground / nominal - 1) < 0.01, nominal, ground)
    return ground


def ground_size(grid: GeoBox) -> float:
    """The size of the central pixel in metres."""
    centre = Window(grid.height // 2, grid.width // 2, 1, 1)
    return math.sqrt(pixel_areas(subgrid(grid, centre))[0])
