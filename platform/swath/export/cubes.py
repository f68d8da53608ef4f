"""A cube's selection as one Zarr store, or as a COG for each day."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from odc.geo.geobox import GeoBox

from swath import progress
from swath.store import arrays, geozarr, grids, mosaic, threads
from swath.store.bands import Band
from swath.store.geozarr import SHARD
from swath.store.grids import Array, Window
from swath.store.layout import Layout, physical_dtype
from swath.store.raster import Layer, Raster
from swath_catalog.errors import SwathError
from swath_catalog.item import Json, fingerprint

_EMPTIEST = 10  # times the scenes' own area
_MARK = "swath:export"


@dataclass(frozen=True, slots=True, kw_only=True)
class _View(Layer):
    """A band of a day's scenes on the cube's grid."""

    scenes: Sequence[Raster]

    def read(self, window: Window, factor: int = 1) -> Array:
        band, grid = self.band, grids.subgrid(self.grid, window)
        if not band.continuous:
            out = np.empty(tuple(grid.shape), band.dtype)
            return mosaic.stored(self.scenes, band.name, grid, band.nodata or 0, out)
        out = np.empty((1, *window.shape), band.dtype)
        return mosaic.physical(self.scenes, [band.name], grid, out)[0]


def days(layout: Layout) -> Iterator[tuple[Sequence[Raster], dict[str, Layer]]]:
    """Measurements are physical, and NaN where missing or cloudy. Codes stay as they are."""
    bands = [_band(versions) for versions in layout.bands.values()]
    for scenes in layout.days:
        views = (_View(Path(), layout.grid, band, scenes=scenes) for band in bands)
        yield scenes, {view.band.name: view for view in views}


def refuse_scattered(layout: Layout) -> None:
    grid, own = layout.grid, {scene.grid for day in layout.days for scene in day}
    covered = sum(grids.outline(it, grid).area for it in own)
    if grid.height * grid.width > max(_EMPTIEST * covered, SHARD**2):
        raise SwathError(
            f"The scenes lie far apart, so one grid of {grid.width} x {grid.height} pixels would "
            "be nearly empty. Choose a place with --bbox."
        )


def mark_for(layout: Layout, scenes: Sequence[Raster]) -> str:
    settings = [grids.proj_fields(layout.grid), list(layout.bands)]
    return fingerprint("export-cube", 1, settings, [it.item.fingerprint for it in scenes])


def _band(versions: Sequence[Band]) -> Band:
    plain = replace(versions[0], mask=None, source=None, statistics={})
    if not plain.continuous:
        return replace(plain, dtype=np.result_type(*{it.dtype for it in versions}).name)
    dtype = physical_dtype(versions).name
    return replace(plain, dtype=dtype, nodata=np.nan, scale=None, offset=0.0)


def write_zarr(layout: Layout, path: Path, mark: str) -> None:
    every, grid = list(days(layout)), layout.grid
    moments = np.array([min(it.item.datetime for it in day).timestamp() for day, _ in every])
    nodes = _nodes(grid, [it.band for it in every[0][1].values()], len(every), mark)
    arrays.write_metadata(path, nodes)
    for name, values in (geozarr.coordinates(grid) | {"time": moments.astype(np.int64)}).items():
        arrays.write_plain(path / name, values)
    shards = list(Window.of(grid).split(SHARD))
    tasks = [(n, it, s) for n, (_, own) in enumerate(every) for it in own.values() for s in shards]

    def copy(task: tuple[int, Layer, Window]) -> None:
        number, layer, shard = task
        name = layer.band.name
        arrays.write_shard(path / name, nodes[name], (number, *shard[:2]), layer.read(shard)[None])
        advance(1)

    with progress.bar(path.name, len(tasks)) as advance:
        threads.each(copy, tasks)


def _nodes(grid: GeoBox, bands: Sequence[Band], count: int, mark: str) -> dict[str, Json]:
    nodes = geozarr.level_nodes(grid, bands, 1, SHARD, dates=count)
    nodes[""] = arrays.group_metadata(nodes[""]["attributes"] | {_MARK: mark})
    time = {"standard_name": "time", "units": "seconds since 1970-01-01", "calendar": "standard"}
    return nodes | {"time": arrays.array_metadata([count], "int64", ["time"], attributes=time)}


def mark_of(path: Path) -> str | None:
    try:
        return json.loads((path / "zarr.json").read_bytes())["attributes"].get(_MARK)
    except (OSError, ValueError, KeyError):
        return None
