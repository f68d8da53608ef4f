"""The ingest step: from paths and URLs to batches, each of which is planned and committed."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import filterfalse, islice
from pathlib import Path

from swath import options
from swath.jobs import BatchError, Failure, Plan, Planner, Report
from swath.sources import archives, files, rasters, sorting, web
from swath.sources.batch import Batch, Target, attempt
from swath.sources.products import recognition
from swath.sources.stac import api, assets, documents, index
from swath.sources.stac.documents import Document
from swath.sources.stac.entries import Entry
from swath.sources.web import Remote, Url
from swath.store.assets import SOFTWARE
from swath.store.raster import KINDS, open_all
from swath_catalog.catalog import Catalog
from swath_catalog.commit import Change
from swath_catalog.errors import SwathError
from swath_catalog.item import EVALUATIONS, MODELS, Item, Json, check_name, fingerprint
from swath_catalog.times import Period

_WINDOWED = (".tif", ".tiff", ".jp2")  # read from a server in parts; the rest is downloaded
_SCENES = 50  # STAC items to a batch, so that commits begin early and signatures stay fresh
_INDEXED = 20_000
_BUNDLE = "swath:bundle"


def run(
    catalog: Catalog,
    sources: Iterable[str | os.PathLike[str]],
    collection: str,
    settings: options.Ingest,
    execute: Callable[[Planner], Report],
) -> Report:
    held = catalog.current(check_name(collection))
    if collection in (MODELS, EVALUATIONS) or any(item.inputs for item in held):
        raise SwathError(f"The collection '{collection}' is for outputs. Ingest into another one.")
    known = {r["stamp"]: r["checksum"] for item in held for r in item.properties["swath:sources"]}
    models = [it.grid for it in open_all(catalog, settings.like, *KINDS)] if settings.like else []
    ingest = _Ingest(Target(catalog, collection, settings, known, models), held, execute)
    texts = list(dict.fromkeys(map(str, sources)))
    ingest.take(list(filterfalse(web.is_url, texts)), map(Url, filter(web.is_url, texts)))
    ingest.report.notes = list(dict.fromkeys(ingest.report.notes))
    if ingest.report.failed:
        raise BatchError(ingest.report)
    return ingest.report


@dataclass(frozen=True, slots=True)
class _Ingest:
    target: Target
    held: Sequence[Item]
    execute: Callable[[Planner], Report]
    report: Report = field(default_factory=Report)

    @property
    def settings(self) -> options.Ingest:
        return self.target.settings

    def take(
        self,
        paths: Sequence[str],
        urls: Iterable[Url] = (),
        mark: str | None = None,
        insist: bool = True,
    ) -> None:
        """Loose files are one batch. Archives and downloads follow singly, to spare the disk."""
        found = sorting.sort(paths, self.settings, insist=insist)
        downloads = []
        for url in urls:
            if url.suffix.lower() in _WINDOWED and rasters in sorting.readers(self.settings):
                if part := self.settings.kind != "labels" and recognition.describe(url):
                    found.batch.parts.append(part)
                else:
                    found.batch.files[url] = rasters
            else:
                downloads.append(url)
        if found.documents:
            used = self._stac(
                Document(path, path, named) for path, named in found.documents.items()
            )
            found.batch.leave_out(used)
        self._commit(found.batch, None if found.documents else mark)
        for path, named in found.archives.items():
            self._try(path, partial(self._archive, path, named))
        for url in downloads:
            self._try(url, partial(self._download, url))

    def _try(self, label: object, work: Callable[[], None]) -> None:
        if failure := attempt(label, work):
            self.report.failed.append(failure)

    def _archive(self, path: Path, named: bool) -> None:
        if not self._stored(mark := self._mark(files.stamp([path]))):
            with files.scratch(str(path.absolute())) as folder:
                self._inside(archives.unpack(path, folder), str(path), mark, named)

    def _download(self, url: Url) -> None:
        if api.is_search(url):
            self._stac([Document(None, url, True)])
            return
        remote = Remote.find(url) if url.suffix else None
        mark = self._mark(remote.stamp) if remote and remote.certain else None
        if self._stored(mark):
            return
        with files.scratch(url.identity) as folder:
            path = self._part_of(remote, folder) or web.download(url, folder)
            if documents.recognises(path):
                self._stac([Document(path, url, True)])
            elif archives.is_archive(path):
                unpacked = attempt(url, partial(archives.unpack, path, folder))
                if isinstance(unpacked, Failure):
                    self.report.failed.append(unpacked)
                else:
                    self._inside(unpacked, str(url), mark)
            else:
                self._inside(path, str(url), mark)

    def _part_of(self, remote: Remote | None, folder: Path) -> Path | None:
        if not (
            remote and remote.ranged and self.settings.bbox and remote.url.suffix.lower() == ".laz"
        ):
            return None
        from swath.sources.clouds import remote_copc

        return remote_copc.fetch(remote, folder, self.settings)

    def _inside(self, path: Path, origin: str, mark: str | None, insist: bool = True) -> None:
        """Take what is in a scratch folder, and speak of it by where it came from."""
        inner = replace(self, report=Report())
        inner.take([str(path)], mark=mark, insist=insist)
        inner.report.failed = [
            Failure(*(text.replace(str(path), origin) for text in (it.source, it.message)))
            for it in inner.report.failed
        ]
        inner.report.notes = [note.replace(str(path), origin) for note in inner.report.notes]
        self.report.add(inner.report)

    def _mark(self, stamp: str) -> str | None:
        """Stands for a bundle and all that decides what it gives, unless other files do too."""
        if self.settings.like or self.settings.pdal:
            return None
        return fingerprint("bundle", 1, [self.settings.model_dump(mode="json"), SOFTWARE], stamp)

    def _stored(self, mark: str | None) -> bool:
        """Whether every item of an archive or download is current, so that it can stay shut."""
        items = [it for it in self.held if mark and it.properties.get(_BUNDLE, [""])[0] == mark]
        if whole := bool(items) and len(items) == items[0].properties[_BUNDLE][1]:
            self.report.add(Report(unchanged=items))
        return whole

    def _commit(self, batch: Batch, mark: str | None = None) -> None:
        if batch.files or batch.parts or batch.failed or batch.passed:
            with batch.planning(self.target) as planner:
                self._run(partial(_marked, planner, mark))

    def _run(self, planner: Planner) -> None:
        try:
            self.report.add(self.execute(planner))
        except BatchError as error:
            self.report.add(error.report)

    def _stac(self, sources: Iterable[Document]) -> set[Path]:
        """Gives the local files that the items point at."""
        entries = documents.selected(sources, self.target.collection, self.settings, self.report)
        size = _INDEXED if self.settings.index_only else _SCENES
        used: set[Path] = set()
        while some := list(islice(entries, size)):
            if self.settings.index_only:
                self._index(some)
                continue
            batch = Batch()
            for entry in some:
                self._try(entry.label, partial(self._assets, entry, batch, used))
            self._commit(batch)
        return used

    def _assets(self, entry: Entry, batch: Batch, used: set[Path]) -> None:
        with entry.reading():
            parts, clouds = assets.parts(entry), assets.clouds(entry)
        if not parts and not clouds:
            raise SwathError("It has no GeoTIFF, JPEG 2000 or LAS asset. Use --index-only.")
        batch.parts += parts
        used |= {p for p in (*(part.where for part in parts), *clouds) if isinstance(p, Path)}
        period = Period(entry.dating.start, entry.dating.end or entry.dating.start)
        settings = self.settings.model_copy(update={"datetime": str(period), "filter": None})
        replace(self, target=replace(self.target, settings=settings)).take(
            [str(place) for place in clouds if isinstance(place, Path)],
            [place for place in clouds if isinstance(place, Url)],
        )

    def _index(self, entries: Sequence[Entry]) -> None:
        catalog, collection = self.target.catalog, self.target.collection
        found = [attempt(entry.label, partial(index.item, entry, collection)) for entry in entries]
        self.report.failed += [it for it in found if isinstance(it, Failure)]
        items = [it for it in found if isinstance(it, Item)]
        self._run(lambda _: index.plan(items, catalog.current(collection, [i.id for i in items])))


def _marked(planner: Planner, mark: str | None, skip: set[str]) -> Plan:
    plan = planner(skip)
    if mark and not (skip or plan.failed):
        fields = {_BUNDLE: [mark, len(plan.jobs) + len(plan.unchanged)]}
        plan.jobs = [replace(job, work=partial(_with, job.work, fields)) for job in plan.jobs]
    return plan


def _with(work: Callable[[], Change], fields: Json) -> Change:
    change = work()
    return replace(change, put=[replace(i, properties=i.properties | fields) for i in change.put])
