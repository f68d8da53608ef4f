"""The order of a paged search, and the token that says where its next page begins.

A token holds the last item's values of the sort keys. So items that come or go meanwhile make no
other item appear twice, or not at all.
"""

from __future__ import annotations

import base64
import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from swath_catalog import cql
from swath_catalog.errors import SwathError
from swath_catalog.item import Json

MOST_KEYS = 5
_NEVER_NULL = ("datetime", "collection", "id")


class _Key(NamedTuple):
    sql: str
    type: str
    descending: bool


@dataclass(frozen=True, slots=True)
class Order:
    """Items that lack a property come last, whichever way it is sorted."""

    keys: Sequence[_Key]
    parameters: Json

    @classmethod
    def by(cls, fields: Sequence[tuple[str, bool]] = ()) -> Order:
        """Properties, each with whether it descends. By default the newest come first."""
        if len(fields) > MOST_KEYS:
            raise SwathError(f"A search is sorted by up to {MOST_KEYS} fields.")
        keys, parameters = [], Json()
        for name, descending in (*(fields or [("datetime", True)]), ("collection", 0), ("id", 0)):
            name = name.removeprefix("properties.")
            if name == "geometry":
                raise SwathError("A search cannot be sorted by geometry.")
            if name in cql.COLUMNS:
                keys.append(_Key(*cql.COLUMNS[name], bool(descending)))
                continue
            parameters[own := f"s{len(parameters)}"] = cql.pointer(name)
            text = f"json_extract_string(properties, ${own})"
            keys.append(_Key(f"try_cast({text} as double)", "double", bool(descending)))
            keys.append(_Key(text, "varchar", bool(descending)))
        return cls(keys, parameters)

    @property
    def columns(self) -> str:
        return ", ".join(f"{key.sql} as k{n}" for n, key in enumerate(self.keys))

    @property
    def sql(self) -> str:
        return ", ".join(f"k{n}{' desc' * key.descending}" for n, key in enumerate(self.keys))

    def token(self, values: Sequence[Any]) -> str:
        text = json.dumps([None if it is None else str(it) for it in values])
        return base64.urlsafe_b64encode(text.encode()).decode().rstrip("=")

    def after(self, token: str | None) -> tuple[str, Json]:
        """The condition for what follows a token."""
        if not token:
            return "true", {}
        try:
            pairs = list(
                zip(self.keys, json.loads(base64.urlsafe_b64decode(token + "==")), strict=True)
            )
        except (ValueError, TypeError, RecursionError):
            raise SwathError(
                "The token is not one of this search. Follow its 'next' link."
            ) from None
        condition, values = "false", {}
        for number, (key, value) in reversed(list(enumerate(pairs))):
            if value is None:
                condition = f"{key.sql} is null and ({condition})"
                continue
            values[f"t{number}"], bound = str(value), f"$t{number}::{key.type}"
            beyond = "<" if key.descending else ">"
            # In this form the first key also lets whole stretches of the table be skipped.
            condition = (
                f"{key.sql} {beyond}= {bound} and ({key.sql} {beyond} {bound} or ({condition}))"
            )
            if key.sql not in _NEVER_NULL:
                condition = f"{key.sql} is null or ({condition})"
        return f"({condition})", values
