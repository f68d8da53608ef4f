"""Where a file's pixels lie, and which grid they are stored on."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyproj
import shapely
from affine import Affine
from odc.geo.geobox import GeoBox
from rasterio.rpc import RPC
from rasterio.transform import RPCTransformer
from shapely.affinity import affine_transform

from swath.sources.rasters.gdal import Dataset
from swath.store import grids, sampling
from swath.store.footprint import Region, grid_footprint
from swath.store.grids import LONLAT, Array, Window
from swath_catalog.errors import SwathError
from swath_catalog.geometry import bounds

Transform = Callable[[Array, Array], tuple[Array, Array]]

_DEGREE = 111_132  # metres from north to south
_VAST = 90 * 90  # square degrees
_MOST_POINTS = 1000  # of a file's control points; fitting takes the cube of their number


@dataclass(frozen=True, slots=True, eq=False)
class Placement:
    shape: tuple[int, int]  # of the file
    grid: GeoBox  # the file's own, or else a north-up one that holds it
    to_file: Transform | None = None  # from that one's CRS to the file's columns and rows
    method: str = ""  # what `to_file` goes by

    @property
    def whole(self) -> Window:
        return Window(0, 0, *self.shape)

    def locate(self, target: GeoBox, cols: Array, rows: Array) -> tuple[Array, Array]:
        """The file's fractional columns and rows under those of a grid; NaN where it has none."""
        x, y = grids.apply(target.affine, cols, rows)
        cols, rows = grids.locate(self.grid, x, y, grids.crs_of(target))
        if self.to_file:
            with np.errstate(invalid="ignore"):
                cols, rows = self.to_file(*grids.apply(self.grid.affine, cols, rows))
        return cols, rows

    def onto(self, target: GeoBox) -> Affine | None:
        """From a grid's pixels to the file's, where each axis maps to itself."""
        if self.to_file or grids.crs_of(target) != grids.crs_of(self.grid):
            return None
        a, b, c, d, e, f = list(~self.grid.affine @ target.affine)[:6]
        turned = abs(b) * target.height + abs(d) * target.width > grids.SNAP
        # Between geographic grids, a part may lie a whole turn of longitude away.
        ends = np.array([0.5, target.width - 0.5])
        wraps = not np.allclose(self.locate(target, ends, 0 * ends)[0], a * ends + c, atol=0.5)
        return None if turned or wraps else Affine(a, 0, c, 0, e, f)

    def window_of(self, target: GeoBox) -> Window | None:
        """The file's own pixels that make up a grid, if they do."""
        if target is self.grid and not self.to_file:
            return self.whole
        if not (mapping := self.onto(target)):
            return None
        corners = [*(mapping @ (0, 0)), *(mapping @ (target.width, target.height))]
        window = Window(round(corners[1]), round(corners[0]), target.height, target.width)
        same = np.allclose(corners, window.box.bounds, rtol=0, atol=grids.SNAP)
        return window if same and window.clip(self.whole) == window else None


def of(file: Dataset, assume_crs: str | None) -> Placement:
    points, their_crs = file.gcps
    gridded = not (file.transform.is_identity or file.transform.is_degenerate)
    if not gridded and file.rpcs:
        return _by_model(file.shape, file.rpcs)
    if not gridded and not points:
        raise SwathError("It is not georeferenced. Give it a transform or a world file first.")
    declared = file.crs if gridded else their_crs
    if not (crs := declared.to_wkt(version="WKT2_2019") if declared else assume_crs):
        raise SwathError("It declares no CRS. Name one with --assume-crs, such as EPSG:32633.")
    if crs == grids.LOCAL:
        raise SwathError("Only point clouds can be local. Name its CRS with --assume-crs.")
    if not gridded:
        table = np.array([(point.col, point.row, point.x, point.y) for point in points])
        return _by_points(file.shape, table, grids.canonical_crs(crs))
    grid = GeoBox(file.shape, file.transform, grids.canonical_crs(crs))
    grid_footprint(grid)  # fails where the grid has no place on Earth
    return Placement(file.shape, grid)


def cut(grid: GeoBox, region: Region | None) -> GeoBox | None:
    """The whole pixels of a grid that cover the region, or None if they do not meet."""
    if region is None:
        return grid
    inside = region.on(grid)
    if inside.is_empty or (region.footprint.area and not inside.area):
        return None
    return grids.subgrid(grid, Window.around(inside.bounds).clip(Window.of(grid)))


def regridded(grid: GeoBox, part: GeoBox, crs: str | None, resolution: float | None) -> GeoBox:
    """In its own CRS a grid keeps its origin. In another, its pixel edges are multiples of the
    pixel size, so that neighbours share them. Only `part` of it has to fit."""
    if crs == "utm":
        crs = _zone(*_centre(part, LONLAT))
    crs = grids.canonical_crs(crs) if crs else grids.crs_of(grid)
    if crs == grids.crs_of(grid):
        if resolution is None:
            return grid
        a, b, _, d, e, _ = list(grid.affine)[:6]
        scale = Affine.scale(resolution / math.hypot(a, d), resolution / math.hypot(b, e))
        anchor = GeoBox((1, 1), grid.affine @ scale, crs)
        edges = (0, 0, *(~scale @ (grid.width, grid.height)))
    else:
        x, y = _centre(part, crs)
        if not math.isfinite(x + y):
            raise SwathError(f"It lies outside the reach of {crs[:60]}. Choose another --crs.")
        size = resolution or _rounded(_size_in(part, crs))
        anchor = GeoBox((1, 1), Affine(size, 0, x // size * size, 0, -size, y // size * size), crs)
        edges = _outline(part, anchor).bounds
    if (
        resolution
        and max(edges[2] - edges[0], edges[3] - edges[1]) < 1
        and anchor.crs
        and anchor.crs.geographic
    ):
        raise SwathError(
            f"Its CRS is in degrees, and a pixel of {resolution:g} degrees would be larger than "
            "all of it. For a size in metres, add --crs utm."
        )
    return grids.subgrid(anchor, Window.around(edges))


def like(grid: GeoBox, others: Sequence[GeoBox]) -> GeoBox | None:
    """The one of `others` that holds the most of a grid, joined with tiles beside it that hold
    more. Of those that hold as much, the commonest and then the first."""
    counts = Counter(others)
    own = grid_footprint(grid)
    shares = {it: (grid_footprint(it) & own).area / own.area for it in counts}
    ranked = sorted((it for it in counts if shares[it]), key=lambda it: -counts[it])
    tiles: list[GeoBox] = []
    for other in ranked:
        shape = grid_footprint(other)
        if all((shape & grid_footprint(it)).area < shape.area / 2 for it in tiles):
            tiles.append(other)
    if not tiles:
        return None
    best = max(tiles, key=lambda it: round(shares[it], 3))
    return best if shares[best] > 0.999 else grids.union(best, tiles)


def _size_in(grid: GeoBox, crs: str) -> float:
    """The pixel size that loses no detail."""
    target = pyproj.CRS(crs)
    if target.is_geographic:
        return grids.ground_size(grid) / _DEGREE
    if grid_footprint(grid).area > _VAST:  # whose centre says nothing of the rest
        return grids.ground_size(grid) / target.axis_info[0].unit_conversion_factor
    return sampling.pixel_size_in(grid, crs)


def _outline(grid: GeoBox, target: GeoBox) -> shapely.Geometry:
    footprint = grid_footprint(grid)
    # Most projections run to infinity somewhere, so a raster of the globe is cut to their area.
    if footprint.area > _VAST and (area := pyproj.CRS(grids.crs_of(target)).area_of_use):
        footprint &= Region(area.bounds).footprint
    west, _, east, _ = bounds(footprint)
    if east - west > 359 and target.crs and target.crs.geographic:  # round a pole, or the globe
        return affine_transform(footprint, (~target.affine).to_shapely())
    parts = [grids.to_pixels(part, LONLAT, target) for part in shapely.get_parts(footprint)]
    return shapely.GeometryCollection(parts)


def _centre(grid: GeoBox, crs: str) -> tuple[float, float]:
    middle = grid.affine @ (grid.width / 2, grid.height / 2)
    return grids.transformer(grids.crs_of(grid), crs).transform(*middle)


def _zone(lon: float, lat: float) -> str:
    if not -80 <= lat <= 84:
        return "EPSG:32661" if lat > 0 else "EPSG:32761"
    return f"EPSG:{(32601 if lat >= 0 else 32701) + int((lon + 180) % 360 // 6)}"


def _rounded(size: float) -> float:
    return float(f"{size:.2g}")


def _by_points(shape: tuple[int, int], table: Array, crs: str) -> Placement:
    """A thin-plate spline through the control points, fitted in metres."""
    from scipy.interpolate import RBFInterpolator

    table = table[np.unique(table[:, :2], axis=0, return_index=True)[1]]
    table = table[:: len(table) // _MOST_POINTS + 1]
    pixels, ground = table[:, :2], table[:, 2:]
    if pyproj.CRS(crs).is_geographic:
        middle = ground[abs(pixels - pixels.mean(axis=0)).sum(axis=1).argmin()]
        source, crs = crs, _zone(*middle)
        ground = np.column_stack(grids.transformer(source, crs).transform(*ground.T))
    try:
        forward, back = RBFInterpolator(pixels, ground), RBFInterpolator(ground, pixels)
    except (ValueError, np.linalg.LinAlgError):
        raise SwathError(
            f"Its {len(table)} control points do not span an area. Georeference it again."
        ) from None
    grid = _holding(shape, partial(_pairwise, forward), crs)
    return Placement(shape, grid, partial(_pairwise, back), "control points")


def _pairwise(spline: Callable[[Array], Array], x: Array, y: Array) -> tuple[Array, Array]:
    found = spline(np.column_stack([x.ravel(), y.ravel()]))
    return found[:, 0].reshape(x.shape), found[:, 1].reshape(x.shape)


def _by_model(shape: tuple[int, int], model: RPC) -> Placement:
    """RPCs, with the ground taken as level at the scene's mean height."""
    crs = _zone(model.long_off, model.lat_off)

    def forward(cols: Array, rows: Array) -> tuple[Array, Array]:
        with RPCTransformer(model, RPC_HEIGHT=model.height_off) as transformer:
            lon, lat = transformer.xy(rows, cols, offset="ul")
        return grids.transformer(LONLAT, crs).transform(lon, lat)

    return Placement(shape, _holding(shape, forward, crs), partial(_project, model, crs), "RPCs")


def _project(model: RPC, crs: str, x: Array, y: Array) -> tuple[Array, Array]:
    lon, lat = grids.transformer(crs, LONLAT).transform(x.ravel(), y.ravel())
    with RPCTransformer(model, RPC_HEIGHT=model.height_off) as transformer:
        rows, cols = transformer.rowcol(lon, lat, op=np.positive)
    return np.reshape(cols, x.shape), np.reshape(rows, x.shape)


def _holding(shape: tuple[int, int], forward: Transform, crs: str) -> GeoBox:
    edge = Window(0, 0, *shape).box.exterior.segmentize(max(shape) / 64)
    corners = np.column_stack(forward(*shapely.get_coordinates(edge).T))
    if not np.isfinite(corners).all() or not (outline := shapely.Polygon(corners)).area:
        raise SwathError("Its control points or RPCs put it nowhere. Georeference it again.")
    size = _rounded(math.sqrt(outline.area / math.prod(shape)))
    anchor = GeoBox((1, 1), Affine.scale(size, -size), crs)
    return grids.subgrid(anchor, Window.around(grids.to_pixels(outline, crs, anchor).bounds))
