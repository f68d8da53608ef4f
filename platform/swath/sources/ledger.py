"""Which files an earlier ingest has dealt with, so that the next need not open them again.

It only saves time. An entry holds while the file, the settings and the file's items are as they
were, and a file is read again whenever a new one may bear on it.
"""

from __future__ import annotations

import json
import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

from swath.jobs import Plan, Report
from swath.sources import clouds, files, photos, rasters, vectors
from swath.sources.batch import Batch, Target
from swath.sources.products.parts import Part
from swath.sources.web import Url
from swath.store import assets
from swath_catalog import places
from swath_catalog.catalog import LEDGERS
from swath_catalog.item import Item, fingerprint
from swath_catalog.places import Place

Where = Path | Url
WORTH = 20  # files; fewer are as quickly read again
_READERS = {module.__name__: module for module in (clouds, photos, rasters, vectors)}


class _Entry(NamedTuple):
    stamp: str
    reader: str
    items: dict[str, str]  # id -> fingerprint
    # Of a file that gave no item, the sources that it came with: named alone, it might give one.
    among: str = ""


@dataclass(slots=True)
class Ledger:
    place: Place
    target: Target
    held: dict[str, Item]
    among: str
    entries: dict[str, _Entry]  # by location
    stamps: dict[Where, tuple[str, str]] = field(default_factory=dict)  # location and stamp
    sidecars: files.Sidecars = field(default_factory=files.Sidecars)

    @classmethod
    def open(cls, target: Target, held: Sequence[Item], sources: Sequence[str]) -> Ledger:
        among = files.digest(sorted(str(Path(it).absolute()) for it in sources))
        settings = target.settings
        # The class of a photo depends on which folder is named.
        context = [
            assets.SOFTWARE,
            list(map(repr, target.models)),
            settings.kind == "labels" and among,
        ]
        name = fingerprint("ledger", 1, settings.model_dump(mode="json"), context)
        place = target.catalog.root / f"{LEDGERS}/{target.collection}/{name}.json"
        try:
            entries = {k: _Entry(*row) for k, row in json.loads(places.read(place) or "{}").items()}
        except (ValueError, TypeError, AttributeError):
            entries = {}
        current = {(item.id, item.fingerprint) for item in held}
        valid = {key: it for key, it in entries.items() if current.issuperset(it.items.items())}
        return cls(place, target, {item.id: item for item in held}, among, valid)

    def reader(self, path: Path) -> ModuleType | None:
        """That of a known file."""
        return _READERS.get(entry.reader) if (entry := self._entry(path)) else None

    def known(self, batch: Batch) -> set[Where]:
        """The files that need not be read. One that is new brings in the rest of its group."""
        for part in batch.parts:
            self.stamps.pop(part.where, None)
            self._entry(part.where, part)
        groups = self._groups(batch)
        fresh = {group for where, group in groups.items() if not self._entry(where)}
        known = {where for where, group in groups.items() if group not in fresh}
        if fresh and self.target.settings.bands:  # whether it picks or names shows in the others
            stored = sorted(item.id for item in self.items(known))
            known = self._without(batch, known, stored[-1:])
        return known

    def untouched(self, batch: Batch, known: set[Where], plan: Plan) -> set[Where]:
        """Of the `known` files, those whose items the plan leaves alone."""
        ids = [job.name for job in plan.jobs] + [item.id for item in plan.retire]
        return self._without(batch, known, ids)

    def items(self, known: Iterable[Where]) -> list[Item]:
        entries = filter(None, map(self._entry, known))
        return [self.held[name] for name in dict.fromkeys(n for it in entries for n in it.items)]

    def record(self, batch: Batch, report: Report) -> None:
        """What has become of the files of a batch."""
        made: dict[str, dict[str, str]] = defaultdict(dict)
        for item in report.items:
            for record in item.properties["swath:sources"]:
                made[record["checksum"]][item.id] = item.fingerprint
        failed, before = {it.source for it in report.failed}, dict(self.entries)
        readers = batch.files | dict.fromkeys((part.where for part in batch.parts), rasters)
        tables = {part.where: part.tables for part in batch.parts}
        for where, reader in readers.items():
            if where not in self.stamps or str(where) in failed:
                continue
            (location, stamp), sources = self.stamps[where], batch.sources.get(where, ())
            items = {key: mark for it in sources for key, mark in made[it.checksum].items()}
            covered = _absolute([where, *self._beside(where), *tables.get(where, ())])
            # What is left out while others fail may be waiting for them.
            if (items or not failed) and all(covered >= _absolute(it.parts) for it in sources):
                among = "" if items else self.among
                self.entries[location] = _Entry(stamp, reader.__name__, items, among)
        stored = any(it.items for it in self.entries.values())  # or there may be no workspace
        if stored and self.entries != before and len(self.stamps) >= WORTH:
            places.put(self.place, json.dumps(self.entries).encode())

    def _entry(self, where: Where, part: Part | None = None) -> _Entry | None:
        if where not in self.stamps:
            if isinstance(where, Url):
                location, stamp = where.identity, where.listed
            else:
                try:
                    tables = part.local_tables if part else ()
                    stamp = files.stamp([where, *self._beside(where), *tables])
                except OSError:  # its reader will say so
                    return None
                location = os.fspath(where.absolute())
            if not stamp:
                return None
            said = replace(part, where=Path(), tables=()) if part else None
            self.stamps[where] = files.digest([location]), files.digest([stamp, repr(said)])
        location, stamp = self.stamps[where]
        entry = self.entries.get(location)
        return entry if entry and entry.stamp == stamp and entry.among in ("", self.among) else None

    def _beside(self, where: Where) -> Sequence[Path]:
        return self.sidecars.of(where) if isinstance(where, Path) else ()

    def _groups(self, batch: Batch) -> dict[Where, object]:
        """Files that are judged together: those of a product or of one cloud, and all labels."""
        found: dict[Where, object] = {part.where: part.product for part in batch.parts}
        for where, reader in batch.files.items():
            if reader is vectors or (reader is photos and self.target.settings.kind == "labels"):
                found[where] = reader
            else:
                found[where] = clouds.stem(Path(str(where))) if reader is clouds else where
        return found

    def _without(self, batch: Batch, known: set[Where], ids: Iterable[str]) -> set[Where]:
        if not (touched := self.held.keys() & ids):
            return known
        groups = self._groups(batch)
        entries = ((where, self._entry(where)) for where in known)
        needed = {groups[where] for where, it in entries if it and touched & it.items.keys()}
        return {where for where in known if groups[where] not in needed}


def _absolute(found: Iterable[Where]) -> set[Where]:
    """GDAL names a file's parts so, however the file was named."""
    return {it.absolute() if isinstance(it, Path) else it for it in found}
