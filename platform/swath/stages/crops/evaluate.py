"""The evaluate step of the crop stage: accuracy, areas and time profiles."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from swath import options, progress
from swath.jobs import Plan
from swath.nets import estimates, metrics
from swath.stages import scoring
from swath.stages.crops import profiles, taught
from swath.stages.crops.reference import Reference, season_of
from swath.stages.report import Picture
from swath.store import classes, grids, threads
from swath.store.bands import Category
from swath.store.geozarr import CHUNK
from swath.store.grids import Array, Window
from swath.store.raster import Raster
from swath_catalog.catalog import Catalog
from swath_catalog.errors import SwathError
from swath_catalog.item import Item, Json

_SHOWN = 6  # maps in the report


class _Tally(NamedTuple):
    """Of one shard."""

    map: Raster
    matrix: Array
    hectares: Array  # by mapped class
    chunks: list[profiles.Chunk]


def plan(catalog: Catalog, output: str, truth: str, settings: options.Evaluate) -> Plan:
    reference = Reference.open(catalog, output, truth, settings)
    truths = {it.item.read_as("truth") for held in reference.held.values() for it in held}
    work = partial(_score, catalog, reference)
    return scoring.plan(catalog, [it.item for it in reference.held], truths, truth, settings, work)


def discordance(references: Sequence[Reference]) -> Array:
    """Of several models' maps: the pixels that the row's has right and the column's wrong."""
    first, count = references[0], len(references)
    by_id = [{it.item.id: it for it in reference.held} for reference in references]

    def tally(task: tuple[Raster, Window]) -> Array:
        if not all(task[0].item.id in maps for maps in by_id):
            return np.zeros((count, count), int)
        sides = zip(references, by_id, strict=True)
        truth, mapped = np.stack([it.read(maps[task[0].item.id], task[1]) for it, maps in sides], 1)
        right = (truth == mapped)[:, (truth >= 0).all(axis=0)]
        return np.array([np.count_nonzero(row & ~right, axis=1) for row in right])

    return np.sum(threads.each(tally, first.shards), axis=0)


def _score(catalog: Catalog, reference: Reference, item: Item, folder: Path) -> list[Picture]:
    with progress.bar("Scoring", len(shards := reference.shards)) as advance:

        def count(task: tuple[Raster, Window]) -> _Tally:
            tally = _tally(reference, *task)
            advance(1)
            return tally

        tallies = threads.each(count, shards)
    if not (matrix := np.sum([it.matrix for it in tallies], axis=0)).any():
        raise SwathError("No pixel of the selection is both labelled and mapped. Check --bbox.")
    legend = reference.legend.classes
    model = ", ".join(sorted({it.item.properties["swath:model"] for it in reference.held}))
    split = taught.split(catalog, reference)
    item.properties.update(scoring.score_fields(matrix, legend, model=model, split=split))
    item.properties["swath:areas"] = [
        _areas(season.name, [it for it in tallies if season_of(it.map) == season], legend)
        for season in sorted({season_of(it.map) for it in tallies if it.matrix.any()})
    ]
    profiles.add(catalog, reference, [chunk for it in tallies for chunk in it.chunks], item, folder)
    shown = sorted(reference.held, key=lambda it: not reference.held[it])[:_SHOWN]
    return [
        Picture(f"Map {it.item.id}", it.item.assets["preview"], it.layers["class"].band.classes)
        for it in shown
    ]


def _tally(reference: Reference, found: Raster, shard: Window) -> _Tally:
    (truth, mapped), count = reference.read(found, shard), len(reference.legend.classes)
    chunks = []
    for chunk in shard.split(CHUNK):
        true, own = (part[chunk.within(shard).slices] for part in (truth, mapped))
        if len(groups := profiles.groups(true, own)[true >= 0]):
            chunks.append(profiles.Chunk(found, chunk, set(np.flatnonzero(np.bincount(groups)))))
    matrix = metrics.confusion(truth[truth >= 0], mapped[truth >= 0], count)
    _, hectares = classes.tally(mapped + 1, grids.subgrid(found.grid, shard), count + 1)
    return _Tally(found, matrix, hectares[1:], chunks)


def _areas(season: str, tallies: Sequence[_Tally], legend: Sequence[Category]) -> Json:
    matrix = np.sum([it.matrix for it in tallies], axis=0)
    mapped = np.sum([it.hectares for it in tallies], axis=0)
    found = estimates.areas(matrix, mapped)
    low, high = (found.adjusted - found.margins).clip(0), found.adjusted + found.margins
    columns = {"mapped": mapped, "adjusted": found.adjusted, "low": low, "high": high}
    columns["samples"] = matrix.sum(axis=0)
    return {
        "season": season,
        "accuracy": found.accuracy,
        "accuracy_margin": found.accuracy_margin,
        "classes": [
            {"class": it.value, "name": it.name} | {k: v[n].item() for k, v in columns.items()}
            for n, it in enumerate(legend)
            if mapped[n] or found.adjusted[n]
        ],
    }
