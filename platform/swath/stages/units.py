"""The units and range of a model's bands, and refusing imagery that does not match them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from statistics import median

from odc.geo.geobox import GeoBox

from swath.store import grids
from swath.store.bands import UNCALIBRATED, Band
from swath.store.raster import Raster
from swath_catalog.errors import SwathError
from swath_catalog.item import Json

# Scenes in one unit differ in magnitude by less than this, snow and cloud included. The usual
# mix-ups (reflectance against 8-bit or x 10,000 counts) differ by far more.
_FACTOR = 30
_RESOLUTION_FACTOR = 3


def describe(scenes: Sequence[Raster], name: str) -> Json:
    """From the scenes' statistics, in physical values. A scene that stands apart is refused."""
    ranges = _ranges(scenes, name)
    if not ranges:
        raise SwathError(f"The band '{name}' has no valid pixel in the selected scenes.")
    if raw := [found["scene"] for found in ranges if found["units"] == UNCALIBRATED]:
        raise SwathError(
            f"The band '{name}' of {raw[0]} holds uncalibrated SAR counts, which differ from scene "
            "to scene. Ingest the product with its calibration tables, or an RTC product. If they "
            "are scaled decibels or power, give --scale."
        )
    typical = sorted(ranges, key=lambda found: found["magnitude"])[len(ranges) // 2]
    summary = typical | {
        "minimum": min(found["minimum"] for found in ranges),
        "maximum": max(found["maximum"] for found in ranges),
    }
    for found in ranges:
        if _apart(found, typical, 10 * _FACTOR):
            raise SwathError(
                f"The band '{name}' is {_span(found)} in {found['scene']} but {_span(typical)} in "
                f"{typical['scene']}. Ingest them in one unit, with --scale."
            )
    return {key: value for key, value in summary.items() if key != "scene"}


def white(scenes: Sequence[Raster], names: Sequence[str]) -> float:
    """The value of a reflectance of 1: for bare counts, a guess from the clearest scenes."""
    clearest = sorted(scenes, key=lambda scene: scene.item.properties.get("eo:cloud_cover", 0))
    levels = (_ranges(clearest[: len(clearest) // 4 + 1], name) for name in names)
    typical = [median(it["magnitude"] for it in found) for found in levels if found]
    if not typical or min(typical) < 2:
        return 1.0
    # Land is about 0.3 in its brightest band, and most counts are reflectance x 10,000.
    return 1e4 if 1000 < max(typical) < 8000 else max(typical) / 0.3


def require_bands(scenes: Sequence[Raster], names: Sequence[str], model: str) -> None:
    bands = {name for scene in scenes for name in scene.layers}
    if missing := [name for name in names if name not in bands]:
        raise SwathError(
            f"The model '{model}' needs the band '{missing[0]}', and the selected scenes have only "
            f"{', '.join(sorted(bands))}. Ingest that band, or name it with --bands."
        )


def check_resolution(scene: Raster, grid: GeoBox, trained: float, model: str) -> None:
    size = grids.ground_size(grid)
    if not 1 / _RESOLUTION_FACTOR <= size / trained <= _RESOLUTION_FACTOR:
        raise SwathError(
            f"The model '{model}' was trained on {trained:.3g} m pixels, and "
            f"{scene.item.key} has {size:.3g} m. Train a model at that resolution."
        )


def check_alike(scenes: Sequence[Raster], others: Sequence[Raster], name: str) -> None:
    one, other = describe(scenes, name), describe(others, name)
    if _differ(one, other):
        raise SwathError(
            f"The band '{name}' is {_span(one)} in '{scenes[0].item.collection}' but "
            f"{_span(other)} in '{others[0].item.collection}'. Ingest both with --scale."
        )


def check(scenes: Sequence[Raster], name: str, trained: Json, model: str) -> None:
    found = describe(scenes, name)
    if _differ(found, trained):
        raise SwathError(
            f"The model '{model}' was trained on '{name}' {_span(trained)}, and these scenes have "
            f"it {_span(found)}. Ingest them in the model's units, with --scale and --offset."
        )


def _differ(one: Json, other: Json) -> bool:
    disjoint = one["minimum"] > other["maximum"] or one["maximum"] < other["minimum"]
    named = {one["units"], other["units"]} - {"unknown", "scaled"}
    return disjoint or len(named) > 1 or _apart(one, other, _FACTOR)


def _apart(one: Json, other: Json, factor: float) -> bool:
    small, large = sorted((one["magnitude"], other["magnitude"]))
    return large > factor * small > 0


def _ranges(scenes: Sequence[Raster], name: str) -> list[Json]:
    bands = ((scene, scene.layers[name].band) for scene in scenes if name in scene.layers)
    return [
        _range(band) | {"scene": scene.item.id}
        for scene, band in bands
        if "stddev" in band.statistics
    ]


def _range(band: Band) -> Json:
    scale, stats = band.scale or 1, band.statistics
    low, high = sorted(stats[end] * scale + band.offset for end in ("minimum", "maximum"))
    magnitude = math.hypot(stats["mean"] * scale + band.offset, stats["stddev"] * scale)
    return {"units": band.units, "minimum": low, "maximum": high, "magnitude": magnitude}


def _span(found: Json) -> str:
    return f"from {found['minimum']:.4g} to {found['maximum']:.4g} (units {found['units']})"
