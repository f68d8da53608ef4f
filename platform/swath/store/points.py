"""The tiled point store: a Zarr array per dimension, and an index of tiles.

Points are taken in runs of RUN, in the source's order. Each run is sorted along a Hilbert curve
and is one shard; each TILE of it is one chunk, with its bounds in the index. That takes one pass
and one run of memory, and a box touches a few tiles of each run at most.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import shapely
from affine import Affine
from odc.geo.geobox import GeoBox

from swath.store import arrays, axes, grids, threads
from swath.store.footprint import Region
from swath.store.grids import Array
from swath_catalog.errors import SwathError
from swath_catalog.geometry import parse_box
from swath_catalog.item import Item, Json

TILE = 1 << 15
RUN = 1 << 21
_SAMPLE = 600_000  # points at most
_ORDER = "source_order"  # each point's place in its run before sorting
_INDEX = "tile_bounds"  # per tile: least and greatest x, y and z

Scaling = Mapping[str, tuple[Sequence[float], Sequence[float]]]  # dimension -> scales, offsets


class PointWriter:
    """`append` whole runs and then the rest, in order; then `finish`."""

    def __init__(self, group: Path, scaling: Scaling) -> None:
        self.count = 0
        self.sample = np.empty((3, 0))  # x, y and z of evenly many points from each run
        self._group = group
        self._scaling = scaling
        self._step = 1
        self._bounds: list[Array] = []
        self._paths: dict[str, str] = {}
        self._nodes: dict[str, Json] = {}

    def append(self, columns: Mapping[str, Array], order: Array) -> None:
        """The columns are sorted by `order`, which comes from `curve_order`."""
        span = slice(self.count, self.count + len(order))
        columns = {**columns, _ORDER: order.astype(np.uint32)}
        if not self.count:
            self._lay_out(columns)
        self.count = span.stop

        def write(name: str) -> None:
            path = self._paths[name]
            self._nodes[path]["shape"][0] = span.stop
            corner = [span.start, 0][: columns[name].ndim]
            arrays.write_shard(self._group / path, self._nodes[path], corner, columns[name])

        def physical(axis: str, values: Array) -> Array:
            (scale,), (offset,) = self._scaling[axis]
            return values * scale + offset

        threads.each(write, list(self._paths))
        starts = np.arange(0, len(order), TILE)
        ends = [
            [physical(axis, end.reduceat(columns[axis], starts)) for axis in "XYZ"]
            for end in (np.minimum, np.maximum)
        ]
        self._bounds.append(np.sort(np.transpose(ends, (2, 0, 1)), axis=1))
        while self.count > _SAMPLE * self._step:
            self._step, self.sample = 2 * self._step, self.sample[:, ::2]
        more = [physical(axis, columns[axis][:: self._step]) for axis in "XYZ"]
        self.sample = np.hstack([self.sample, more])

    def finish(self, crs: str) -> Array:
        """Gives the bounds of the whole cloud as (least, greatest) by (x, y, z)."""
        index = np.concatenate(self._bounds)
        dimensions = {name: path for name, path in self._paths.items() if name != _ORDER}
        nodes = {
            "": arrays.group_metadata({**grids.crs_fields(crs), "dimensions": dimensions}),
            _INDEX: arrays.array_metadata(index.shape, "float64", ["tile", "end", "axis"]),
        }
        arrays.write_metadata(self._group, nodes | self._nodes)
        arrays.write_plain(self._group / _INDEX, index)
        return np.stack([index[:, 0].min(axis=0), index[:, 1].max(axis=0)])

    def _lay_out(self, first: Mapping[str, Array]) -> None:
        count = len(first[_ORDER])
        tile = min(TILE, count)
        for number, (name, values) in enumerate(first.items()):
            # Dimension names are the file's own text, so they do not go into paths unchecked.
            plain = re.fullmatch("[XYZ]|[a-z][a-z0-9_]+", name) and name != _INDEX
            self._paths[name] = name if plain else f"{number}_extra"
            attributes: Json = {"long_name": name}
            if name in self._scaling:
                attributes["scales"], attributes["offsets"] = map(list, self._scaling[name])
            more = values.shape[1:]
            self._nodes[self._paths[name]] = arrays.array_metadata(
                values.shape,
                values.dtype.name,
                ["point", *(f"element_{size}" for size in more)],
                chunk=(tile, *more),
                shard=(-(-count // tile) * tile, *more),
                attributes=attributes,
            )


@dataclass(frozen=True, slots=True)
class Cloud:
    item: Item
    group: Path
    paths: dict[str, str]  # dimension -> array

    @classmethod
    def open(cls, root: Path, item: Item) -> Cloud:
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
        attributes: Json = dict(arrays.open_array(self.group / self.paths[name]).attrs)
        return (attributes["scales"], attributes["offsets"]) if "scales" in attributes else None

    def stored(self, name: str, span: slice) -> Array:
        return np.asarray(arrays.open_array(self.group / self.paths.get(name, name))[span])

    def physical(self, name: str, span: slice) -> Array:
        values, scaling = self.stored(name, span), self._scaling(name)
        return values * np.array(scaling[0]) + np.array(scaling[1]) if scaling else values

    def runs(self) -> Iterator[dict[str, Array]]:
        """Every stored dimension, in the source's order."""
        for start in range(0, self.item.properties["pc:count"], RUN):
            span = slice(start, start + RUN)
            order = self.stored(_ORDER, span)
            back = np.empty(len(order), np.intp)
            back[order] = np.arange(len(order))
            yield {name: self.stored(name, span).take(back, axis=0) for name in self.paths}

    def spans(self, region: Region | None) -> Iterator[slice]:
        """Stretches of neighbouring tiles that may hold points of the region."""
        index = self.stored(_INDEX, slice(None))
        tiles = np.arange(len(index))
        if region:
            tiles = np.flatnonzero(touching(region, index[:, 0, :2], index[:, 1, :2], self.crs))
        breaks = (np.diff(tiles) > 1) | (tiles[1:] % 32 == 0)
        for stretch in np.split(tiles, np.flatnonzero(breaks) + 1) if tiles.size else ():
            yield slice(int(stretch[0]) * TILE, (int(stretch[-1]) + 1) * TILE)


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
