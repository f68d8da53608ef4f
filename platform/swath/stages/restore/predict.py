"""The predict step of restoration: an item for each scene."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from operator import itemgetter

from swath import options
from swath.jobs import Plan, first_few
from swath.stages import imagery, outputs, units
from swath.stages.restore import scenes
from swath.stages.restore.restoring import Restoring
from swath.stages.restore.spec import Spec
from swath.store.raster import Raster, with_any
from swath_catalog.catalog import Catalog
from swath_catalog.errors import SwathError
from swath_catalog.item import Item, Json

# Of the smaller scene. Adjoining tiles overlap by less, and would only outdate each other.
_OVERLAP = 0.2


def plan(
    catalog: Catalog, model: Item, collection: str, to: str, settings: options.Predict
) -> Plan:
    stored = outputs.stored(
        catalog,
        to,
        f"restored scenes of '{collection}'",
        lambda item: _source(item)[0] == collection,
    )
    spec = Spec.of(model)
    spec = replace(spec, days=settings.days or spec.days)
    selected = scenes.optical(catalog, collection, settings.region, settings.period)
    chosen, notes = _fit(selected, spec, model.id)
    everything = scenes.optical(catalog, collection)
    gan = spec.arch != "fusion"
    radar, remarks = imagery.sar_for(catalog, settings.sar, spec.sar_bands, model.id, needed=gan)
    notes += remarks
    pictures, passes = scenes.Finder(with_any(everything, spec.bands)), scenes.Finder(radar)
    if radar and not any(passes.near(scene, spec.sar_days) for scene in chosen):
        if gan:
            raise scenes.unpaired(chosen, radar, spec.sar_days)
        notes.append(str(scenes.unpaired(chosen, radar, spec.sar_days)))
    present = {scene.item.id for scene in everything}
    gone = [item for item in stored.values() if _source(item)[1] not in present]
    result = Plan(
        notes=notes,
        retire=gone,
        review=partial(_review, radar=bool(radar), gan=gan),
    )
    read: set[Raster] = set()
    for scene in chosen:
        others = pictures.near(scene, spec.days, share=_OVERLAP)
        near = passes.near(scene, spec.days + spec.sar_days)
        work = Restoring(catalog.root, to, model, spec, scene, others, near, settings)
        if work.window is None:
            continue
        if (item := stored.get(work.id)) and item.fingerprint == work.fingerprint:
            result.unchanged.append(item)
        else:
            result.jobs.append(work.job(item))
            read.update(others, near)
    for band in spec.bands + spec.sar_bands:
        if having := [
            s for s in read if band in s.layers and s.layers[band].band.statistics["count"]
        ]:
            units.check(having, band, spec.ranges[band], model.id)
    return result


def _review(items: Sequence[Item], *, radar: bool, gan: bool) -> list[str]:
    """Which scenes were filled from less than the model can use."""

    def lacks(*missing: str) -> Callable[[Json], bool]:
        return lambda fields: set(missing) <= set(fields["swath:lacking"])

    checks = {
        "Filled without SAR": lambda fields: radar and lacks("SAR")(fields),
        "Filled without a later scene": lacks("later scene"),
        "Filled without any other date": lacks("earlier scene", "later scene"),
        "Filled with a mere guess, for lack of both": lacks("earlier scene", "later scene", "SAR"),
    }
    if gan:
        checks = {"For lack of input, these still have cloud": itemgetter("eo:cloud_cover")}
    named = {
        what: [it.id for it in items if check(it.properties)] for what, check in checks.items()
    }
    return [f"{what}: {first_few(names)}." for what, names in named.items() if names]


def _source(item: Item) -> tuple[str, str]:
    return next((read[:2] for read in item.inputs if read.role == "scene"), ("", ""))


def _fit(selected: Sequence[Raster], spec: Spec, model: str) -> tuple[list[Raster], list[str]]:
    """The scenes that the model can restore, and what to say of the others."""
    units.require_bands(selected, spec.bands, model)
    chosen = with_any(selected, spec.bands)
    notes = []
    if unfit := [scene.item.id for scene in selected if scene not in chosen]:
        notes.append(f"Left out for lack of the model's bands: {first_few(unfit)}.")
    if bare := [scene for scene in chosen if not scene.having("cloud") and not spec.assume_clear]:
        if not (chosen := [scene for scene in chosen if scene not in bare]):
            raise SwathError(
                f"The selected scenes of '{bare[0].item.collection}' have no cloud mask, so "
                f"nothing tells what to fill. {scenes.NO_MASK}"
            )
        notes.append(f"Left out for lack of a cloud mask: {first_few([s.item.id for s in bare])}.")
    known = {layer.band.name: 0 for scene in chosen for layer in scene.having("data")}
    if others := [name for name in known if name not in spec.bands]:
        notes.append(f"The model '{model}' does not know {', '.join(others)}, which are left out.")
    for grid, scene in {scene.grid_of(spec.bands): scene for scene in chosen}.items():
        units.check_resolution(scene, grid, spec.resolution, model)
    return chosen, notes
