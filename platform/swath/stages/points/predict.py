"""The predict step of the point stage: a classified twin of each cloud."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import numpy as np

from swath import options
from swath.jobs import Plan
from swath.stages import outputs
from swath.stages.points import clouds
from swath.stages.points.segmenting import CONFIDENCE, Segmenter, Twin
from swath.stages.points.spec import Spec
from swath.store import grids
from swath.store.footprint import Region
from swath.store.points import region_for
from swath_catalog.catalog import Catalog
from swath_catalog.errors import SwathError
from swath_catalog.item import Item

_SPARSER = 10  # times: a cloud that the model's training has not prepared it for


def plan(
    catalog: Catalog, model: Item, collection: str, to: str, settings: options.Predict
) -> Plan:
    settings.refuse(f"The model '{model.id}' segments clouds", "sar", "days", "trust_mask")
    stored = outputs.stored(
        catalog,
        to,
        "segmented clouds",
        lambda item: to != collection and "swath:scheme" in item.properties,
    )
    selected, region = clouds.select(catalog, collection, settings)
    spec, items = Spec.of(model), [cloud.item for cloud in selected]
    among = [item for item in catalog.current(collection) if item.kind == "points"]
    present = {item.key for item in among}
    gone = (item for item in stored.values() if item.inputs[0][:2] not in present)
    result = Plan(
        retire=[item for item in gone if item.inputs[0].collection == collection],
        review=partial(_review, model),
    )
    context = clouds.around(items, among if spec.sampling == "blocks" else [], spec.reach)
    segmenter = Segmenter(catalog.root, model)
    # From north to south, so that the blocks that tiles share are still remembered.
    for cloud, near in sorted(zip(items, context, strict=True), key=lambda it: _place(it[0])):
        twin, item = Twin(segmenter, to, cloud, near, region), stored.get(cloud.id)
        if item and item.fingerprint == twin.fingerprint:
            result.unchanged.append(item)
            continue
        if item and (why := _loss(item, cloud, region)):
            raise SwathError(f"{item.key} already holds {why}. Choose another collection for --to.")
        result.jobs.append(twin.job(item))
    return result


def _place(cloud: Item) -> tuple[float, float]:
    west, _, _, _, north, _ = cloud.properties["proj:bbox"]
    return -north, west


def _loss(stored: Item, cloud: Item, region: Region | None) -> str | None:
    """What replacing an item would take away."""
    if stored.inputs[0].collection != cloud.collection:
        return f"a cloud of '{stored.inputs[0].collection}'"
    if not region or stored.properties.get("swath:region") == [list(region.box), region.crs]:
        return None
    west, south, _, east, north, _ = stored.properties["proj:bbox"]
    x, y = np.array([(west, west, east, east), (south, north, south, north)])
    crs = grids.crs_from(stored.properties)
    covered = (region_for(region, crs) or region).contains(x, y, crs).all()
    return None if covered else f"points of {clouds.title(cloud)} beyond this box"


def _review(model: Item, items: Sequence[Item]) -> list[str]:
    notes, density = [], Spec.of(model).density
    if sparse := [it for it in items if it.properties["swath:density"] * _SPARSER < density]:
        notes.append(
            f"Far sparser than the {density:.3g} points per square metre that '{model.id}' learnt "
            f"from, so expect errors: {clouds.titles(sparse)}."
        )
    for item in items:
        if (name := item.properties["swath:confidence_field"]) != CONFIDENCE:
            notes.append(
                f"{clouds.title(item)} has a {CONFIDENCE} of its own, so the model's is {name}."
            )
    return notes
