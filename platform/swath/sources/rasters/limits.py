"""How large a raster may claim to be. A few bytes can declare more pixels than a disk holds."""

from __future__ import annotations

import math
from pathlib import Path

import numpy as np
from odc.geo.geobox import GeoBox

from swath.sources.rasters.gdal import Dataset
from swath.sources.web import Remote
from swath.store.grids import Window
from swath_catalog.errors import SwathError

MOST_BANDS = 1024
MOST_STEPS = 100_000  # along a time axis
MOST_SIDE = 500_000
MOST_BLOCK = 2 << 30  # bytes that are decoded at once
# Past SMALL, pixels may take this many times the bytes of their file, or of what is resampled.
MOST_GROWTH = 2000
MOST_UPSAMPLING = 100
SMALL = 4 << 30


def check_bands(count: int) -> None:
    if count > MOST_BANDS:
        raise SwathError(f"It has {count:,} bands, and the limit is {MOST_BANDS:,}. Split it.")


def check_steps(count: int) -> None:
    if count > MOST_STEPS:
        raise SwathError(f"It has {count:,} times, and the limit is {MOST_STEPS:,}. Split it.")


def check_size(shape: tuple[int, int], depth: int, held: int) -> None:
    """`depth` is the bytes of a pixel, and `held` those of the file."""
    if math.prod(shape) * depth > max(SMALL, MOST_GROWTH * held) or max(shape) > MOST_SIDE:
        raise SwathError(
            f"It declares {shape[1]:,} x {shape[0]:,} pixels in {held:,} bytes. The limits are "
            f"{MOST_SIDE:,} a side and {MOST_GROWTH:,} times a file's size. Take a part of it "
            "with --bbox."
        )


def check_file(file: Dataset, window: Window, origin: Path | Remote) -> None:
    size = np.dtype(file.dtypes[0]).itemsize
    held = origin.size if isinstance(origin, Remote) else origin.stat().st_size
    # A VRT is a few lines, however much it points at.
    check_size(window.shape, 0 if file.driver == "VRT" else size * file.count, held)
    if math.prod(file.block_shapes[0]) * size > MOST_BLOCK:
        raise SwathError(
            f"It is stored in blocks past the limit of {MOST_BLOCK >> 30} GiB. "
            "Tile it with gdal_translate -co TILED=YES."
        )


def check_grid(grid: GeoBox, source: GeoBox) -> None:
    most = max(SMALL, MOST_UPSAMPLING * source.height * source.width)
    if grid.height * grid.width > most or max(grid.shape) > MOST_SIDE:
        raise SwathError(
            f"Resampled, its {source.width:,} x {source.height:,} pixels would be "
            f"{grid.width:,} x {grid.height:,}, which is past the limit. Check --resolution, "
            "which is in the units of the CRS."
        )
