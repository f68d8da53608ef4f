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

from swath.store import arrays, grids, threads
from swath.store.footprint import Region
from swath.store.grids import Array
from swath_catalog.item import Item, Json

TILE = 1 << 15
RUN = 1 << 21
_ORDER = "source_order"  # each point's place in its run before sorting
_INDEX = "tile_bounds"  # per tile: least and greatest x, y and z

Scaling = Mapping[str, tuple[Sequence[float], Sequence[float]]]  # dimension -> scales, offsets


class PointWriter:
    """`append` whole runs in order, then `finish`. X, Y and Z are the source's integers."""

    def __init__(
        self, group: Path, count: int, empty: Mapping[str, Array], scaling: Scaling
    ) -> None:
        self._group = group
        self._scaling = scaling
        self._written = 0
        self._bounds: list[Array] = []
        tile = min(TILE, count)
        shard = min(RUN, -(-count // tile) * tile)
        columns = {**empty, _ORDER: np.empty(0, np.uint32)}
        # Dimension names are the file's own text, so they do not go into paths unchecked.
        self._paths = {
            name: name if re.fullmatch("[XYZ]|[a-z][a-z0-9_]+", name) else f"{number}_extra"
            for number, name in enumerate(columns)
        }
        self._nodes = {}
        for name, sample in columns.items():
            attributes: Json = {"long_name": name}
            if name in scaling:
                attributes["scales"], attributes["offsets"] = map(list, scaling[name])
            more = sample.shape[1:]
            self._nodes[self._paths[name]] = arrays.array_metadata(
                (count, *more),
                sample.dtype.name,
                ["point", *(f"element_{size}" for size in more)],
                chunk=(tile, *more),
                shard=(shard, *more),
                attributes=attributes,
            )

    def append(self, columns: Mapping[str, Array]) -> None:
        order = _hilbert_order(columns["X"], columns["Y"])
        span = slice(self._written, self._written + len(order))
        starts = np.arange(0, len(order), TILE)

        def write(name: str) -> Array | None:
            values = (
                order.astype(np.uint32) if name == _ORDER else columns[name].take(order, axis=0)
            )
            path = self._paths[name]
            arrays.handle(self._group / path, self._nodes[path])[span] = values
            if name not in ("X", "Y", "Z"):
                return None
            ends = np.minimum.reduceat(values, starts), np.maximum.reduceat(values, starts)
            (scale,), (offset,) = self._scaling[name]
            return np.sort(np.column_stack(ends) * scale + offset, axis=1)

        ranges = dict(zip(self._paths, threads.each(write, list(self._paths)), strict=True))
        self._bounds.append(np.stack([np.asarray(ranges[axis]) for axis in "XYZ"], axis=-1))
        self._written = span.stop

    def finish(self, crs: str) -> Array:
        """Gives the bounds of the whole cloud as (least, greatest) by (x, y, z)."""
        index = np.concatenate(self._bounds)
        dimensions = {name: path for name, path in self._paths.items() if name != _ORDER}
        nodes = {
            "": arrays.group_metadata({**grids.crs_fields(crs), "dimensions": dimensions}),
            _INDEX: arrays.array_metadata(index.shape, "float64", ["tile", "end", "axis"]),
        }
        arrays.write_metadata(self._group, nodes | self._nodes)
        arrays.handle(self._group / _INDEX, nodes[_INDEX])[:] = index
        return np.stack([index[:, 0].min(axis=0), index[:, 1].max(axis=0)])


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

    def stored(self, name: str, span: slice) -> Array:
        return np.asarray(arrays.open_array(self.group / self.paths.get(name, name))[span])

    def physical(self, name: str, span: slice) -> Array:
        values = self.stored(name, span)
        attributes: Json = dict(arrays.open_array(self.group / self.paths[name]).attrs)
        if "scales" in attributes:
            return values * np.array(attributes["scales"]) + np.array(attributes["offsets"])
        return values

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
            low, high = index[:, 0, :2], index[:, 1, :2]
            # On a grid of 1000 cells across the cloud, a margin of one covers any rounding.
            cell = max((high.max(axis=0) - low.min(axis=0)).max() / 1000, 1e-6)
            corner = low.min(axis=0) - cell
            grid = GeoBox((1002, 1002), Affine.translation(*corner) @ Affine.scale(cell), self.crs)
            boxes = shapely.box(*((low - corner) / cell - 1).T, *((high - corner) / cell + 1).T)
            tiles = np.flatnonzero(shapely.intersects(region.on(grid), boxes))
        breaks = (np.diff(tiles) > 1) | (tiles[1:] % 32 == 0)
        for stretch in np.split(tiles, np.flatnonzero(breaks) + 1) if tiles.size else ():
            yield slice(int(stretch[0]) * TILE, (int(stretch[-1]) + 1) * TILE)


def _hilbert_order(x: Array, y: Array) -> Array:
    """The order of points along a curve through 256 x 256 square cells."""
    step = len(x) // 4096 + 1
    # Percentiles, so that a stray point far away does not squeeze the rest into one cell.
    low, high = np.percentile([x[::step], y[::step]], [0.5, 99.5], axis=1)
    per_unit = np.float32(256 / max((high - low).max(), 1))
    col, row = (
        np.clip((axis - origin).astype(np.float32) * per_unit, 0, 255).astype(np.uint16)
        for axis, origin in zip((x, y), low, strict=True)
    )
    return np.argsort(_hilbert_cells()[row << 8 | col], kind="stable")


@cache
def _hilbert_cells() -> Array:
    """Each cell's place on the curve, built from four turned copies of the next smaller curve."""
    curve = np.zeros((1, 1), np.int32)
    while (n := curve.size) < 1 << 16:
        curve = np.block([[curve.T, curve[::-1, ::-1].T + 3 * n], [curve + n, curve + 2 * n]])
    return curve.astype(np.uint16).ravel()
