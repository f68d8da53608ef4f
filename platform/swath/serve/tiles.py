"""Drawing a Web Mercator tile from the overviews of stored rasters."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

import cv2
import numpy as np
import shapely
from affine import Affine
from odc.geo.geobox import GeoBox

from swath.serve.styles import Style
from swath.store import geozarr, grids
from swath.store.grids import LONLAT, Array, Window
from swath.store.raster import Layer
from swath_catalog.geometry import Box, bounds, split_box

SIDE = 256
DEEPEST = 24
HALF = math.pi * 6378137  # metres: half the width of the map
_STEP = 16  # pixels between the places that are projected exactly
_BLUR = 1.3  # an overview may be so much coarser than the tile


class Tile(NamedTuple):
    z: int
    x: int
    y: int

    def degrees(self, cols: Array, rows: Array) -> tuple[Array, Array]:
        across = (self.x + cols / SIDE) / 2**self.z
        down = (self.y + rows / SIDE) / 2**self.z
        return 360 * across - 180, np.degrees(np.arctan(np.sinh(math.pi * (1 - 2 * down))))

    @property
    def box(self) -> Box:
        (west, east), (north, south) = self.degrees(*[np.array([0, SIDE])] * 2)
        return west, south, east, north

    @property
    def grid(self) -> GeoBox:
        size = 2 * HALF / 2**self.z
        corner = Affine.translation(self.x * size - HALF, HALF - self.y * size)
        return GeoBox((SIDE, SIDE), corner @ Affine.scale(size / SIDE, -size / SIDE), "EPSG:3857")

    def windows(self, footprint: shapely.Geometry) -> Iterator[Window]:
        """Its parts that a footprint's box meets. Far from those, a projection means nothing."""
        for west, south, east, north in split_box(bounds(footprint)):
            heights = np.radians(np.clip([north, south], -89, 89))
            top, bottom = (1 - np.arcsinh(np.tan(heights)) / math.pi) / 2 * 2**self.z - self.y
            left, right = (np.array([west, east]) + 180) / 360 * 2**self.z - self.x
            edges = np.clip(np.array([left, top, right, bottom]) * SIDE, -9, SIDE + 9)
            if (window := Window.around(edges).pad(1)).meets(whole := Window(0, 0, SIDE, SIDE)):
                yield window.clip(whole)


@dataclass(frozen=True, slots=True)
class _Lookup:
    factor: int
    window: Window  # of that overview
    places: Array  # in the flattened window
    inside: Array


@dataclass(frozen=True, slots=True)
class _Sampler:
    """The stored pixel under each pixel of part of a tile."""

    tile: Tile
    part: Window
    layers: Mapping[str, Layer]
    lookups: dict[int, _Lookup | None] = field(default_factory=dict)

    def read(self, name: str) -> tuple[Array, Array]:
        """The values, and which of them count."""
        layer = self.layers[name]
        if (key := id(layer.grid)) not in self.lookups:
            self.lookups[key] = self._lookup(layer.grid)
        if not (found := self.lookups[key]):
            return np.zeros(self.part.shape, layer.band.dtype), np.zeros(self.part.shape, bool)
        values = layer.read(found.window, found.factor).take(found.places, mode="clip")
        valid = found.inside & layer.band.valid(values)
        return values, valid & (self.read(mask)[0] != 0) if (mask := layer.band.mask) else valid

    def cloudy(self) -> Array:
        hidden = np.zeros(self.part.shape, bool)
        for name, layer in self.layers.items():
            if layer.band.role == "cloud":
                values, valid = self.read(name)
                hidden |= valid & layer.band.hides(values)
        return hidden

    def _lookup(self, grid: GeoBox) -> _Lookup | None:
        # A grid in degrees may have a seam, and costs nothing to project to.
        step, part = 1 if grid.crs and grid.crs.geographic else _STEP, self.part
        (down, along_rows), (across, along_cols) = (_knots(size, step) for size in part.shape)
        lon, lat = self.tile.degrees(*np.meshgrid(part.col + across, part.row + down))
        knots = np.nan_to_num(
            grids.locate(grid, lon, lat, LONLAT), nan=-1e9, posinf=1e9, neginf=-1e9
        )
        steps = np.hypot(*np.diff(knots, axis=2)) / (across[1] - across[0])
        ratio = max(_BLUR * float(np.median(steps)), 1)
        factor = max(it for it in geozarr.factors(grid) if it <= ratio)
        knots /= factor
        low, high = knots.min(axis=(1, 2)), knots.max(axis=(1, 2))
        whole = Window(0, 0, -(-grid.height // factor), -(-grid.width // factor))
        if not (window := Window.around([*low, *high])).meets(whole):
            return None
        window = window.clip(whole)
        knots -= np.array([window.col, window.row])[:, None, None]
        cols, rows = np.floor(along_rows @ knots.astype(np.float32) @ along_cols.T).astype(np.int32)
        inside = (cols.view(np.uint32) < window.width) & (rows.view(np.uint32) < window.height)
        return _Lookup(factor, window, (rows * window.width + cols).astype(np.intp), inside)


@lru_cache(maxsize=1024)
def _knots(size: int, step: int) -> tuple[Array, Array]:
    """Places along an axis, and the weights that interpolate from those to each pixel's centre."""
    knots = np.linspace(0.5, max(size - 0.5, 1.5), max(-(-size // step), 2))
    distances = abs(np.arange(size)[:, None] + 0.5 - knots) / (knots[1] - knots[0])
    return knots, np.maximum(1 - distances, 0).astype(np.float32)


class Canvas:
    """What is drawn first lies on top, but cloud gives way to the ground in any later scene."""

    def __init__(self, tile: Tile) -> None:
        self.tile = tile
        self._colours = np.zeros((SIDE, SIDE, 3), np.uint8)
        self._rank = np.zeros((SIDE, SIDE), np.uint8)  # 0 for nothing, 1 for cloud, 2 for ground

    @property
    def full(self) -> bool:
        return bool(self._rank.min() == 2)

    def draw(
        self, footprint: shapely.Geometry, layers: Mapping[str, Layer], style: Style, *, alone: bool
    ) -> None:
        for part in self.tile.windows(footprint):
            if self._rank[part.slices].min() == 2:
                continue
            sampler = _Sampler(self.tile, part, layers)
            values, valid = zip(*map(sampler.read, style.bands), strict=True)
            rank = np.logical_and.reduce(valid).view(np.uint8)
            rank = rank * np.uint8(2) if alone else rank << ~sampler.cloudy()
            self.put(part, style.paint([layers[it].band for it in style.bands], values), rank)

    def put(self, part: Window, colours: Array, rank: Array) -> None:
        better = (rank > self._rank[part.slices]).view(np.uint8)
        self._colours[part.slices] = cv2.copyTo(colours, better, self._colours[part.slices].copy())
        np.maximum(self._rank[part.slices], rank, out=self._rank[part.slices])

    def png(self) -> bytes:
        whole = self._rank.all()
        picture = cv2.cvtColor(self._colours, cv2.COLOR_RGB2BGR if whole else cv2.COLOR_RGB2BGRA)
        if not whole:
            picture[..., 3] = (self._rank > 0) * np.uint8(255)
        return cv2.imencode(".png", picture)[1].tobytes()


def finest_zoom(layers: Iterable[Layer], footprint: shapely.Geometry) -> int:
    """That at which a pixel of a tile is no larger than a stored one."""
    west, south, east, north = bounds(footprint)
    pixels = max((max(it.grid.shape) for it in layers), default=SIDE << 6)
    span = max(
        (east - west) % 360 or 360, (north - south) / math.cos(math.radians(north + south) / 2)
    )
    return min(max(math.ceil(math.log2(360 / span * pixels / SIDE)), 0), DEEPEST)
