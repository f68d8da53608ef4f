"""Planning the train step of the crop stage: its scenes, labels, seasons and calendar."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from datetime import date

import numpy as np

from swath import options
from swath.jobs import Plan
from swath.stages import imagery, models, tiles, units
from swath.stages.crops import fitness
from swath.stages.crops.lesson import Lesson, review
from swath.stages.crops.samples import Labelled
from swath.stages.crops.spec import Spec
from swath.stages.seasons import Cycle
from swath.stages.tiles import Tile
from swath.store import grids
from swath.store.footprint import grid_footprint
from swath.store.labels import Labels, Validity, open_labels
from swath.store.raster import Raster, open_all, with_any
from swath_catalog.catalog import Catalog
from swath_catalog.errors import SwathError
from swath_catalog.item import MODELS, Item, Json, Key

_MOST_DATES = 72  # in the calendar


def plan(
    catalog: Catalog, collection: str, name: str, settings: options.TrainCrops, *, retrain: bool
) -> Plan:
    key, current = Key(MODELS, name), models.current(catalog, name)
    base = _base(catalog, name, settings)
    shape = base.properties["swath:network"] if base else settings.shape
    parameters = settings.model_dump(mode="json") | shape | {"collection": collection}
    if not retrain and (kept := models.kept(catalog, current, parameters)):
        return kept
    period = settings.period
    scenes = open_all(catalog, collection, "raster", period=period)
    truth = open_labels(catalog, settings.labels)
    if base:
        spec = Spec.of(base)
        units.require_bands(scenes, bands := spec.bands, base.id)
        cycle = _cycle(scenes, truth, settings) if settings.season_start else spec.cycle
        spec = replace(spec, cycle=cycle.fitted_to([it.item.datetime.date() for it in scenes]))
        labelled = _labelled(with_any(scenes, bands), truth, bands, spec.cycle, settings)
        radar, _ = imagery.sar_for(catalog, settings.sar, spec.sar_bands, base.id, needed=True)
        for tile, _ in labelled:
            tile.take_radar(radar, period)
            if why := fitness.lack(tile, spec, base.id):
                raise SwathError(f"The tile {tile.name} cannot be learnt from: {why}")
            fitness.check(tile, spec, base.id)
    else:
        optical = [it for it in scenes if not imagery.is_sar(it) and it.having("data")]
        offered = scenes if settings.bands else optical or scenes
        bands = imagery.common_bands(offered, settings.bands, collection)
        bands = bands if settings.bands else tuple(sorted(bands))
        scenes = with_any(scenes, bands)
        cycle = _cycle(scenes, truth, settings)
        labelled = _labelled(scenes, truth, bands, cycle, settings)
        used = [tile for tile, _ in labelled]
        spec = _spec(used, shape, bands, _radar(catalog, used, settings), cycle)
    lesson = Lesson(catalog.root, key, spec, labelled, settings, parameters, base, current)
    return models.plan(lesson, review=review)


def _base(catalog: Catalog, name: str, settings: options.TrainCrops) -> Item | None:
    """The model to fine-tune."""
    if not (base := models.base(catalog, name, settings.from_model, "crops")):
        return None
    given = settings.given_shape | ({"bands": settings.bands} if settings.bands else {})
    own = base.properties["swath:network"] | {"bands": Spec.of(base).bands}
    models.check_inherited(base, given, own)
    if settings.sar and not base.properties["swath:sar_bands"]:
        raise SwathError(f"The model '{base.id}' was trained without SAR. Leave out --sar.")
    return base


def _cycle(
    scenes: Sequence[Raster], truth: Sequence[Labels], settings: options.TrainCrops
) -> Cycle:
    if settings.season_start:
        return Cycle(date.fromisoformat(f"2001-{settings.season_start}"), days=settings.season_days)
    validities = sum((it.validities for it in truth), Counter[Validity]())
    if set(validities) == {Validity()}:
        return Cycle.around(scenes[0].item.datetime.date(), scenes[-1].item.datetime.date())
    return Cycle.through(validities)


def _labelled(
    scenes: Sequence[Raster],
    truth: Sequence[Labels],
    bands: Sequence[str],
    cycle: Cycle,
    settings: options.TrainCrops,
) -> Labelled:
    labelled = []
    for tile in tiles.assign(tiles.group(scenes, bands, cycle), settings.region):
        ground = grid_footprint(tile.grid, tile.owned)
        if held := tile.season.holding(it for it in truth if (it.item.geometry & ground).area):
            labelled.append((tile, held))
    if not labelled:
        labels, collection = settings.labels, scenes[0].item.collection
        raise SwathError(
            f"No labels of '{labels}' lie on the selected scenes of '{collection}' in a season "
            f"that they hold for. Compare `swath show {labels}` with `swath show {collection}`, "
            "--bbox and --datetime. Labels of a year hold for the season that ends in that year."
        )
    return labelled


def _radar(catalog: Catalog, used: Sequence[Tile], settings: options.TrainCrops) -> tuple[str, ...]:
    """Give the tiles their SAR. Tells its polarisations."""
    if not settings.sar:
        return ()
    passes = imagery.sar(catalog, settings.sar)
    for tile in used:
        tile.take_radar(passes, settings.period)
    if not (passes := [it for tile in used for it in tile.radar]):
        raise SwathError(
            f"No SAR of '{settings.sar}' lies on the labelled scenes in their seasons. Compare "
            f"`swath show {settings.sar}` with `swath show {settings.labels}`."
        )
    return tuple(sorted(imagery.common_bands(passes, None, settings.sar)))


def _spec(
    used: Sequence[Tile],
    shape: Json,
    bands: tuple[str, ...],
    sar_bands: tuple[str, ...],
    cycle: Cycle,
) -> Spec:
    days = [(day - tile.season.first).days for tile in used for day in tile.days]
    count = min(int(np.median([len(tile.days) for tile in used])), _MOST_DATES)
    scenes = [scene for tile in used for scene in tile.scenes]
    radar = [scene for tile in used for scene in tile.radar]
    return Spec(
        shape=shape,
        bands=bands,
        sar_bands=sar_bands,
        cycle=cycle,
        calendar=tuple(np.linspace(min(days), max(days), count).round(2).tolist()),
        ranges={band: units.describe(scenes, band) for band in bands}
        | {band: units.describe(radar, band) for band in sar_bands},
        resolution=float(np.median([grids.ground_size(tile.grid) for tile in used])),
    )
