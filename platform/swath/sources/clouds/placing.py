"""The CRS of a cloud, from what its file, its columns and the user each say."""

from __future__ import annotations

import math
from contextlib import suppress
from pathlib import Path

import laspy
import numpy as np

from swath.sources import files
from swath.sources.clouds import TABLES, las_header
from swath.sources.clouds.text import TextFile
from swath.store import axes, grids
from swath.store.grids import Array
from swath_catalog.errors import SwathError

_FARTHEST = 1e8, 1e8, 1e6  # metres; an easting that begins with its zone reaches 6.5e7


def beside(path: Path) -> str | None:
    if prj := files.beside(path, ".prj"):
        with suppress(SwathError):
            return grids.canonical_crs(prj.read_text("utf-8-sig", errors="replace"))
    return None


def undeclared(
    path: Path, crs: str | None, header: laspy.LasHeader | None, text: TextFile | None
) -> str:
    """The CRS of a file with none inside, for which `crs` is named."""
    degrees = bool(text and text.in_degrees)
    if not (crs := crs or (grids.LONLAT if degrees else None)):
        raise SwathError(
            "It declares no usable CRS. Name one with --assume-crs, such as EPSG:2154, "
            "or 'local' if it has no place on Earth."
            + " If it is not a point cloud, give --kind."
            * (path.suffix.lower() in TABLES)
        )
    crs = axes.local() if crs == grids.LOCAL else grids.canonical_crs(crs)
    if degrees and not axes.parsed(crs).is_geographic:
        raise SwathError(
            f"Its columns are longitude and latitude, and {axes.parsed(crs).name} is not in "
            "degrees. Leave out --assume-crs, and reproject with --crs if you wish."
        )
    if axes.is_local(crs):
        return las_header.local_crs(header) if header else axes.local()
    if len(axes.parsed(crs).axis_info) < 2:
        raise SwathError("--assume-crs names only heights. Name both, as in EPSG:2154+5720.")
    return las_header.completed(crs, header) if header else crs


def with_assumed_heights(crs: str, assumed: str | None) -> tuple[str, list[str]]:
    """A CRS with no heights takes those of a compound one of the same map. Else there is a note."""
    if not assumed or assumed == grids.LOCAL or axes.is_local(crs):
        return crs, []
    whole = axes.parsed(assumed := grids.canonical_crs(assumed))
    if not whole.is_compound:
        return crs, []
    if not axes.has_heights(crs):
        area = whole.sub_crs_list[0].area_of_use
        x, y = np.reshape(area.bounds, (2, 2)).mean(axis=0) if area else (0, 0)
        if crs == (flat := axes.horizontal(assumed)) or alike(crs, flat, grids.LONLAT, x, y):
            return axes.with_heights(crs, whole.sub_crs_list[-1]), []
    unit = axes.units(crs)[1]
    note = f"Its own CRS holds, not --assume-crs, so the unit of its heights is the {unit.name}."
    return crs, [note] * (not unit.matches(axes.units(assumed)[1]))


def alike(one: str, other: str, crs: str, x: float, y: float) -> bool:
    """Whether two CRSs give a place the same coordinates, whatever their names."""
    if any(map(axes.is_local, (one, other, crs))):
        return True
    here, there = (grids.transformer(crs, it).transform(x, y) for it in (one, other))
    return math.isfinite(sum(here)) and math.dist(here, there) * axes.metres(one, here[1])[1] < 0.1


def check_possible(crs: str, bounds: Array) -> None:
    """Fail if points with these bounds cannot be in a CRS that their file does not declare."""
    parsed, reach = axes.parsed(crs), abs(bounds).max(axis=0)
    if parsed.is_engineering or parsed.is_geocentric:
        return
    *sides, height = np.ptp(bounds, axis=0)
    angles = reach[0] <= 360 and reach[1] <= 90
    start = ", ".join(f"{value:.10g}" for value in bounds[0])
    if not angles if parsed.is_geographic else (reach * axes.metres(crs, 0) > _FARTHEST).any():
        raise SwathError(
            f"Its x, y and z ({start}) lie off the Earth in {parsed.name}. "
            "Check --assume-crs, and the order and unit of the coordinates."
        )
    # Taken for metres, degrees make a needle, or a speck far from the origin. No scan is either.
    if not parsed.is_geographic and angles and 0 < max(sides) < max(height / 200, *reach[:2] / 1e3):
        raise SwathError(
            f"Its x, y and z ({start}) are degrees and a height, which {parsed.name} does not "
            "have. Give --assume-crs EPSG:4326, or 'local' if it is that small."
        )
