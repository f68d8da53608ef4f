"""Where and when a LAS file says that its points were taken."""

from __future__ import annotations

from datetime import UTC, datetime, time, timedelta

import laspy
import numpy as np
import pyproj

from swath.sources.dates import Dating
from swath_catalog.errors import SwathError

_GPS_ZERO = datetime(1980, 1, 6, tzinfo=UTC) + timedelta(seconds=1e9)  # of adjusted standard time
_WEEK = 604_800  # seconds
_LINEAR_UNITS_KEY = 3076  # GeoTIFF's ProjLinearUnitsGeoKey


def declared_crs(header: laspy.LasHeader) -> str | None:
    try:
        crs = header.parse_crs()
    except pyproj.exceptions.CRSError:
        return None
    if crs is None or crs.is_engineering:
        return None
    if crs.is_geocentric:
        raise SwathError("Its coordinates are geocentric. Reproject it to a map CRS first.")
    if crs.is_geographic and abs(header.mins[1]) > 90:
        return None  # the keys of a custom projection, of which laspy reads only the datum
    if crs.type_name == "Projected CRS" and not header.vlrs.get("WktCoordinateSystemVlr"):
        crs = _in_declared_unit(crs, header)
    return crs.to_wkt()


def _in_declared_unit(crs: pyproj.CRS, header: laspy.LasHeader) -> pyproj.CRS:
    """A separate key can override the unit that goes with the EPSG code."""
    keys = [key for vlr in header.vlrs.get("GeoKeyDirectoryVlr") for key in vlr.geo_keys]
    codes = [str(key.value_offset) for key in keys if key.id == _LINEAR_UNITS_KEY]
    for unit in pyproj.database.get_units_map("EPSG", "linear").values():
        if (
            unit.code in codes
            and abs(unit.conv_factor - crs.axis_info[0].unit_conversion_factor) > 1e-9
        ):
            definition = crs.to_json_dict()
            definition.pop("id", None)
            definition["name"] += f" ({unit.name})"
            for axis in definition["coordinate_system"]["axis"]:
                axis["unit"] = {
                    "type": "LinearUnit",
                    "name": unit.name,
                    "conversion_factor": unit.conv_factor,
                }
            return pyproj.CRS.from_json_dict(definition)
    return crs


def flown(reader: laspy.LasReader) -> Dating | None:
    """The day of the first points, where their GPS time counts from a known zero."""
    header = reader.header
    if "gps_time" not in header.point_format.dimension_names:
        return None
    if not header.global_encoding.gps_time_type or not len(first := reader.read_points(1000)):
        return None
    seconds = float(np.median(first.gps_time))
    now = (datetime.now(UTC) - _GPS_ZERO).total_seconds()
    # Software also sets the flag on seconds of the week, and on zeros.
    if 0 <= seconds <= _WEEK or not -6e8 < seconds < now:
        return None
    return Dating(datetime.combine(_GPS_ZERO + timedelta(seconds=seconds), time(), UTC), "metadata")


def written(header: laspy.LasHeader) -> Dating | None:
    day = header.creation_date
    return Dating(datetime.combine(day, time(), UTC), "file") if day and day.year > 1990 else None
