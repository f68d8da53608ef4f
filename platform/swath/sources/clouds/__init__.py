"""Point clouds."""

import re
from pathlib import Path

from swath import options
from swath.sources import files
from swath.sources.clouds import text_layout

SUFFIXES = (".las", ".laz", ".e57", ".ply", ".ptx", ".pts", ".xyz")  # the richest first
TABLES = (".csv", ".tsv", ".txt", ".asc")  # which may hold anything
# What OpenDroneMap and Pix4D make on the way to their cloud, and out of it.
_INTERMEDIATE = re.compile(
    r"""/(odm_(filterpoints|meshing|texturing\w*|dem)|entwine_pointcloud|submodels/submodel_\d+
        |1_initial/(params|project_data)|2_densification/(3d_mesh|project_data))/
    | /opensfm/.*\.(ply|txt|csv)$ | /odm_georeferencing/[^/]*\.(txt|original\.laz)$
    | (_camera_parameters|_images_position)[^/]*\.txt$ | _offset\.xyz$""",
    re.VERBOSE | re.IGNORECASE,
)


def recognises(path: Path, settings: options.Ingest) -> bool:
    suffix = path.suffix.lower()
    if suffix not in SUFFIXES + TABLES or _INTERMEDIATE.search(path.absolute().as_posix()):
        return False
    expected = settings.kind == "points" or bool(settings.assume_crs or files.beside(path, ".prj"))
    return suffix in SUFFIXES or text_layout.holds_points(path, expected=expected)


def stem(path: Path) -> Path:
    """What the files of one cloud in several formats share."""
    return path.with_name(path.stem.lower().removesuffix(".copc") + ".*")
