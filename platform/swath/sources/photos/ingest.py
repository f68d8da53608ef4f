"""From photo files to one job per new or changed item."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Container, Sequence
from dataclasses import replace
from functools import partial
from itertools import count

from swath.jobs import Failure, Job, Plan, SourceError
from swath.sources.dates import Dating
from swath.sources.photos import folders, pixels
from swath.sources.photos.file import PhotoFile, probe, write
from swath.sources.photos.folders import Label
from swath.store import photos
from swath.store.classes import class_key
from swath_catalog.item import Item, Json, Key
from swath_catalog.places import Place

__all__ = ["plan", "probe"]

_SAME_PLACE = 1e-5  # degrees, about a metre: editors round what they write back


def plan(
    root: Place, collection: str, found: Sequence[PhotoFile], current: Sequence[Item], result: Plan
) -> None:
    result.notes += _notes(found)
    if found and found[0].labelled:
        found = _labelled(found, current, result)
    by_content: dict[str, list[PhotoFile]] = defaultdict(list)
    # Of several copies the first gives the title: `a.jpg` rather than `a (1).jpg`.
    for file in sorted(found, key=lambda it: (it.dating.origin == "file", len(it.path.name))):
        if file.wanted:
            by_content[file.source.checksum].append(file)
    stored = {_record(item)["checksum"]: item for item in current if item.kind == "photo"}
    vacated = defaultdict(list)  # location -> the items from there that the batch has no copy of
    for old in sorted(stored.values(), key=lambda item: item.committed or 0, reverse=True):
        for record in old.properties["swath:sources"]:
            if record["checksum"] not in by_content:
                vacated[record["location"]].append(old)
    taken = {item.id for item in current}
    superseded = set()
    for checksum, copies in by_content.items():
        item = stored.get(checksum)
        if item and item.properties["swath:dated_by"] == "name":
            copies = [_dated_as(item, file) for file in copies]
        if not (copies := _agreed(copies, item, result)):
            continue
        if item and item.fingerprint == copies[0].fingerprint:
            result.unchanged.append(item)
            continue
        if not item:
            earlier = [(f, old) for f in copies for old in vacated.get(f.source.location, ())]
            # An item from that very second is the surest match; after it comes the latest.
            earlier.sort(key=lambda pair: pair[0].shot.taken != _record(pair[1])["taken"])
            edited = (old for f, old in earlier if old not in superseded and _edits(root, f, old))
            superseded.add(item := next(edited, None))
        taken.add(name := item.id if item else _new_id(copies[0], taken))
        work = partial(write, root, Key(collection, name), copies, item)
        result.jobs.append(Job(name, work, exclusive=copies[0].picture.large))


def _labelled(found: Sequence[PhotoFile], current: Sequence[Item], result: Plan) -> list[PhotoFile]:
    known = {class_key(name) for item in current if (name := item.properties.get("swath:label"))}
    parent, labels = folders.labels([file.path for file in found], known)
    # One folder alone is more likely a mistake than a class, unless the class is there already.
    lone, *others = set(filter(None, labels)) or [None]
    if lone and not (others or lone.subset or class_key(lone.name) in known):
        result.failed.append(
            Failure(
                str(found[0].path.parent),
                f"Labelled photos need a subfolder for each class, and '{parent}' has only "
                f"'{lone.name}'. Name the folder that holds the class folders, or leave out "
                "--kind labels.",
            )
        )
        return []
    pairs = list(zip(found, labels, strict=True))
    message = "It lies in no class folder. Move it into one."
    result.failed += [Failure(file.source.label, message) for file, label in pairs if not label]
    counts = sorted(Counter(label.name for label in labels if label).items())
    listed = ", ".join(f"{name} ({count})" for name, count in counts[:30])
    if counts:
        more = " and more" * bool(counts[30:])
        result.notes.append(f"Classes, by the folders in '{parent}': {listed}{more}.")
    return [replace(file, label=label) for file, label in pairs if label]


def _agreed(copies: list[PhotoFile], item: Item | None, result: Plan) -> list[PhotoFile]:
    """Copies of one photo with one label, or none of them if their classes differ."""
    if not (labels := {file.label for file in copies if file.label}):
        if not item or "swath:label" not in item.properties:
            return copies
        labels = {Label(item.properties["swath:label"], item.properties.get("swath:subset"))}
    if len({class_key(label.name) for label in labels}) > 1:
        names = " and ".join(sorted({label.name for label in labels}))
        message = f"The same photo is in the classes {names}. Keep it in one."
        result.failed += [Failure(file.source.label, message) for file in copies]
        return []
    # What is also for the test is never trained on.
    label = min(labels, key=lambda it: (it.subset != "test", it.subset != "val", it.name))
    return [replace(file, label=label) for file in copies]


def _record(item: Item) -> Json:
    return item.properties["swath:sources"][0]


def _dated_as(item: Item, file: PhotoFile) -> PhotoFile:
    """A copy under another name does not take away the date that the first name gave."""
    if file.dating.origin not in ("name", "file"):
        return file
    return replace(file, dating=Dating.from_record(_record(item)))


def _edits(root: Place, file: PhotoFile, item: Item) -> bool:
    """Whether a changed file is still the item's photo, and not a new one under a reused name."""
    before, now = _record(item)["taken"], file.shot.taken
    if before and before == now:
        return True
    if file.shot.position and not item.geometry.is_empty:
        lon, lat = file.shot.position
        if max(abs(lon - item.geometry.x), abs(lat - item.geometry.y)) > _SAME_PLACE:
            return not (before or now) and _same_pixels(root, file, item)
    return not (before and now) or _same_pixels(root, file, item)


def _same_pixels(root: Place, file: PhotoFile, item: Item) -> bool:
    try:
        with pixels.decoding(file.picture) as (layout, strips):
            return photos.holds(root, item, layout, strips)
    except SourceError:  # its job will say so
        return False


def _new_id(file: PhotoFile, taken: Container[str]) -> str:
    # The day a file was written says nothing of what it shows, so it stays out of the id.
    day = "" if file.dating.origin == "file" else f"_{file.dating.start:%Y%m%d}"
    stem = f"photo{day}_{file.source.checksum[-12:]}"
    # An edited photo keeps its id, and its original may yet turn up.
    names = (f"{stem}_{number}" if number > 1 else stem for number in count(1))
    return next(name for name in names if name not in taken)


def _notes(found: Sequence[PhotoFile]) -> list[str]:
    notes = []
    if left := [file for file in found if not file.wanted]:
        unplaced = sum(not file.shot.position for file in left)
        notes.append(
            f"Left out {len(left)} of {len(found)} photos: {len(left) - unplaced} outside --bbox, "
            f"{unplaced} with no GPS fix."
        )
    if unused := sorted({name for file in found for name in file.unused}):
        names = ", ".join(f"--{name.replace('_', '-')}" for name in unused)
        notes.append(f"Photos are stored as they are, without {names}.")
    return notes
