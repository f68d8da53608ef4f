"""Photographs."""

from pathlib import Path

from swath import options
from swath.sources.photos import headers

SUFFIXES = {".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".tif", ".tiff"}


def recognises(path: Path, settings: options.Ingest) -> bool:
    if path.suffix.lower() not in SUFFIXES:
        return False
    return settings.kind == "photos" or not headers.may_be_raster(path)
