"""From point-cloud files to one job per new or changed item."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from datetime import timedelta
from functools import partial
from pathlib import Path

from swath.jobs import Failure, Job, Plan
from swath.sources.clouds import cloud_writer
from swath.sources.clouds.file import CloudFile, footprint, probe
from swath.sources.clouds.filters import Filters
from swath.store import threads
from swath.store.points import RUN
from swath_catalog.errors import SwathError
from swath_catalog.item import Item, Key

__all__ = ["plan", "probe"]

_FOR_RASTERS = ("bands", "scale", "offset", "resolution", "like", "despeckle")


def plan(
    root: Path, collection: str, found: Sequence[CloudFile], current: Sequence[Item], result: Plan
) -> None:
    if not found:
        return
    stored = {item.id: item for item in current if item.kind == "points"}
    by_fingerprint = {item.fingerprint: item for item in stored.values()}
    by_location = defaultdict(list)
    for cloud in stored.values():
        by_location[cloud.properties["swath:sources"][0]["location"]].append(cloud)
    filters = _filters(found[0], list(stored.values()), result)

    def claim(file: CloudFile) -> str | Failure | None:
        """The id of the item that it is or replaces. None if it lies outside the box."""
        if same := by_fingerprint.get(cloud_writer.fingerprint_of(file, filters)):
            return same.id
        try:
            if file.region and file.glimpse() is None:
                return None
            corrected = (it.id for it in by_location[file.source.location] if _corrects(file, it))
            return file.id if file.id in stored else next(corrected, file.id)
        except SwathError as error:
            return Failure(str(file.path), str(error))

    claims: dict[str, dict[str, CloudFile]] = defaultdict(dict)  # id -> fingerprint -> file
    outside = []
    for file, outcome in zip(found, threads.each(claim, found), strict=True):
        if isinstance(outcome, Failure):
            result.failed.append(outcome)
        elif outcome:
            claims[outcome].setdefault(cloud_writer.fingerprint_of(file, filters), file)
        else:
            outside.append(file)
    if outside:
        result.notes.append(f"Passed over, with no points in the box: {_names(outside)}")
    remarks = defaultdict(list)
    for claimed, rivals in claims.items():
        file, *others = rivals.values()
        item = stored.get(claimed)
        if others:
            names = " and ".join(str(rival.path) for rival in rivals.values())
            message = f"{names} have one extent and date. Leave one out, or use two collections."
            result.failed += [Failure(str(rival.path), message) for rival in rivals.values()]
        elif item and item.fingerprint in rivals:
            result.unchanged.append(item)
        else:
            work = partial(cloud_writer.write, root, Key(collection, claimed), file, filters, item)
            large = file.count > RUN if file.count else file.path.stat().st_size > 20 * RUN
            result.jobs.append(Job(claimed, work, exclusive=large))
            for note in file.text.notes if file.text else ():
                remarks[note].append(file)
    result.notes += [f"{_names(files)}: {note}" for note, files in remarks.items()]
    if unused := [name for name in _FOR_RASTERS if getattr(found[0].settings, name) is not None]:
        result.notes.append(f"Not applied to point clouds: --{', --'.join(unused)}")


def _filters(file: CloudFile, stored: Sequence[Item], result: Plan) -> Filters | None:
    if not (path := file.settings.pdal):
        return None
    records = (record for item in stored for record in item.properties["swath:sources"])
    filters = Filters.load(Path(path).expanduser(), {it["stamp"]: it["checksum"] for it in records})
    if file.settings.crs and any("out_srs" in stage for stage in filters.stages):
        raise SwathError(f"Both --crs and {path} reproject the points. Leave one of them out.")
    result.notes += filters.notes
    return filters


def _corrects(file: CloudFile, item: Item) -> bool:
    """Whether the file behind an item has come again, with other points or another CRS."""
    record = item.properties["swath:sources"][0]
    dated = "file" not in (file.dating.origin, record["dated_by"])
    if dated and abs(item.datetime - file.dating.start) > timedelta(days=1):
        return False
    if item.properties.get("swath:box") != file.box:
        return False
    if record["checksum"] == file.source.checksum:
        return True
    if (bounds := file.glimpse()) is None:
        return False
    old, new = item.geometry, footprint(bounds, file.crs)
    return (old.is_empty and new.is_empty) or (old & new).area > 0.5 * min(old.area, new.area)


def _names(files: Sequence[CloudFile]) -> str:
    more = f" and {len(files) - 3} more" if files[3:] else ""
    return ", ".join(file.path.name for file in files[:3]) + more
