"""Mean time profiles of each true class, apart for its rightly and its wrongly mapped pixels."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import timedelta
from itertools import combinations
from pathlib import Path
from typing import NamedTuple

import numpy as np

from swath.nets import estimates
from swath.stages import report
from swath.stages.crops.features import Series
from swath.stages.crops.reference import Reference, season_of
from swath.store import grids, threads
from swath.store.bands import Category
from swath.store.grids import Array, Window
from swath.store.raster import Raster, inputs_of
from swath_catalog.catalog import Catalog
from swath_catalog.item import Item, Json
from swath_catalog.places import Place

_CHUNKS = 32  # that are read in any case; others only until each group has been seen in `_EACH`
_EACH = 3
_MOST_DATES = 72
_MOST_CLASSES = 20  # the commonest


class Chunk(NamedTuple):
    map: Raster
    window: Window
    groups: set[int]


def groups(truth: Array, mapped: Array) -> Array:
    return 2 * truth + (truth != mapped)


def add(
    catalog: Catalog, reference: Reference, chunks: Sequence[Chunk], item: Item, folder: Path
) -> None:
    """The property `swath:dissimilarities` and the asset `profiles`, from the maps' own imagery."""
    bands, first = chunks[0].map.item.properties["swath:read_bands"], season_of(chunks[0].map).first
    chunks = _some([it for it in chunks if it.map.item.properties["swath:read_bands"] == bands])
    scenes = {
        found: inputs_of(catalog, found.item, "imagery") for found in {it.map for it in chunks}
    }
    days = sorted(
        {(it.day - season_of(found).first).days for found in scenes for it in scenes[found]}
    )
    if not days:
        return
    calendar = np.linspace(days[0], days[-1], _MOST_DATES).tolist() if days[_MOST_DATES:] else days
    count = len(reference.legend.classes)

    def summed(chunk: Chunk) -> tuple[Array, Array]:
        truth, mapped = reference.read(chunk.map, chunk.window)
        part = Window.holding(*np.nonzero(truth >= 0))
        grid = grids.subgrid(chunk.map.grid, part.placed_in(chunk.window))
        series = Series.read(scenes[chunk.map], bands, grid, season_of(chunk.map).first)
        chosen = (truth[part.slices] >= 0) & (series.counts() > 0)
        members = groups(truth, mapped)[part.slices][chosen]
        pixels = np.ascontiguousarray(series.values[:, :, chosen])
        values = Series(pixels, series.days).on(calendar).reshape(len(calendar) * len(bands), -1)
        sums = [np.bincount(members, row, 2 * count) for row in values]
        return np.transpose(sums), np.bincount(members, minlength=2 * count)

    sums, counts = (
        np.sum(parts, axis=0) for parts in zip(*threads.each(summed, chunks), strict=True)
    )
    sums, counts = sums.reshape(count, 2, len(calendar), len(bands)), counts.reshape(count, 2, 1, 1)
    totals = counts.sum(axis=(1, 2, 3))
    shown = [n for n in sorted(np.argsort(-totals)[:_MOST_CLASSES]) if totals[n]]
    with np.errstate(invalid="ignore"):
        means = np.concatenate(
            [sums.sum(1, keepdims=True) / counts.sum(1, keepdims=True), sums / counts], 1
        )
    found = {reference.legend.classes[n]: means[n] for n in shown}
    item.properties["swath:dissimilarities"] = list(_dissimilarities(found, bands))
    if found:
        _draw(catalog.root, folder, item, found, bands, [first + timedelta(it) for it in calendar])


def _some(chunks: Sequence[Chunk]) -> list[Chunk]:
    chosen, seen = list[Chunk](), Counter[int]()
    for number in np.random.default_rng(0).permutation(len(chunks)):
        if len(chosen) < _CHUNKS or any(seen[group] < _EACH for group in chunks[number].groups):
            chosen.append(chunks[number])
            seen.update(chunks[number].groups)
    return chosen


def _dissimilarities(means: dict[Category, Array], bands: Sequence[str]) -> Iterator[Json]:
    """Each class has (all, right or wrong; date; band)."""
    pairs: list[tuple[Category, str | None, Array, Array]]
    pairs = [(a, b.name, means[a][0], means[b][0]) for a, b in combinations(means, 2)]
    pairs += [(it, None, right, wrong) for it, (_, right, wrong) in means.items()]
    parts = {None: slice(None)} | {name: slice(n, n + 1) for n, name in enumerate(bands)}
    for category, other, x, y in pairs:
        for band, part in parts.items():
            if math.isfinite(value := estimates.dissimilarity(x[:, part], y[:, part])):
                yield {"name": category.name, "other": other, "band": band, "value": value}


def _draw(
    root: Place,
    folder: Path,
    item: Item,
    means: dict[Category, Array],
    bands: Sequence[str],
    days: Sequence[object],
) -> None:
    from matplotlib import dates

    columns = min(len(bands), 2)
    rows = -(-len(bands) // columns)
    title = "Time profiles: rightly mapped pixels (solid) and wrongly mapped ones (dashed)"
    with report.figure(
        item.assets, root, folder / "profiles.svg", title, (10, 2.6 * rows + 0.8)
    ) as figure:
        for number, band in enumerate(bands):
            axes, lines = figure.add_subplot(rows, columns, number + 1), []
            for category, (_, right, wrong) in means.items():
                colour, times = f"#{category.colour}", dates.date2num(days)
                lines += axes.plot(times, right[:, number], color=colour, marker=".")
                axes.plot(times, wrong[:, number], color=colour, linestyle="--", linewidth=0.8)
            axes.set_title(band)
            axes.xaxis.set_major_locator(locator := dates.AutoDateLocator())
            axes.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator, show_offset=False))
        figure.legend(lines, [f" {it.name}" for it in means], loc="outside lower center", ncols=5)
