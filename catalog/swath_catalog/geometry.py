"""Longitude and latitude boxes and footprints, right across the antimeridian."""

from __future__ import annotations

import json
import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import shapely
from shapely.affinity import translate

from swath_catalog.errors import SwathError

Box = tuple[float, float, float, float]

WORLD: Box = (-180, -90, 180, 90)
MOST_VERTICES = 10_000  # of a shape that is searched by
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


def flat(box: Sequence[float]) -> Sequence[float]:
    """Without the heights that a STAC box may have."""
    if len(box) == 6 and box[2] > box[5]:
        raise SwathError(f"The box '{box}' has its lowest height above its highest.")
    return [*box[:2], *box[3:5]] if len(box) == 6 else box


def parse_shape(shape: Any) -> shapely.Geometry:
    """A shapely geometry, WKT or GeoJSON in degrees, made valid and split at the antimeridian."""
    try:
        if isinstance(shape, str) and not shape.lstrip().startswith("{"):
            shape = shapely.from_wkt(shape)
        elif not isinstance(shape, shapely.Geometry):
            shape = shapely.from_geojson(shape if isinstance(shape, str) else json.dumps(shape))
    except (shapely.errors.ShapelyError, TypeError) as error:
        raise SwathError(f"The shape is neither GeoJSON nor WKT: {error}") from None
    points = shapely.get_coordinates(shape)
    if not 0 < len(points) <= MOST_VERTICES:
        raise SwathError(
            f"The shape has {len(points)} vertices, and may have 1 to {MOST_VERTICES}."
        )
    if not (abs(points) <= (360, 90)).all():
        raise SwathError("The shape is not in degrees of longitude and latitude. Reproject it.")
    return shapely.union_all([_wrapped(part) for part in _single(shapely.force_2d(shape))])


def _single(shape: shapely.Geometry) -> list[shapely.Geometry]:
    if not hasattr(shape, "geoms"):
        return [] if shape.is_empty else [shape]
    return [part for member in shape.geoms for part in _single(member)]


def _wrapped(part: shapely.Geometry) -> shapely.Geometry:
    """An edge of over 300 degrees goes the short way round, but in a shape as tall as 90."""
    steps = abs(np.diff(shapely.get_coordinates(part)[:, 0]))
    if ((steps > 300) & (steps < 359.999)).any() and part.bounds[3] - part.bounds[1] < 90:
        part = shapely.transform(part, lambda x, y: (x % 360, y), interleaved=False)
    part = shapely.make_valid(part)
    if max(map(abs, part.bounds[::2])) <= 180:
        return part
    world = shapely.box(*WORLD)
    return shapely.union_all([translate(part, turn) & world for turn in (-360, 0, 360)])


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
    return enclosing_box(boxes) if boxes else WORLD


def bounds(shape: shapely.Geometry) -> Box:
    """The STAC bbox of a footprint that is split at the antimeridian."""
    box = shape.bounds
    return box if box[2] - box[0] <= 180 else enclosing_box(it.bounds for it in _single(shape))


def boxes(shapes: Sequence[shapely.Geometry]) -> list[Sequence[float] | None]:
    """`bounds` of many, with None for an empty one."""
    plain = shapely.bounds(shapes).tolist() if shapes else []
    return [
        None if math.isnan(box[0]) else box if box[2] - box[0] <= 180 else list(bounds(shape))
        for shape, box in zip(shapes, plain, strict=True)
    ]
