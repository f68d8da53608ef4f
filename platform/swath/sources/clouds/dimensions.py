"""What other software calls the standard dimensions of LAS, and how many points a file may have."""

from __future__ import annotations

import re
from collections.abc import Iterable

from swath_catalog.errors import SwathError

MAX_POINTS = 20_000_000_000
COLOURS = ("red", "green", "blue")

PDAL_NAMES = {
    **{"X": "X", "Y": "Y", "Z": "Z", "intensity": "Intensity", "classification": "Classification"},
    **{"return_number": "ReturnNumber", "number_of_returns": "NumberOfReturns"},
    **{"scan_direction_flag": "ScanDirectionFlag", "edge_of_flight_line": "EdgeOfFlightLine"},
    **{"synthetic": "Synthetic", "key_point": "KeyPoint", "withheld": "Withheld"},
    **{"overlap": "Overlap", "scanner_channel": "ScanChannel", "scan_angle": "ScanAngleRank"},
    **{"user_data": "UserData", "point_source_id": "PointSourceId", "gps_time": "GpsTime"},
    **{"red": "Red", "green": "Green", "blue": "Blue", "nir": "Infrared"},
}
ALIASES = {  # the likeliest first
    "X": ("easting", "east", "pointx", "xcoord", "longitude", "lon", "long", "lng", "e"),
    "Y": ("northing", "north", "pointy", "ycoord", "latitude", "lat", "n"),
    "Z": ("elevation", "elev", "pointz", "zcoord", "height", "altitude", "alt", "h"),
    **{name: (name[0], f"{name[0]}f", f"diffuse{name}") for name in COLOURS},
    "classification": ("class",),
}
_NAME_BYTES = 32


def check_count(count: int) -> None:
    if count > MAX_POINTS:
        raise SwathError(
            f"It declares {count:,} points, and the limit is {MAX_POINTS:,}. "
            "If it is not damaged, split it into tiles."
        )


def bare(name: str) -> str:
    """Without case, punctuation or a unit in brackets."""
    return re.sub(r"[(\[].*|[\W_]", "", name).casefold()


def standardised(names: Iterable[str]) -> list[str]:
    """The standard name for each that has one. The others are made fit for LAS, and distinct."""
    names = list(names)
    spelled = [bare(name) for name in names]
    found: dict[int, str] = {}
    for standard, pdal in PDAL_NAMES.items():
        spellings = bare(standard), bare(pdal), *ALIASES.get(standard, ())
        if spelling := next((it for it in spellings if it in spelled), None):
            found[spelled.index(spelling)] = standard
    result: list[str] = []
    for n, name in enumerate(names):
        result.append(found.get(n) or distinct(name or f"column_{n + 1}", [*PDAL_NAMES, *result]))
    return result


def distinct(name: str, taken: Iterable[str]) -> str:
    """A name for an extra dimension that LAS can hold and that nothing else has."""
    taken = {*taken, "x", "y", "z", "source_order", "scan_angle_rank", "bit_fields"}
    endings = ("", *(f"_{n}" for n in range(2, len(taken) + 2)))
    names = (
        name.encode()[: _NAME_BYTES - len(end)].decode(errors="ignore") + end for end in endings
    )
    return next(it for it in names if it not in taken)
