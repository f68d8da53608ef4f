"""Stored clouds as the network reads them: lazily, by the box, in millimetres on a map."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from swath.stages.points.traits import COUNT, Scales
from swath.store import axes, grids, threads
from swath.store.footprint import Region
from swath.store.grids import Array
from swath.store.points import TILE, Cloud, region_for

MM = 1000
UNLABELLED, ABSENT = -1, -2  # labels of points that are only context, and of those left out
_MOST = 1_500_000  # points of a box, beyond which its context is thinned


class Box(NamedTuple):
    """It holds its west and south edges, and not the others."""

    west: float
    south: float
    east: float
    north: float

    @classmethod
    def cell(cls, column: float, row: float, side: float) -> Box:
        return cls(column * side, row * side, (column + 1) * side, (row + 1) * side)

    @classmethod
    def around(cls, xyz: Array) -> Box:
        return cls(*xyz[:2].min(axis=1), *xyz[:2].max(axis=1) + 1)

    @classmethod
    def everywhere(cls) -> Box:
        return cls(-np.inf, -np.inf, np.inf, np.inf)

    def pad(self, by: float) -> Box:
        return Box(self.west - by, self.south - by, self.east + by, self.north + by)

    def holds(self, xyz: Array) -> Array:
        x, y, _ = xyz
        return (x >= self.west) & (x < self.east) & (y >= self.south) & (y < self.north)


@dataclass(frozen=True, slots=True)
class Points:
    xyz: Array  # (3, n), whole millimetres
    traits: Array
    labels: Array  # class indices

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, rows: Array) -> Points:
        return Points(self.xyz.take(rows, 1), self.traits.take(rows, 0), self.labels.take(rows))

    @classmethod
    def join(cls, parts: Iterable[Points]) -> Points:
        nothing = cls(np.empty((3, 0)), np.empty((0, COUNT), np.int8), np.empty(0, np.int16))
        xyz, traits, labels = zip(
            *((it.xyz, it.traits, it.labels) for it in (nothing, *parts)), strict=True
        )
        return cls(np.concatenate(xyz, 1), np.concatenate(traits), np.concatenate(labels))


@dataclass(frozen=True, eq=False)
class Source:
    """One cloud. Without a `lookup` its classes are never read, and each point has the label 0."""

    cloud: Cloud
    crs: str  # of the map
    inputs: tuple[str, ...] = ()  # the traits to read
    region: Region | None = None  # beyond which points are unlabelled
    lookup: Array | None = None  # the label for each class code
    flagged: bool = True  # whether withheld and synthetic points are there

    @cached_property
    def scales(self) -> Scales:
        return Scales.of(self.cloud, self.inputs)

    @cached_property
    def bounds(self) -> Array:
        """Of each tile: least and greatest x and y."""
        low, high = self.cloud.tile_bounds.transpose(1, 2, 0)
        x, y = np.array([(a[0], b[1]) for a in (low, high) for b in (low, high)]).swapaxes(0, 1)
        corners = np.array(self._on_map(x, y))
        slack = 1 + np.ptp(corners, axis=1) / 100  # edges bend in another projection
        return np.array([corners.min(axis=1) - slack, corners.max(axis=1) + slack])

    @property
    def tiles(self) -> range:
        return range(self.bounds.shape[2])

    def touching(self, box: Box) -> list[int]:
        (west, south), (east, north) = self.bounds
        across = (west < box.east) & (east >= box.west)
        return np.flatnonzero(across & (south < box.north) & (north >= box.south)).tolist()

    def read(self, tile: int) -> Points:
        """In stored order, with those that are left out."""
        xyz, labels = self.placed(tile)
        return Points(xyz, self.scales.read(self.cloud, _span(tile), len(labels)), labels)

    def placed(self, tile: int) -> tuple[Array, Array]:
        """Only the places and the labels."""
        cloud, span = self.cloud, _span(tile)
        x, y, z = (cloud.physical(axis, span) for axis in "XYZ")
        labels = np.zeros(len(x), np.int16)
        if self.lookup is not None:
            labels = self.lookup[cloud.stored("classification", span)]
        if region := region_for(self.region, cloud.crs):
            labels[(labels >= 0) & ~region.contains(x, y, cloud.crs)] = UNLABELLED
        if not self.flagged:
            labels[(cloud.stored("withheld", span) | cloud.stored("synthetic", span)) > 0] = ABSENT
        return np.rint([*self._on_map(x, y), z * (cloud.metres[2] * MM)]), labels

    def inside(self, region: Region, tile: int) -> Array:
        x, y = (self.cloud.physical(axis, _span(tile)) for axis in "XY")
        return region.contains(x, y, self.cloud.crs)

    def census(self, side: float) -> Array:
        """A row for each square of the map and label in it: column, row, label and points."""
        if side not in self._counted:
            self._counted[side] = self._count(side)
        return self._counted[side]

    @cached_property
    def _counted(self) -> dict[float, Array]:
        return {}

    def _count(self, side: float) -> Array:
        def count(tile: int) -> Array:
            xyz, labels = self.placed(tile)
            return _summed(np.vstack([np.floor(xyz[:2] / side), labels])[:, labels >= 0])

        region = region_for(self.region, self.cloud.crs)
        spans = (range(it.start // TILE, it.stop // TILE) for it in self.cloud.spans(region))
        found = np.hstack(threads.each(count, [tile for span in spans for tile in span]))
        return _summed(found[:3], found[3]).T

    def _on_map(self, x: Array, y: Array) -> tuple[Array, Array]:
        if (own := axes.horizontal(self.cloud.crs)) != self.crs:
            x, y = grids.transformer(own, self.crs).transform(x, y)
        size = axes.units(self.crs)[0].size * MM
        return x * size, y * size


def _span(tile: int) -> slice:
    return slice(tile * TILE, (tile + 1) * TILE)


def _summed(keys: Array, counts: Array | None = None) -> Array:
    """The distinct columns of `keys`, above the sums of their counts."""
    first, groups = distinct(keys := keys.astype(np.int64))
    return np.vstack([keys[:, first], np.bincount(groups, counts)]).astype(np.int64)


def distinct(keys: Array) -> tuple[Array, Array]:
    """Of whole (key, n) numbers: the first of each distinct column, and each one's group."""
    return np.unique(hashed(keys), return_index=True, return_inverse=True)[1:]


def hashed(keys: Array) -> Array:
    mixed = np.zeros(keys.shape[1], np.int64)
    for key in keys:  # it wraps around, as a hash may
        mixed = mixed * 0x2545F4914F6CDD1D + key.astype(np.int64)
    return mixed


class Reader:
    """Keeps the tiles that were read last, since boxes share them with their neighbours."""

    def __init__(self, tiles: int = 256) -> None:
        self.tile = lru_cache(tiles)(Source.read)

    def within(
        self, source: Source, box: Box, step: int = 1, first: int = 0, *, labelled: bool = False
    ) -> Iterator[tuple[Array, Points]]:
        """Every `step`th point of each tile, with its place in the store."""
        some, least = slice(first, None, step), 0 if labelled else UNLABELLED
        for number in source.touching(box):
            tile = self.tile(source, number)
            rows = np.flatnonzero(box.holds(tile.xyz[:, some]) & (tile.labels[some] >= least))
            if len(rows := rows * step + first):
                yield rows + number * TILE, tile.take(rows)

    def gather(self, sources: Sequence[Source], box: Box, voxel: float, step: int = 1) -> Points:
        """The points of a box. If they are too many, some go, but none leaves a voxel empty."""
        parts, limit, cube = [], _MOST, voxel / 8
        for source in sources:
            for _, points in self.within(source, box, step):
                parts.append(points)
                if sum(map(len, parts)) > limit:
                    joined, cube = Points.join(parts), min(2 * cube, voxel)
                    parts = [joined.take(np.sort(distinct(np.floor(joined.xyz / cube))[0]))]
                    limit = max(_MOST, 2 * len(parts[0]))
        return Points.join(parts)
