"""From point-cloud files to one job per new or changed item."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from swath.jobs import Failure, Job, Plan
from swath.sources.clouds import las
from swath.sources.clouds.las import LasFile, probe
from swath_catalog.item import Item, Key

__all__ = ["plan", "probe"]


def plan(
    root: Path, collection: str, found: Sequence[LasFile], current: Sequence[Item], result: Plan
) -> None:
    stored = {item.id: item for item in current if item.kind == "points"}
    by_location = defaultdict(list)
    for cloud in stored.values():
        by_location[cloud.properties["swath:sources"][0]["location"]].append(cloud)
    claims: dict[str, dict[str, LasFile]] = defaultdict(dict)  # id -> fingerprint -> file
    for file in found:
        corrected = (item.id for item in by_location[file.source.location] if file.corrects(item))
        claimed = file.id if file.id in stored else next(corrected, file.id)
        claims[claimed].setdefault(file.fingerprint, file)
    for claimed, rivals in claims.items():
        file, *others = rivals.values()
        item = stored.get(claimed)
        if others:
            names = " and ".join(str(rival.path) for rival in rivals.values())
            message = f"{names} have one extent and date. Leave one out, or use two collections."
            result.failed += [Failure(str(rival.path), message) for rival in rivals.values()]
        elif item and item.fingerprint == file.fingerprint:
            result.unchanged.append(item)
        else:
            work = partial(las.write, root, Key(collection, claimed), file, item)
            result.jobs.append(Job(claimed, work))
