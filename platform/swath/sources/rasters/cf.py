"""Where and when a NetCDF variable lies, by its coordinates and the CF conventions."""

from __future__ import annotations

import re
from datetime import UTC, datetime, timedelta
from typing import Any

import cftime
import numpy as np
import pyproj
from affine import Affine
from netCDF4 import Dataset, Variable
from odc.geo.geobox import GeoBox

from swath.store import grids
from swath.store.grids import LONLAT, Array
from swath_catalog.errors import SwathError

# What an axis may be called, or have as its standard name, unit or axis attribute.
_AXES = {
    "y": r"y|r?lat|(grid_)?latitude|northing|projection_y_\w+|degrees?_?n(orth)?",
    "x": r"x|r?lon|(grid_)?longitude|easting|projection_x_\w+|degrees?_?e(ast)?",
}
_DEGREES = r"lon|longitude|degrees?_?e(ast)?"
_MAPPING = {"crs_wkt", "spatial_ref", "grid_mapping_name"}
_UNEVEN = 0.1  # pixels by which a coordinate may be off, as float32 and Gaussian ones are


def axes(file: Dataset, variable: Variable[Any]) -> tuple[str, str] | None:
    """The names of its y and x dimensions, if it is on a grid."""
    y, x = (
        next((name for name in variable.dimensions if _is(file, name, pattern)), None)
        for pattern in _AXES.values()
    )
    return (y, x) if y and x else None


def grid(
    file: Dataset, variable: Variable[Any], y: str, x: str, assume_crs: str | None
) -> tuple[GeoBox, bool]:
    """With north up, and whether the rows have to be turned over for that."""
    mapping = _mapping(file, variable)
    try:
        declared = pyproj.CRS.from_cf(mapping).to_wkt() if mapping else None
    except (pyproj.exceptions.CRSError, KeyError):
        declared = None
    if not (crs := declared or (LONLAT if _is(file, x, _DEGREES) else assume_crs)):
        raise SwathError("It declares no CRS. Name one with --assume-crs, such as EPSG:32633.")
    crs = grids.canonical_crs(crs)
    shape = len(file.dimensions[y]), len(file.dimensions[x])
    numbers = [float(number) for number in str(mapping.get("GeoTransform", "")).split()]
    stated = Affine.from_gdal(*numbers) if len(numbers) == 6 else None
    if y not in file.variables or x not in file.variables:
        if stated is None:
            raise SwathError(
                f"It has no coordinates for '{y}' and '{x}'. Put it on a regular grid."
            )
        return GeoBox(shape, stated, crs), False
    # Cutting or coarsening a dataset leaves its GeoTransform behind, so the coordinates count.
    (top, down), (left, across) = (
        _edge_and_step(name, _centres(file[name], crs, mapping), *start)
        for name, start in (
            (y, (stated.f, stated.e) if stated else ()),
            (x, (stated.c, stated.a) if stated else ()),
        )
    )
    if flipped := down > 0:
        top, down = top + down * shape[0], -down
    return GeoBox(shape, Affine(across, 0, left, 0, down, top), crs), flipped


def times(file: Dataset, variable: Variable[Any]) -> tuple[str | None, list[datetime]]:
    """Its time dimension, if it has one, and its times. A single time may have no dimension."""
    listed = str(getattr(variable, "coordinates", "")).split()
    for name in (*variable.dimensions, *listed):
        found = file.variables.get(name)
        if found is None or " since " not in str(getattr(found, "units", "")):
            continue
        if found.ndim < 2 and set(found.dimensions) <= set(variable.dimensions):
            return next(iter(found.dimensions), None), _moments(found)
    return None, []


def labels(file: Dataset, dimension: str) -> list[str]:
    """What each step of an axis is called."""
    found = file.variables.get(dimension)
    if found is None:
        return [str(number + 1) for number in range(len(file.dimensions[dimension]))]
    values = np.asarray(found[:])
    if values.dtype.kind == "S":
        return [b"".join(row).decode(errors="replace") for row in values]
    return [f"{value:g}" if values.dtype.kind == "f" else str(value) for value in values]


def _is(file: Dataset, dimension: str, pattern: str) -> bool:
    found = file.variables.get(dimension)
    words = [dimension, *(getattr(found, key, "") for key in ("standard_name", "units", "axis"))]
    return any(re.fullmatch(pattern, str(word), re.IGNORECASE) for word in words)


def _mapping(file: Dataset, variable: Variable[Any]) -> dict[str, Any]:
    """xarray often loses the attribute that names it."""
    found = {name: v for name, v in file.variables.items() if _MAPPING & set(v.ncattrs())}
    named = found.get(str(getattr(variable, "grid_mapping", "")).partition(":")[0])
    chosen = [named] if named is not None else list(found.values())
    return (
        {key: chosen[0].getncattr(key) for key in chosen[0].ncattrs()} if len(chosen) == 1 else {}
    )


def _centres(axis: Variable[Any], crs: str, mapping: dict[str, Any]) -> Array:
    values, system = np.asarray(axis[:], float), pyproj.CRS(crs)
    if system.is_geographic:
        return np.unwrap(values, period=360)
    unit = str(getattr(axis, "units", "")).lower()
    height = mapping.get("perspective_point_height", 1)  # geostationary axes are angles
    metres = (
        1000 if unit.startswith(("km", "kilom")) else height if unit.startswith("rad") else None
    )
    return values * (metres / system.axis_info[0].unit_conversion_factor if metres else 1)


def _edge_and_step(name: str, centres: Array, *stated: float) -> tuple[float, float]:
    places = np.arange(len(centres)) + 0.5
    if stated and abs(stated[0] + stated[1] * places - centres).max() < abs(stated[1]) / 100:
        return stated[0], stated[1]
    step = (
        (centres[-1] - centres[0]) / (len(centres) - 1) if centres[1:].size else (*stated, 0, 0)[1]
    )
    edge = centres[0] - step / 2
    if not abs(edge + step * places - centres).max() < _UNEVEN * abs(step):
        raise SwathError(f"Its '{name}' is not evenly spaced. Put it on a regular grid first.")
    return float(edge), float(step)


def _moments(axis: Variable[Any]) -> list[datetime]:
    units, calendar = axis.units, getattr(axis, "calendar", "standard")
    values = np.atleast_1d(np.asarray(axis[...]))
    try:
        if units.startswith("months") and calendar != "360_day":  # which CF leaves undefined
            zero = cftime.num2date(0, units.replace("months", "days"), calendar)
            months = (divmod(zero.month - 1 + int(value), 12) for value in values)
            return [datetime(zero.year + y, m + 1, zero.day, tzinfo=UTC) for y, m in months]
        if units.startswith("nano"):  # as xarray may write
            units, values = units.replace("nano", "micro"), values // 1000
        return [
            datetime(it.year, it.month, it.day, it.hour, it.minute, it.second, tzinfo=UTC)
            + timedelta(seconds=round(it.microsecond / 1e6))
            for it in cftime.num2date(values, units, calendar)
        ]
    except (ValueError, OverflowError, AttributeError) as error:
        raise SwathError(
            f"Its times, in '{units}' of the {calendar} calendar, are not all real dates "
            f"({error}). Convert them first, as xarray's convert_calendar does."
        ) from None
