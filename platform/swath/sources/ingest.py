"""The ingest step: from paths to one job per new or changed item."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path

from swath import options, progress
from swath.jobs import Failure, Job, Plan, Planner, SourceError
from swath.sources import band_options, corrections, files, las, raster, scene_writer, scenes
from swath.sources.las import LasFile
from swath.sources.raster import RasterFile
from swath.store import threads
from swath.store.raster import Raster
from swath_catalog.catalog import Catalog
from swath_catalog.errors import SwathError
from swath_catalog.item import EVALUATIONS, MODELS, Item, Key, check_name


def planner(
    catalog: Catalog,
    sources: Iterable[str | os.PathLike[str]],
    collection: str,
    settings: options.Ingest,
) -> Planner:
    """Looks at every file once; the planner then compares them with the catalog of the moment."""
    held = catalog.current(check_name(collection))
    if collection in (MODELS, EVALUATIONS) or any(item.inputs for item in held):
        raise SwathError(f"The collection '{collection}' is for outputs. Ingest into another one.")
    known = {
        record["stamp"]: record["checksum"]
        for item in held
        for record in item.properties["swath:sources"]
    }
    suffixes = files.POINT_SUFFIXES if settings.kind in (None, "points") else set()
    suffixes = suffixes | (set() if settings.kind == "points" else files.RASTER_SUFFIXES)
    paths, failed, passed = files.expand(sources, suffixes)
    with progress.bar("Reading headers", len(paths)) as advance:

        def probe(path: Path) -> RasterFile | LasFile | Failure:
            found = _probe(path, settings, known)
            advance(1)
            return found

        probed = threads.each(probe, paths)
    failed += [found for found in probed if isinstance(found, Failure)]
    clouds = [found for found in probed if isinstance(found, LasFile)]
    configured = band_options.configure([f for f in probed if isinstance(f, RasterFile)], settings)
    failed += configured.failed
    notes = list(configured.notes)
    if passed := passed + configured.passed:
        names = ", ".join(path.name for path in passed[:3]) + (", ..." if passed[3:] else "")
        notes.append(f"Passed over {len(passed)} other file{'s' * (len(passed) > 1)}: {names}")

    def plan(skip: set[str]) -> Plan:
        result = Plan(failed=list(failed), notes=list(notes))
        current = catalog.current(collection)
        rasters = [file for file in configured.files if str(file.path) not in skip]
        _plan_scenes(catalog.root, collection, rasters, current, result)
        points = [file for file in clouds if str(file.path) not in skip]
        _plan_clouds(catalog.root, collection, points, current, result)
        result.failed = [failure for failure in result.failed if failure.source not in skip]
        return result

    return plan


def _probe(
    path: Path, settings: options.Ingest, known: dict[str, str]
) -> RasterFile | LasFile | Failure:
    points = path.suffix.lower() in files.POINT_SUFFIXES
    try:
        if points and settings.kind in ("raster", "labels"):
            raise SwathError("It is a point cloud, which holds its own labels. Leave out --kind.")
        return (las if points or settings.kind == "points" else raster).probe(path, settings, known)
    except SourceError as error:
        return error.failure
    except SwathError as error:
        return Failure(str(path), str(error))
    except OSError as error:
        return Failure(str(path), f"It cannot be read: {error.strerror}. Check the file.")


def _plan_scenes(
    root: Path, collection: str, found: Sequence[RasterFile], current: Sequence[Item], plan: Plan
) -> None:
    stored = [Raster.open(root, item) for item in current if item.kind != "points"] if found else []
    assembled, failed = scenes.assemble(found, stored)
    plan.failed += failed
    plan.notes += corrections.find(assembled, stored)
    for scene in assembled:
        if scene.current and scene.current.item.fingerprint == scene.fingerprint:
            plan.unchanged.append(scene.current.item)
            plan.retire += scene.displaces
        else:
            plan.jobs.append(Job(scene.id, partial(scene_writer.write, root, collection, scene)))


def _plan_clouds(
    root: Path, collection: str, found: Sequence[LasFile], current: Sequence[Item], plan: Plan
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
            plan.failed += [Failure(str(rival.path), message) for rival in rivals.values()]
        elif item and item.fingerprint == file.fingerprint:
            plan.unchanged.append(item)
        else:
            work = partial(las.write, root, Key(collection, claimed), file, item)
            plan.jobs.append(Job(claimed, work))
