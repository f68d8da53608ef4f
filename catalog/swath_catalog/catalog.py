"""Reading a workspace's catalog: snapshots, look-ups, search and SQL."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from difflib import get_close_matches
from pathlib import Path
from typing import TYPE_CHECKING, Any

import duckdb

from swath_catalog import failures, places, snapshots, views
from swath_catalog.errors import NotFoundError, SwathError
from swath_catalog.item import Input, Item, Json, Key, Kind
from swath_catalog.places import Place
from swath_catalog.query import Query
from swath_catalog.times import Period, When, rfc3339

if TYPE_CHECKING:
    import shapely

    from swath_catalog.geometry import Box

FORMAT = 1
MARKER = "swath.json"
LEDGERS = "ledgers"


@dataclass(frozen=True, slots=True)
class Catalog:
    """The catalog of the workspace at `root`. Each call sees the latest commit, or that `as_of`."""

    root: Place
    as_of: datetime | None = None

    def __post_init__(self) -> None:
        if isinstance(self.root, Path) and self.root.is_file():
            raise SwathError(f"{self.root} is a file, and a workspace is a folder.")
        if (content := places.read(marker := self.root / MARKER)) is None:
            return
        try:
            found = int(json.loads(content)["format"])
        except (ValueError, KeyError, TypeError):
            raise SwathError(f"{marker} is damaged. Restore it from a backup.") from None
        if found > FORMAT:
            raise SwathError(
                f"{self.root} has workspace format {found}, and this Swath reads up to {FORMAT}. "
                "Upgrade Swath."
            )

    def at(self, when: When | None) -> Catalog:
        """As it was at an instant, or at the end of a day, month or year."""
        if when is None:
            return self
        if "/" in str(when) or not (moment := Period.parse(when).end):
            raise SwathError(f"--as-of takes one date or time, not '{when}'.")
        return replace(self, as_of=moment)

    def files(self) -> Sequence[str]:
        return snapshots.latest(self.root)

    def rows(
        self, query: str, parameters: Any = None, files: Sequence[str] | None = None
    ) -> list[Json]:
        """Run a query on the views `_rows` and `_current`, of the latest `files` or of these."""
        if not (files := self.files() if files is None else files):
            return []
        return dicts(views.over(files, self.as_of).execute(query, parameters))

    def collections(self) -> dict[str, list[Kind]]:
        """Each collection with the kinds of item it holds."""
        query = (
            "select collection, list(distinct kind) as kinds from _current group by 1 order by 1"
        )
        return {row["collection"]: row["kinds"] for row in self.rows(query)}

    def require(self, collection: str) -> None:
        self.require_workspace()
        if collection not in (known := list(self.collections())):
            hint = _hint(collection, known, "The collections are")
            raise NotFoundError(
                f"There was no collection '{collection}' at {rfc3339(self.as_of)}."
                if self.as_of
                else f"There is no collection '{collection}' in {self.root}. {hint}"
            )

    def current(self, collection: str, ids: Sequence[str] | None = None) -> list[Item]:
        """The current items of a collection, if any, without working out staleness."""
        query = "from _current where collection = $collection"
        parameters: Json = {"collection": collection}
        if ids is not None:
            query += " and id in (select unnest($ids::json::varchar[]))"
            parameters["ids"] = json.dumps(list(ids))
        return _items(self.rows(f"{query} order by datetime, id", parameters))

    def as_read(self, read: Input) -> Item:
        """The version that an output read. `gc` may have taken its files."""
        query = (
            "from _rows where collection = ? and id = ? and fingerprint = ? and not deleted "
            "order by version desc limit 1"
        )
        return _items(self.rows(query, list(read[:3])))[0]

    def retired(self, collection: str) -> list[str]:
        """The ids that a collection had, and no longer has."""
        query = (
            "select id from _rows where collection = ? group by id having arg_max(deleted, version)"
        )
        return [row["id"] for row in self.rows(query, [collection])]

    def get(self, key: Key) -> Item:
        if found := self.current(key.collection, [key.id]):
            return self._mark_stale(found)[0]
        self.require(key.collection)
        hint = _hint(key.id, [item.id for item in self.current(key.collection)], "It holds")
        raise NotFoundError(f"There is no '{key.id}' in the collection '{key.collection}'. {hint}")

    def search(
        self,
        collection: str | None = None,
        *,
        box: Box | None = None,
        shape: shapely.Geometry | None = None,
        period: Period | None = None,
        filter: str | Json | None = None,
    ) -> list[Item]:
        """Current items that meet `box`, `shape` and `period` and pass `filter`, in time order."""
        from swath_catalog.geometry import box_shape

        shapes = [it for it in (box and box_shape(box), shape) if it is not None]
        query = Query(
            collections=[collection] if collection else (),
            shape=next(iter(shapes), None),
            period=period or Period(),
        )
        if filter:
            rows = self._filtered(query, filter)
        else:
            where, parameters = query.conditions()
            rows = self.rows(_SEARCH.format(where), parameters)
        items = [it for it in _items(rows) if all(one.intersects(it.geometry) for one in shapes)]
        if not items:
            self.require(collection) if collection else self.require_workspace()
        return self._mark_stale(items)

    def sql(self, query: str) -> duckdb.DuckDBPyRelation:
        """Run a query on the documented views of the current snapshot."""
        self.require_workspace()
        connection = views.connect()
        views.create(connection, self.files(), self.as_of, public=query)
        # These take time to set up, so only a query that names one has it.
        for word, provide in _ON_DEMAND.items():
            if word in query.lower():
                provide(connection, self)
        try:
            relation = connection.sql(query)
        except duckdb.Error as error:
            raise SwathError(str(error)) from None
        if relation is None:
            raise SwathError("The statement gives no rows. Write a query, such as a SELECT.")
        return relation

    def require_workspace(self) -> None:
        if not self.files() and not places.below(self.root / failures.FOLDER):
            raise NotFoundError(
                f"There is no workspace at {self.root}. Name one with -w or SWATH_WORKSPACE, "
                "or create this one with `swath ingest`."
            )

    def _filtered(self, query: Query, expression: str | Json) -> list[Json]:
        from swath_catalog import cql

        condition = cql.Filter(expression)
        if condition.properties.keys() & {"stale", "swath:stale"}:
            raise SwathError(
                "Staleness is not stored, so a filter cannot test it. "
                'Use `swath sql "select collection, id from items where stale"`.'
            )
        where, parameters = replace(query, filter=condition).conditions()
        self.require_workspace()
        files = self.files()
        with views.connect() as connection:
            views.create(connection, files, self.as_of)
            cql.register(connection, condition.predicates)
            try:
                rows = dicts(connection.execute(_SEARCH.format(where), parameters))
            except duckdb.Error as error:
                cause = str(error).splitlines()[0]
                raise SwathError(f"The filter '{expression}' cannot be applied: {cause}") from None
        # A misspelt property would otherwise look like an empty result.
        for name, pointer in condition.properties.items() if not rows else ():
            exists = "select 1 from _current where json_exists(properties, ?) limit 1"
            if not self.rows(exists, [pointer], files):
                keys = "select distinct unnest(json_keys(properties)) as key from _current"
                known = [*cql.COLUMNS, *(row["key"] for row in self.rows(keys, None, files))]
                raise SwathError(f"No item has the property '{name}'. {_like(name, known)}")
        return rows

    def _mark_stale(self, items: list[Item]) -> list[Item]:
        if not any(item.inputs for item in items):
            return items
        with views.shared().cursor() as cursor:
            views.create(cursor, self.files(), self.as_of, public="_stale")
            stale = set(cursor.execute("from _stale").fetchall())
        return [replace(item, stale=item.key in stale) for item in items]


def _intersects(connection: duckdb.DuckDBPyConnection, _: Catalog) -> None:
    from swath_catalog import cql

    cql.register_intersects(connection)


def _zonal_stats(connection: duckdb.DuckDBPyConnection, catalog: Catalog) -> None:
    rows = catalog.rows(
        "select assets ->> '$.table.href' as href from _current where kind = 'table'"
    )
    files = [str(places.local(catalog.root / row["href"])) for row in rows]
    if not files:
        raise NotFoundError("There are no zonal statistics yet. Make them with `swath zonal`.")
    connection.execute(f"create temp view zonal_stats as from {views.parquet(files, union=True)}")


_ON_DEMAND: dict[str, Callable[[duckdb.DuckDBPyConnection, Catalog], None]] = {
    "failures": lambda connection, catalog: failures.create_view(connection, catalog.root),
    "intersects": _intersects,
    "zonal_stats": _zonal_stats,
}
_SEARCH = "from _current where {} order by datetime, collection, id"


def dicts(result: duckdb.DuckDBPyConnection) -> list[Json]:
    names = [column[0] for column in result.description]
    return [dict(zip(names, row, strict=True)) for row in result.fetchall()]


def _items(rows: list[Json]) -> list[Item]:
    from swath_catalog.table import from_rows  # keeps shapely out of `swath sql`

    return from_rows(rows)


def _like(name: str, properties: Sequence[str]) -> str:
    """Users leave out the prefix, so that does not count."""
    bare = {it.rpartition(":")[2]: it for it in sorted(properties)}
    if close := get_close_matches(name.rpartition(":")[2].lower(), bare, n=1, cutoff=0.8):
        return f"Did you mean '{bare[close[0]]}'?"
    return (
        "Text goes in single quotes, and `swath show COLLECTION/ITEM --format json` lists an "
        "item's properties."
    )


def _hint(name: str, known: list[str], lead: str) -> str:
    if close := get_close_matches(name, known, n=1):
        return f"Did you mean '{close[0]}'?"
    if not known:
        return "It is empty."
    return f"{lead}: {', '.join(known[:12])}{', ...' if len(known) > 12 else ''}."
