"""What the options do to points on their way in: reprojecting them, and labelling them."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping

import laspy
import numpy as np
import pyproj

from swath.sources.clouds import dimensions
from swath.sources.clouds.packing import KEPT_CLASSES
from swath.store import axes, grids, las_records
from swath.store.grids import Array
from swath.store.las_records import Table
from swath_catalog.errors import SwathError

_COARSEST = 1e-3  # metres to which reprojected coordinates are rounded


def reprojection(source: str, target: str, precision: float) -> Callable[[Table], Table]:
    """Heights take the target's unit, and change datum only if it names one.

    `precision` is the source's in metres, and the result is rounded no coarser.
    """
    transformer, before, after = _transformer(source, target)
    step = min(precision, _COARSEST)
    places = [math.ceil(math.log10(size / step) - 1e-6) for size in axes.metres(target, 0)]

    def reproject(table: Table) -> Table:
        if transformer.source_crs and len(transformer.source_crs.axis_info) > 2:
            x, y, z = transformer.transform(table["X"], table["Y"], table["Z"])
        else:
            (x, y), z = transformer.transform(table["X"], table["Y"]), table["Z"]
        if not np.isfinite([x, y, z]).all():
            raise SwathError(
                f"Its points have no place in {axes.parsed(target).name}. Check both CRSs."
            )
        moved = zip("XYZ", (x, y, z * (before / after)), places, strict=True)
        return table | {axis: np.round(values, n) for axis, values, n in moved}

    return reproject


def _transformer(source: str, target: str) -> tuple[pyproj.Transformer, float, float]:
    """With the metres per unit of the heights that it gives, and of those that are wanted."""
    one, other = axes.parsed(source), axes.parsed(target)
    before, after = axes.units(source)[1].size, axes.units(target)[1].size
    if other.is_geocentric or other.is_engineering or len(other.axis_info) < 2:
        raise SwathError(f"{other.name} is not a map CRS. Name one as --crs, or 'utm'.")
    if not axes.has_heights(target) and one.is_geocentric:  # heights above the ellipsoid
        return grids.transformer(source, other.to_3d().to_wkt()), 1, after
    datums = [crs.sub_crs_list[-1].datum if crs.is_compound else None for crs in (one, other)]
    if not axes.has_heights(target) or (datums[0] and datums[0] == datums[1]):
        return grids.transformer(axes.horizontal(source), axes.horizontal(target)), before, after
    try:
        if axes.has_heights(source):
            exact = pyproj.Transformer.from_crs(one, other, always_xy=True, allow_ballpark=False)
            return exact, after, after
    except pyproj.exceptions.ProjError:
        pass
    raise SwathError(
        f"Its heights cannot be converted to those of {other.name}: their datum is unknown, or "
        "PROJ lacks the geoid grid. Fetch that with `pyproj sync`, or give --crs without heights."
    )


def no_data(header: laspy.LasHeader) -> dict[str, Array]:
    """The values that stand for none in extra dimensions, as tables have them."""
    found = {it.name: it.no_data for it in las_records.extras(header) if it.no_data is not None}
    for name, (scales, offsets) in las_records.scaling(header).items():
        if name in found:
            found[name] = found[name] * np.array(scales) + np.array(offsets)
    return found


def labelled(table: Table, field: str, missing: Mapping[str, Array]) -> Table:
    """The field's values become the classes, with 0 for NaN and for its value in `missing`."""
    (standard,) = dimensions.standardised([field])
    spellings = dimensions.bare(field), dimensions.bare(f"scalar_{field}")
    alike = (name for name in table if dimensions.bare(name) in spellings or name == standard)
    if not (name := field if field in table else next(alike, None)):
        extra = [name for name in table if name not in dimensions.PDAL_NAMES]
        others = ", ".join(extra or [name for name in table if name not in "XYZ"]) or "nothing else"
        raise SwathError(f"It has no dimension '{field}', but {others}. Check --label-field.")
    codes = np.nan_to_num(np.where(table[name] == missing.get(name, 0), 0, table[name]))
    if (wrong := (codes < 0) | (codes > 255) | (codes % 1 != 0)).any() or codes.ndim > 1:
        example = f", such as {codes[wrong][0]:g}" if wrong.any() else ""
        raise SwathError(
            f"Its '{name}' has values that are not class codes from 0 to 255{example}. "
            "Name another dimension, or renumber them with --pdal and filters.assign."
        )
    if name != "classification" and "classification" in table:
        table = {KEPT_CLASSES: table["classification"]} | table
    return table | {"classification": codes.astype(np.uint8)}
