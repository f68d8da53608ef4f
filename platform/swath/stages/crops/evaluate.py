"""The evaluate step of the crop stage: maps against labels, pixel by pixel on each map's grid."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from swath import options, progress
from swath.jobs import Plan
from swath.nets import metrics
from swath.stages import scoring
from swath.stages.seasons import Season
from swath.store import grids, threads
from swath.store.classes import is_named
from swath.store.footprint import Region
from swath.store.geozarr import SHARD
from swath.store.grids import Array, Window
from swath.store.labels import Labels, Legend, open_labels
from swath.store.raster import Raster, open_all
from swath_catalog.catalog import Catalog
from swath_catalog.errors import SwathError
from swath_catalog.item import Item
from swath_catalog.times import Period

Pairs = Sequence[tuple[Raster, Sequence[Labels]]]  # each map with the labels that hold for it


def plan(catalog: Catalog, output: str, truth: str, settings: options.Evaluate) -> Plan:
    region = Region.parse(settings.bbox, settings.bbox_crs)
    maps = open_all(catalog, output, "map", region=region, period=Period.parse(settings.datetime))
    labels = open_labels(catalog, truth)
    pairs = []
    for found in maps:
        near = (it for it in labels if it.item.geometry.intersects(found.item.geometry))
        if held := _season(found).holding(near):
            pairs.append((found, held))
    if not pairs:
        raise SwathError(
            f"No labels of '{truth}' cover the maps of '{output}' in their place and season. "
            f"Compare `swath show {truth}` with `swath show {output}`."
        )
    truths = {it.item.read_as("truth") for _, held in pairs for it in held}
    work = partial(_score, catalog.root, pairs, settings)
    return scoring.plan(catalog, [found.item for found, _ in pairs], truths, truth, settings, work)


def _season(found: Raster) -> Season:
    return Season.from_json(found.item.properties["swath:season"])


def _legend(maps: Sequence[Labels], truth: Sequence[Labels]) -> Legend:
    """In the maps' codes. Names and bare codes that have nothing in common cannot be compared."""
    legend = Legend.of([*maps, *truth])
    mapped, labelled = (
        {code for it in side for code in legend.recoding[it.item.key].values()}
        for side in (maps, truth)
    )
    named = [any(is_named(c) for it in side for c in it.classes) for side in (maps, truth)]
    if not mapped & labelled and named[0] != named[1]:
        lists = [", ".join(c.name for c in side[0].classes[:5]) for side in (maps, truth)]
        raise SwathError(
            f"The maps have the classes {lists[0]}, and '{truth[0].item.collection}' has "
            f"{lists[1]}. Ingest those labels again with --class-names, to pair codes and names."
        )
    return legend


def _score(root: Path, pairs: Pairs, settings: options.Evaluate, item: Item) -> None:
    maps = {found: Labels.open(root, found.item) for found, _ in pairs}
    legend = _legend(list(maps.values()), [it for _, held in pairs for it in held])
    region = Region.parse(settings.bbox, settings.bbox_crs)
    tasks = [
        (found, held, window)
        for found, held in pairs
        for window in Window.of(found.grid).split(SHARD)
    ]
    with progress.bar("Scoring", len(tasks)) as advance:

        def count(task: tuple[Raster, Sequence[Labels], Window]) -> Array:
            matrix = _confusion(*task, maps[task[0]], region, legend, settings.ignore)
            advance(1)
            return matrix

        matrix = np.sum(threads.each(count, tasks), axis=0)
    if not matrix.any():
        raise SwathError("No pixel of the selection is both labelled and mapped. Check --bbox.")
    models = {found.item.properties["swath:model"] for found, _ in pairs}
    seen = any(_trained_on(found, held, region) for found, held in pairs)
    split = "includes training" if seen else "test"
    item.properties.update(
        scoring.score_fields(matrix, legend.classes, model=", ".join(sorted(models)), split=split)
    )


def _confusion(
    found: Raster,
    held: Sequence[Labels],
    window: Window,
    mapped: Labels,
    region: Region | None,
    legend: Legend,
    ignore: Sequence[int],
) -> Array:
    grid = grids.subgrid(found.grid, window)
    truth = legend.burn(held, grid, _season(found).has, ignore)
    scored = truth != 0
    if region:
        scored &= grids.burn(region.on(found.grid), window)
    predicted = legend.burn([mapped], grid) if scored.any() else truth
    scored &= predicted != 0
    codes = [category.value for category in legend.classes]
    indices = (np.searchsorted(codes, values[scored]) for values in (truth, predicted))
    return metrics.confusion(next(indices), next(indices), len(codes))


def _trained_on(found: Raster, held: Sequence[Labels], region: Region | None) -> bool:
    """Whether any of the scored ground gave the map's model its labels."""
    training = found.item.properties["swath:training"]
    # Labels count as the same after a correction, and after a copy to another collection.
    if not any(
        it.item.key == (collection, id) or it.item.fingerprint == mark
        for collection, id, mark in training["labels"]
        for it in held
    ):
        return False
    shared = Window.of(found.grid).box
    for limit in (region, Region.parse(training["bbox"], training["bbox_crs"])):
        shared &= limit.on(found.grid) if limit else shared
    return shared.area >= 1
