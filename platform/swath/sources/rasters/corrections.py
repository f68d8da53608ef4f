"""Items that were stored under a wrong date or CRS, and give way when that is put right."""

from __future__ import annotations

from collections.abc import Sequence

from swath.sources.rasters.file import RasterFile
from swath.sources.rasters.scenes import Scene, extent_of
from swath.store import grids
from swath.store.raster import Raster
from swath_catalog.item import Json


def find(scenes: Sequence[Scene], stored: Sequence[Raster]) -> list[str]:
    """Set `displaces` on the scenes. Gives a note on each item that may be a leftover but stays."""
    files = {file.source.location: (file, scene) for scene in scenes for file in scene.files}
    joined = {scene.id for scene in scenes} | {it.id for scene in scenes for it in scene.displaces}
    notes = []
    for old in (raster for raster in stored if raster.item.id not in joined):
        records = old.item.properties["swath:sources"]
        moved = [
            (record, *files[record["location"]])
            for record in records
            if record["location"] in files
        ]
        if len(moved) == len(records) and all(_corrects(file, r, old) for r, file, _ in moved):
            moved[0][2].displaces.append(old.item)
            continue
        for record, file, _ in moved:
            redated = record["datetime"] != file.dating.record()["datetime"]
            same = record["checksum"] == file.source.checksum
            if (file.named_for_its_date or same) if redated else not same:
                how = "under another date" if redated else "at another place"
                notes.append(
                    f"{file.source.label} is also stored {how}, as {old.item.key}. Both stay."
                )
    return notes


def _corrects(file: RasterFile, record: Json, old: Raster) -> bool:
    if record["checksum"] != file.source.checksum:
        # A path such as `latest.tif` holds one acquisition after another.
        return (
            file.named_for_its_date
            and record["dated_by"] == file.dating.origin == "metadata"
            and record["datetime"][:10] != f"{file.dating.start:%F}"
        )
    return record["dated_by"] == "file" or grids.crs_of(extent_of(old)) != grids.crs_of(file.extent)
