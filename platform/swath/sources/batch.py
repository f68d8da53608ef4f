"""Sources that are planned together: each is given to its reader, and looked at once."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from importlib import import_module
from pathlib import Path
from tempfile import mkdtemp
from types import ModuleType
from typing import TYPE_CHECKING, Any, TypeVar

from swath import options, progress
from swath.jobs import Failure, Plan, Planner, SourceError
from swath.sources import clouds, files, photos, rasters, vectors, web
from swath.sources.files import Source
from swath.sources.products import parts
from swath.sources.products.parts import Part
from swath.sources.rasters import band_names
from swath.sources.web import Remote, Url
from swath.store import assets, threads
from swath_catalog.catalog import Catalog
from swath_catalog.errors import SwathError, TransientError

if TYPE_CHECKING:
    from odc.geo.geobox import GeoBox

T = TypeVar("T")
_Task = tuple[Path | Url, ModuleType, Part | None]


@dataclass(frozen=True, slots=True)
class Target:
    """Where an ingest goes, and how."""

    catalog: Catalog
    collection: str
    settings: options.Ingest
    known: dict[str, str]  # stamp -> checksum, of the sources that are stored
    models: Sequence[GeoBox]  # the grids of --like


@dataclass(slots=True)
class Batch:
    files: dict[Path | Url, ModuleType] = field(default_factory=dict)  # with their readers
    parts: list[Part] = field(default_factory=list)  # of products and STAC items
    failed: list[Failure] = field(default_factory=list)
    passed: list[Path] = field(default_factory=list)
    incidental: set[Path] = field(default_factory=set)  # found in a folder beside other kinds
    sources: dict[Path | Url, list[Source]] = field(default_factory=dict)  # once looked at

    def __bool__(self) -> bool:
        return bool(self.files or self.parts or self.failed or self.passed)

    def without(self, known: Container[Path | Url]) -> Batch:
        others = {where: reader for where, reader in self.files.items() if where not in known}
        return replace(self, files=others, parts=[p for p in self.parts if p.where not in known])

    def leave_out(self, paths: set[Path]) -> None:
        taken = {path.resolve() for path in paths}
        self.files = {
            where: reader
            for where, reader in self.files.items()
            if isinstance(where, Url) or where.resolve() not in taken
        }
        self.parts = [part for part in self.parts if Path(str(part.where)).resolve() not in taken]

    @contextmanager
    def planning(self, target: Target) -> Iterator[Planner]:
        """The planner compares the files with the catalog of the moment."""
        with ExitStack() as stack:
            if self.parts or rasters in self.files.values():
                from swath.sources.rasters import gdal

                stack.enter_context(gdal.small_cache())
            yield self._planner(target, stack.enter_context(files.scratch("")))

    def _planner(self, target: Target, scratch: Path) -> Planner:
        failed, passed, notes = list(self.failed), list(self.passed), list[str]()
        found: dict[ModuleType, list[Any]] = {}
        tasks: list[_Task] = [
            *((where, reader, None) for where, reader in self.files.items()),
            *((part.where, rasters, part) for part in _chosen(self.parts, target, failed, notes)),
        ]
        outside, pictures = [], []
        readers = {reader for _, reader, _ in tasks}
        settings = {reader: _meant_for(reader, readers, target.settings) for reader in readers}
        for (where, reader, _), result in zip(
            tasks, _probe_all(tasks, settings, target.known, scratch), strict=True
        ):
            if not isinstance(result, Failure):
                self.sources[where] = [it.source for it in result]
            if isinstance(result, Failure):
                failed.append(result)
            elif not result:
                outside.append(where)
            elif reader is photos and where in self.incidental and not result[0].from_camera:
                pictures.append(where.name)  # a preview or a logo
            else:
                found.setdefault(reader, []).extend(result)
        if rasters in found:
            ready = _module(rasters).prepare(found[rasters], settings[rasters], target.models)
            found[rasters] = ready.files
            failed, passed, notes = (
                failed + ready.failed,
                passed + ready.passed,
                notes + ready.notes,
            )
        if target.settings.pdal and found and clouds not in found:
            notes.append("--pdal applies to point clouds, and these files hold none.")
        if target.settings.datetime and rasters in found and {photos, clouds} & found.keys():
            notes.append(
                "--datetime dates the photos and clouds too. To keep their own dates, ingest them "
                "again with --kind and without it."
            )
        notes += _counted(
            pictures,
            "Passed over {} picture{} that no camera signed (--kind photos takes them): {}",
        )
        notes += _counted([path.name for path in passed], "Passed over {} other file{}: {}")
        notes += _counted(
            [where.name for where in outside], "Left out {} file{} outside the selection: {}"
        )

        def plan(skip: set[str]) -> Plan:
            result = Plan(failed=list(dict.fromkeys(failed)), notes=list(notes))
            current = target.catalog.current(target.collection) if found else []
            # A product goes in whole or not at all: without its mask, it would pass for clear.
            lost = skip | {failure.source for failure in failed}
            broken = {part.product for where, _, part in tasks if part and str(where) in lost}
            lost |= {str(where) for where, _, part in tasks if part and part.product in broken}
            for reader, every in found.items():
                usable = [it for it in every if it.source.label not in lost]
                _module(reader).plan(
                    target.catalog.root, target.collection, usable, current, result
                )
            result.failed = [it for it in dict.fromkeys(result.failed) if it.source not in skip]
            if any(
                isinstance(where, Path) and files.is_scratch(where) for where, _, _ in tasks
            ) or any(scratch.iterdir()):
                result.jobs = [replace(job, here=True) for job in result.jobs]
            return result

        return plan


def attempt(label: object, work: Callable[[], T]) -> T | Failure:
    try:
        return work()
    except SourceError as error:
        return error.failure
    except SwathError as error:
        return Failure(str(label), str(error), isinstance(error, TransientError))
    except OSError as error:
        return Failure(str(label), f"It cannot be read: {error.strerror or error}. Check the file.")


def _module(reader: ModuleType) -> Any:
    return import_module(f"{reader.__name__}.ingest")


def _meant_for(
    reader: ModuleType, every: set[ModuleType], settings: options.Ingest
) -> options.Ingest:
    """In a mixed batch, the options for classes go to the kind that is likeliest to have any."""
    first = next((it for it in (vectors, clouds) if it in every), reader)
    if reader is first or settings.kind == "labels":
        return settings
    return settings.model_copy(update={"label_field": None, "class_names": {}})


def _chosen(
    every: Sequence[Part], target: Target, failed: list[Failure], notes: list[str]
) -> list[Part]:
    asked = [band_names.word(name) for name in target.settings.bands or ()]
    layouts = [band for part in every for band in part.bands]
    missing = [name for name in asked if not any(band.answers(name) for band in layouts)]
    if every and missing and not any(part.vague for part in every):
        names = ", ".join(dict.fromkeys(band.name for band in layouts))
        message = f"It has the bands {names}, and --bands asks for {missing[0]}. Pick from those."
        failed.append(Failure(every[0].product.origin, message))
        return []
    chosen = parts.choose(every, asked)
    used = {(part.product.origin, part.product.dating) for part in chosen}
    idle = {p.product.id: None for p in every if (p.product.origin, p.product.dating) not in used}
    notes += _counted(list(idle), "Passed over {} product{} with none of the bands: {}")
    return chosen


def _probe_all(
    tasks: Sequence[_Task],
    settings: Mapping[ModuleType, options.Ingest],
    known: Mapping[str, str],
    scratch: Path,
) -> list[list[Any] | Failure]:
    for reader in settings:
        _module(reader)  # here, as threads that import at once can deadlock

    def probe(task: _Task) -> list[Any] | Failure:
        found = attempt(task[0], partial(_probe, task, settings[task[1]], known, scratch))
        advance(1)
        return found

    with progress.bar("Reading headers", len(tasks)) as advance:
        if not any(isinstance(where, Url) for where, _, _ in tasks):
            return threads.each(probe, tasks)
        with ThreadPoolExecutor(web.CONNECTIONS) as pool:
            return list(pool.map(probe, tasks))


def _probe(
    task: _Task, settings: options.Ingest, known: Mapping[str, str], scratch: Path
) -> list[Any]:
    where, reader, part = task
    if reader is not rasters:
        return [_module(reader).probe(where, settings, known)]

    def local(place: Path | Url) -> Path:
        return place if isinstance(place, Path) else web.download(place, Path(mkdtemp(dir=scratch)))

    origin = Remote.find(where) if isinstance(where, Url) else where
    try:
        if isinstance(origin, Remote) and not origin.ranged:
            origin = replace(origin, copy=(copy := local(where)), checksum=assets.checksum(copy))
        part = part and replace(part, tables=tuple(map(local, part.tables)))
        return _module(rasters).probe(origin, settings, known, part)
    except SourceError as error:  # which may be of a table, or of the downloaded copy
        own = error.failure.source == str(where) or files.is_scratch(Path(error.failure.source))
        message = error.failure.message if own else str(error)
        raise SourceError(where, message, error.failure.transient) from None


def _counted(names: Sequence[str], text: str) -> list[str]:
    some = ", ".join(names[:3]) + (", ..." if names[3:] else "")
    return [text.format(len(names), "s" * (len(names) > 1), some)] if names else []
