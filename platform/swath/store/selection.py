"""Finding the items that a step or a reader works on, or saying why there are none."""

from __future__ import annotations

from swath.store.footprint import Region
from swath_catalog.catalog import Catalog
from swath_catalog.errors import NotFoundError
from swath_catalog.geometry import extent
from swath_catalog.item import Item, Json, Kind
from swath_catalog.times import Period

_REMEDY = {
    "labels": "Ingest labels with --kind labels.",
    "remote": "Ingest them again without --index-only.",
    "diagnosis": "They come from `swath predict`.",
    "map": "Maps come from `swath predict`.",
}


def select(
    catalog: Catalog,
    collection: str,
    *kinds: Kind,
    region: Region | None = None,
    period: Period | None = None,
    filter: str | Json | None = None,
) -> list[Item]:
    box = region.search_box if region else None
    found = catalog.search(collection, box=box, period=period, filter=filter)
    if chosen := [item for item in found if item.kind in kinds]:
        return chosen
    everything = catalog.current(collection)
    if not (items := [item for item in everything if item.kind in kinds]):
        held = everything[0].kind
        remedy = _REMEDY.get(held if held == "remote" else kinds[0], "Name another collection.")
        raise NotFoundError(
            f"The collection '{collection}' holds {held} items, and this needs "
            f"{kinds[0]} items. {remedy}"
        )
    edges = ",".join(f"{edge:.4f}" for edge in extent(item.geometry for item in items))
    raise NotFoundError(
        f"Nothing in '{collection}' matches the selection. Its items run from "
        f"{items[0].datetime:%F} to {items[-1].datetime:%F}, within {edges}."
    )
