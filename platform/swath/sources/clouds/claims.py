"""Which item each cloud is: one that is stored, a new version of one, or one of its own."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from itertools import count
from pathlib import Path

import shapely

from swath.sources import files
from swath.sources.clouds import stem
from swath.sources.clouds.file import CloudFile, footprint
from swath.store import axes, grids, threads
from swath_catalog.errors import SwathError
from swath_catalog.item import Item, Json

_SLACK = 0.02  # metres by which formats round a point differently


def twins(found: Sequence[CloudFile]) -> list[CloudFile]:
    """The files that repeat a richer one beside them."""
    richest: dict[Path, CloudFile] = {}
    for file in sorted(found, key=lambda it: (it.richness, it.path)):
        richest[stem(file.path)] = file
    pairs = ((file, richest[stem(file.path)]) for file in found)
    return [file for file, best in pairs if file is not best and _repeats(file, best)]


def _repeats(file: CloudFile, best: CloudFile) -> bool:
    with suppress(SwathError):  # which its own job reports
        whole = [replace(it, region=None) for it in (file, best)]
        if _size(whole[0]) != _size(whole[1]):
            return False
        inner, outer = (it.glimpse() for it in whole)
        if inner is not None and outer is not None:
            slack = [_SLACK / size for size in axes.metres(best.crs, outer[0, 1])]
            return bool(((inner >= outer[0] - slack) & (inner <= outer[1] + slack)).all())
    return False


def _size(file: CloudFile) -> int:
    if file.reader:
        return file.reader.count
    return file.count or sum(len(table["X"]) for table in file.tables())


def assign(
    fresh: Sequence[CloudFile], stored: Sequence[Item], kept: set[str]
) -> tuple[dict[CloudFile, str], list[str]]:
    """An id for each file that is not stored, and notes. The items in `kept` stay as they are."""
    related = defaultdict(list)
    for item in stored:
        for key in ("location", "checksum", "name"):
            related[key, _record(item)[key]].append(item)
    ids: dict[CloudFile, str] = {}
    taken = set(kept)
    for key in ("location", "checksum", "name"):
        for file in (it for it in fresh if it not in ids):
            free = (it for it in related[key, file.source.record()[key]] if it.id not in taken)
            if old := next((it for it in free if _corrects(file, it)), None):
                ids[file] = old.id
                taken.add(old.id)
    replaced, notes = set(ids.values()), []
    taken |= {item.id for item in stored}
    for file in (it for it in fresh if it not in ids):
        ids[file] = next(it for it in _ids(file) if it not in taken)
        taken.add(ids[file])
        notes += [
            f"{file.path.name} had other points when it gave {item.key}, which stays. "
            "If they were wrong, ingest into a new collection."
            for item in related["location", file.source.location]
            if item.id not in replaced and _record(item)["checksum"] != file.source.checksum
        ]
    return ids, notes + _doubled(ids, [item for item in stored if item.id not in replaced])


def _ids(file: CloudFile) -> Iterator[str]:
    yield file.id
    yield from (f"{file.id}_{grids.place(file.source.checksum, [n])[:6]}" for n in count())


def _record(item: Item) -> Json:
    record: Json = item.properties["swath:sources"][0]
    return record


def _corrects(file: CloudFile, item: Item) -> bool:
    """Whether the file behind an item has come again, with other points or other options."""
    record = _record(item)
    dated = "file" not in (file.dating.origin, record["dated_by"])
    if dated and abs(item.datetime - file.dating.start) > timedelta(days=1):
        return False
    if item.properties.get("swath:box") != file.box:
        return False
    if record["checksum"] == file.source.checksum:
        return True
    if record["location"] != file.source.location:
        # Each archive and download is a batch, so two of one run would replace each other forever.
        again = dated and item.datetime == file.dating.start and item.id.startswith(file.id)
        return again and not files.is_scratch(file.path)
    if item.geometry.is_empty or axes.is_local(file.crs):
        return item.geometry.is_empty and axes.is_local(file.crs)
    return any(_share(item.geometry, _ground(file, order)) for order in ([0, 1, 2], [1, 0, 2]))


def _ground(file: CloudFile, order: Sequence[int] = (0, 1, 2)) -> shapely.Geometry:
    """Where some of its points lie, with their axes in this order."""
    with suppress(SwathError):  # which its job reports
        if not axes.is_local(file.crs) and (bounds := file.glimpse()) is not None:
            return footprint(bounds[:, order], file.crs)
    return shapely.Polygon()


def _share(one: shapely.Geometry, other: shapely.Geometry) -> bool:
    return bool((one & other).area > 0.5 * min(one.area, other.area))


def _doubled(ids: Mapping[CloudFile, str], others: Sequence[Item]) -> list[str]:
    """A note on the new clouds that cover the ground of another on its day."""
    if not ids or len(ids) + len(others) < 2:
        return []
    names = [f"{file.path.name} ({name})" for file, name in ids.items()]
    names += [f"{_record(item)['name']} ({item.id})" for item in others]
    days = [file.dating.start.date() for file in ids] + [item.datetime.date() for item in others]
    shapes = threads.each(_ground, list(ids)) + [item.geometry for item in others]
    doubled = {
        names[n]: None
        for one, other in shapely.STRtree(shapes).query(shapes[: len(ids)]).T
        if one < other and days[one] == days[other] and _share(shapes[one], shapes[other])
        for n in (one, other)
    }
    note = (
        f"{len(doubled)} clouds cover another's ground on one date, and all are kept: "
        f"{', '.join([*doubled][:4])}{' and more' * (len(doubled) > 4)}. "
        "If one repeats another, ingest only one into a new collection."
    )
    return [note] * bool(doubled)
