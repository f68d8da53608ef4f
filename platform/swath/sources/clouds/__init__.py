"""Point clouds."""

from pathlib import Path

from swath import options


def recognises(path: Path, settings: options.Ingest) -> bool:
    return path.suffix.lower() in (".las", ".laz")
