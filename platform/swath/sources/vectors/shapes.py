"""Geometries made fit to be labels, and what they cover."""

from __future__ import annotations

import numpy as np
import pyproj
import shapely

from swath.store import features, footprint, grids
from swath.store.grids import LONLAT, Array
from swath_catalog.errors import SwathError

_EQUAL_AREA = "+proj=cea +ellps=WGS84"
_MARGIN = 1e-5  # degrees, about a metre: a footprint has area even around one point


def cleaned(shapes: Array, crs: str) -> Array:
    """Valid, flat polygons or points. None for what has neither."""
    shapes = shapely.force_2d(shapes)
    if pyproj.CRS(crs).is_geographic:
        with np.errstate(invalid="ignore"):
            west, _, east, _ = shapely.bounds(shapes).T
            wide = np.flatnonzero((east - west > 180) & (shapely.get_dimensions(shapes) == 2))
        for n in wide:
            shapes[n] = _across_the_antimeridian(shapes[n])
    # Inverted, as a missing geometry is not valid either.
    broken = ~shapely.is_valid(shapes) & ~shapely.is_missing(shapes)
    shapes[broken] = shapely.make_valid(shapes[broken], method="structure", keep_collapsed=False)
    for n in np.flatnonzero(shapely.get_type_id(shapes) == shapely.GeometryType.GEOMETRYCOLLECTION):
        parts, _ = features.parts_of(shapes[n : n + 1])
        shapes[n] = shapely.union_all(parts[shapely.get_dimensions(parts) != 1])
    shapes[shapely.is_empty(shapes) | (shapely.get_dimensions(shapes) == 1)] = None
    return shapes


def _across_the_antimeridian(shape: shapely.Geometry) -> shapely.Geometry:
    """An edge from 179 to -179 degrees goes the short way, to 181."""
    rings = shapely.get_rings(features.parts_of(np.array([shape]))[0])
    steps = np.concatenate([abs(np.diff(shapely.get_coordinates(ring)[:, 0])) for ring in rings])
    if not ((steps > 180) & (steps < 360)).any():
        return shape
    return shapely.transform(shape, lambda x, y: (x % 360, y), interleaved=False)


def in_degrees(shapes: Array, crs: str) -> Array:
    """Longitudes may run beyond 180, so that no shape is torn."""

    def project(x: Array, y: Array) -> tuple[Array, Array]:
        lon, lat = grids.transformer(crs, LONLAT).transform(x, y)
        if not (fit := (abs(lon) <= 360) & (abs(lat) <= 90)).all():
            raise SwathError(
                f"Its point {x[~fit][0]:.10g}, {y[~fit][0]:.10g} lies off the Earth in "
                f"{pyproj.CRS(crs).name}. Correct that point, or, if all are like it, check the "
                "CRS and that x or longitude comes first."
            )
        turns = np.round((np.unwrap(lon, period=360) - lon) / 360)  # whole, so that rings close
        return lon if crs == LONLAT else lon + 360 * turns, lat

    project(*shapely.get_coordinates(shapes).T)  # fails before a wild edge is cut into pieces
    return shapely.transform(features.densified(shapes, crs), project, interleaved=False)


def hectares(shapes: Array, degrees: Array, crs: str) -> Array:
    """Map areas where the projection is within 1% of true, and else ground areas."""
    project = grids.transformer(LONLAT, _EQUAL_AREA).transform
    flat = shapely.transform(
        degrees, lambda x, y: (x * project(1, 0)[0], project(0 * x, y)[1]), interleaved=False
    )
    ground, system = shapely.area(flat), pyproj.CRS(crs)
    nominal = shapely.area(shapes) * system.axis_info[0].unit_conversion_factor ** 2
    true = system.is_projected & (abs(nominal - ground) < 0.01 * ground)
    return np.where(true, nominal, ground) / 1e4


def inside(degrees: Array, region: shapely.Geometry) -> Array:
    wrapped = shapely.transform(degrees, lambda x, y: (_wrap(x), y), interleaved=False)
    west, _, east, _ = shapely.bounds(wrapped).T
    found = shapely.intersects(wrapped, region)
    for n in np.flatnonzero((east - west > 180) & (shapely.area(degrees) > 0)):
        found[n] = footprint.lonlat(degrees[n], LONLAT).intersects(region)
    return found


def _wrap(longitudes: Array) -> Array:
    return np.where(abs(longitudes) > 180, (longitudes + 180) % 360 - 180, longitudes)


def outermost(points: Array) -> Array:
    """Of points in degrees, the few that `outline` needs: the hull of each hemisphere's."""
    points = np.column_stack([_wrap(points[:, 0]), points[:, 1]])
    halves = (points[points[:, 0] < 0], points[points[:, 0] >= 0])
    return shapely.get_coordinates([_hull(half) for half in halves if len(half)])


def outline(points: Array) -> shapely.Geometry:
    """The footprint: a hull, taken across the antimeridian where that is narrower."""
    turned = np.column_stack([points[:, 0] % 360, points[:, 1]])
    across = np.ptp(turned[:, 0]) < min(np.ptp(points[:, 0]) - 1, 180)
    hull = _hull(turned if across else points)
    margin = _MARGIN * max(hull.length, 1)  # more than `lonlat` takes off when it simplifies
    return footprint.lonlat(hull.buffer(margin, cap_style="square", join_style="mitre"), LONLAT)


def _hull(points: Array) -> shapely.Geometry:
    return shapely.linestrings(np.vstack([points, points[:1]])).convex_hull
