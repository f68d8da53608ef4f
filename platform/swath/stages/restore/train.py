"""Planning the train step of restoration: its scenes, their SAR and their bands."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from swath import options
from swath.jobs import Plan
from swath.stages import imagery, models, tiles, units
from swath.stages.restore import scenes
from swath.stages.restore.lesson import Lesson
from swath.stages.restore.spec import Spec
from swath.stages.seasons import Cycle
from swath.store import grids
from swath.store.raster import Raster
from swath_catalog.catalog import Catalog
from swath_catalog.errors import SwathError
from swath_catalog.item import MODELS, Key


def plan(
    catalog: Catalog, collection: str, name: str, settings: options.TrainRestore, *, retrain: bool
) -> Plan:
    key, current = Key(MODELS, name), models.current(catalog, name)
    parameters = settings.model_dump(mode="json") | {"collection": collection}
    if not retrain and (kept := models.kept(catalog, current, parameters)):
        return kept
    region = settings.region
    found = scenes.optical(catalog, collection, region, settings.period)
    bands = imagery.common_bands(found, settings.bands, collection)
    optical, notes = _usable(found, bands, settings, collection)
    radar, sar_bands = _paired(catalog, optical, settings)
    cycle = Cycle.around(optical[0].item.datetime.date(), optical[-1].item.datetime.date())
    if not (places := tiles.assign(tiles.group(optical, bands, cycle), region)):
        raise SwathError(f"No scene of '{collection}' lies in the box.")
    spec = Spec(
        bands=bands,
        sar_bands=sar_bands,
        ranges={band: units.describe(optical, band) for band in bands}
        | {band: units.describe(radar, band) for band in sar_bands},
        resolution=float(np.median([grids.ground_size(tile.grid) for tile in places])),
        white=units.white(optical, bands),
        filters=settings.filters or (32 if settings.arch == "fusion" else 64),
        **settings.model_dump(include={"arch", "days", "sar_days", "dilate", "assume_clear"}),
    )
    inputs = [scene.item.read_as("imagery") for scene in found]
    inputs += [scene.item.read_as("sar") for scene in radar]
    lesson = Lesson(
        catalog.root, key, spec, places, radar, settings, parameters, tuple(inputs), current
    )
    return models.plan(lesson, notes)


def _usable(
    found: Sequence[Raster], bands: Sequence[str], settings: options.TrainRestore, collection: str
) -> tuple[list[Raster], list[str]]:
    if not (whole := [scene for scene in found if set(bands) <= set(scene.layers)]):
        raise SwathError(
            f"No scene of '{collection}' has all of {', '.join(bands)}. Choose some with --bands."
        )
    if not (masked := [scene for scene in whole if settings.assume_clear or scene.having("cloud")]):
        raise SwathError(
            f"The scenes of '{collection}' have no cloud mask, so nothing tells clear from cloudy. "
            f"{scenes.NO_MASK} If they are all clear, say so with --assume-clear."
        )
    lacks = {"a band": len(found) - len(whole), "a cloud mask": len(whole) - len(masked)}
    return masked, [f"Scenes left out for lack of {what}: {n}." for what, n in lacks.items() if n]


def _paired(
    catalog: Catalog, optical: Sequence[Raster], settings: options.TrainRestore
) -> tuple[list[Raster], tuple[str, ...]]:
    """The SAR scenes that go with any of the optical ones, and their polarisations."""
    if not settings.sar:
        return [], ()
    found = imagery.sar(catalog, settings.sar)
    finder = scenes.Finder(found)
    paired = {it for scene in optical for it in finder.near(scene, settings.sar_days)}
    if not paired:
        raise scenes.unpaired(optical, found, settings.sar_days)
    found = [scene for scene in found if scene in paired]
    bands = imagery.common_bands(found, settings.sar_bands, settings.sar)
    if not (found := [scene for scene in found if set(bands) <= set(scene.layers)]):
        raise SwathError(
            f"No scene of '{settings.sar}' has all of {', '.join(bands)}. Choose with --sar-bands."
        )
    return found, bands
