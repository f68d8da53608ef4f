"""Deleting superseded and orphaned files."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from pathlib import Path

from swath import progress
from swath.store import assets, checkpoints, leases
from swath.upkeep import folders
from swath_catalog import commit, places
from swath_catalog.catalog import LEDGERS, Catalog
from swath_catalog.places import Place

_OWN = re.compile(r".*\.[0-9a-f]{8}")  # anything else among the assets is not Swath's to delete


@dataclass(frozen=True, slots=True)
class Garbage:
    path: str  # from the workspace
    reason: str  # superseded, orphaned or old
    size: int  # bytes


@dataclass(slots=True)
class Collected:
    removed: list[Garbage] = field(default_factory=list)

    @property
    def size(self) -> int:
        return sum(it.size for it in self.removed)


def collect(catalog: Catalog, keep: timedelta, *, dry: bool) -> Collected:
    """The leases are read first, so a step has either committed by then or has one."""
    catalog.require_workspace()
    root, result = catalog.root, Collected()
    with leases.held(root) as lease:
        now, oldest = lease.times(clear=not dry)
        # Commits go by their machine's clock, and files by the storage's.
        ended = datetime.now(UTC) - max(keep, timedelta(seconds=now - oldest))
        stored, known = folders.stored(root), folders.known(catalog)
        if stored and not known:  # a lost catalog must not take the data with it
            stored = {}
        with progress.bar("Collecting", len(stored)) as advance:
            for name, files in sorted(stored.items()):
                if version := known.get(name):
                    due = version.ended and version.ended < ended and not version.read
                else:
                    due = (
                        _OWN.fullmatch(name) and max(it.modified for it in files.values()) < oldest
                    )
                if due:
                    reason = "superseded" if version else "orphaned"
                    result.removed.append(
                        Garbage(name, reason, sum(s.size for s in files.values()))
                    )
                    if not dry:
                        _delete(root, name, list(files))
                advance(1)
        for folder in (checkpoints.FOLDER, LEDGERS):
            found, before = places.below(root / folder), min(oldest, now - keep.total_seconds())
            old = {name: it.size for name, it in sorted(found.items()) if it.modified < before}
            result.removed += [Garbage(f"{folder}/{n}", "old", size) for n, size in old.items()]
            if not dry:
                places.remove(root / folder, old)
        if not dry:
            commit.compact(root)
    return result


def _delete(root: Place, folder: str, names: list[str]) -> None:
    """The manifest goes last: by it, a reader can tell a deleted shard from a blank one."""
    rest = [f"{folder}/{name}" for name in names if name != assets.MANIFEST]
    for some in (rest, [f"{folder}/{assets.MANIFEST}"]):
        places.remove(root, some)
    if isinstance(root, Path):
        assets.remove_folder(root / folder)  # with any empty ones in it
