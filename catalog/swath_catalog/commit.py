"""The one commit path: compare and swap on collection and id, atomic across processes."""

from __future__ import annotations

import json
import random
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime

from arro3.core import RecordBatchReader
from deltalake import (
    CommitProperties,
    DeltaTable,
    PostCommitHookProperties,
    Transaction,
    WriterProperties,
    write_deltalake,
)
from deltalake.exceptions import CommitFailedError

from swath_catalog import places, snapshots, views
from swath_catalog.catalog import FORMAT, MARKER, Catalog
from swath_catalog.errors import ConflictError, SwathError, TransientError
from swath_catalog.item import Item, Key
from swath_catalog.places import Place
from swath_catalog.table import EMPTY, Rows, to_table
from swath_catalog.times import TICK, utc
from swath_catalog.versions import Versions

_PATIENCE = 120  # seconds spent retrying while other writers win
_SMALL_FILES = 8  # every query opens each file, so more than this many are merged
_SIZES = (1 << 20, 32 << 20)  # bytes
_SWEEP_EVERY = 500  # commits
_ABSENT = 0, None  # the version and fingerprint of what was never written
_NO_TIDYING = PostCommitHookProperties(cleanup_expired_logs=False)  # it lists the whole log
_MERGED = WriterProperties(compression="ZSTD", compression_level=1)  # as small as at 4, the default
# History is rows, so Delta's own is needed only by the queries and commits under way.
_RETENTION = {
    "delta.logRetentionDuration": "interval 1 hours",
    "delta.deletedFileRetentionDuration": "interval 1 hours",
    "delta.checkpointInterval": "20",
}

_LATEST = """
select collection, id, max(version) as version, max(committed) as committed,
       arg_max_null(case when not deleted then fingerprint end, version) as fingerprint
from _rows where id in (select unnest($ids::json::varchar[])) group by all
"""
_LANDED = (
    "select 1 from _rows where committed = $now and id in (select unnest($ids::json::varchar[]))"
)


@dataclass(frozen=True, slots=True)
class Change:
    """Items to write and retire together, planned when the catalog held `expect`."""

    put: Sequence[Item] = ()
    retire: Sequence[Item] = ()
    expect: Mapping[Key, str] = field(default_factory=dict)  # a key left out must not exist
    rows: Rows | None = None  # many items of one collection, in place of `put` and `retire`

    @classmethod
    def writing(cls, item: Item, over: Item | None, retire: Sequence[Item] = ()) -> Change:
        """One item, in place of the version that was current when it was planned, if any."""
        return cls([item], retire, {over.key: over.fingerprint} if over else {})


def check_writable(catalog: Catalog) -> None:
    if odd := set(str(catalog.root)) & set("[]|"):  # deltalake crashes on these
        raise SwathError(
            f"Delta Lake cannot write below a folder with '{min(odd)}' in its name, as in "
            f"{catalog.root}. Put the workspace elsewhere."
        )


Written = list[Item] | Versions  # the latter for a change of `rows`


def commit(catalog: Catalog, changes: Sequence[Change]) -> list[Written | ConflictError]:
    """Commit, in one transaction, each change whose expectations still hold.

    Gives, for each change, the items it wrote or the conflict that kept it out.
    """
    root = catalog.root
    packed = [change.rows or Rows.of([*change.put, *change.retire]) for change in changes]
    ids = {"ids": json.dumps([name for own in packed for name in own.ids])}
    deadline = time.monotonic() + _PATIENCE
    results: list[Written | ConflictError] = []
    now = None
    while True:
        snapshot = snapshots.load(root) or _create(root)
        files = snapshots.of(root, snapshot)
        # If the answer to a write is lost on the network, its repeat conflicts with itself.
        if now and catalog.rows(_LANDED, ids | {"now": now}, files):
            return results
        found = catalog.rows(_LATEST, ids, files)
        latest = {(r["collection"], r["id"]): (r["version"], r["fingerprint"]) for r in found}
        # An item's versions stay in the order of their times, whichever machine's clock is behind.
        now = max([datetime.now(UTC), *(utc(row["committed"]) + TICK for row in found)])
        rows, versions, deleted, results = Rows.of([]), list[int](), list[bool](), []
        for change, own in zip(changes, packed, strict=True):
            retired = [False] * (len(own) - len(change.retire)) + [True] * len(change.retire)
            if isinstance(numbers := _apply(change, own, retired, latest), ConflictError):
                results.append(numbers)
                continue
            rows.extend(own)
            versions += numbers
            deleted += retired
            results.append(_written(catalog, change, numbers, now))
        if not rows:
            return results
        # Plain appends never conflict in Delta. Sharing one application id makes any two that
        # start from the same snapshot conflict, so the check above holds when this one lands.
        guard = CommitProperties(app_transactions=[Transaction("swath", snapshot.version() + 1)])
        try:
            with snapshots.using(root):
                write_deltalake(
                    snapshot,
                    to_table(rows, versions, deleted, now),
                    mode="append",
                    commit_properties=guard,
                    post_commithook_properties=_NO_TIDYING,
                )
        except CommitFailedError as error:
            if time.monotonic() > deadline:
                raise TransientError(f"Cannot commit to {root}: {error}") from None
            time.sleep(random.uniform(0, 0.05))
            continue
        with suppress(CommitFailedError, SwathError):  # the commit stands, and a later one tidies
            _tidy(root, snapshot)
        return results


def _apply(
    change: Change,
    rows: Rows,
    retired: Sequence[bool],
    latest: dict[tuple[str, str], tuple[int, str | None]],
) -> list[int] | ConflictError:
    """The versions that its rows get, which `latest` then has."""
    expect: dict[tuple[str, str], str] = {item.key: item.fingerprint for item in change.retire}
    expect.update(change.expect.items())
    for key in (keys := rows.keys):
        if latest.get(key, _ABSENT)[1] != expect.get(key):
            return ConflictError(f"Another writer changed {Key(*key)} meanwhile. Run this again.")
    numbers = []
    for key, fingerprint, gone in zip(keys, rows.fingerprints, retired, strict=True):
        numbers.append(version := latest.get(key, _ABSENT)[0] + 1)
        latest[key] = version, (None if gone else fingerprint)
    return numbers


def _written(catalog: Catalog, change: Change, numbers: Sequence[int], now: datetime) -> Written:
    if rows := change.rows:
        collection = rows.columns["collection"][0]
        return Versions(catalog, collection, dict(zip(rows.ids, numbers, strict=True)))
    pairs = zip(change.put, numbers, strict=False)  # the rest are of what it retired
    return [replace(item, version=version, committed=now) for item, version in pairs]


def _create(root: Place) -> DeltaTable:
    places.put(root / MARKER, json.dumps({"format": FORMAT}).encode() + b"\n")
    schema = RecordBatchReader.from_stream(views.shared().cursor().sql(f"from {EMPTY}")).schema
    try:
        with snapshots.using(root):
            return DeltaTable.create(
                str(root / snapshots.TABLE),
                schema,
                mode="ignore",
                configuration=_RETENTION,
                storage_options=snapshots.storage_options(root),
            )
    except (CommitFailedError, SwathError):
        if (created_by_another := snapshots.load(root)) is None:
            raise
        return created_by_another


def compact(root: Place) -> None:
    """Merge all small files, and delete those that were merged over an hour ago."""
    if snapshot := snapshots.load(root):
        with suppress(CommitFailedError), snapshots.using(root):
            _merge(snapshot, _SIZES[-1])
            _sweep(snapshot, full=True)


def _tidy(root: Place, snapshot: DeltaTable) -> None:
    """Files are merged in tiers, so that a row is rewritten only a few times."""
    with snapshots.using(root):
        version = snapshot.version()
        for target in _SIZES:
            sizes = snapshot.get_add_actions().column("size_bytes").to_pylist()
            if (
                sum(size < target // 2 for size in sizes)
                > _SMALL_FILES + (target == _SIZES[-1]) * 4
            ):
                _merge(snapshot, target)
        if version // _SWEEP_EVERY < (snapshot.version() + 1) // _SWEEP_EVERY:
            _sweep(snapshot, full=False)


def _merge(snapshot: DeltaTable, target: int) -> None:
    """The old files stay for now, so that running queries can finish."""
    snapshot.optimize.compact(
        target_size=target,
        max_concurrent_tasks=1,  # each holds over 100 MB
        writer_properties=_MERGED,
        post_commithook_properties=_NO_TIDYING,
    )


def _sweep(snapshot: DeltaTable, *, full: bool) -> None:
    snapshot.vacuum(dry_run=False, full=full, post_commithook_properties=_NO_TIDYING)
    snapshot.cleanup_metadata()
