"""The ingest step: from paths to one job per new or changed item."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

from swath import options, progress
from swath.jobs import Failure, Job, Plan, Planner, SourceError
from swath.sources import clouds, files, photos, rasters, vectors
from swath.sources.rasters import band_options, corrections, scene_writer, scenes
from swath.sources.rasters import file as raster
from swath.sources.rasters.file import RasterFile
from swath.store import threads
from swath.store.raster import Raster
from swath_catalog.catalog import Catalog
from swath_catalog.errors import SwathError
from swath_catalog.item import EVALUATIONS, MODELS, Item, check_name

_READERS = {
    None: (vectors, clouds, photos, rasters),
    "labels": (vectors, rasters),
    "points": (clouds,),
    "photos": (photos,),
    "raster": (rasters,),
}


@contextmanager
def planner(
    catalog: Catalog,
    sources: Iterable[str | os.PathLike[str]],
    collection: str,
    settings: options.Ingest,
) -> Iterator[Planner]:
    """Looks at every file once; the planner then compares them with the catalog of the moment."""
    held = catalog.current(check_name(collection))
    if collection in (MODELS, EVALUATIONS) or any(item.inputs for item in held):
        raise SwathError(f"The collection '{collection}' is for outputs. Ingest into another one.")
    known = {
        record["stamp"]: record["checksum"]
        for item in held
        for record in item.properties["swath:sources"]
    }
    readers = _READERS[settings.kind]

    def reader_of(path: Path) -> ModuleType | None:
        return next((it for it in readers if it.recognises(path, settings)), None)

    paths, failed, passed = files.expand(sources, lambda path: bool(reader_of(path)))
    with progress.bar("Reading headers", len(paths)) as advance:

        def probe(path: Path) -> tuple[ModuleType, Any]:
            reader = reader_of(path) or readers[-1]
            module = raster if reader is rasters else import_module(f"{reader.__name__}.ingest")
            found = _probe(module, path, settings, known)
            advance(1)
            return module, found

        probed = threads.each(probe, paths)
    failed += [found for _, found in probed if isinstance(found, Failure)]
    others = [(m, f) for m, f in probed if not isinstance(f, Failure | RasterFile)]
    configured = band_options.configure(
        [f for _, f in probed if isinstance(f, RasterFile)], settings
    )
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
        for module in dict.fromkeys(module for module, _ in others):
            found = [f for m, f in others if m is module and str(f.path) not in skip]
            module.plan(catalog.root, collection, found, current, result)
        result.failed = [failure for failure in result.failed if failure.source not in skip]
        return result

    yield plan


def _probe(module: ModuleType, path: Path, settings: options.Ingest, known: dict[str, str]) -> Any:
    try:
        return module.probe(path, settings, known)
    except SourceError as error:
        return error.failure
    except SwathError as error:
        return Failure(str(path), str(error))
    except OSError as error:
        return Failure(str(path), f"It cannot be read: {error.strerror}. Check the file.")


def _plan_scenes(
    root: Path, collection: str, found: Sequence[RasterFile], current: Sequence[Item], plan: Plan
) -> None:
    stored = (
        [Raster.open(root, item) for item in current if "swath:family" in item.properties]
        if found
        else []
    )
    assembled, failed = scenes.assemble(found, stored)
    plan.failed += failed
    plan.notes += corrections.find(assembled, stored)
    for scene in assembled:
        if scene.current and scene.current.item.fingerprint == scene.fingerprint:
            plan.unchanged.append(scene.current.item)
            plan.retire += scene.displaces
        else:
            plan.jobs.append(Job(scene.id, partial(scene_writer.write, root, collection, scene)))
