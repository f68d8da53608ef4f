"""Rasters: plain files, and the scenes that they form."""

import re
from pathlib import Path

from swath import options
from swath.sources import photos

NETCDF = (".nc", ".nc4")
# What a folder is searched for. A file named outright may be anything that GDAL opens.
SUFFIXES = {
    ".tif",
    ".tiff",
    ".gtiff",
    ".jp2",
    ".img",
    ".vrt",
    ".asc",
    *NETCDF,
    ".bil",
    ".hgt",
}
# What OpenDroneMap, Pix4D and HyP3 save beside their results, with the same pixels.
_COPY = re.compile(
    r"\.original\.tif$|/\d_\w+/(\w+/)*(\w+_)?tiles/|/4_index/indices/(blue|green|red|red.edge|nir)/"
    r"|_RTC\d+_\w+_rgb[._]\w+$"
)


def recognises(path: Path, settings: options.Ingest) -> bool:
    suffix = path.suffix.lower()
    if _COPY.search(path.as_posix()):
        return False
    return suffix in SUFFIXES or (suffix in photos.SUFFIXES and photos.headers.may_be_raster(path))
