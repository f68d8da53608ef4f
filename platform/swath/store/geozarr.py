"""The metadata of a raster group: CF for xarray, and the GeoZarr conventions for GDAL."""

from __future__ import annotations

import base64
import struct
from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise
from typing import Any

import numpy as np
import pyproj
from affine import Affine
from odc.geo.geobox import GeoBox
from zarr_cm import multiscales, proj, spatial

from swath.store import grids
from swath.store.arrays import array_metadata, group_metadata
from swath.store.bands import Band
from swath.store.grids import Array
from swath_catalog.item import Json

CHUNK = 256
SHARD = 2048


def factors(grid: GeoBox) -> list[int]:
    """The levels: full resolution, then overviews from a quarter until one chunk holds the whole.

    An overview at one half would add a quarter to the size of the store and the time to write it,
    to spare a viewer four chunks.
    """
    found = [1]
    while max(grid.height, grid.width) > CHUNK * found[-1]:
        found.append(max(2 * found[-1], 4))
    return found


def level_grid(grid: GeoBox, factor: int) -> GeoBox:
    shape = -(-grid.height // factor), -(-grid.width // factor)
    return GeoBox(shape, grid.affine @ Affine.scale(factor), grid.crs)


def node(factor: int, name: str = "") -> str:
    return "/".join(filter(None, [f"overview_{factor}" if factor > 1 else "", name]))


def coordinates(grid: GeoBox) -> dict[str, Array]:
    """Pixel centres. A rotated grid has none, only its transform."""
    a, b, c, d, e, f = list(grid.affine)[:6]
    if b or d:
        return {}
    return {"y": f + e * (np.arange(grid.height) + 0.5), "x": c + a * (np.arange(grid.width) + 0.5)}


def grid_mapping(grid: GeoBox) -> Json:
    transform = " ".join(map(repr, grid.affine.to_gdal()))
    return _cf(grids.crs_of(grid))[0] | {"GeoTransform": transform}


def axis_attributes(grid: GeoBox, axis: str) -> Json:
    return _cf(grids.crs_of(grid))[1].get(axis.upper(), {})


def nodes(grid: GeoBox, bands: Sequence[Band]) -> dict[str, Json]:
    """Every group and array, by path."""
    found: dict[str, Json] = {}
    for finer, factor in pairwise([1, *factors(grid)]):
        # A shard of an overview is made from one shard's worth of the level above it, and so
        # has one writer.
        side = SHARD * finer // factor
        found |= level_nodes(level_grid(grid, factor), bands, factor, side)
    # The convention has no name for the group itself, so the layout lists the overviews alone.
    layout: list[Any] = [
        {"asset": node(factor)}
        | {
            key: found[node(factor)]["attributes"][key]
            for key in ("spatial:shape", "spatial:transform")
        }
        for factor in factors(grid)[1:]
    ]
    if layout:
        pyramid = multiscales.create(layout=tuple(layout))
        found[""] = group_metadata(dict(multiscales.insert(found[""]["attributes"], pyramid)))
    return found


def level_nodes(
    grid: GeoBox, bands: Sequence[Band], factor: int, side: int, *, dates: int = 0
) -> dict[str, Json]:
    """With `dates`, the bands have a time axis first."""
    timed = bool(dates)
    placement = _placement(grid)
    found = {
        node(factor): group_metadata(placement),
        node(factor, "spatial_ref"): array_metadata((), "int32", (), attributes=grid_mapping(grid)),
    }
    for axis, centres in coordinates(grid).items():
        attributes = axis_attributes(grid, axis)
        found[node(factor, axis)] = array_metadata(
            centres.shape, "float64", [axis], attributes=attributes
        )
    shape = grid.height, grid.width
    chunk = [min(CHUNK, size) for size in shape]
    shard = [min(side, -(-size // step) * step) for size, step in zip(shape, chunk, strict=True)]
    for band in bands:
        found[node(factor, band.name)] = array_metadata(
            [*[dates] * timed, *shape],
            band.dtype,
            [*["time"] * timed, "y", "x"],
            chunk=[1] * timed + chunk,
            shard=[1] * timed + shard,
            fill=band.fill,
            attributes=placement | _band_attributes(band),
        )
    return found


def _placement(grid: GeoBox) -> Json:
    crs = grids.crs_of(grid)
    reference = proj.create(code=crs) if crs.startswith("EPSG:") else proj.create(wkt2=crs)
    geometry = spatial.create(
        dimensions=["y", "x"],
        transform=list(grid.affine)[:6],
        shape=[grid.height, grid.width],
        registration="pixel",
    )
    return dict(spatial.insert(proj.insert({}, reference), geometry))


def _band_attributes(band: Band) -> Json:
    attributes: Json = {"grid_mapping": "spatial_ref", "coordinates": "spatial_ref"}
    if band.nodata is not None:
        # Zarr's fill_value masks nothing in xarray. CF's does, and takes floats in base64.
        packed = base64.b64encode(struct.pack("<d", band.nodata)).decode()
        attributes["_FillValue"] = packed if np.dtype(band.dtype).kind == "f" else band.nodata
    if band.scale is not None:
        attributes |= {"scale_factor": band.scale, "add_offset": band.offset}
    if band.unit:
        attributes["units"] = band.unit
    return attributes


@lru_cache(maxsize=64)
def _cf(text: str) -> tuple[Json, dict[str, Json]]:
    crs = pyproj.CRS.from_user_input(text)
    return crs.to_cf(), {axis["axis"]: axis for axis in crs.cs_to_cf()}
