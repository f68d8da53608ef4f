"""Reading a workspace's catalog: snapshots, look-ups, search and SQL."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from difflib import get_close_matches
from pathlib import Path
from typing import TYPE_CHECKING, Any

import duckdb

from swath_catalog import failures, places, snapshots, views
from swath_catalog.errors import NotFoundError, SwathError
from swath_catalog.item import Item, Json, Key, Kind
from swath_catalog.places import Place
from swath_catalog.times import Period, When, rfc3339

if TYPE_CHECKING:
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
        with views.shared().cursor() as cursor:
            views.create(cursor, files, self.as_of)
            return dicts(cursor.execute(query, parameters))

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
            query += " and id in (select unnest($ids::varchar[]))"
            parameters["ids"] = list(ids)
        return _items(self.rows(f"{query} order by datetime, id", parameters))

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
        period: Period | None = None,
        filter: str | Json | None = None,
    ) -> list[Item]:
        """Current items that meet `box` and `period` and pass `filter`, in time order."""
        from swath_catalog.geometry import box_shape

        where, parameters = _conditions(collection, box, period or Period())
        if filter:
            rows = self._filtered(where, parameters, filter)
        else:
            rows = self.rows(_SEARCH.format(where), parameters)
        items = _items(rows)
        if box:
            shape = box_shape(box)
            items = [item for item in items if shape.intersects(item.geometry)]
        if not items:
            self.require(collection) if collection else self.require_workspace()
        return self._mark_stale(items)

    def sql(self, query: str) -> duckdb.DuckDBPyRelation:
        """Run a query on the documented views of the current snapshot."""
        self.require_workspace()
        connection = views.connect()
        views.create(connection, self.files(), self.as_of, public=True)
        if "failures" in query.lower():  # which takes a listing
            failures.create_view(connection, self.root)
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

    def _filtered(self, where: str, parameters: Json, expression: str | Json) -> list[Json]:
        from swath_catalog.cql import Filter

        condition = Filter(expression)
        self.require_workspace()
        files = self.files()
        with views.connect() as connection:
            views.create(connection, files, self.as_of)
            condition.register(connection)
            query = _SEARCH.format(f"{where} and {condition.sql}")
            try:
                rows = dicts(connection.execute(query, parameters | condition.parameters))
            except duckdb.Error as error:
                cause = str(error).splitlines()[0]
                raise SwathError(f"The filter '{expression}' cannot be applied: {cause}") from None
        # A misspelt property would otherwise look like an empty result.
        for name, pointer in condition.properties.items() if not rows else ():
            query = "select 1 from _current where json_exists(properties, ?) limit 1"
            if not self.rows(query, [pointer], files):
                raise SwathError(
                    f"No item has the property '{name}'. Text goes in single quotes, and "
                    "`swath show COLLECTION/ITEM --format json` lists an item's properties."
                )
        return rows

    def _mark_stale(self, items: list[Item]) -> list[Item]:
        if not any(item.inputs for item in items):
            return items
        with views.shared().cursor() as cursor:
            views.create(cursor, self.files(), self.as_of, public=True)
            stale = set(cursor.execute("from _stale").fetchall())
        return [replace(item, stale=item.key in stale) for item in items]


_SEARCH = "from _current where {} order by datetime, collection, id"


def dicts(result: duckdb.DuckDBPyConnection) -> list[Json]:
    names = [column[0] for column in result.description]
    return [dict(zip(names, row, strict=True)) for row in result.fetchall()]


def _items(rows: list[Json]) -> list[Item]:
    from swath_catalog.table import from_row  # keeps shapely out of `swath sql`

    return [from_row(row) for row in rows]


def _conditions(collection: str | None, box: Box | None, period: Period) -> tuple[str, Json]:
    values: Json = {"collection": collection, "start": period.start, "stop": period.end}
    tests = {
        "collection": "collection = $collection",
        "start": "coalesce(end_datetime, datetime) >= $start",
        "stop": "datetime <= $stop",
    }
    parameters = {name: value for name, value in values.items() if value is not None}
    where = ["true", *(tests[name] for name in parameters)]
    if box:
        parameters |= dict(zip("wsen", box, strict=True))
        # Items across the antimeridian (west > east) all pass here; the exact test follows.
        join = "and" if box[0] <= box[2] else "or"
        where.append("north >= $s and south <= $n")
        where.append(f"(west > east or (east >= $w {join} west <= $e))")
    return " and ".join(where), parameters


def _hint(name: str, known: list[str], lead: str) -> str:
    if close := get_close_matches(name, known, n=1):
        return f"Did you mean '{close[0]}'?"
    return f"{lead}: {', '.join(known[:12])}{', ...' if len(known) > 12 else ''}."
