"""Maps beside the labels that hold for them, as class indices on each map's grid."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import shapely

from swath import options
from swath.stages.seasons import Season
from swath.store import grids
from swath.store.classes import is_named
from swath.store.footprint import Region
from swath.store.geozarr import SHARD
from swath.store.grids import Array, Window
from swath.store.labels import Labels, Legend, open_labels
from swath.store.raster import Raster, open_all
from swath_catalog.catalog import Catalog
from swath_catalog.errors import SwathError


def season_of(found: Raster) -> Season:
    return Season.from_json(found.item.properties["swath:season"])


@dataclass(frozen=True)
class Reference:
    maps: dict[Raster, Labels]
    held: dict[Raster, list[Labels]]  # for every selected map of a season that has any
    legend: Legend  # in the maps' codes
    region: Region | None
    ignore: Sequence[int]

    @classmethod
    def open(
        cls, catalog: Catalog, output: str, truth: str, settings: options.Evaluate
    ) -> Reference:
        maps = open_all(catalog, output, "map", region=settings.region, period=settings.period)
        labels = open_labels(catalog, truth)
        held = {
            found: season_of(found).holding(
                it for it in labels if it.item.geometry.intersects(found.item.geometry)
            )
            for found in maps
        }
        if not (seasons := {season_of(found) for found in maps if held[found]}):
            raise SwathError(
                f"No labels of '{truth}' cover the maps of '{output}' in their place and season. "
                f"Compare `swath show {truth}` with `swath show {output}`."
            )
        held = {found: held[found] for found in maps if season_of(found) in seasons}
        mapped = {found: Labels.open(catalog.root, found.item) for found in held}
        legend = _legend(list(mapped.values()), [it for some in held.values() for it in some])
        return cls(mapped, held, legend, settings.region, settings.ignore)

    @property
    def shards(self) -> list[tuple[Raster, Window]]:
        return [(it, window) for it in self.held for window in Window.of(it.grid).split(SHARD)]

    def read(self, found: Raster, window: Window) -> tuple[Array, Array]:
        """The true and the mapped class as indices; -1 where there is none, or beyond the box."""
        grid = grids.subgrid(found.grid, window)
        mapped = self._indices[self.legend.burn([self.maps[found]], grid)]
        if self.region:
            mapped[~grids.burn(self._boxes[found], window)] = -1
        truth = self.legend.burn(self.held[found], grid, season_of(found).has, self.ignore)
        return np.where(mapped < 0, mapped, self._indices[truth]), mapped

    @cached_property
    def _indices(self) -> Array:
        """By class code."""
        indices = np.full(1 << 16, -1, np.int16)
        indices[[it.value for it in self.legend.classes]] = range(len(self.legend.classes))
        return indices

    @cached_property
    def _boxes(self) -> dict[Raster, shapely.Geometry]:
        return {it: self.region.on(it.grid) for it in self.maps} if self.region else {}


def _legend(maps: Sequence[Labels], truth: Sequence[Labels]) -> Legend:
    """Names and bare codes that have nothing in common cannot be compared."""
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
