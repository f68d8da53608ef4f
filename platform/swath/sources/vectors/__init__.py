"""Labels as polygons and points."""

from pathlib import Path

from swath import options


def recognises(path: Path, settings: options.Ingest) -> bool:
    return False
