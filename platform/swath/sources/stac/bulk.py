"""Indexing any number of items: they become rows piece by piece, and are committed in batches."""

from __future__ import annotations

import gc
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import islice

from swath import options
from swath.jobs import Job, Plan, Planner
from swath.sources.stac import documents, index
from swath.sources.stac.documents import Document
from swath.sources.stac.entries import Entry, Place
from swath.sources.stac.index import Indexed
from swath.sources.stac.pieces import Piece
from swath.sources.stac.selection import Selection, Tally
from swath.sources.stac.workers import Workers
from swath.store import threads
from swath_catalog.catalog import Catalog
from swath_catalog.commit import Change
from swath_catalog.item import Key
from swath_catalog.table import Rows
from swath_catalog.versions import Versions

_ENTRIES = 100  # made into rows at once
_BATCH_ITEMS = 50_000
_BATCH_BYTES = 64 << 20  # of JSON
_ALONE = 8  # pieces, which take about as long as starting a worker
_MOST_WORKERS = 8  # more would wait for the one process that commits

_ANY = "select 1 from _rows where collection = ? limit 1"
_STORED = """
select id, kind, fingerprint, version from _current
where collection = $collection and id in (select unnest($ids::json::varchar[]))
"""


def run(
    catalog: Catalog,
    collection: str,
    sources: Sequence[Document],
    settings: options.Ingest,
    tally: Tally,
    execute: Callable[[Planner], object],
) -> None:
    given: set[str] = set()
    empty = not catalog.rows(_ANY, [collection])

    def store(batch: Rows) -> None:
        # Items of two collections may share an id, and would replace each other at every run.
        last = {name: n for n, name in enumerate(batch.ids) if name not in given}
        given.update(last)
        if own := batch.where([last.get(name) == n for n, name in enumerate(batch.ids)]):
            execute(_Planner(catalog, collection, own, empty))

    with _uncollected(), ExitStack() as stack:
        workers = Workers(min(threads.CORES, _MOST_WORKERS), stack)
        share = partial(_share, workers, tally.selection, collection)
        found = documents.walk(sources, collection, settings, tally.report.failed, share)
        batch, size = Rows.of([]), 0
        for indexed in _indexed(found, partial(index.of_entries, tally.selection, collection)):
            batch.extend(rows := indexed.rows.where(tally.admit(indexed.verdicts)))
            size += rows.size
            if len(batch) >= _BATCH_ITEMS or size >= _BATCH_BYTES:
                store(batch)
                batch, size = Rows.of([]), 0
        store(batch)
        if workers.lost:
            tally.report.notes.append("A worker process failed, so the rest was read on one core.")


def _share(
    workers: Workers,
    selection: Selection,
    collection: str,
    pieces: Iterator[Piece],
    base: Place,
    named: bool,
) -> Iterator[tuple[Piece, list[Indexed] | None]]:
    """The first few pieces of a file are left to the caller, so that a small one starts nothing."""
    alone = islice(pieces, _ALONE if workers.count > 1 else None)
    yield from documents.unshared(alone, base, named)
    yield from workers.map(partial(index.of_piece, selection, collection, base, named), pieces)


def _indexed(
    found: Iterable[Entry | list[Indexed]], work: Callable[[Sequence[Entry]], Indexed]
) -> Iterator[Indexed]:
    """What the workers have left is done here, in its turn."""
    entries: list[Entry] = []
    for one in found:
        if isinstance(one, Entry):
            entries.append(one)
        if entries and (isinstance(one, list) or len(entries) == _ENTRIES):
            yield work(entries)
            entries = []
        if isinstance(one, list):
            yield from one
    if entries:
        yield work(entries)


@dataclass(slots=True)
class _Planner:
    """An item whose pixels are stored stays as it is."""

    catalog: Catalog
    collection: str
    rows: Rows
    new: bool  # whether to take all for new, unless the commit finds otherwise

    def __call__(self, _failed: set[str]) -> Plan:
        rows, stored = self.rows, {}
        if not self.new:
            named = {"collection": self.collection, "ids": json.dumps(rows.ids)}
            stored = {row["id"]: row for row in self.catalog.rows(_STORED, named)}
        self.new = False
        kept, expect = {}, {}
        for name, fingerprint in zip(rows.ids, rows.fingerprints, strict=True):
            if not (old := stored.get(name)):
                continue
            if old["kind"] != "remote" or old["fingerprint"] == fingerprint:
                kept[name] = old["version"]
            else:
                expect[Key(self.collection, name)] = old["fingerprint"]
        plan = Plan(kept=Versions(self.catalog, self.collection, kept))
        if changed := rows.where([name not in kept for name in rows.ids]):
            plan.jobs.append(Job(changed.ids[0], partial(Change, expect=expect, rows=changed)))
        return plan


@contextmanager
def _uncollected() -> Iterator[None]:
    """Items have no cycles, and looking through millions for some takes as long as making them."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()
