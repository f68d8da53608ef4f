"""Checking that the files of current items are all there, and as they were written."""

from __future__ import annotations

import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from swath import progress
from swath.store import assets, threads
from swath.upkeep import folders
from swath_catalog import places
from swath_catalog.catalog import Catalog
from swath_catalog.item import Key
from swath_catalog.places import Place


@dataclass(frozen=True, slots=True)
class Fault:
    item: Key
    path: str  # from the workspace
    problem: str


@dataclass(slots=True)
class Verified:
    items: int = 0
    files: int = 0
    faults: list[Fault] = field(default_factory=list)
    stray: list[str] = field(default_factory=list)  # what no item refers to, which does no harm


def verify(catalog: Catalog, collection: str | None, *, quick: bool) -> Verified:
    catalog.require(collection) if collection else catalog.require_workspace()
    stored, known = folders.stored(catalog.root), folders.known(catalog)
    prefix = f"{assets.FOLDER}/{collection}/" if collection else ""
    current = [name for name, it in known.items() if not it.ended and name.startswith(prefix)]
    stray = [name for name in stored if name not in known and name.startswith(prefix)]
    result = Verified(items=len(current), stray=stray)

    def check(name: str) -> tuple[int, dict[str, str]]:
        found = _check(catalog.root / name, quick)
        advance(1)
        return found

    with (
        progress.bar("Verifying", len(current)) as advance,
        ThreadPoolExecutor(2 * threads.CORES) as pool,
    ):
        checked = dict(zip(current, pool.map(check, current), strict=True))
    if any(problems for _, problems in checked.values()):
        known = folders.known(catalog)  # a version may have been superseded and collected meanwhile
    for name, (count, problems) in checked.items():
        result.files += count
        for file, problem in problems.items():
            if problem == "stray":
                result.stray.append(f"{name}/{file}")
            elif not known[name].ended:
                result.faults.append(Fault(known[name].key, f"{name}/{file}", problem))
    result.stray.sort()
    return result


def _check(folder: Place, quick: bool) -> tuple[int, dict[str, str]]:
    """How many files it should have, and what is wrong with which."""
    try:
        listed = dict(json.loads(content := places.read(folder / assets.MANIFEST) or b""))
    except (ValueError, TypeError):
        return 0, {assets.MANIFEST: "damaged" if content else "missing"}
    found = places.below(folder)
    problems = dict.fromkeys(found.keys() - listed.keys() - {assets.MANIFEST}, "stray")
    for name, (size, checksum) in listed.items():
        try:
            if found[name].size != size or not (
                quick or assets.checksum(folder / name) == checksum
            ):
                problems[name] = "damaged"
        except (KeyError, FileNotFoundError):
            problems[name] = "missing"
    return len(listed), problems
