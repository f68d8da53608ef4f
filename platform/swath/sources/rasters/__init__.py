"""Rasters: plain files, and the scenes that they form."""

from pathlib import Path

from swath import options
from swath.sources import photos

# What a folder is searched for. A file named outright may be anything that GDAL opens.
SUFFIXES = {
    ".tif",
    ".tiff",
    ".gtiff",
    ".jp2",
    ".img",
    ".vrt",
    ".asc",
    ".nc",
    ".nc4",
    ".bil",
    ".hgt",
}


def recognises(path: Path, settings: options.Ingest) -> bool:
    suffix = path.suffix.lower()
    return suffix in SUFFIXES or (suffix in photos.SUFFIXES and photos.headers.may_be_raster(path))
