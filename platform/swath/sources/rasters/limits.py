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
MOST_STEPS = 32_767  # of bands along a time axis; GDAL cuts a longer one short
MOST_SIDE = 500_000
MOST_BLOCK = 2 << 30  # bytes that are decoded at once
# Past SMALL, pixels may take this many times the bytes of their file, or of what is resampled.
MOST_GROWTH = 2000
MOST_UPSAMPLING = 100
SMALL = 4 << 30


def check_bands(count: int, *, steps: bool) -> None:
    if count > (most := MOST_STEPS if steps else MOST_BANDS):
        raise SwathError(f"It has {count:,} bands or more, and the limit is {most:,}. Split it.")


def check_file(file: Dataset, window: Window, origin: Path | Remote) -> None:
    size = np.dtype(file.dtypes[0]).itemsize
    declared = math.prod(window.shape) * size * file.count
    held = origin.size if isinstance(origin, Remote) else origin.stat().st_size
    hollow = declared > max(SMALL, MOST_GROWTH * held) and file.driver != "VRT"
    if hollow or max(window.shape) > MOST_SIDE:
        raise SwathError(
            f"It declares {window.width:,} x {window.height:,} pixels in {held:,} bytes. The "
            f"limits are {MOST_SIDE:,} a side and {MOST_GROWTH:,} times a file's size. Take a part "
            "of it with --bbox."
        )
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
