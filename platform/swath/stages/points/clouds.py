"""The clouds that a step works on, and those around each."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np
import shapely

from swath import options
from swath.jobs import first_few
from swath.stages import surveys
from swath.store import axes, grids, point_stream, selection
from swath.store.footprint import Region, lonlat
from swath.store.points import Cloud, region_of
from swath_catalog.catalog import Catalog
from swath_catalog.errors import SwathError
from swath_catalog.item import Item


def select(
    catalog: Catalog, collection: str, settings: options.Selection
) -> tuple[list[Cloud], Region | None]:
    """Those with points in the box, and the box."""
    region, period = region_of(settings.bbox, settings.bbox_crs), settings.period
    items = selection.select(catalog, collection, "points", period=period)
    near = point_stream.near(catalog.root, items, region)
    if not (found := [cloud for cloud in near if cloud.reaches(region)]):
        raise SwathError(
            f"No point of '{collection}' lies in the box. See `swath show {collection}`."
        )
    return found, region


def around(clouds: Sequence[Item], among: Sequence[Item], reach: float) -> list[list[Item]]:
    """For each cloud, the others of its survey within so many metres."""
    index, found = shapely.STRtree([item.geometry for item in among]), []
    for cloud in clouds:
        near = []
        if not cloud.geometry.is_empty:
            low, high = np.reshape(cloud.properties["proj:bbox"], (2, 3))[:, :2]
            crs = axes.horizontal(grids.crs_from(cloud.properties))
            margin = reach / np.array(axes.metres(crs, (low[1] + high[1]) / 2)[:2])
            near = index.query(
                lonlat(shapely.box(*low - margin, *high + margin), crs), "intersects"
            )
        found.append(surveys.neighbours(cloud, [among[number] for number in near]))
    return found


def titles(clouds: Iterable[Item]) -> str:
    """Users know clouds by their files."""
    return first_few([title(item) for item in clouds])


def title(cloud: Item) -> str:
    return cloud.properties.get("title") or cloud.properties["swath:sources"][0]["name"]


def marks(cloud: Item) -> list[str]:
    """A cloud counts as the same after a correction, and as a copy in any format."""
    fields = cloud.properties
    extent = ",".join(f"{edge:.8g}" for edge in fields["proj:bbox"])
    checksums = (it["checksum"] for it in fields["swath:sources"][:1])
    return [str(cloud.key), f"{fields['pc:count']} in {extent}", *checksums]
