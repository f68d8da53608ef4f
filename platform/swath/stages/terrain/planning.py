"""The terrain step: an item for each cloud, read together with its neighbours."""

from __future__ import annotations

import re
from functools import partial

import shapely

from swath import options
from swath.jobs import Job, Plan
from swath.stages import outputs, surveys
from swath.stages.terrain import surfaces
from swath.stages.terrain.sheet import Lattice, Sheet, ground_codes
from swath.store import selection
from swath.store.footprint import grid_footprint
from swath_catalog.catalog import Catalog
from swath_catalog.errors import SwathError
from swath_catalog.item import Item

_MOST_PIXELS = 10**10
_LABELS = re.compile(r"(?!^classification$)class|label", re.IGNORECASE)


def plan(catalog: Catalog, collection: str, to: str, settings: options.Terrain) -> Plan:
    stored = outputs.stored(
        catalog,
        to,
        f"the terrain of '{collection}'",
        lambda item: any(
            (it.role, it.collection) == ("points", collection) for it in item.inputs[:1]
        ),
    )
    chosen = selection.select(
        catalog, collection, "points", region=settings.region, period=settings.period
    )
    reasons = {item.id: why for item in chosen if (why := _unfit(item, settings))}
    notes = [f"No terrain for {collection}/{name}: {why}" for name, why in reasons.items()]
    if len(reasons) == len(chosen):
        raise SwathError(notes[0])
    clouds = [item for item in catalog.current(collection) if item.kind == "points"]
    present = {item.id for item in clouds}
    result = Plan(notes=notes, retire=[i for i in stored.values() if i.inputs[0].id not in present])
    index = shapely.STRtree([item.geometry for item in clouds])
    for cloud in (item for item in chosen if item.id not in reasons):
        lattice = Lattice.under(cloud, settings.resolution)
        around = surfaces.surroundings(lattice.window(cloud), settings.resolution)
        near = [clouds[n] for n in index.query(grid_footprint(lattice.grid(around)), "intersects")]
        others = surveys.neighbours(cloud, near, lambda it: not ground_codes(it, settings))
        sheet = Sheet(catalog.root, to, cloud, others, settings)
        item = stored.get(sheet.id)
        if item and item.fingerprint == sheet.fingerprint:
            result.unchanged.append(item)
        else:
            result.jobs.append(Job(sheet.id, partial(sheet.write, item), exclusive=True))
    return result


def _unfit(cloud: Item, settings: options.Terrain) -> str | None:
    if cloud.geometry.is_empty:
        return "it has no place on Earth, which a raster needs. Ingest it with a CRS."
    if not ground_codes(cloud, settings):
        fields = (it["name"] for it in cloud.properties["pc:schemas"])
        field = next(filter(_LABELS.search, fields), None)
        if field and not cloud.properties.get("swath:label_field"):
            return (
                f"none of its points is classed as ground. If '{field}' holds its classes, ingest "
                "it with that as --label-field. If not, use --pdal and filters.smrf, or --ground."
            )
        return (
            "none of its points is classed as ground. Ingest it with --pdal and a pipeline of "
            '[{"type": "filters.smrf"}], or name the codes of ground with --ground.'
        )
    height, width = Lattice.under(cloud, settings.resolution).window(cloud).shape
    if height * width > _MOST_PIXELS:
        return (
            f"it would have {width:,} x {height:,} pixels, and the limit is {_MOST_PIXELS:,}. "
            "Choose a coarser --resolution, or ingest it with --bbox to leave out stray points."
        )
    return None
