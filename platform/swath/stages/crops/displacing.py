"""Older maps whose ground new ones take over. No hectare may stand in two maps, or be lost."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial

import shapely

from swath.jobs import Job
from swath.stages import tiles
from swath.stages.crops.mapping import Mapping
from swath.stages.seasons import Season
from swath.store import grids
from swath_catalog.commit import Change
from swath_catalog.errors import SwathError
from swath_catalog.item import Item


def displaced(current: Iterable[Item], mappings: Sequence[Mapping]) -> list[Item]:
    planned = {mapping.id for mapping in mappings}
    found = []
    for item in current:
        if item.id in planned:
            continue
        rivals = [it.footprint for it in mappings if _is_rival(it, item)]
        new, grid = shapely.union_all(rivals), grids.grid_from(item.properties)
        # Footprints are rounded, so what is under half a pixel wide does not count.
        uncovered, shared = (
            not tiles.slight(grids.to_pixels(part, grids.LONLAT, grid), 0.5)
            for part in (item.geometry - new, item.geometry & new)
        )
        if not uncovered or item.properties["swath:selection"] == mappings[0].selected:
            found.append(item)
        elif shared:
            raise SwathError(
                f"{item.key} already maps part of this ground in this season, and its hectares "
                "would count twice. Choose another collection for --to, or a box that covers it."
            )
    return found


def hand_over(due: dict[Job, Mapping], older: Sequence[Item]) -> tuple[list[Job], list[Item]]:
    """Jobs that retire each older map in one commit with all that take its ground.

    Also gives the maps that wait for no job in particular, which the plan itself retires.
    """
    groups, free = {job: ([job], list[Item]()) for job in due}, []
    for item in older:
        heirs = {job for job, mapping in due.items() if _is_rival(mapping, item)}
        if not (leaders := [it for it, (jobs, _) in groups.items() if heirs.intersection(jobs)]):
            free.append(item)
            continue
        jobs, retired = groups[leaders[0]]
        retired.append(item)
        for others, theirs in map(groups.pop, leaders[1:]):
            jobs += others
            retired += theirs
    return [_joined(*group) for group in groups.values()], free


def _is_rival(mapping: Mapping, item: Item) -> bool:
    season = Season.from_json(item.properties["swath:season"])
    return mapping.tile.season.overlaps(season) and mapping.footprint.intersects(item.geometry)


def _joined(jobs: Sequence[Job], retired: Sequence[Item]) -> Job:
    return replace(
        jobs[0],
        name=", ".join(job.name for job in jobs),
        work=partial(_together, jobs, retired),
        retires=retired,
        parts=[part for job in jobs for part in job.parts],
    )


def _together(jobs: Sequence[Job], retired: Sequence[Item]) -> Change:
    changes = [job.work() for job in jobs]
    expect = {key: mark for change in changes for key, mark in change.expect.items()}
    return Change([item for change in changes for item in change.put], retired, expect)
