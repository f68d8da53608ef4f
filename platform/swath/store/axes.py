"""The horizontal and vertical parts of a cloud's CRS, each with its own unit."""

from __future__ import annotations

import math
from functools import lru_cache
from typing import NamedTuple

import pyproj
from pyproj.crs import CompoundCRS

from swath.store import grids
from swath_catalog.errors import SwathError
from swath_catalog.item import Json


class Unit(NamedTuple):
    name: str
    size: float  # in metres, or for an angle in radians

    def matches(self, other: Unit) -> bool:
        return math.isclose(self.size, other.size, rel_tol=1e-9)

    @property
    def wkt(self) -> str:
        return f'UNIT["{self.name}",{self.size!r}]'


METRE = Unit("metre", 1.0)

parsed = lru_cache(maxsize=256)(pyproj.CRS)


def units(crs: str) -> tuple[Unit, Unit]:
    """Of x and y, and of z. Where the CRS has no heights, they are as x, or metres with degrees."""
    flat, _, *up = (Unit(a.unit_name, a.unit_conversion_factor) for a in parsed(crs).axis_info)
    return flat, up[0] if up else METRE if parsed(crs).is_geographic else flat


def metres(crs: str, y: float) -> tuple[float, float, float]:
    """Metres per unit of x, y and z. For degrees, they hold near the latitude `y`."""
    flat, up = units(crs)
    if not parsed(crs).is_geographic:
        return flat.size, flat.size, up.size
    earth, latitude = pyproj.Geod(ellps="WGS84"), y * flat.size
    bend = 1 - earth.es * math.sin(latitude) ** 2
    east, north = math.cos(latitude) / bend**0.5, (1 - earth.es) / bend**1.5
    return earth.a * east * flat.size, earth.a * north * flat.size, up.size


def fields(crs: str) -> Json:
    flat, up = units(crs)
    return {"swath:horizontal_unit": flat.name, "swath:vertical_unit": up.name}


def has_heights(crs: str) -> bool:
    return len(parsed(crs).axis_info) > 2


def horizontal(crs: str) -> str:
    return grids.canonical_crs(parsed(crs).to_2d().to_wkt()) if has_heights(crs) else crs


def with_heights(crs: str, vertical: pyproj.CRS) -> str:
    name = f"{parsed(crs).name} + {vertical.name}"
    return grids.canonical_crs(CompoundCRS(name, [parsed(crs), vertical]).to_wkt())


def with_height_unit(crs: str, unit: Unit) -> str:
    """A CRS with no heights of its own, given some if they are not in the unit that it implies."""
    if unit.matches(units(crs)[1]):
        return crs
    text = f'VERT_CS["height ({unit.name})",VERT_DATUM["unknown",2005],{unit.wkt},AXIS["Up",UP]]'
    return with_heights(crs, parsed(text))


def local(unit: Unit = METRE) -> str:
    """The CRS of coordinates with no place on Earth."""
    text = f'LOCAL_CS["{grids.LOCAL}",{unit.wkt},AXIS["Easting",EAST],AXIS["Northing",NORTH]]'
    return parsed(text).to_wkt()


def is_local(crs: str) -> bool:
    return parsed(crs).is_engineering


def utm(crs: str, x: float, y: float, z: float = 0) -> str:
    """The UTM zone of a point, or near a pole its polar grid."""
    lon, lat, _ = grids.transformer(crs, grids.LONLAT).transform(x, y, z)
    if not math.isfinite(lon + lat):
        raise off_earth(crs)
    zone = int((lon + 180) // 6) % 60 + 1 if -80 <= lat <= 84 else 61
    return f"EPSG:{(32600 if lat >= 0 else 32700) + zone}"


def off_earth(crs: str) -> SwathError:
    return SwathError(f"Its coordinates lie off the Earth in {parsed(crs).name}. Check the CRS.")
