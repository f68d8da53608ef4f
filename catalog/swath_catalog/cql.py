"""CQL2 filters as DuckDB conditions. Every value and property name travels as a parameter."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterable
from functools import cache
from itertools import accumulate
from typing import Any

import cql2
import duckdb
import shapely

from swath_catalog.errors import SwathError
from swath_catalog.geometry import box_shape, flat, parse_box, parse_shape
from swath_catalog.item import Json
from swath_catalog.times import Period

LONGEST = 100_000
DEEPEST = 16
MOST_TERMS = 200
_OPERATOR = re.compile(
    r"\b(?:and|or|not)\b|[*/%^]|[+-](?![\d.])|(?<=[\w)])[+-]| [+-] ", re.IGNORECASE
)
_QUOTED = re.compile(r"'[^']*'" r'|"(?:[^"\\]|\\.)*"')
_END = "coalesce(end_datetime, datetime)"
COLUMNS = {  # property -> SQL, type
    "id": ("id", "varchar"),
    "collection": ("collection", "varchar"),
    "datetime": ("datetime", "timestamptz"),
    "start_datetime": ("datetime", "timestamptz"),
    "end_datetime": (_END, "timestamptz"),
    "updated": ("committed", "timestamptz"),
    "eo:cloud_cover": ("cloud_cover", "double"),
    "cloud_cover": ("cloud_cover", "double"),
    "geometry": ("geometry", "blob"),
    "kind": ("kind", "varchar"),
    "swath:kind": ("kind", "varchar"),
    "swath:version": ("version", "double"),
    "swath:fingerprint": ("fingerprint", "varchar"),
}
_COMPARISONS = {"=", "<>", "<", "<=", ">", ">="}
_ARITHMETIC = {"+", "-", "*", "/", "%", "^"}
_TEXT = {"casei": "lower", "accenti": "strip_accents"}
SPATIAL = {
    "intersects",
    "disjoint",
    "within",
    "contains",
    "equals",
    "touches",
    "overlaps",
    "crosses",
}
_TEMPORAL = {  # {0} to {1} is the first period, {2} to {3} the second
    "t_intersects": "{0} <= {3} and {1} >= {2}",
    "t_disjoint": "{0} > {3} or {1} < {2}",
    "t_before": "{1} < {2}",
    "t_after": "{0} > {3}",
    "t_during": "{0} > {2} and {1} < {3}",
    "t_contains": "{0} < {2} and {1} > {3}",
    "t_equals": "{0} = {2} and {1} = {3}",
}


class Filter:
    """One filter, as `sql` with named `parameters`."""

    def __init__(self, expression: str | Json) -> None:
        self.parameters: Json = {}
        self.properties: dict[str, str] = {}  # those read from JSON: name -> JSON pointer
        self.predicates: set[str] = set()
        _check_size(expression)
        try:
            tree = cql2.Expr(expression).to_json()
        except Exception as error:  # cql2 raises a bare Exception for bad syntax
            raise SwathError(f"The filter is not valid CQL2:\n{error}") from None
        try:
            self.sql = self._value(tree, "boolean")
        except RecursionError:
            raise SwathError(f"A filter may have {MOST_TERMS} terms.") from None
        except (ValueError, KeyError, IndexError, TypeError, shapely.errors.ShapelyError):
            raise SwathError(f"The filter '{expression}' has a wrong argument.") from None
        # DuckDB refuses parameters that the query does not use, such as a period's other end.
        used = set(re.findall(r"\$(\w+)", self.sql))
        self.parameters = {name: self.parameters[name] for name in used}

    def _bind(self, value: Any) -> str:
        name = f"f{len(self.parameters)}"
        self.parameters[name] = value
        return f"${name}"

    def _value(self, node: Any, wanted: str) -> str:
        if not isinstance(node, dict):
            return self._bind(node)
        if "op" in node:
            return f"({self._operation(node['op'].lower(), node['args'])})"
        if "property" in node:
            name = node["property"].removeprefix("properties.")
            if name in COLUMNS:
                return COLUMNS[name][0]
            self.properties[name] = pointer(name)
            text = f"json_extract_string(properties, {self._bind(self.properties[name])})"
            return f"try_cast({text} as {wanted})"
        if "timestamp" in node or "date" in node:
            return self._bind(Period.parse(node.get("timestamp") or node["date"]).start)
        if "bbox" in node:
            return self._bind(box_shape(parse_box(flat(node["bbox"]))).wkb)
        return self._bind(parse_shape(node).wkb)

    def _operation(self, op: str, args: list[Any]) -> str:
        if op in ("and", "or"):
            return f" {op} ".join(self._value(arg, "boolean") for arg in args)
        if op == "not":
            return f"not {self._value(args[0], 'boolean')}"
        if op == "isnull":
            return f"{self._value(args[0], 'varchar')} is null"
        if op in _COMPARISONS:
            return f" {op} ".join(self._alike(args))
        if op == "between":
            ends = args[1] if len(args) == 2 else args[1:]  # as drafts of CQL2 had them
            return "{} between {} and {}".format(*self._alike([args[0], *ends]))
        if op == "in":
            first, *others = self._alike([args[0], *args[1]])
            return f"{first} in ({', '.join(others)})"
        if op == "like":
            return "{} like {} escape '\\'".format(*(self._value(a, "varchar") for a in args))
        if op in _ARITHMETIC:
            return f" {op} ".join(self._value(arg, "double") for arg in args)
        if op in _TEXT:
            return f"{_TEXT[op]}({self._value(args[0], 'varchar')})"
        if op in _TEMPORAL:
            return _TEMPORAL[op].format(*self._period(args[0]), *self._period(args[1]))
        if op.startswith("s_") and op[2:] in SPATIAL:
            self.predicates.add(op[2:])
            return f"{op}({self._value(args[0], 'blob')}, {self._value(args[1], 'blob')})"
        raise SwathError(f"The filter uses '{op}', which Swath does not support. Use `swath sql`.")

    def _alike(self, args: list[Any]) -> list[str]:
        """Operands read as one type: that of the first one whose type is known."""
        wanted = next(filter(None, map(_type, args)), "varchar")
        values = [self._value(arg, wanted) for arg in args]
        if any(isinstance(arg, dict) and "date" in arg for arg in args):
            return [f"cast({value} as date)" for value in values]
        return values

    def _period(self, node: Any) -> tuple[str, str]:
        if node == "..":
            return "timestamptz '-infinity'", "timestamptz 'infinity'"
        if isinstance(node, dict) and "interval" in node:
            return self._period(node["interval"][0])[0], self._period(node["interval"][1])[1]
        if isinstance(node, dict) and "property" in node:
            value = self._value(node, "timestamptz")
            return value, (_END if node["property"] == "datetime" else value)
        text = node if isinstance(node, str) else node.get("timestamp") or node["date"]
        period = Period.parse(text)
        return self._bind(period.start), self._bind(period.end)


def pointer(name: str) -> str:
    return "/" + name.replace("~", "~0").replace("/", "~1")


def register(connection: duckdb.DuckDBPyConnection, predicates: Iterable[str]) -> None:
    """Give DuckDB the exact spatial tests, which its core lacks."""
    for name in predicates:
        connection.create_function(  # type: ignore[call-overload]
            f"s_{name}", _relation(name), ["blob", "blob"], "boolean", type="arrow"
        )


def register_intersects(connection: duckdb.DuckDBPyConnection) -> None:
    """For users' SQL: `intersects(geometry, shape)`, of a geometry, WKT or GeoJSON."""
    register(connection, ["intersects"])
    parse = cache(lambda text: parse_shape(text).wkb)
    connection.create_function("_shape", lambda text: parse(text), ["varchar"], "blob")
    connection.execute(
        "create temp macro intersects"
        "(a, b varchar) as s_intersects(st_aswkb(a), _shape(b)), "
        "(a, b geometry) as s_intersects(st_aswkb(a), st_aswkb(b))"
    )


def _check_size(expression: str | Json) -> None:
    text = expression if isinstance(expression, str) else json.dumps(expression)
    # In JSON, each operation is an object and a list.
    brackets = re.findall(r"[][(){}]", _QUOTED.sub("", text))
    depths = accumulate(1 if it in "([{" else -1 for it in brackets)
    if len(_OPERATOR.findall(_QUOTED.sub("", text))) > MOST_TERMS:
        raise SwathError(f"A filter may have {MOST_TERMS} terms. Use IN, or a range.")
    if len(text) > LONGEST or max(depths, default=0) > DEEPEST * (1 + (text[:1] == "{")):
        raise SwathError(f"A filter may have {LONGEST} characters, and {DEEPEST} levels.")


def _type(node: Any) -> str | None:
    if not isinstance(node, dict):
        return {bool: "boolean", float: "double", int: "double"}.get(type(node))
    if "timestamp" in node or "date" in node:
        return "timestamptz"
    if node.get("op") in _ARITHMETIC:
        return "double"
    return COLUMNS[node["property"]][1] if node.get("property") in COLUMNS else None


def _relation(name: str) -> Callable[[Any, Any], Any]:
    import pyarrow as pa

    def test(first: Any, second: Any) -> Any:  # DuckDB evaluates these annotations
        shapes = (shapely.from_wkb(side.to_pylist()) for side in (first, second))
        return pa.array(getattr(shapely, name)(*shapes))

    return test
