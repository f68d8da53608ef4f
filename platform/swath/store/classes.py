"""Classes: their codes, which of them are the same, and their counts and areas."""

from __future__ import annotations

import hashlib
import unicodedata
from collections.abc import Container, Mapping, Sequence
from dataclasses import replace

import numpy as np
from odc.geo.geobox import GeoBox

from swath.store import grids, mosaic, threads
from swath.store.bands import Category, colours
from swath.store.geozarr import CHUNK, SHARD
from swath.store.grids import Array, Window
from swath.store.raster import Layer
from swath_catalog.item import Json

LAST_CODE = 65535
_FIRST_MADE = 10_000  # codes that are made from a name have five digits


def name_key(name: str) -> str:
    """What the spellings of one name share, whatever their case, spacing or full stop."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split()).rstrip(".")


def class_key(name: str) -> str:
    """For the names of folders: `Leaf_Mold` and `leaf mold` are one class."""
    return name_key(name.replace("_", " ").replace("-", " "))


def code_for(name: str, taken: Container[int]) -> int:
    """A code that depends on the name alone, unless another class has that one."""
    return next(code for code in _candidates(name) if code not in taken)


def _candidates(name: str) -> list[int]:
    numbers = np.frombuffer(hashlib.shake_256(name_key(name).encode()).digest(4 * 32), ">u4")
    return (numbers % (LAST_CODE - _FIRST_MADE) + _FIRST_MADE).tolist()


def is_named(category: Category) -> bool:
    return category.name != str(category.value)


def unite(lists: Sequence[Sequence[Category]]) -> tuple[list[Category], list[dict[int, int]]]:
    """The classes of several items by code, and for each item what its own codes have become.

    Classes are the same if their names are. Failing that, they are the same if their codes are,
    unless those were only made from different names.
    """
    united: dict[int, Category] = {}
    recodings = []
    for own in lists:
        # Of several with one name, the one that has the same code too is the match.
        by_name = {name_key(c.name): c.value for c in united.values()}
        exact = {(name_key(c.name), c.value) for c in united.values()}
        recoding = {
            c.value: c.value if (name, c.value) in exact else by_name[name]
            for c in own
            if (name := name_key(c.name)) in by_name
        }
        matched = set(recoding.values())
        for category in (c for c in own if c.value not in recoding):
            code, other = category.value, united.get(category.value)
            if other and (code in matched or _coincide(category, other)):
                code = code_for(category.name, {*united, *(c.value for c in own)})
            if code not in united or not is_named(united[code]):  # a name outranks a bare code
                united[code] = replace(category, value=code)
            recoding[category.value] = code
        recodings.append(recoding)
    found = [united[code] for code in sorted(united)]
    if len({category.colour for category in found}) < len(found):  # each file chose its own
        fresh = colours(sorted(united))
        found = [replace(c, colour=colour) for c, colour in zip(found, fresh, strict=True)]
    return found, recodings


def _coincide(*pair: Category) -> bool:
    return all(map(is_named, pair)) and any(c.value in _candidates(c.name) for c in pair)


def measure(layers: Mapping[str, Layer]) -> dict[int, tuple[int, float]]:
    """Pixels and hectares of each class that occurs."""
    whole = next(layer.grid for layer in layers.values() if layer.band.role == "classes")

    def count(shard: Window) -> tuple[Array, Array]:
        grid = grids.subgrid(whole, shard)
        return tally(mosaic.classes([layers], grid), grid, LAST_CODE + 1)

    pixels, hectares = np.zeros(LAST_CODE + 1, int), np.zeros(LAST_CODE + 1)
    for counts, areas in threads.each(count, list(Window.of(whole).split(SHARD))):
        pixels, hectares = pixels + counts, hectares + areas
    return {int(c): (int(pixels[c]), float(hectares[c])) for c in np.flatnonzero(pixels) if c}


def tally(codes: Array, grid: GeoBox, size: int) -> tuple[Array, Array]:
    """Pixels and hectares by code."""
    pixels, metres = np.zeros(size, int), np.zeros(size)
    for strip in Window.of(grid).split(grid.height, CHUNK):
        part, areas = codes[strip.slices].ravel(), grids.pixel_areas(grids.subgrid(grid, strip))
        pixels += (counts := np.bincount(part, minlength=size))
        even = (areas == areas[0]).all()
        metres += counts * areas[0] if even else np.bincount(part, areas.repeat(strip.width), size)
    return pixels, metres / 1e4


def class_stats(
    categories: Sequence[Category], measured: dict[int, tuple[int, float]]
) -> list[Json]:
    """Rows of the `class_stats` view."""
    names = {category.value: category.name for category in categories}
    return [
        {"class": code, "name": names[code], "count": count, "hectares": hectares}
        for code, (count, hectares) in measured.items()
    ]
