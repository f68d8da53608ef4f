"""Rasters: plain files, and the scenes that they form."""

from pathlib import Path

from swath import options

# What a folder is searched for. A file named outright may be anything that GDAL opens.
SUFFIXES = {".tif", ".tiff", ".gtiff", ".jp2", ".img", ".vrt", ".asc", ".nc", ".bil", ".hgt"}


def recognises(path: Path, settings: options.Ingest) -> bool:
    return path.suffix.lower() in SUFFIXES
