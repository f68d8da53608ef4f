"""Whether a model learnt from the ground that it is scored on, whatever form the labels have."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import shapely
from odc.geo.geobox import GeoBox

from swath.stages.crops.reference import Reference, season_of
from swath.stages.seasons import Season
from swath.store import assets, grids
from swath.store.footprint import Region
from swath.store.geozarr import SHARD
from swath.store.grids import LONLAT, Array, Window
from swath.store.labels import Labels, Legend, Validity
from swath.store.raster import Raster
from swath_catalog import places
from swath_catalog.catalog import Catalog
from swath_catalog.item import Input, Item
from swath_catalog.places import Place


@dataclass(frozen=True, slots=True)
class _Lesson:
    """What one model learnt from in one season."""

    season: Season
    ground: shapely.Geometry  # of both its imagery and its labels, in degrees
    region: Region | None
    items: Sequence[Item]  # its labels, in the versions that it read
    labels: Sequence[Labels] | None  # None once `gc` has taken any: then all the ground counts
    ignore: Sequence[int]

    def has(self, item: Item) -> bool:
        """Labels count as the same after a correction, and after a copy to another collection."""
        return any(it.key == item.key or it.fingerprint == item.fingerprint for it in self.items)

    def labelled(self, grid: GeoBox) -> Array:
        if self.labels is None:
            return np.ones(tuple(grid.shape), bool)
        held = self.season.holding(self.labels)
        return Legend.of(self.labels).burn(held, grid, self.season.has, self.ignore) != 0


def split(catalog: Catalog, reference: Reference) -> str:
    models = {found: _inputs(found.item, "model")[0] for found in reference.held}
    lessons = {model: list(_lessons(catalog, model)) for model in set(models.values())}
    pairs = ((found, lesson) for found, model in models.items() for lesson in lessons[model])
    return "includes training" if any(_shares(reference, *pair) for pair in pairs) else "test"


def _inputs(item: Item, role: str) -> list[Input]:
    return [it for it in item.inputs if it.role == role]


def _lessons(catalog: Catalog, read: Input) -> Iterator[_Lesson]:
    """Those of a model, and of the models that it was fine-tuned from."""
    model, root = catalog.as_read(read), catalog.root
    own, ignore = (
        model.properties["swath:taught"][-1],
        model.properties["mlm:hyperparameters"]["ignore"],
    )
    items = list(map(catalog.as_read, _inputs(model, "labels")))
    whole = all(_is_stored(root, it) for it in items)
    labels = [Labels.open(root, it) for it in items] if whole else None
    ground = model.geometry & shapely.union_all([it.geometry for it in items])
    region = Region.parse(own["bbox"], own["bbox_crs"])
    for season in map(Season.from_json, own["seasons"]):
        yield _Lesson(season, ground, region, items, labels, ignore)
    for base in _inputs(model, "base"):
        yield from _lessons(catalog, base)


def _is_stored(root: Place, item: Item) -> bool:
    folder = assets.folder_of(next(iter(item.assets.values()))["href"])
    return places.read(root / folder / assets.MANIFEST) is not None


def _shares(reference: Reference, found: Raster, lesson: _Lesson) -> bool:
    """Whether any scored pixel of a map had a label in the lesson.

    In another season than the lesson's, only its very labels count, where they hold for both.
    """
    season = season_of(found)
    held = lesson.season.holding(reference.held[found])
    truths = [it for it in held if season.overlaps(lesson.season) or lesson.has(it.item)]
    if not truths or not (ground := lesson.ground & found.item.geometry).area:
        return False
    parts = [part for part in shapely.get_parts(ground) if part.area]
    shared = shapely.union_all([grids.to_pixels(part, LONLAT, found.grid) for part in parts])
    for limit in filter(None, (lesson.region, reference.region)):
        shared &= limit.on(found.grid)

    def holds(validity: Validity) -> bool:
        return season.has(validity) and lesson.season.has(validity)

    def meets(window: Window) -> bool:
        grid = grids.subgrid(found.grid, window)
        if not (pixels := grids.burn(shared, window)).any():
            return False
        pixels &= lesson.labelled(grid) & (reference.legend.burn(truths, grid, holds) != 0)
        return bool(pixels.any() and (reference.read(found, window)[0][pixels] >= 0).any())

    return any(map(meets, Window.of(found.grid).split(SHARD)))
