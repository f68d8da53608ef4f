"""Point clouds."""

from pathlib import Path

from swath import options
from swath.sources.clouds import text_layout

_ALWAYS = (".las", ".laz", ".e57", ".ply", ".pts", ".ptx", ".xyz")
_SOMETIMES = (".csv", ".tsv", ".txt", ".asc")


def recognises(path: Path, settings: options.Ingest) -> bool:
    suffix = path.suffix.lower()
    if suffix in _SOMETIMES:
        placed = bool(settings.assume_crs) or path.with_suffix(".prj").exists()
        expected = settings.kind == "points" or placed
        return text_layout.holds_points(path, expected=expected)
    # Pix4D puts the origin of its mesh in a file of one line.
    return suffix in _ALWAYS and not path.name.lower().endswith("_offset.xyz")
