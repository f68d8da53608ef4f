"""The axes of a NetCDF variable, which GDAL lays out as one long run of bands."""

from __future__ import annotations

from collections import defaultdict
from datetime import UTC, datetime, time, timedelta
from typing import NamedTuple

from swath.sources.dates import Dating
from swath.sources.rasters.gdal import Dataset
from swath_catalog.errors import SwathError

_AXIS = "NETCDF_DIM_"


class Step(NamedTuple):
    dating: Dating | None  # None where there is no time axis
    numbers: list[int]  # of its bands
    names: list[str]  # none for a file that is not NetCDF


def in_degrees(file: Dataset) -> bool:
    """CF needs no CRS for longitude and latitude."""
    return file.driver == "netCDF" and not file.crs and "degrees_east" in file.tags().values()


def has_time(file: Dataset) -> bool:
    return _time_axis(file) is not None


def steps(file: Dataset) -> list[Step]:
    """The bands of each time. Along any other axis they are named like `temperature_850`."""
    if "NETCDF_VARNAME" not in file.tags(1) or (file.driver != "netCDF" and not has_time(file)):
        return [Step(None, list(file.indexes), [])]
    axis = _time_axis(file)
    found: dict[str, Step] = defaultdict(lambda: Step(None, [], []))
    for number in file.indexes:
        tags = file.tags(number)
        place = {key[len(_AXIS) :]: v for key, v in tags.items() if key.startswith(_AXIS)}
        step = found[place.pop(axis or "", "")]
        step.numbers.append(number)
        step.names.append("_".join([tags["NETCDF_VARNAME"], *place.values()]))
    if len(set(names := next(iter(found.values())).names)) < len(names):
        raise SwathError("An axis has the same value twice. Drop the repeated steps.")
    if axis is None:
        return list(found.values())
    moments = _moments(list(found), file.tags(), axis)
    timed = any(moment.time() != time() for moment in moments)
    return [
        step._replace(dating=Dating(moment, "metadata", timed))
        for moment, step in zip(moments, found.values(), strict=True)
    ]


def _time_axis(file: Dataset) -> str | None:
    axes = [key[len(_AXIS) :] for key in file.tags(1) if key.startswith(_AXIS)]
    return next((axis for axis in axes if " since " in file.tags().get(f"{axis}#units", "")), None)


def _moments(values: list[str], tags: dict[str, str], axis: str) -> list[datetime]:
    import cftime

    units, calendar = tags[f"{axis}#units"], tags.get(f"{axis}#calendar", "standard")
    try:
        if units.startswith("months") and calendar != "360_day":  # which CF leaves undefined
            zero = cftime.num2date(0, units.replace("months", "days"), calendar)
            months = (divmod(zero.month - 1 + int(float(value)), 12) for value in values)
            return [datetime(zero.year + y, m + 1, zero.day, tzinfo=UTC) for y, m in months]
        return [
            datetime(it.year, it.month, it.day, it.hour, it.minute, it.second, tzinfo=UTC)
            + timedelta(seconds=round(it.microsecond / 1e6))
            for it in cftime.num2date(list(map(float, values)), units, calendar)
        ]
    except (ValueError, OverflowError) as error:
        raise SwathError(
            f"Its times, in '{units}' of the {calendar} calendar, are not all real dates "
            f"({error}). Convert them first, as xarray's convert_calendar does."
        ) from None
