"""Footprints in longitude and latitude, and regions of interest."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import shapely
from odc.geo.geobox import GeoBox
from shapely.affinity import affine_transform, translate

from swath.store import grids
from swath.store.grids import LONLAT, Array, Window
from swath_catalog.errors import SwathError
from swath_catalog.geometry import Box, bounds, box_shape, parse_box

_WORLD = shapely.box(-180, -90, 180, 90)


@lru_cache(maxsize=256)
def lonlat(shape: shapely.Geometry, crs: str) -> shapely.Geometry:
    """The outline of a shape in `crs`, closed over a pole and split at the antimeridian."""
    parts = [_polygon(part, crs) for part in shapely.get_parts(shape) if part.area]
    turns = [translate(part, turn) & _WORLD for part in parts for turn in (-720, -360, 0, 360, 720)]
    pieces = [piece for piece in shapely.get_parts(turns) if piece.area]
    if not pieces:
        raise SwathError(f"Its coordinates lie off the Earth in the CRS {crs[:60]}. Check the CRS.")
    return shapely.union_all(pieces)


def _polygon(shape: shapely.Polygon, crs: str) -> shapely.Geometry:
    project = grids.transformer(crs, LONLAT).transform
    ring = shapely.get_coordinates(shape.exterior.segmentize(shape.length / 128))
    lon, lat = project(*ring.T)
    if not np.isfinite([lon, lat]).all():  # such as the corners of a geostationary disc
        left, bottom, right, top = shape.bounds
        x, y = np.meshgrid(np.linspace(left, right, 200), np.linspace(bottom, top, 200))
        seen = np.isfinite(project(x, y)).all(axis=0) & shapely.intersects_xy(shape, x, y)
        hull = shapely.multipoints(np.column_stack([x[seen], y[seen]])).convex_hull
        if not hull.area:
            return hull
        lon, lat = project(*shapely.get_coordinates(hull.segmentize(hull.length / 128)).T)
        finite = np.isfinite([lon, lat]).all(axis=0)
        lon, lat = lon[finite], lat[finite]
    lon = np.unwrap(lon, period=360)
    points = np.column_stack([lon, lat])
    if abs(lon[-1] - lon[0]) > 180:  # the outline goes round a pole
        pole = 90 * np.sign(lat.mean())
        points = np.vstack([points, [[lon[-1], pole], [lon[0], pole]]])
    polygon = shapely.make_valid(shapely.Polygon(points), method="structure")
    return polygon.simplify(polygon.length * 1e-6)


def grid_footprint(grid: GeoBox, pixels: shapely.Geometry | None = None) -> shapely.Geometry:
    """The footprint of a grid, or of a shape given in its pixels."""
    pixels = Window.of(grid).box if pixels is None else pixels
    return lonlat(grids.to_world(pixels, grid), grids.crs_of(grid))


@dataclass(frozen=True, slots=True)
class Region:
    """A box in some CRS, by default in longitude and latitude."""

    box: Box
    crs: str = LONLAT

    @classmethod
    def parse(cls, box: str | Sequence[float] | None, crs: str | None = None) -> Region | None:
        return None if box is None else cls.of(box, crs)

    @classmethod
    def of(cls, box: str | Sequence[float], crs: str | None = None) -> Region:
        crs = grids.canonical_crs(crs) if crs else LONLAT
        return cls(parse_box(box, lonlat=crs == LONLAT), crs)

    @property
    def footprint(self) -> shapely.Geometry:
        shape = box_shape(self.box)
        if self.crs == LONLAT:
            return shape
        return lonlat(shape if shape.area else shape.buffer(1e-3).envelope, self.crs)

    @property
    def search_box(self) -> Box:
        return bounds(self.footprint)

    def on(self, grid: GeoBox) -> shapely.Geometry:
        """The part of a grid inside the region, in its pixels."""
        whole = Window.of(grid)
        if grid.crs and grid.crs.geographic:  # whose longitudes may run beyond 180
            shape = shapely.transform(
                self.footprint,
                grids.transformer(LONLAT, grids.crs_of(grid)).transform,
                interleaved=False,
            )
            turns = shapely.union_all([translate(shape, turn) for turn in (-360, 0, 360)])
            return affine_transform(turns, (~grid.affine).to_shapely()) & whole.box
        if self.crs == grids.crs_of(grid):
            return grids.to_pixels(box_shape(self.box), self.crs, grid) & whole.box
        # Projections go wrong far from home, so cut the region down before projecting it.
        margin = 2 + max(whole.shape) // 100
        around = grids.to_world(whole.pad(margin).box, grid)
        near = self.footprint & lonlat(around, grids.crs_of(grid))
        parts = [grids.to_pixels(part, LONLAT, grid) for part in shapely.get_parts(near)]
        return shapely.union_all(parts) & whole.box

    def contains(self, x: Array, y: Array, crs: str) -> Array:
        if crs != self.crs:
            x, y = grids.transformer(crs, self.crs).transform(x, y)
        west, south, east, north = self.box
        across = (x >= west) & (x <= east) if west <= east else (x >= west) | (x <= east)
        return across & (y >= south) & (y <= north)
