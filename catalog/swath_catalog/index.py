"""A copy of the current items in a private DuckDB database, for a process that searches often.

It follows the catalog's commits. It is a temporary file, so that memory does not follow its size.
"""

from __future__ import annotations

import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import duckdb
import shapely

from swath_catalog import cql, summaries, table, views
from swath_catalog.catalog import Catalog, dicts
from swath_catalog.errors import NotFoundError, SwathError
from swath_catalog.item import Item, Json, Key
from swath_catalog.query import Query
from swath_catalog.sorting import Order
from swath_catalog.summaries import Summary

_REMOTE_EVERY = 1.0  # seconds between looks at a catalog in object storage
_RECENT = 1000  # items that are kept at hand, since each tile and range asks again
_MEMORY = "2GB"

# Rows lie in the order of their times, and `n` numbers them. As a column, `ends` lets a search
# skip all that is earlier.
_LOAD = """
drop table if exists latest;
create table latest as
    select row_number() over (order by datetime) as n, *,
           coalesce(end_datetime, datetime) as ends
    from _current order by n;
create index by_number on latest (n);
create index by_id on latest (id);
"""
# A merged file repeats old rows, which `seen` tells from new ones.
_SEEN = "create or replace table seen as select collection, id, version from _rows"
_UPDATE = """
create temp table fresh as
    from _rows anti join seen using (collection, id, version);
insert into seen select collection, id, version from fresh;
delete from latest where (collection, id) in (select (collection, id) from fresh);
insert into latest
    select (select coalesce(max(n), 0) from latest) + row_number() over (order by datetime), *,
           coalesce(end_datetime, datetime)
    from (from fresh qualify version = max(version) over (partition by collection, id))
    where not deleted order by 1;
"""


class Index:
    def __init__(self, catalog: Catalog) -> None:
        catalog.require_workspace()
        self.catalog = catalog
        self._folder = tempfile.TemporaryDirectory(prefix="swath-index-")
        self._database = views.connect(Path(self._folder.name, "index.duckdb"))
        self._database.execute(f"set memory_limit = '{_MEMORY}'")
        # `page` does that itself, by an index.
        self._database.execute("set global disabled_optimizers = 'late_materialization'")
        cql.register(self._database, cql.SPATIAL)
        self._lock, self._local = threading.RLock(), threading.local()
        self._files: Sequence[str] | None = None
        self._looked = 0.0
        self._recent: dict[Key, Item] = {}
        self._summaries: dict[str, Summary] = {}
        self._changed: set[str] | None = None  # collections whose summary is due; None for all
        self._stale: set[tuple[str, str]] | None = None
        self._refresh()

    def close(self) -> None:
        self._database.close()
        self._folder.cleanup()

    def page(
        self, query: Query, limit: int, order: Order | None = None, token: str | None = None
    ) -> tuple[list[Item], str | None]:
        """Some of the matches, and the token for those that follow."""
        self._refresh()
        order, numbers, asked = order or Order.by(), list[int](), limit + 8
        where, values = query.conditions("ends")
        shapely.prepare(query.shape)
        with self._reading() as cursor:
            last = None
            while len(numbers) <= limit:
                after, bounds = order.after(token)
                rows = cursor.execute(
                    f"select n, {'null' if query.shape is None else 'geometry'}, {order.columns} "
                    f"from latest where {where} and {after} order by {order.sql} limit {asked}",
                    values | order.parameters | bounds,
                ).fetchall()
                for row in _meeting(rows, query.shape):
                    numbers.append(row[0])
                    last = row if len(numbers) == limit else last
                if len(rows) < asked:
                    break
                token, asked = order.token(rows[-1][2:]), min(4 * asked, 50_000)
            wanted = numbers[:limit]
            listed = ", ".join(map(str, wanted))
            fetch = f"select n, {table.READ} from latest where n in ({listed})"
            found = dicts(cursor.execute(fetch)) if wanted else []
        by_number = {row["n"]: row for row in found}
        items = self._marked(table.from_rows([by_number[n] for n in wanted]))
        return items, order.token(last[2:]) if last and numbers[limit:] else None

    def get(self, key: Key) -> Item:
        self._refresh()
        if (item := (recent := self._recent).get(key)) is None:
            rows = self._rows(f"select {table.READ} from latest where id = ?", [key.id])
            if not (own := [row for row in rows if row["collection"] == key.collection]):
                raise NotFoundError(f"There is no '{key.id}' in the collection '{key.collection}'.")
            if len(recent) > _RECENT:
                recent.clear()
            item = recent[key] = self._marked(table.from_rows(own))[0]
        return item

    def collections(self) -> list[Summary]:
        self._refresh()
        with self._lock:
            if (changed := self._changed) != set():
                fresh = summaries.read(self._rows, sorted(changed) if changed else None)
                kept = {k: v for k, v in self._summaries.items() if changed and k not in changed}
                self._summaries, self._changed = kept | {it.name: it for it in fresh}, set()
            return [self._summaries[name] for name in sorted(self._summaries)]

    def collection(self, name: str) -> Summary:
        if found := [it for it in self.collections() if it.name == name]:
            return found[0]
        raise NotFoundError(f"There is no collection '{name}'.")

    def require(self, collection: str) -> None:
        if not self.rows("select 1 from latest where collection = ? limit 1", [collection]):
            raise NotFoundError(f"There is no collection '{collection}'.")

    def rows(self, query: str, parameters: Any = None) -> list[Json]:
        """Run a query on `_current` and `lineage`."""
        self._refresh()
        return self._rows(query, parameters)

    def _rows(self, query: str, parameters: Any = None) -> list[Json]:
        return dicts(self._cursor().execute(query, parameters))

    def _cursor(self) -> duckdb.DuckDBPyConnection:
        if not hasattr(self._local, "cursor"):
            self._local.cursor = self._database.cursor()
            self._local.cursor.execute(f"create temp view _current as from latest; {views.STALE}")
        return self._local.cursor

    @contextmanager
    def _reading(self) -> Iterator[duckdb.DuckDBPyConnection]:
        """All that is read inside is of one moment."""
        cursor = self._cursor().begin()
        try:
            yield cursor
        except (duckdb.DataError, duckdb.ProgrammingError) as error:
            cause = str(error).splitlines()[0]
            raise SwathError(f"The filter or the token cannot be applied: {cause}") from None
        finally:
            cursor.rollback()

    def _marked(self, items: list[Item]) -> list[Item]:
        if not any(item.inputs for item in items):
            return items
        with self._lock:
            if self._stale is None:
                self._stale = set(self._cursor().execute("from _stale").fetchall())
            return [replace(it, stale=True) if it.key in self._stale else it for it in items]

    def _refresh(self) -> None:
        if not isinstance(self.catalog.root, Path) and time.monotonic() < self._looked:
            return
        self._looked = time.monotonic() + _REMOTE_EVERY
        if self.catalog.files() is self._files:
            return
        with self._lock, self._database.cursor() as cursor:
            files, known = self.catalog.files(), set(self._files or ())
            if self._files is not None and known == set(files):
                self._files = files
                return
            new = [name for name in files if name not in known]
            cursor.begin()
            if len(new) == len(files):  # at first, or of a small catalog, or a rebuilt one
                views.create(cursor, files)
                cursor.execute(_LOAD + _SEEN).commit()
                self._changed = None
            else:
                views.create(cursor, new)
                cursor.execute(_UPDATE).commit()
                names = cursor.execute("select distinct collection from fresh").fetchall()
                if self._changed is not None:
                    self._changed |= {name for (name,) in names}
            self._stale, self._recent, self._files = None, {}, files


def _meeting(rows: list[Any], shape: shapely.Geometry | None) -> list[Any]:
    if shape is None or not rows:
        return rows
    meets = shapely.intersects(shape, shapely.from_wkb([row[1] for row in rows]))
    return [row for row, it in zip(rows, meets, strict=True) if it]
