"""A lazy xarray Dataset over stored scenes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import rioxarray  # noqa: F401  (gives cubes their `.rio`)
import xarray as xr
from dask.base import tokenize
from odc.geo.geobox import GeoBox

from swath.store import geozarr, grids, mosaic
from swath.store.bands import Band
from swath.store.grids import Array, Window
from swath.store.layout import Layout, physical_dtype
from swath.store.lazy import LazyStack
from swath.store.raster import Raster
from swath_catalog.item import Json


def cube(layout: Layout, *, raw: bool = False) -> xr.Dataset:
    grid, days = layout.grid, layout.days
    scenes = [scene for day in days for scene in day]
    token = tokenize(
        [scene.item.assets["data"]["href"] for scene in scenes], grids.proj_fields(grid), raw
    )
    variables = {}
    for name, versions in layout.bands.items():
        stack = _Stack.of(days, versions, grid, raw)
        data = LazyStack.of(stack, f"{name}-{token}")
        encoding = {"grid_mapping": "spatial_ref"}
        variables[name] = xr.Variable(
            ("time", "y", "x"), data, _attributes(versions, stack), encoding
        )
    times = [min(scene.item.datetime for scene in day).replace(tzinfo=None) for day in days]
    coordinates: Json = {
        "time": np.array(times, "datetime64[ns]"),
        "spatial_ref": xr.Variable((), 0, geozarr.grid_mapping(grid)),
    }
    for axis, centres in geozarr.coordinates(grid).items():
        coordinates[axis] = xr.Variable(axis, centres, geozarr.axis_attributes(grid, axis))
    return xr.Dataset(variables, coordinates)


@dataclass(frozen=True, slots=True)
class _Stack:
    """One band as a (time, y, x) array that reads what is sliced from it, and no more."""

    days: Sequence[Sequence[Raster]]
    name: str
    grid: GeoBox
    dtype: np.dtype[Any]
    fill: float | None  # set for stored values, None for physical ones
    spans: tuple[range, ...]  # the days, rows and columns that it has
    ndim = 3

    @classmethod
    def of(
        cls, days: Sequence[Sequence[Raster]], versions: Sequence[Band], grid: GeoBox, raw: bool
    ) -> _Stack:
        first, spans = versions[0], (range(len(days)), range(grid.height), range(grid.width))
        if raw:
            dtype = np.result_type(*{band.dtype for band in versions})
            unmarked = first.nodata is None and dtype.kind != "f"
            return cls(days, first.name, grid, dtype, 0 if unmarked else first.fill, spans)
        return cls(days, first.name, grid, physical_dtype(versions), None, spans)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(len, self.spans))

    def narrowed(self, spans: tuple[range, ...]) -> _Stack:
        return replace(self, spans=spans)

    def __getitem__(self, key: tuple[int | slice, ...]) -> Array:
        return self.read(key)

    def read(self, key: tuple[int | slice, ...], out: Array | None = None) -> Array:
        picked = [
            np.arange(it.start, it.stop, it.step)[index]
            for it, index in zip(self.spans, key, strict=True)
        ]
        times, rows, cols = map(np.atleast_1d, picked)
        out = np.empty((times.size, rows.size, cols.size), self.dtype) if out is None else out
        if out.size:
            window = Window.holding(rows, cols)
            grid = grids.subgrid(self.grid, window)
            dense = all((np.diff(axis) == 1).all() for axis in (rows, cols))
            for time, target in zip(times, out, strict=True):
                if dense:
                    self._read(self.days[time], grid, target)
                else:
                    block = self._read(self.days[time], grid, np.empty(window.shape, self.dtype))
                    target[:] = block[np.ix_(rows - window.row, cols - window.col)]
        return out.reshape([axis.size for axis in picked if axis.ndim])

    def _read(self, scenes: Sequence[Raster], grid: GeoBox, out: Array) -> Array:
        if self.fill is None:
            mosaic.physical(scenes, [self.name], grid, out[None])
        else:
            mosaic.stored(scenes, self.name, grid, self.fill, out)
        return out


def _attributes(versions: Sequence[Band], stack: _Stack) -> Json:
    """What holds for the band in every scene."""

    def describe(band: Band) -> Json:
        if stack.fill is None:
            return {"units": band.unit}
        offset = None if band.scale is None else band.offset
        return {"_FillValue": band.nodata, "scale_factor": band.scale, "add_offset": offset}

    first, *others = map(describe, versions)
    return {
        key: value
        for key, value in first.items()
        if value is not None and all(repr(other[key]) == repr(value) for other in others)
    }
