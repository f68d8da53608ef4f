"""From files of polygons and points to one job per new or changed file."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, date, datetime, time
from functools import partial

import shapely

from swath.jobs import Failure, Job, Plan
from swath.sources.dates import Dating
from swath.sources.rasters.scenes import validity
from swath.sources.vectors import files, layers, shapes, tables, writer
from swath.sources.vectors.files import VectorFile, probe
from swath.sources.vectors.layers import Label, Layer, Survey
from swath.store import assets, classes, features, grids, threads
from swath.store.bands import Category, colours
from swath.store.labels import Validity
from swath_catalog.errors import SwathError
from swath_catalog.geometry import bounds
from swath_catalog.item import Item, Json, fingerprint
from swath_catalog.places import Place

__all__ = ["plan", "probe"]

# What the catalog shows for a period's open ends.
_EARLIEST, _LATEST = date(1900, 1, 1), date(2099, 12, 31)
_WORLD = (-180, -90, 180, 90)


@dataclass(slots=True)
class _Read:
    """A file, with an item for each of its layers. The items still lack their classes."""

    file: VectorFile
    found: list[tuple[Item, Survey]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def plan(
    root: Place, collection: str, found: Sequence[VectorFile], current: Sequence[Item], result: Plan
) -> None:
    stored = [item for item in current if features.ASSET in item.assets]
    by_request = defaultdict(list)
    for item in stored:
        by_request[item.properties["swath:request"]].append(item)
    kept = {item.id: item for file in found for item in by_request[file.request]}
    new = [file for file in found if not by_request[file.request]]
    outcomes = threads.each(partial(_read, collection), new)
    result.failed += [it for it in outcomes if isinstance(it, Failure)]
    reads = [it for it in outcomes if isinstance(it, _Read)]
    names = found[0].settings.class_names if found else {}
    asked = {code: name for code, name in names.items() if code}  # 0 gets a code from its name
    codes = _codes(reads, current, asked)
    same = {item.fingerprint: item for item in stored}
    for read in reads:
        kept |= {it.id: it for new, _ in read.found if (it := same.get(new.fingerprint))}
    free = {item.id: item for item in stored if item.id not in kept}
    ids = {item.id for item in stored}
    for read in reads:
        drafts, expect = [], {}
        for item, survey in read.found:
            if item.fingerprint in same:
                continue
            earlier = (
                old for test in (_corrects, _updates) for old in free.values() if test(item, old)
            )
            if old := next(earlier, None):
                item, expect[old.key] = replace(item, id=old.id), free.pop(old.id).fingerprint
            while not old and item.id in ids:  # a namesake of the same extent
                item = replace(item, id=f"{item.id}_{item.fingerprint[:4]}")
            ids.add(item.id)
            drafts.append(_classified(item, survey, asked, codes))
            same[item.fingerprint] = item
        if drafts:
            retire = _leftovers(read, free)
            work = partial(writer.write, root, read.file, drafts, expect, retire)
            result.jobs.append(Job(drafts[0][0].id, work))
        if drafts or not read.found:
            result.notes += [f"{read.file.path}: {note}" for note in read.notes]
    result.unchanged += kept.values()


def _read(collection: str, file: VectorFile) -> _Read | Failure:
    try:
        with tables.reading():
            chosen, notes = files.layers_of(file)
            surveys = [(layer, layers.survey(layer)) for layer in chosen]
        read = _Read(file, notes=notes)
        for layer, survey in surveys:
            of = f" of '{layer.table.layer}'" if chosen[1:] else ""
            if not survey.counts:
                notes.append(f"No feature{of} {'in the box ' * bool(layer.region)}is a label.")
                continue
            read.found.append((_item(collection, file, layer, survey), survey))
            if survey.lost:
                notes.append(f"Left out as lines or without a place: {_features(survey.lost)}{of}.")
            if survey.unlabelled:
                notes.append(
                    f"Unlabelled, with class 0 or none: {_features(survey.unlabelled)}{of}."
                )
        if not read.found and not file.settings.bbox:
            raise SwathError(_why_empty(*surveys[0]))
    except SwathError as error:
        return Failure(str(file.path), str(error))
    return read


def _features(count: int) -> str:
    return f"{count} feature{'s' * (count != 1)}"


def _why_empty(layer: Layer, survey: Survey) -> str:
    if survey.unlabelled:
        return f"Its column '{layer.field}' is all 0 or empty. Name another with --label-field."
    if survey.lost:
        return "It has no polygon or point. If it has lines, buffer them into polygons first."
    return "It has no features. Check the file."


def _item(collection: str, file: VectorFile, layer: Layer, survey: Survey) -> Item:
    own_dates = survey.validities != {layer.default}
    dating = _span(survey.validities) if own_dates else layer.dating
    kind = "per feature" if own_dates else validity(dating)
    outline = shapes.outline(survey.points)
    days = f"{dating.start:%Y%m%d}" + (f"-{dating.end:%Y%m%d}" if dating.end else "")
    when = {"always": "", "year": f"_{dating.start:%Y}"}.get(kind, f"_{days}")
    source = file.source.record() | dating.record()
    # Two files of one extent may well be different labels, so the name is part of the id.
    place = grids.place(ascii([source["name"], layer.table.layer]), bounds(outline))
    names = file.settings.class_names
    default = str(layer.default) if layer.default in survey.validities else None
    box = layer.region and [layer.region.box, layer.region.crs]
    parameters = [layer.table.layer, layer.crs, layer.field, layer.when, default, box, names]
    return Item(
        collection=collection,
        id=f"labels{when}_{place}",
        kind="labels",
        fingerprint=fingerprint("ingest-vectors", files.VERSION, parameters, source["checksum"]),
        geometry=outline,
        datetime=dating.start,
        end_datetime=dating.end,
        properties={
            **grids.crs_fields(layer.crs),
            **assets.SOFTWARE,
            "swath:layer": layer.table.layer,
            "swath:label_field": layer.field,
            "swath:within": layer.region and list(layer.region.footprint.bounds),
            "swath:features": survey.counts.total() + survey.unlabelled,
            "swath:geometry_types": sorted(survey.types),
            "swath:validity": kind,
            "swath:dated_by": dating.origin,
            "swath:sources": [source],
            "swath:request": file.request,
        },
    )


def _span(validities: set[Validity]) -> Dating:
    first = min(date(it.year, 1, 1) if it.year else it.first or _EARLIEST for it in validities)
    last = max(date(it.year, 12, 31) if it.year else it.last or _LATEST for it in validities)
    first, last = (min(max(day, _EARLIEST), _LATEST) for day in (first, last))
    start, end = datetime.combine(first, time.min, UTC), datetime.combine(last, time.max, UTC)
    return Dating(start, "features", end=end)


def _corrects(new: Item, old: Item) -> bool:
    return _same_file(new, old) and new.properties["swath:layer"] == old.properties["swath:layer"]


def _updates(new: Item, old: Item) -> bool:
    """Whether a layer is a later delivery of another: the same in name, extent and true dates."""
    now, before = (
        (_source(it)["name"], it.properties["swath:layer"], it.geometry.bounds, _period(it))
        for it in (new, old)
    )
    return now == before and _period(new) is not None


def _same_file(new: Item, old: Item) -> bool:
    """Whether both are read from one path, and not for another box or season."""
    if _source(new)["location"] != _source(old)["location"]:
        return False
    one, other = (shapely.box(*it.properties["swath:within"] or _WORLD) for it in (new, old))
    if not (one.covers(other) or other.covers(one)):
        return False
    now, before = _period(new), _period(old)
    if before is None or now == before:
        return True
    another = new.properties["swath:label_field"] != old.properties["swath:label_field"]
    if another and "option" in (_source(new)["dated_by"], _source(old)["dated_by"]):
        return False
    if now is None:
        return True
    recast = grids.crs_from(new.properties) != grids.crs_from(old.properties)
    overlap = max(now[0], before[0]) <= min(now[1], before[1])
    return overlap and (recast or new.geometry.intersects(old.geometry))


def _source(item: Item) -> Json:
    return item.properties["swath:sources"][0]


def _period(item: Item) -> tuple[date, date] | None:
    """None for labels that have only their file's date."""
    days = item.datetime.date(), (item.end_datetime or item.datetime).date()
    return None if _source(item)["dated_by"] == "file" else days


def _leftovers(read: _Read, free: dict[str, Item]) -> list[Item]:
    """Layers that the file had before, and boxes within its new one. Takes them out of `free`."""
    gone = []
    for old in list(free.values()):
        before = _source(old)
        if before["location"] != read.file.source.location:
            continue
        changed = before["checksum"] != read.file.source.checksum
        if any(
            _same_file(new, old)
            if changed
            else _corrects(new, old) and _period(new) == _period(old)
            for new, _ in read.found
        ):
            gone.append(free.pop(old.id))
        else:
            read.notes.append(f"It is also stored for another place or time, as {old.key}.")
    return gone


def _codes(
    reads: Sequence[_Read], current: Sequence[Item], asked: Mapping[int, str]
) -> dict[Label, int]:
    """A code for each name: the one asked for, the one it has here, or one made from it."""
    rows = [row for item in current for row in item.properties.get("swath:class_stats", ())]
    codes: dict[Label, int] = {classes.name_key(row["name"]): row["class"] for row in rows}
    codes = {name: code for name, code in codes.items() if code not in asked}
    codes |= {classes.name_key(name): code for code, name in asked.items()}
    labels = {label for read in reads for _, survey in read.found for label in survey.counts}
    taken = {*codes.values(), *(label for label in labels if isinstance(label, int))}
    for name in sorted(label for label in labels if isinstance(label, str) and label not in codes):
        codes[name] = classes.code_for(name, taken)
        taken.add(codes[name])
    return codes


def _classified(
    item: Item, survey: Survey, asked: Mapping[int, str], codes: Mapping[Label, int]
) -> writer.Draft:
    code_of = {it: it if isinstance(it, int) else codes[it] for it in survey.counts}
    names, measured = {}, dict.fromkeys(sorted(code_of.values()), (0, 0.0))
    for label, code in code_of.items():
        spellings = survey.names[label]
        agreed = len(set(map(classes.name_key, spellings))) == 1
        names[code] = asked.get(code) or (min(spellings) if agreed else str(code))
        count, hectares = measured[code]
        measured[code] = count + survey.counts[label], hectares + survey.hectares[label]
    listed = {
        code: Category(code, names[code], colour)
        for code, colour in zip(measured, colours(list(measured)), strict=True)
    }
    item.properties["swath:class_stats"] = classes.class_stats(list(listed.values()), measured)
    return item, {label: listed[code] for label, code in code_of.items()}
