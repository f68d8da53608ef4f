"""The tiled point store: a Zarr array per dimension, and an index of tiles.

Points are taken in runs of RUN, in the source's order. Each run is sorted along a Hilbert curve
and is one shard; each TILE of it is one chunk, with its bounds in the index. That takes one pass
and one run of memory, and a box touches a few tiles of each run at most.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache

import numpy as np
import shapely
from affine import Affine
from odc.geo.geobox import GeoBox

from swath.store import arrays, axes, grids, threads, windows
from swath.store.footprint import Region
from swath.store.grids import Array
from swath_catalog import places
from swath_catalog.errors import SwathError
from swath_catalog.geometry import parse_box
from swath_catalog.item import Item
from swath_catalog.places import Place

TILE = 1 << 15
RUN = 1 << 21
ORDER = "source_order"  # each point's place in its run before sorting
INDEX = "tile_bounds"  # per tile: least and greatest x, y and z

ASPRS = {
    **{0: "never classified", 1: "unclassified", 2: "ground", 3: "low vegetation"},
    **{4: "medium vegetation", 5: "high vegetation", 6: "building", 7: "low noise", 9: "water"},
    **{10: "rail", 11: "road surface", 17: "bridge deck", 18: "high noise"},
}

Scaling = Mapping[str, tuple[Sequence[float], Sequence[float]]]  # dimension -> scales, offsets


@dataclass(frozen=True, slots=True)
class Cloud:
    item: Item
    group: Place
    paths: dict[str, str]  # dimension -> array

    @classmethod
    def open(cls, root: Place, item: Item) -> Cloud:
        group = root / item.assets["data"]["href"]
        return cls(item, group, arrays.read_metadata(group)["attributes"]["dimensions"])

    @property
    def crs(self) -> str:
        return grids.crs_from(self.item.properties)

    @property
    def metres(self) -> tuple[float, float, float]:
        """Metres per unit of x, y and z. For degrees, they hold at the middle of the cloud."""
        _, bottom, _, _, top, _ = self.item.properties["proj:bbox"]
        return axes.metres(self.crs, (bottom + top) / 2)

    @property
    def scaling(self) -> Scaling:
        return {name: found for name in self.paths if (found := self._scaling(name))}

    def _scaling(self, name: str) -> tuple[list[float], list[float]] | None:
        attributes = windows.opened(self.group, self.paths[name]).attributes
        return (attributes["scales"], attributes["offsets"]) if "scales" in attributes else None

    def stored(self, name: str, span: slice) -> Array:
        return windows.opened(self.group, self.paths.get(name, name)).read(span)

    def physical(self, name: str, span: slice) -> Array:
        values, scaling = self.stored(name, span), self._scaling(name)
        return values * np.array(scaling[0]) + np.array(scaling[1]) if scaling else values

    def runs(self, region: Region | None = None) -> Iterator[dict[str, Array]]:
        """Of those that have points in the region, these points."""
        own = region_for(region, self.crs)
        tiles = (tile for span in self.spans(own) for tile in range(span.start, span.stop, TILE))
        for number in sorted({start // RUN for start in tiles}):
            span = slice(number * RUN, (number + 1) * RUN)
            if not own:
                yield self.run(span)
            elif (inside := self._inside(own, span)).any():
                kept = inside[self.source_order(span)]
                yield {name: values[kept] for name, values in self.run(span).items()}

    def reaches(self, region: Region | None) -> bool:
        """Whether any point lies in the region."""
        own = region_for(region, self.crs)
        return not own or any(self._inside(own, span).any() for span in self.spans(own))

    def extent(self, region: Region | None) -> tuple[int, Array]:
        """The number of points in a region that it reaches, and their least and greatest x y z."""
        if not (own := region_for(region, self.crs)):
            fields = self.item.properties
            return fields["pc:count"], np.reshape(fields["proj:bbox"], (2, 3))
        count, ends = 0, list[Array]()
        for span in self.spans(own):
            if (inside := self._inside(own, span)).any():
                xyz = np.stack([self.physical(axis, span)[inside] for axis in "XYZ"])
                count, ends = count + xyz.shape[1], [*ends, xyz.min(axis=1), xyz.max(axis=1)]
        return count, np.stack([np.min(ends, axis=0), np.max(ends, axis=0)])

    def _inside(self, region: Region, span: slice) -> Array:
        return region.contains(self.physical("X", span), self.physical("Y", span), self.crs)

    def run(self, span: slice) -> dict[str, Array]:
        """Every stored dimension, in the source's order."""
        back = self.source_order(span)
        names = list(self.paths)
        columns = threads.each(lambda name: self.stored(name, span).take(back, axis=0), names)
        return dict(zip(names, columns, strict=True))

    def source_order(self, run: slice) -> Array:
        """The stored place in its run of each of the source's points."""
        order = self.stored(ORDER, run)
        back = np.empty(len(order), np.intp)
        back[order] = np.arange(len(order))
        return back

    @property
    def tile_bounds(self) -> Array:
        """(tile, least and greatest, x y z)."""
        return _index(self.group / INDEX)

    def spans(self, region: Region | None) -> Iterator[slice]:
        """Stretches of neighbouring tiles that may hold points of the region."""
        index = self.tile_bounds
        tiles = np.arange(len(index))
        if region:
            tiles = np.flatnonzero(touching(region, index[:, 0, :2], index[:, 1, :2], self.crs))
        breaks = (np.diff(tiles) > 1) | (tiles[1:] % 32 == 0)
        for stretch in np.split(tiles, np.flatnonzero(breaks) + 1) if tiles.size else ():
            yield slice(int(stretch[0]) * TILE, (int(stretch[-1]) + 1) * TILE)


@lru_cache(maxsize=4096)
def _index(array: Place) -> Array:
    if (content := places.read(chunk := array / "c.0.0.0")) is None:
        raise SwathError(f"{chunk} is missing. Restore it from a backup.")
    if len(content) != 8 * np.prod(shape := arrays.read_metadata(array)["shape"]):
        raise SwathError(f"{chunk} is damaged. Restore it from a backup.")
    return np.frombuffer(content, "<f8").reshape(shape)


def whole_runs(parts: Iterable[Array]) -> Iterator[Array]:
    held: list[Array] = []
    for part in parts:
        held.append(part)
        while sum(map(len, held)) >= RUN:
            joined = np.concatenate(held) if held[1:] else held[0]
            held = [joined[RUN:]] if len(joined) > RUN else []
            yield joined[:RUN]
    if sum(map(len, held)):
        yield np.concatenate(held) if held[1:] else held[0]


def touching(region: Region, low: Array, high: Array, crs: str) -> Array:
    """Which boxes, given by the x and y of their corners, may hold points of the region."""
    if region.crs == crs and not axes.parsed(crs).is_geographic:
        return ((high >= region.box[:2]) & (low <= region.box[2:])).all(axis=1)
    # On a grid of 1000 cells across them all, a margin of one covers any rounding.
    cell = max((high.max(axis=0) - low.min(axis=0)).max() / 1000, 1e-6)
    corner = low.min(axis=0) - cell
    grid = GeoBox((1002, 1002), Affine.translation(*corner) @ Affine.scale(cell), crs)
    boxes = shapely.box(*((low - corner) / cell - 1).T, *((high - corner) / cell + 1).T)
    return shapely.intersects(region.on(grid), boxes)


def region_of(box: str | Sequence[float] | None, crs: str | None) -> Region | None:
    """As `Region.parse`, but the CRS may be `local`, for the coordinates of unplaced clouds."""
    if box is not None and str(crs).lower() == grids.LOCAL:
        return Region(parse_box(box, lonlat=False), axes.local())
    return Region.parse(box, crs)


def region_for(region: Region | None, crs: str) -> Region | None:
    """The region as it applies to a cloud in `crs`."""
    if region and axes.is_local(region.crs) != axes.is_local(crs):
        raise SwathError(
            "The cloud has no place on Earth. Give a box of its coordinates, with --bbox-crs local."
            if axes.is_local(crs)
            else "The cloud has a CRS, so the box cannot be local. Name its CRS with --bbox-crs."
        )
    return Region(region.box, crs) if region and axes.is_local(crs) else region


def curve_order(x: Array, y: Array) -> Array:
    """The order of points along a curve through 256 x 256 square cells."""
    step = len(x) // 4096 + 1
    # Percentiles, so that a stray point far away does not squeeze the rest into one cell.
    low, high = np.percentile([x[::step], y[::step]], [0.5, 99.5], axis=1)
    per_unit = np.float32(256 / ((high - low).max() or 1))
    curve, places = _hilbert_cells(), np.empty(len(x), np.uint16)

    def locate(span: slice) -> None:
        col, row = (
            np.clip((axis[span] - origin).astype(np.float32) * per_unit, 0, 255).astype(np.uint16)
            for axis, origin in zip((x, y), low, strict=True)
        )
        curve.take(row << 8 | col, out=places[span], mode="clip")

    threads.each(locate, [slice(start, start + 4 * TILE) for start in range(0, len(x), 4 * TILE)])
    return np.argsort(places, kind="stable")


@cache
def _hilbert_cells() -> Array:
    """Each cell's place on the curve, built from four turned copies of the next smaller curve."""
    curve = np.zeros((1, 1), np.int32)
    while (n := curve.size) < 1 << 16:
        curve = np.block([[curve.T, curve[::-1, ::-1].T + 3 * n], [curve + n, curve + 2 * n]])
    return curve.astype(np.uint16).ravel()
