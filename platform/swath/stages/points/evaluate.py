"""The evaluate step of the point stage: every predicted point against its labelled self."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from scipy.spatial import KDTree

from swath import options, progress
from swath.jobs import Plan
from swath.nets import metrics
from swath.stages import scoring, surveys
from swath.stages.points import clouds
from swath.stages.points.reading import UNLABELLED, Box, Reader, Source
from swath.stages.points.schemes import Scheme
from swath.stages.report import Picture
from swath.store import axes, selection, threads
from swath.store.bands import Category
from swath.store.footprint import Region
from swath.store.grids import Array
from swath.store.points import Cloud, region_for, region_of
from swath_catalog.catalog import Catalog
from swath_catalog.errors import SwathError
from swath_catalog.item import Item
from swath_catalog.places import Place

_SHOWN = 6  # pictures in the report
_SAME = 10  # millimetres: what a copy with a coarser scale may have moved a point by


@dataclass(frozen=True, slots=True)
class _Pair:
    output: Source
    truths: Sequence[Source]
    taught: Sequence[Region | None]  # where its model learnt from these truths


def plan(catalog: Catalog, output: str, truth: str, settings: options.Evaluate) -> Plan:
    settings.refuse(f"'{output}' holds clouds", "probability_sample")
    outputs, region = clouds.select(catalog, output, settings)
    items = [cloud.item for cloud in outputs]
    if not all("swath:scheme" in item.properties for item in items):
        raise SwathError(f"The clouds of '{output}' are no model's. Run `swath predict` first.")
    scheme = Scheme.load(settings.classes) if settings.classes else Scheme.recorded(items[0])
    if not settings.classes and any(Scheme.recorded(item) != scheme for item in items):
        raise SwathError(f"The clouds of '{output}' differ in their classes. Give --classes.")
    found = selection.select(catalog, truth, "points")
    labelled = [item for item in found if scheme.is_labelled(item)]
    pairs = [_pair(catalog.root, it, found, labelled, scheme, region, settings) for it in outputs]
    if not (pairs := [pair for pair in pairs if pair.truths]):
        raise SwathError(
            f"No labelled cloud of '{truth}' lies on those of '{output}'. Compare "
            f"`swath show {truth}` with `swath show {output}`."
        )
    used = list({it.cloud.item.id: it.cloud.item for p in pairs for it in p.truths}.values())
    scored = [pair.output.cloud.item for pair in pairs]
    # The scheme's content counts, and not its file's path.
    settings = settings.model_copy(update={"classes": settings.classes and str(scheme.codes)})
    truths = [item.read_as("truth") for item in used]
    result = scoring.plan(catalog, scored, truths, truth, settings, partial(_score, pairs, scheme))
    if lacking := scheme.lacking(used, settings.ignore):
        result.notes.append(f"Not scored, as no class has their code: {lacking}.")
    result.review = partial(_unscored, items, truth)
    return result


def _unscored(outputs: Sequence[Item], truth: str, evaluations: Sequence[Item]) -> list[str]:
    """Only scoring tells: footprints may touch, or overlap, and have no point in common."""
    scored = {name for it in evaluations for name in it.properties["swath:scored"]}
    bare = [item for item in outputs if item.id not in scored]
    return [f"Not scored, with no labels in '{truth}': {clouds.titles(bare)}."] if bare else []


def _pair(
    root: Place,
    output: Cloud,
    found: Sequence[Item],
    labelled: Sequence[Item],
    scheme: Scheme,
    region: Region | None,
    settings: options.Evaluate,
) -> _Pair:
    """The very cloud that was segmented, if it is among the truths. Else any on its ground."""
    item, crs = output.item, surveys.map_crs(output.item)
    near = [it for it in found if it.fingerprint == item.inputs[0].fingerprint] or [
        it
        for it in found
        if (it.geometry.is_empty if axes.is_local(crs) else it.geometry.intersects(item.geometry))
    ]
    near = sorted(
        (it for it in near if it in labelled), key=lambda it: abs(it.datetime - item.datetime)
    )
    truths = [
        Source(cloud, cloud_crs, lookup=scheme.lookup(cloud.item, settings.ignore))
        for cloud in (Cloud.open(root, it) for it in near)
        for cloud_crs in [axes.horizontal(cloud.crs) if axes.is_local(crs) else crs]
    ]
    table = scheme.lookup(item)
    table[table < 0] = len(scheme.codes)  # a class that the scheme lacks is a wrong one
    marks = {mark for it in near for mark in clouds.marks(it)}
    taught = [
        region_of(lesson["bbox"], lesson["bbox_crs"])
        for lesson in item.properties["swath:taught"]
        if marks & set(lesson["clouds"])
    ]
    return _Pair(Source(output, crs, region=region, lookup=table), truths, taught)


def _score(pairs: Sequence[_Pair], scheme: Scheme, item: Item, folder: Path) -> list[Picture]:
    classes = [*scheme.classes, Category(-1, "any other class", "000000")]
    tasks, reader = [(pair, tile) for pair in pairs for tile in pair.output.tiles], Reader()
    with progress.bar("Scoring", len(tasks)) as advance:

        def count(task: tuple[_Pair, int]) -> tuple[Array, bool]:
            pair, tile = task
            xyz, found = pair.output.placed(tile)
            truth = _truth(pair.truths, tile, xyz, reader)
            scored = (truth >= 0) & (found >= 0)
            advance(1)
            matrix = metrics.confusion(truth[scored], found[scored], len(classes))
            return matrix, any(_reaches(it, pair.output, tile, scored) for it in pair.taught)

        matrices, seen = zip(*threads.each(count, tasks), strict=True)
    if not (matrix := np.sum(matrices, axis=0)).any():
        raise SwathError(
            "No predicted point is also a labelled one. The truth must have the same points, "
            "with codes that the classes list. Check --truth, --classes and --bbox."
        )
    if not matrix[:, -1].any():
        matrix, classes = matrix[:-1, :-1], classes[:-1]
    counted = (pair for (pair, _), own in zip(tasks, matrices, strict=True) if own.any())
    outputs = list(dict.fromkeys(pair.output.cloud.item for pair in counted))
    item.properties["swath:scored"] = [it.id for it in outputs]
    model = ", ".join(sorted({it.properties["swath:model"] for it in outputs}))
    split = "includes training" if any(seen) else "test"
    item.properties.update(
        scoring.score_fields(matrix, classes, model=model, split=split, unit="points")
    )
    return [
        Picture(
            f"{clouds.title(it)} from above",
            it.assets["preview"],
            list(map(Category.from_stac, it.properties["classification:classes"])),
        )
        for it in outputs[:_SHOWN]
    ]


def _truth(truths: Sequence[Source], tile: int, xyz: Array, reader: Reader) -> Array:
    """The same points are stored in the same order. Others are matched by their places."""
    for truth in (it for it in truths if tile in it.tiles and it.touching(Box.around(xyz))):
        if np.array_equal((own := reader.tile(truth, tile)).xyz, xyz):
            return own.labels
    labels, best = np.full(xyz.shape[1], UNLABELLED), np.full(xyz.shape[1], np.inf)
    tree = KDTree(xyz.T)
    for truth in truths:
        for number in truth.touching(box := Box.around(xyz).pad(_SAME)):
            points = reader.tile(truth, number)
            points = points.take(np.flatnonzero(box.holds(points.xyz)))
            near = tree.sparse_distance_matrix(KDTree(points.xyz.T), _SAME, output_type="ndarray")
            near = np.sort(near[near["v"] < best[near["i"]]], order="v")[::-1]  # the nearest last
            labels[near["i"]], best[near["i"]] = points.labels[near["j"]], near["v"]
    return labels


def _reaches(region: Region | None, output: Source, tile: int, scored: Array) -> bool:
    if own := region_for(region, output.cloud.crs):
        scored = scored & output.inside(own, tile)
    return bool(scored.any())
