"""Which clouds lie beside one another in one survey, and so are read together."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from datetime import timedelta

import numpy as np

from swath.store import axes, grids
from swath_catalog.item import Item

_SURVEY = timedelta(days=366)  # within which adjoining tiles are taken for one survey
_REPEAT = 0.25  # of the smaller footprint: clouds that share more may be repeat surveys


def map_crs(cloud: Item) -> str:
    """The cloud's own CRS without heights, or for degrees their UTM zone."""
    crs = axes.horizontal(grids.crs_from(cloud.properties))
    if axes.parsed(crs).is_geographic:
        return axes.utm(crs, *np.reshape(cloud.properties["proj:bbox"], (2, 3)).mean(axis=0)[:2])
    return crs


def neighbours(
    cloud: Item, near: Sequence[Item], partial: Callable[[Item], bool] = lambda item: False
) -> list[Item]:
    """The clouds of its survey: of its day, or else the nearest in time on ground of their own.

    The day on which two files were written joins them only if one is known to be `partial`.
    """

    def repeats(one: Item, other: Item) -> bool:
        shared = (one.geometry & other.geometry).area
        parts = _dated(one, other) or partial(one) or partial(other)
        same = parts and one.datetime.date() == other.datetime.date()
        return shared > _REPEAT * min(one.geometry.area, other.geometry.area) and not same

    crs, taken = grids.crs_from(cloud.properties), [cloud]
    for item in sorted(near, key=lambda it: (abs(it.datetime - cloud.datetime), it.id)):
        if item.id == cloud.id or grids.crs_from(item.properties) != crs:
            continue
        if _dated(item, cloud) and abs(item.datetime - cloud.datetime) > _SURVEY:
            continue
        if not any(repeats(item, other) for other in taken):
            taken.append(item)
    return taken[1:]


def _dated(*clouds: Item) -> bool:
    return all(it.properties["swath:dated_by"] != "file" for it in clouds)
