"""Which scenes restoration works on, and which others bear on each."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from datetime import timedelta

import numpy as np
import shapely

from swath.stages.imagery import is_sar
from swath.stages.restore.spec import FILLED
from swath.store.footprint import Region
from swath.store.raster import Raster, open_all
from swath_catalog.catalog import Catalog
from swath_catalog.errors import SwathError
from swath_catalog.geometry import bounds, box_shape
from swath_catalog.times import Period

NO_MASK = "Ingest them with their mask (SCL, QA_PIXEL, UDM2, or a band named cloud)."


def optical(
    catalog: Catalog, collection: str, region: Region | None = None, period: Period | None = None
) -> list[Raster]:
    """The scenes with a picture. What was filled before counts as cloud in them."""
    found = open_all(catalog, collection, "raster", region=region, period=period)
    if not (scenes := [scene for scene in found if not is_sar(scene) and scene.having("data")]):
        if any(map(is_sar, found)):
            raise SwathError(
                f"The scenes of '{collection}' are SAR, and this needs optical ones. "
                "Name the optical collection with -c, and this one with --sar."
            )
        raise SwathError(
            f"The scenes of '{collection}' hold only masks. Ingest their pictures too."
        )
    return [_as_observed(scene) for scene in scenes]


class Finder:
    """The scenes that overlap another in space and time, going by their boxes."""

    def __init__(self, scenes: Sequence[Raster]) -> None:
        self._scenes = scenes
        self._days = np.array([scene.day.toordinal() for scene in scenes])
        self._boxes = np.array([_box(scene.item.geometry) for scene in scenes], object)

    def near(self, scene: Raster, days: int, *, share: float = 0) -> list[Raster]:
        """Those within so many days, that have over `share` of the smaller box in common."""
        timely = np.flatnonzero(abs(self._days - scene.day.toordinal()) <= days)
        box, boxes = _box(scene.item.geometry), self._boxes[timely]
        smaller = np.minimum(shapely.area(boxes), box.area)
        enough = shapely.area(shapely.intersection(boxes, box)) >= share * smaller
        enough &= shapely.intersects(boxes, box)
        place = scene.item.properties["swath:place"]
        return [
            other
            for number, overlaps in zip(timely.tolist(), enough, strict=True)
            if (other := self._scenes[number]).item.properties["swath:place"] == place or overlaps
        ]


def period_around(scene: Raster, days: int) -> Period:
    """Times that are surely within so many days of the scene's, whatever their solar day."""
    reach = timedelta(max(days - 1, 0))
    return Period(scene.item.datetime - reach, scene.item.datetime + reach)


def _box(footprint: shapely.Geometry) -> shapely.Geometry:
    return box_shape(bounds(footprint))


def _as_observed(scene: Raster) -> Raster:
    if (layer := scene.layers.get(FILLED)) is None:
        return scene
    mask = replace(layer, band=replace(layer.band, role="cloud"))
    return Raster(scene.item, scene.layers | {FILLED: mask})


def unpaired(pictures: Sequence[Raster], radar: Sequence[Raster], days: int) -> SwathError:
    """Why no SAR scene goes with any of the optical ones."""
    names = [side[0].item.collection for side in (radar, pictures)]
    ground = shapely.union_all([scene.item.geometry for scene in pictures])
    if not (over := [scene for scene in radar if scene.item.geometry.intersects(ground)]):
        return SwathError(
            f"The SAR of '{names[0]}' does not overlap the selected scenes of '{names[1]}' on the "
            f"ground. Compare `swath show {names[0]}` with `swath show {names[1]}`."
        )
    return SwathError(
        f"The SAR of '{names[0]}' does not overlap the selected scenes of '{names[1]}' in time: no "
        f"pass is within {days} days of one. It runs from {over[0].day} to {over[-1].day}, and "
        f"they from {pictures[0].day} to {pictures[-1].day}. Add dates, or raise --sar-days."
    )
