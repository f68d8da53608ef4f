"""The grid, the days and the bands that a selection of scenes has as one cube."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from affine import Affine
from odc.geo.geobox import GeoBox
from shapely.errors import GEOSException

from swath.store import grids, mosaic, sampling
from swath.store.bands import DECIBELS, UNCALIBRATED, Band
from swath.store.footprint import Region
from swath.store.grids import Window
from swath.store.raster import Raster, with_any
from swath_catalog.errors import SwathError


@dataclass(frozen=True, slots=True)
class Layout:
    grid: GeoBox
    days: Sequence[Sequence[Raster]]
    bands: dict[str, list[Band]]  # as each scene has it

    @classmethod
    def of(
        cls,
        scenes: Sequence[Raster],
        bands: Sequence[str] | None = None,
        region: Region | None = None,
        crs: str | int | None = None,
        resolution: float | None = None,
        *,
        masks: bool = False,
    ) -> Layout:
        versions = cls.versions(scenes, bands, masks=masks)
        scenes = with_any(scenes, names := list(versions))
        grid = _grid(scenes, names, region, crs, resolution)
        return cls(grid, list(mosaic.by_day(scenes, grid).values()), versions)

    @staticmethod
    def versions(
        scenes: Sequence[Raster], bands: Sequence[str] | None, *, masks: bool = False
    ) -> dict[str, list[Band]]:
        known = {name: layer.band for scene in scenes for name, layer in scene.layers.items()}
        names = list(bands or (key for key, it in known.items() if masks or it.role != "validity"))
        if missing := [name for name in names if name not in known]:
            raise SwathError(
                f"No selected scene has the band '{missing[0]}'. They have {', '.join(known)}."
            )
        return {n: [it.layers[n].band for it in scenes if n in it.layers] for n in names}


def physical_dtype(versions: Sequence[Band]) -> np.dtype[Any]:
    """It refuses a band whose values are not alike from scene to scene."""
    first = versions[0]
    if first.continuous and len(kinds := _kinds(versions)) > 1:
        raise SwathError(
            f"The band '{first.name}' is {' in some scenes and '.join(kinds[:2])} in others, "
            "so their values cannot be compared. Select one kind with datetime or filter, or "
            "ingest them in one unit, with --scale."
        )
    return np.result_type(*{band.physical_dtype for band in versions})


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
    try:
        grid = grids.union(anchor, native)
    except (GEOSException, ValueError, OverflowError):
        raise SwathError(
            f"Some scenes lie where the CRS '{crs[:40]}' does not reach. Select a box."
        ) from None
    if resolution and grids.outline(native[0], grid).area < 1e-3 and max(grid.shape) <= 2:
        raise SwathError(
            f"A pixel of {resolution:g} is far larger than the scenes. Give it in the CRS's units."
        )
    if region:
        if (inside := region.on(grid)).is_empty:
            raise SwathError(f"The box {region.box} lies outside the selected scenes.")
        grid = grids.subgrid(grid, Window.around(inside.bounds))
    return grid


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
