"""Items as things to draw: rasters as they are, clouds from above, and polygons by class."""

from __future__ import annotations

import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from cachetools import LRUCache, cached

from swath.serve import aerial, styles
from swath.serve.documents import DRAWN
from swath.serve.site import Site
from swath.serve.styles import Style
from swath.serve.tiles import SIDE, Canvas, Tile
from swath.store import features, raster
from swath.store.grids import Window
from swath.store.labels import Labels, Legend
from swath.store.raster import Layer
from swath_catalog.errors import SwathError
from swath_catalog.item import Item
from swath_catalog.places import Place


@dataclass(frozen=True, slots=True)
class Drawing:
    item: Item
    layers: Mapping[str, Layer]
    styles: Mapping[str, Style]

    def style(self, name: str | None) -> Style:
        if (name := name or next(iter(self.styles))) not in self.styles:
            raise SwathError(f"There is no style '{name}'. Use {', '.join(self.styles)}.")
        return self.styles[name]


def can_draw(item: Item) -> bool:
    return item.kind in DRAWN and not item.geometry.is_empty


def of(site: Site, item: Item) -> Drawing:
    if not can_draw(item):
        raise SwathError(f"{item.key} has no pixels or points with a place on Earth.")
    if item.kind != "points":
        return _stored(site.root, item)
    layers = aerial.layers(site.root, site.cache, item)
    return Drawing(item, layers, styles.of(raster.Raster(item, layers)))


@cached(LRUCache(2048), lambda root, item: (root, item.key, item.committed), threading.Lock())
def _stored(root: Place, item: Item) -> Drawing:
    if features.ASSET in item.assets:
        style = styles.classes("label", Labels.open(root, item).classes)
        return Drawing(item, {}, {style.name: style})
    layers = raster.layers_of(root, item.assets)
    return Drawing(item, layers, styles.of(raster.Raster(item, layers)))


def tile(site: Site, items: Sequence[Item], style: Style, place: Tile) -> bytes:
    """Earlier items lie on top. Those that lack the style's bands are left out."""
    canvas = Canvas(place)
    for item in filter(can_draw, items):
        if canvas.full:
            break
        if style.name not in (drawing := of(site, item)).styles:
            continue
        # Each item has its own codes, and all share the stretches.
        own = drawing.styles[style.name]
        if drawing.layers:
            coded = drawing.layers[own.bands[0]].band.classes
            canvas.draw(item.geometry, drawing.layers, own if coded else style, alone=not items[1:])
        else:
            labels = [Labels.open(site.root, item)]
            codes = Legend.of(labels).burn(labels, place.grid)
            rank = (codes != 0) * np.uint8(2)
            canvas.put(Window(0, 0, SIDE, SIDE), own.paint([], [codes]), rank)
    return canvas.png()
