"""The predict step of the crop stage: one map per native grid and season."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from swath import options
from swath.jobs import Plan
from swath.stages import imagery, outputs, tiles, units
from swath.stages.crops import displacing, fitness
from swath.stages.crops.mapping import Mapping
from swath.stages.crops.spec import Spec
from swath.store.raster import open_all, with_any
from swath_catalog.catalog import Catalog
from swath_catalog.errors import SwathError
from swath_catalog.item import Item


def plan(
    catalog: Catalog, model: Item, collection: str, to: str, settings: options.Predict
) -> Plan:
    stored = outputs.stored(catalog, to, "maps", lambda item: item.kind == "map")
    settings.refuse(f"The model '{model.id}' maps crops", "days", "trust_mask")
    spec = Spec.of(model)
    region, period = settings.region, settings.period
    scenes = open_all(catalog, collection, "raster", period=period)
    units.require_bands(scenes, spec.bands, model.id)
    scenes = with_any(scenes, spec.bands)
    cycle = spec.cycle.fitted_to([scene.item.datetime.date() for scene in scenes])
    candidates = tiles.group(scenes, spec.bands, cycle)
    radar, notes = imagery.sar_for(
        catalog, settings.sar, spec.sar_bands, model.id, needed=spec.fixed
    )
    for tile in candidates:
        tile.take_radar(radar, period)
    reasons = {tile: fitness.lack(tile, spec, model.id) for tile in candidates}
    chosen = tiles.assign([tile for tile in candidates if not reasons[tile]], region)
    wanted = [tile for tile in candidates if not region or region.on(tile.grid).area]
    refusals = [f"No map for {tile.name}: {why}" for tile in wanted if (why := reasons[tile])]
    if not chosen:
        nothing = (
            f"No scene of '{collection}' lies in the box and in a season of the model '{model.id}'."
        )
        raise SwathError(refusals[0] if refusals else nothing)
    for tile in chosen:
        fitness.check(tile, spec, model.id)
    mappings = [Mapping(catalog.root, to, model, tile, settings) for tile in chosen]
    result, due = Plan(notes=notes + refusals, review=partial(_review, radar=bool(radar))), {}
    for mapping in mappings:
        item = stored.get(mapping.id)
        # Whether a tile needs its neighbours shows only in its pixels, and so stays as it was
        # for as long as its own scenes do.
        if item and item.fingerprint == mapping.fingerprint(item.properties["swath:borrowed"]):
            result.unchanged.append(item)
        else:
            due[mapping.job(item)] = mapping
    older = displacing.displaced(stored.values(), mappings)
    result.jobs, result.retire = displacing.hand_over(due, older)
    return result


def _review(items: Sequence[Item], *, radar: bool) -> list[str]:
    notes = []
    for item in items:
        if (share := item.properties["swath:season_cover"]) < fitness.WHOLE:
            notes.append(
                f"The map {item.id} is provisional: its scenes span {share:.0%} of a season."
            )
        if radar and not any(read.role == "sar" for read in item.inputs):
            notes.append(f"The map {item.id} has no SAR of its place and season.")
    return notes
