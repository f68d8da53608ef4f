"""The one commit path: compare and swap on collection and id, atomic across processes."""

from __future__ import annotations

import json
import random
import time
import uuid
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime

from arro3.core import RecordBatchReader
from deltalake import CommitProperties, DeltaTable, Transaction, write_deltalake
from deltalake.exceptions import CommitFailedError, DeltaError

from swath_catalog.catalog import FORMAT, MARKER, TABLE, Catalog
from swath_catalog.errors import ConflictError, SwathError
from swath_catalog.item import Item, Json, Key
from swath_catalog.table import relation, to_row

_PATIENCE = 120  # seconds spent retrying while other writers win
_SMALL_FILES = 24  # every query opens each file, so more than this many are merged
_FILE_BYTES = 32 << 20

_LATEST = """
select collection, id, max(version) as version,
       arg_max_null(case when not deleted then fingerprint end, version) as fingerprint
from _rows where id in (select unnest($ids::varchar[])) group by all
"""


@dataclass(frozen=True, slots=True)
class Change:
    """Items to write and retire together, planned when the catalog held `expect`."""

    put: Sequence[Item] = ()
    retire: Sequence[Item] = ()
    expect: Mapping[Key, str] = field(default_factory=dict)  # a key left out must not exist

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


def commit(catalog: Catalog, changes: Sequence[Change]) -> list[list[Item] | ConflictError]:
    """Commit, in one transaction, each change whose expectations still hold.

    Gives, for each change, the items it wrote or the conflict that kept it out.
    """
    ids = [item.id for change in changes for item in (*change.put, *change.retire)]
    deadline = time.monotonic() + _PATIENCE
    while True:
        snapshot = catalog.snapshot() or _create(catalog)
        latest = {
            Key(row["collection"], row["id"]): (row["version"], row["fingerprint"])
            for row in catalog.rows(snapshot, _LATEST, {"ids": ids})
        }
        rows: list[Json] = []
        now = datetime.now(UTC)
        results = [_apply(change, latest, rows, now) for change in changes]
        if not rows:
            return results
        # Plain appends never conflict in Delta. Sharing one application id makes any two that
        # start from the same snapshot conflict, so the check above holds when this one lands.
        guard = CommitProperties(app_transactions=[Transaction("swath", snapshot.version() + 1)])
        try:
            write_deltalake(snapshot, relation(rows), mode="append", commit_properties=guard)
        except CommitFailedError as error:
            if time.monotonic() > deadline:
                raise SwathError(f"Cannot commit to {catalog.root}: {error}") from None
            time.sleep(random.uniform(0, 0.05))
            continue
        _compact(snapshot)
        return results


def _apply(
    change: Change, latest: dict[Key, tuple[int, str | None]], rows: list[Json], now: datetime
) -> list[Item] | ConflictError:
    expect = {item.key: item.fingerprint for item in change.retire} | dict(change.expect)
    touched = [(item, False) for item in change.put] + [(item, True) for item in change.retire]
    for item, _ in touched:
        if latest.get(item.key, (0, None))[1] != expect.get(item.key):
            return ConflictError(f"Another writer changed {item.key} meanwhile. Run this again.")
    for item, deleted in touched:
        version = latest.get(item.key, (0, None))[0] + 1
        latest[item.key] = version, (None if deleted else item.fingerprint)
        rows.append(to_row(item, version=version, committed=now, deleted=deleted))
    return [replace(item, version=latest[item.key][0], committed=now) for item in change.put]


def _create(catalog: Catalog) -> DeltaTable:
    catalog.root.mkdir(parents=True, exist_ok=True)
    draft = catalog.root / f".{uuid.uuid4().hex}"
    draft.write_text(json.dumps({"format": FORMAT}) + "\n")
    draft.replace(catalog.root / MARKER)
    schema = RecordBatchReader.from_stream(relation([])).schema
    try:
        return DeltaTable.create(catalog.root / TABLE, schema, mode="ignore")
    except DeltaError:
        if (created_by_another := catalog.snapshot()) is None:
            raise
        return created_by_another


def _compact(snapshot: DeltaTable) -> None:
    """Merge small files. The old ones stay on disk, so that running queries can finish."""
    sizes = snapshot.get_add_actions().column("size_bytes").to_pylist()
    if sum(size < _FILE_BYTES // 2 for size in sizes) > _SMALL_FILES:
        with suppress(CommitFailedError):  # another writer merged them first
            snapshot.optimize.compact(target_size=_FILE_BYTES)
