"""The ingest step: from paths and URLs to batches, each of which is planned and committed."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import filterfalse, islice
from pathlib import Path

from swath import options
from swath.jobs import BatchError, Failure, Planner, Report
from swath.sources import archives, arrivals, buckets, files, rasters, sorting, web
from swath.sources.batch import Batch, Target, attempt
from swath.sources.bundles import Bundle
from swath.sources.ledger import Ledger
from swath.sources.products import recognition
from swath.sources.stac import api, assets, bulk, documents
from swath.sources.stac.documents import Document
from swath.sources.stac.entries import Entry
from swath.sources.stac.selection import Selection, Tally
from swath.sources.web import Remote, Url
from swath.store.raster import KINDS, open_all
from swath_catalog.catalog import Catalog
from swath_catalog.errors import SwathError
from swath_catalog.item import EVALUATIONS, MODELS, Item, Key, check_name
from swath_catalog.table import from_rows
from swath_catalog.times import Period

_WINDOWED = (".tif", ".tiff", ".jp2")  # read from a server in parts; the rest is downloaded
_SCENES = 50  # STAC items to a batch, so that commits begin early and signatures stay fresh
_HELD = "from _current where collection = ? and kind <> 'remote' order by datetime, id"


def run(
    catalog: Catalog,
    sources: Iterable[str | os.PathLike[str]],
    collection: str,
    settings: options.Ingest,
    execute: Callable[[Planner], Report],
    arriving: options.Arriving,
    *,
    dry: bool,
) -> Report:
    # Indexed items have no sources to know again, and there may be millions.
    held = from_rows(catalog.rows(_HELD, [check_name(collection)]))
    if collection in (MODELS, EVALUATIONS) or any(item.inputs for item in held):
        raise SwathError(f"The collection '{collection}' is for outputs. Ingest into another one.")
    known = {r["stamp"]: r["checksum"] for item in held for r in item.properties["swath:sources"]}
    models = [it.grid for it in open_all(catalog, settings.like, *KINDS)] if settings.like else []
    ingest = _Ingest(Target(catalog, collection, settings, known, models), held, execute)
    texts = list(dict.fromkeys(map(str, sources)))
    ingest.take_new(texts, arriving, dry)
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
    bundled: dict[Key, Item] = field(default_factory=dict)  # what archives and downloads gave

    @property
    def settings(self) -> options.Ingest:
        return self.target.settings

    def take(
        self,
        paths: Sequence[str],
        urls: Iterable[Url] = (),
        bundle: Bundle | None = None,
        insist: bool = True,
    ) -> None:
        self._take(sorting.sort(paths, self.settings, insist=insist), urls, bundle)

    def take_new(self, sources: Sequence[str], arriving: options.Arriving, dry: bool) -> None:
        """The user's own sources, but for what is known or still being copied."""
        # PDAL's filters may read any other file.
        ledger = None if self.settings.pdal else Ledger.open(self.target, self.held, sources)
        paths, insist = list(filterfalse(web.is_url, sources)), not arriving.watch
        known, urls = ledger.reader if ledger else None, list[Url]()
        found = sorting.sort(paths, self.settings, insist=insist, known=known)
        if arriving.seconds:
            young = arrivals.unsettled(found.listed, arriving.seconds)
            self.report.notes += arrivals.hold_back(found, young)
        for text in filter(web.is_url, sources):
            listed = attempt(Url(text), partial(buckets.expand, text, insist=insist))
            if isinstance(listed, Failure):
                self.report.failed.append(listed)
            else:
                urls += listed
        self._take(found, urls, ledger=ledger, dry=dry)

    def _take(
        self,
        found: sorting.Sorted,
        urls: Iterable[Url],
        bundle: Bundle | None = None,
        ledger: Ledger | None = None,
        dry: bool = False,
    ) -> None:
        """Loose files are one batch. Archives and downloads follow singly, to spare the disk."""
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
            used = self._stac([Document(path, path, own) for path, own in found.documents.items()])
            found.batch.leave_out(used)
        if ledger and not found.documents:
            self._commit_new(found.batch, ledger, dry)
        else:
            self._commit(
                found.batch, bundle and (replace(bundle, mark=None) if found.documents else bundle)
            )
        packed = {p: Bundle.of(p, files.stamp([p]), self.settings) for p in found.archives}
        for path in [path for path in packed if not self._stored(packed[path])]:
            self._try(path, partial(self._archive, path, packed[path], found.archives[path]))
        for url in downloads:
            self._try(url, partial(self._download, url))

    def _try(self, label: object, work: Callable[[], None]) -> None:
        if failure := attempt(label, work):
            self.report.failed.append(failure)

    def _archive(self, path: Path, bundle: Bundle, named: bool) -> None:
        with files.scratch(str(path.absolute())) as folder:
            self._inside(archives.unpack(path, folder), bundle, named)

    def _download(self, url: Url) -> None:
        if api.is_search(url):
            self._stac([Document(None, url, True)])
            return
        remote = Remote.find(url) if url.suffix else None
        bundle = Bundle.of(url, remote.stamp if remote and remote.certain else None, self.settings)
        if self._stored(bundle):
            return
        with files.scratch(url.identity) as folder:
            path = self._part_of(remote, folder) or web.download(url, folder)
            if documents.recognises(path):
                self._stac([Document(path, url, True)])
            else:
                self._inside(
                    archives.unpack(path, folder) if archives.is_archive(path) else path, bundle
                )

    def _part_of(self, remote: Remote | None, folder: Path) -> Path | None:
        if not (
            remote and remote.ranged and self.settings.bbox and remote.url.suffix.lower() == ".laz"
        ):
            return None
        from swath.sources.clouds import remote_copc

        return remote_copc.fetch(remote, folder, self.settings)

    def _inside(self, path: Path, bundle: Bundle, insist: bool = True) -> None:
        """Take what is in a scratch folder, and speak of it by where it came from."""

        def told(text: str) -> str:
            return text.replace(str(path), bundle.origin)

        inner = replace(self, report=(report := Report()))
        inner.take([str(path)], bundle=bundle, insist=insist)
        report.failed = [
            Failure(told(it.source), told(it.message), it.transient) for it in report.failed
        ]
        report.notes = list(map(told, report.notes))
        self._bundled(report)

    def _stored(self, bundle: Bundle) -> bool:
        self._bundled(report := Report(unchanged=bundle.stored(self.held)))
        return bool(report.unchanged)

    def _bundled(self, report: Report) -> None:
        if not self.settings.index_only:
            self.bundled.update({item.key: item for item in report.items})
        self.report.add(report)

    def _commit(self, batch: Batch, bundle: Bundle | None = None) -> None:
        if batch:
            with batch.planning(self.target) as planner:
                root = self.target.catalog.root
                self._run(bundle.planner(root, planner, self.bundled) if bundle else planner)

    def _commit_new(self, batch: Batch, ledger: Ledger, dry: bool) -> None:
        known = ledger.known(batch)
        while fresh := batch.without(known):
            with fresh.planning(self.target) as planner:
                # A known file may be the rival of a new one, or the rest of its scene.
                if not known or known == (known := ledger.untouched(batch, known, planner(set()))):
                    report = self._run(planner)
                    if not dry:
                        ledger.record(fresh, report)
                    break
            self.target.known.update(
                {s.stamp: s.checksum for it in fresh.sources.values() for s in it}
            )
        self.report.add(Report(unchanged=ledger.items(known)))

    def _run(self, planner: Planner) -> Report:
        try:
            report = self.execute(planner)
        except BatchError as error:
            report = error.report
        self.report.add(report)
        return report

    def _stac(self, sources: Sequence[Document]) -> set[Path]:
        """Gives the local files that the items point at."""
        catalog, name, settings = self.target.catalog, self.target.collection, self.settings
        tally = Tally(Selection.of(settings), self.report)
        used: set[Path] = set()
        if settings.index_only:
            bulk.run(catalog, name, sources, settings, tally, self._run)
        else:
            failed = self.report.failed
            entries = tally.selected(
                documents.walk(sources, name, settings, failed, documents.unshared)
            )
            while some := list(islice(entries, _SCENES)):
                batch = Batch()
                for entry in some:
                    self._try(entry.label, partial(self._assets, entry, batch, used))
                self._commit(batch)
        tally.close(sources[-1].base)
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
