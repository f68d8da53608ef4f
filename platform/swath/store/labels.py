"""The one labels reader: label rasters, polygons, points and maps as class codes on any grid."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import date
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc
from odc.geo.geobox import GeoBox

from swath.store import features, mosaic
from swath.store.bands import Category
from swath.store.classes import unite
from swath.store.features import CODE, WHEN, Features
from swath.store.grids import Array
from swath.store.raster import Layer, layers_of
from swath.store.selection import select
from swath_catalog.catalog import Catalog
from swath_catalog.item import Item, Key
from swath_catalog.places import Place


class Validity(NamedTuple):
    """When a label holds: in the season that ends in a year, or in a period that may be open."""

    first: date | None = None
    last: date | None = None
    year: int | None = None

    @classmethod
    def of(cls, kind: str, first: date, last: date) -> Validity:
        """From the `swath:validity` and the dates of labels that all hold alike."""
        return {"always": cls(), "year": cls(year=first.year)}.get(kind, cls(first, last))


@dataclass(frozen=True, eq=False)
class Labels:
    item: Item
    layers: dict[str, Layer]
    features: Features | None

    @classmethod
    def open(cls, root: Place, item: Item) -> Labels:
        vector = Features.open(root, item) if features.ASSET in item.assets else None
        return cls(item, layers_of(root, item.assets), vector)

    @property
    def classes(self) -> list[Category]:
        if self.features:
            listed = self.item.assets[features.ASSET]["classification:classes"]
            return list(map(Category.from_stac, listed))
        return [category for layer in self.layers.values() for category in layer.band.classes]

    @cached_property
    def validities(self) -> Counter[Validity]:
        """With the number of features that have each."""
        item = self.item
        if not self.features:
            days = item.datetime.date(), (item.end_datetime or item.datetime).date()
            return Counter([Validity.of(item.properties.get("swath:validity", "always"), *days)])
        found: Counter[Validity] = Counter()
        for table in self.features.batches(WHEN, pc.scalar(True)):
            for row in table.group_by(WHEN).aggregate([([], "count_all")]).to_pylist():
                found[Validity(*map(row.get, WHEN))] += row["count_all"]
        return found


def open_labels(catalog: Catalog, collection: str) -> list[Labels]:
    return [Labels.open(catalog.root, item) for item in select(catalog, collection, "labels")]


@dataclass(frozen=True, slots=True)
class Legend:
    """One set of classes for items that are used together. The earlier ones keep their codes."""

    classes: list[Category]
    recoding: dict[Key, dict[int, int]]  # for each item, from its own codes to those of `classes`

    @classmethod
    def of(cls, labels: Iterable[Labels]) -> Legend:
        lists = {it.item.key: it.classes for it in labels}
        classes, recodings = unite(list(lists.values()))
        return cls(classes, dict(zip(lists, recodings, strict=True)))

    def burn(
        self,
        labels: Sequence[Labels],
        grid: GeoBox,
        holds: Callable[[Validity], bool] = lambda _: True,
        ignore: Sequence[int] = (),
    ) -> Array:
        """Codes on a grid, 0 where there is none or the item's own code is one to `ignore`.

        Of rasters, the earlier wins. A pixel where a feature meets another class has none.
        """
        out = np.zeros((grid.height, grid.width), np.uint16)
        conflict = np.zeros(out.shape, bool)
        for it in reversed(labels):
            if not it.features:
                codes = self.lookup(it.item.key)[mosaic.classes([it.layers], grid)]
                np.copyto(out, codes, where=codes != 0)
        for it in labels:
            for table, shapes in it.features.on(grid) if it.features else ():
                held = features.holding(table, lambda *row: holds(Validity(*row)))
                codes = self.lookup(it.item.key)[table[CODE].to_numpy()]
                features.paint(shapes[held], codes[held], out, conflict)
        out[conflict | np.isin(out, self.recoded(ignore, labels))] = 0
        return out

    def recoded(self, codes: Sequence[int], labels: Sequence[Labels] = ()) -> list[int]:
        """What the own codes of these items, or else of all, have become."""
        keys = [it.item.key for it in labels] or list(self.recoding)
        return [self.recoding[key].get(code, 0) for key in keys for code in codes]

    def lookup(self, key: Key) -> Array:
        """From an item's own codes."""
        recoding, table = self.recoding[key], np.zeros(1 << 16, np.uint16)
        table[list(recoding)] = list(recoding.values())
        return table
