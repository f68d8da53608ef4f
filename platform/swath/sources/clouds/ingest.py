"""From point-cloud files to one job per new or changed item."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from swath import options
from swath.jobs import Failure, Job, Plan, first_few
from swath.sources.clouds import claims, cloud_writer, las, stem
from swath.sources.clouds import file as cloud_file
from swath.sources.clouds.file import CloudFile
from swath.sources.clouds.filters import Filters
from swath.sources.files import Source
from swath.store import threads
from swath.store.points import RUN
from swath_catalog.errors import SwathError
from swath_catalog.item import Item, Key
from swath_catalog.places import Place

_FOR_RASTERS = ("bands", "scale", "offset", "resolution", "like", "despeckle")


@dataclass(frozen=True, slots=True)
class Unread:
    """A file that cannot go in, which is no fault if its LAS twin does."""

    source: Source
    message: str


def probe(path: Path, settings: options.Ingest, known: Mapping[str, str]) -> CloudFile | Unread:
    try:
        return cloud_file.probe(path, settings, known)
    except SwathError as error:
        if las.is_las(path):
            raise
        return Unread(Source(path, (path,), "", ""), str(error))


def plan(
    root: Place,
    collection: str,
    found: Sequence[CloudFile | Unread],
    current: Sequence[Item],
    result: Plan,
) -> None:
    if not (clouds := _one_of_each(found, result)):
        return
    stored = {item.id: item for item in current if item.kind == "points"}
    by_fingerprint = {item.fingerprint: item for item in stored.values()}
    filters = _filters(clouds[0], list(stored.values()), result)
    distinct = {cloud_writer.fingerprint_of(file, filters): file for file in reversed(clouds)}
    unchanged = [by_fingerprint[mark] for mark in distinct if mark in by_fingerprint]
    result.unchanged += unchanged
    fresh = [file for mark, file in distinct.items() if mark not in by_fingerprint]
    fresh = _in_the_box(sorted(fresh, key=lambda it: it.path), result)
    ids, notes = claims.assign(fresh, list(stored.values()), {item.id for item in unchanged})
    remarks = defaultdict(list)
    for file, name in ids.items():
        key, item = Key(collection, name), stored.get(name)
        work = partial(cloud_writer.write, root, key, file, filters, item)
        large = file.count > RUN if file.count else file.path.stat().st_size > 20 * RUN
        result.jobs.append(Job(name, work, exclusive=large))
        for note in file.notes:
            remarks[note].append(file.path)
    result.notes += [f"{_names(paths)}: {note}" for note, paths in remarks.items()] + notes
    if unused := [name for name in _FOR_RASTERS if getattr(clouds[0].settings, name) is not None]:
        result.notes.append(f"Not applied to point clouds: --{', --'.join(unused)}")


def _one_of_each(found: Sequence[CloudFile | Unread], result: Plan) -> list[CloudFile]:
    clouds = [file for file in found if isinstance(file, CloudFile)]
    twins = claims.twins(clouds)
    passed = [file.path for file in twins]
    stems = {stem(file.path) for file in clouds if file.count}
    for file in (it for it in found if isinstance(it, Unread)):
        if stem(file.source.path) in stems:
            passed.append(file.source.path)
        else:
            result.failed.append(Failure(file.source.label, file.message))
    if passed:
        result.notes.append(f"Passed over for a richer file of the same name: {_names(passed)}")
    return [file for file in clouds if file not in twins]


def _in_the_box(files: Sequence[CloudFile], result: Plan) -> list[CloudFile]:
    def reaches(file: CloudFile) -> bool | Failure:
        try:
            return not file.region or file.glimpse() is not None
        except SwathError as error:
            return Failure(str(file.path), str(error))

    outcomes = dict(zip(files, threads.each(reaches, files), strict=True))
    result.failed += [it for it in outcomes.values() if isinstance(it, Failure)]
    if outside := [file.path for file, outcome in outcomes.items() if outcome is False]:
        result.notes.append(f"Passed over, with no points in the box: {_names(outside)}")
    return [file for file, outcome in outcomes.items() if outcome is True]


def _filters(file: CloudFile, stored: Sequence[Item], result: Plan) -> Filters | None:
    if not (path := file.settings.pdal):
        return None
    records = (record for item in stored for record in item.properties["swath:sources"])
    filters = Filters.load(Path(path).expanduser(), {it["stamp"]: it["checksum"] for it in records})
    if file.settings.crs and any("out_srs" in stage for stage in filters.stages):
        raise SwathError(f"Both --crs and {path} reproject the points. Leave one of them out.")
    result.notes += filters.notes
    return filters


def _names(paths: Sequence[Path]) -> str:
    return first_few([path.name for path in paths])
