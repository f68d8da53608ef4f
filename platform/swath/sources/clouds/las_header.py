"""Where and when a LAS file says that its points were taken."""

from __future__ import annotations

import io
from contextlib import suppress
from datetime import UTC, datetime, time, timedelta

import laspy
import numpy as np
import pyproj
from pyproj.exceptions import CRSError

from swath.sources.dates import Dating
from swath.store import axes, grids
from swath.store.axes import Unit
from swath.store.grids import Array

_GPS_ZERO = datetime(1980, 1, 6, tzinfo=UTC) + timedelta(seconds=1e9)  # of adjusted standard time
_WEEK = 604_800  # seconds
_EARTH = 6.3e6, 6.5e6  # metres from its centre, between which anything is surveyed
# GeoTIFF keys
_GEOGRAPHIC, _DATUM, _PROJECTED, _PROJECTION, _METHOD = 2048, 2050, 3072, 3074, 3075
_LINEAR_UNIT, _VERTICAL, _VERTICAL_UNIT = 3076, 4096, 4099
_CUSTOM = 32767


def declared_crs(header: laspy.LasHeader, point: Array) -> str | None:
    """None also where the CRS cannot be true of this point of the file."""
    crs = _from_text(header) or _from_keys(header)
    if crs is None or crs.is_engineering or len(crs.axis_info) < 2:
        return None
    if crs.is_bound and crs.source_crs and crs.source_crs.to_epsg():
        crs = crs.source_crs  # PROJ knows its datum better than a TOWGS84 clause does
    if crs.is_geocentric:
        radius = np.linalg.norm(point) * crs.axis_info[0].unit_conversion_factor
        if not _EARTH[0] < radius < _EARTH[1]:
            return None
    if crs.is_geographic and (abs(point[1]) > 90 or abs(point[0]) > 360):
        return None
    return completed(grids.canonical_crs(crs.to_wkt()), header)


def completed(crs: str, header: laspy.LasHeader) -> str:
    """With the heights that the GeoTIFF keys describe, unless it has its own."""
    keys = _keys(header)
    if axes.has_heights(crs):
        return crs
    unit = _unit(keys.get(_VERTICAL_UNIT))
    with suppress(CRSError):  # many files have a datum's code there
        if _VERTICAL in keys and (vertical := pyproj.CRS.from_epsg(keys[_VERTICAL])).is_vertical:
            return axes.with_heights(crs, _in_unit(vertical, unit))
    return axes.with_height_unit(crs, unit) if unit else crs


def local_crs(header: laspy.LasHeader) -> str:
    """Coordinates with no place can still have a unit."""
    crs = _from_text(header)
    if crs and crs.is_engineering:
        return axes.local(axes.units(crs.to_wkt())[0])
    return axes.local(_unit(_keys(header).get(_LINEAR_UNIT)) or axes.METRE)


def _from_text(header: laspy.LasHeader) -> pyproj.CRS | None:
    for record in (*header.vlrs, *(header.evlrs or ())):
        if isinstance(record, laspy.vlrs.known.WktCoordinateSystemVlr):
            with suppress(CRSError):
                return record.parse_crs()
    return None


def _keys(header: laspy.LasHeader) -> dict[int, int]:
    records = header.vlrs.get("GeoKeyDirectoryVlr")
    return {key.id: key.value_offset for record in records for key in record.geo_keys if key.id}


def _from_keys(header: laspy.LasHeader) -> pyproj.CRS | None:
    keys = _keys(header)
    coded = {key for key, value in keys.items() if 0 < value < _CUSTOM}
    with suppress(CRSError):
        if _PROJECTED in coded:
            return _in_unit(pyproj.CRS.from_epsg(keys[_PROJECTED]), _unit(keys.get(_LINEAR_UNIT)))
        if coded & {_PROJECTION, _METHOD}:
            return _custom(header) if coded & {_GEOGRAPHIC, _DATUM} else None
        if _GEOGRAPHIC in coded:
            return pyproj.CRS.from_epsg(keys[_GEOGRAPHIC])
    return None


def _custom(header: laspy.LasHeader) -> pyproj.CRS | None:
    """A projection spelled out key by key. GDAL reads those from a TIFF, here of one pixel."""
    import rasterio
    from PIL import Image, TiffImagePlugin, TiffTags

    keys = [key for key in header.vlrs.get("GeoKeyDirectoryVlr")[0].geo_keys if key.id]
    numbers = [it.value for vlr in header.vlrs.get("GeoDoubleParamsVlr") for it in vlr.doubles]
    # Keys that point into the record of text are only names.
    rows = [(k.id, k.tiff_tag_location, k.count, k.value_offset) for k in keys]
    rows = [row for row in rows if row[1] != 34737]
    tags = TiffImagePlugin.ImageFileDirectory_v2()
    tags[34735] = sum(rows, (1, 1, 0, len(rows)))
    tags[34736], tags[33550], tags[33922] = tuple(numbers or [0.0]), (2.0,) * 3, (0.0,) * 6
    tags.tagtype |= {34735: TiffTags.SHORT, **dict.fromkeys((34736, 33550, 33922), TiffTags.DOUBLE)}
    Image.new("L", (1, 1)).save(tiff := io.BytesIO(), "TIFF", tiffinfo=tags)
    with rasterio.MemoryFile(tiff.getvalue()) as memory, memory.open() as file:
        return pyproj.CRS(file.crs.to_wkt()) if file.crs else None


def _unit(code: int | None) -> Unit | None:
    units = pyproj.database.get_units_map("EPSG", "linear").values() if code else ()
    return next((Unit(it.name, it.conv_factor) for it in units if it.code == str(code)), None)


def _in_unit(crs: pyproj.CRS, unit: Unit | None) -> pyproj.CRS:
    """A separate key can override the unit that goes with an EPSG code."""
    definition = crs.to_json_dict()
    own = Unit("", crs.axis_info[0].unit_conversion_factor)
    if not unit or unit.matches(own) or crs.is_geographic or crs.is_compound:
        return crs
    definition.pop("id", None)
    definition["name"] += f" ({unit.name})"
    for axis in definition["coordinate_system"]["axis"]:
        axis["unit"] = {"type": "LinearUnit", "name": unit.name, "conversion_factor": unit.size}
    return pyproj.CRS.from_json_dict(definition)


def flown(header: laspy.LasHeader, first: Array) -> Dating | None:
    """The day of the first records, where their GPS time counts from a known zero."""
    if "gps_time" not in (first.dtype.names or ()) or not header.global_encoding.gps_time_type:
        return None
    seconds = float(np.median(first["gps_time"]))
    now = (datetime.now(UTC) - _GPS_ZERO).total_seconds()
    # Software also sets the flag on seconds of the week, and on zeros.
    if 0 <= seconds <= _WEEK or not -6e8 < seconds < now:
        return None
    return Dating(datetime.combine(_GPS_ZERO + timedelta(seconds=seconds), time(), UTC), "metadata")


def written(header: laspy.LasHeader) -> Dating | None:
    day = header.creation_date
    return Dating(datetime.combine(day, time(), UTC), "file") if day and day.year > 1990 else None
