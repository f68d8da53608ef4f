"""A lazy xarray Dataset over stored scenes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import dask.array
import numpy as np
import rioxarray  # noqa: F401  (gives cubes their `.rio`)
import xarray as xr
from affine import Affine
from dask.base import tokenize
from odc.geo.geobox import GeoBox

from swath.store import geozarr, grids, mosaic, sampling
from swath.store.bands import DECIBELS, UNCALIBRATED, Band
from swath.store.footprint import Region
from swath.store.grids import Array, Window
from swath.store.raster import Raster, with_any
from swath_catalog.errors import SwathError
from swath_catalog.item import Json

_CHUNK_PIXELS = geozarr.SHARD**2
_CHUNK_DATES = 16


def cube(
    scenes: Sequence[Raster],
    *,
    bands: Sequence[str] | None = None,
    region: Region | None = None,
    crs: str | int | None = None,
    resolution: float | None = None,
    raw: bool = False,
) -> xr.Dataset:
    known = {name: layer.band for scene in scenes for name, layer in scene.layers.items()}
    names = list(bands or (name for name, band in known.items() if raw or band.role != "validity"))
    if missing := [name for name in names if name not in known]:
        raise SwathError(
            f"No selected scene has the band '{missing[0]}'. They have {', '.join(known)}."
        )
    scenes = with_any(scenes, names)
    grid = _grid(scenes, names, region, crs, resolution)
    days = list(mosaic.by_day(scenes, grid).values())
    token = tokenize(
        [scene.item.assets["data"]["href"] for scene in scenes], grids.proj_fields(grid), raw
    )
    # Small chunks take several dates, so that a task is worth its overhead.
    dates = min(max(_CHUNK_PIXELS // (grid.height * grid.width), 1), _CHUNK_DATES)
    variables = {}
    for name in names:
        versions = [scene.layers[name].band for scene in scenes if name in scene.layers]
        stack = _Stack.of(days, versions, grid, raw)
        data = dask.array.from_array(
            stack,
            chunks=(dates, geozarr.SHARD, geozarr.SHARD),
            name=f"{name}-{token}",
            meta=np.empty((0, 0, 0), stack.dtype),
            fancy=False,
        )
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


def _grid(
    scenes: Sequence[Raster],
    names: Sequence[str],
    region: Region | None,
    crs: str | int | None,
    resolution: float | None,
) -> GeoBox:
    """The commonest CRS at its finest resolution, with the scenes' own pixel edges."""
    native = [scene.grid_of(names) for scene in scenes]
    counts = Counter(map(grids.crs_of, native))
    crs = grids.canonical_crs(crs) if crs else max(sorted(counts), key=counts.__getitem__)
    if resolution is not None and not resolution > 0:
        raise SwathError(f"The resolution {resolution} is not a positive number.")
    if own := Counter(grid for grid in native if grids.crs_of(grid) == crs):
        anchor = min(own, key=lambda grid: (round(np.log(grids.pixel_size(grid)), 3), -own[grid]))
        if resolution:
            transform = Affine(resolution, 0, anchor.affine.c, 0, -resolution, anchor.affine.f)
            anchor = GeoBox(anchor.shape, transform, crs)
    else:
        size = resolution or float(f"{sampling.pixel_size_in(native[0], crs):.2g}")
        anchor = GeoBox((1, 1), Affine.scale(size, -size), crs)
    grid = grids.union(anchor, native)
    if region:
        if (inside := region.on(grid)).is_empty:
            raise SwathError(f"The box {region.box} lies outside the selected scenes.")
        grid = grids.subgrid(grid, Window.around(inside.bounds))
    return grid


@dataclass(frozen=True, slots=True)
class _Stack:
    """One band as a (time, y, x) array that reads what is sliced from it, and no more."""

    days: Sequence[Sequence[Raster]]
    name: str
    grid: GeoBox
    dtype: np.dtype[Any]
    fill: float | None  # set for stored values, None for physical ones
    ndim = 3

    @classmethod
    def of(
        cls, days: Sequence[Sequence[Raster]], versions: Sequence[Band], grid: GeoBox, raw: bool
    ) -> _Stack:
        first = versions[0]
        if raw:
            dtype = np.result_type(*{band.dtype for band in versions})
            unmarked = first.nodata is None and dtype.kind != "f"
            return cls(days, first.name, grid, dtype, 0 if unmarked else first.fill)
        if first.continuous and len(kinds := _kinds(versions)) > 1:
            raise SwathError(
                f"The band '{first.name}' is {' in some scenes and '.join(kinds[:2])} in others, "
                "so their values cannot be compared. Select one kind with datetime or filter, or "
                "ingest them in one unit, with --scale."
            )
        dtype = np.result_type(*{band.physical_dtype for band in versions})
        return cls(days, first.name, grid, dtype, None)

    @property
    def shape(self) -> tuple[int, int, int]:
        return len(self.days), self.grid.height, self.grid.width

    def __getitem__(self, key: tuple[int | slice, ...]) -> Array:
        picked = [np.arange(size)[index] for size, index in zip(self.shape, key, strict=True)]
        times, rows, cols = map(np.atleast_1d, picked)
        out = np.empty((times.size, rows.size, cols.size), self.dtype)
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
            out[:] = mosaic.stored(scenes, self.name, grid, self.fill, self.dtype)
        return out


def _kinds(versions: Sequence[Band]) -> list[str]:
    """The sorts of value among them that are surely not alike."""
    units = sorted({band.unit for band in versions if band.unit})
    if units[1:] and {DECIBELS, UNCALIBRATED, "K"} & set(units):  # others have many spellings
        return [f"in the unit '{unit}'" for unit in units]
    counts = {b.dtype for b in versions if b.scale is None and np.dtype(b.dtype).kind != "f"}
    if counts and any(band.scale not in (None, 1) for band in versions):
        return ["without a scale", "with one"]
    colour = "uint8" in counts and versions[0].name in ("red", "green", "blue")
    return (
        ["8-bit colour", "a measurement"]
        if colour and {b.dtype for b in versions} != {"uint8"}
        else []
    )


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
