"""Longitude and latitude boxes and footprints, right across the antimeridian."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

import shapely

from swath_catalog.errors import SwathError

Box = tuple[float, float, float, float]

NOWHERE = shapely.GeometryCollection()  # the footprint of what has no place on Earth


def parse_box(box: str | Sequence[float], *, lonlat: bool = True) -> Box:
    """Read W,S,E,N. In degrees, a west beyond the east crosses the antimeridian."""
    try:
        west, south, east, north = map(float, box.split(",") if isinstance(box, str) else box)
    except (TypeError, ValueError):
        raise SwathError(f"The box '{box}' is not four numbers. Write it as W,S,E,N.") from None
    finite = all(map(math.isfinite, (west, south, east, north)))
    if not finite or south > north or (west > east and not lonlat):
        raise SwathError(f"The box '{box}' is not in the order west, south, east, north.")
    if lonlat and (max(abs(west), abs(east)) > 180 or max(abs(south), abs(north)) > 90):
        raise SwathError(
            f"The box '{box}' is not in degrees of longitude and latitude. "
            "For other coordinates, name their CRS with --bbox-crs."
        )
    return west, south, east, north


def split_box(box: Box) -> list[Box]:
    west, south, east, north = box
    return [box] if west <= east else [(west, south, 180, north), (-180, south, east, north)]


def box_shape(box: Box) -> shapely.Geometry:
    # A hull, unlike shapely.box, is a valid point or line where the box has no area.
    return shapely.union_all([shapely.box(*part).convex_hull for part in split_box(box)])


def enclosing_box(boxes: Iterable[Box]) -> Box:
    """The narrowest box around all of them: it leaves out the widest empty span of longitude."""
    parts = sorted(part for box in boxes for part in split_box(box))
    west, east = parts[0][0], max(part[2] for part in parts)
    widest, reach = west + 360 - east, parts[0][2]
    for part in parts[1:]:
        if part[0] - reach > widest + 1e-9:  # not a seam that rounding has opened
            widest, west, east = part[0] - reach, part[0], reach
        reach = max(reach, part[2])
    return west, min(part[1] for part in parts), east, max(part[3] for part in parts)


def extent(shapes: Iterable[shapely.Geometry]) -> Box:
    """The box around footprints, or the whole world if none has a place."""
    boxes = [bounds(shape) for shape in shapes if not shape.is_empty]
    return enclosing_box(boxes) if boxes else (-180, -90, 180, 90)


def bounds(shape: shapely.Geometry) -> Box:
    """The STAC bbox of a footprint that is split at the antimeridian."""
    return enclosing_box(part.bounds for part in shapely.get_parts(shape))
