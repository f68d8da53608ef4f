"""CQL2 filters as DuckDB conditions. Every value and property name travels as a parameter."""

from __future__ import annotations

import json
import re
from collections.abc import Callable
from typing import Any

import cql2
import duckdb
import shapely

from swath_catalog.errors import SwathError
from swath_catalog.geometry import box_shape, parse_box
from swath_catalog.item import Json
from swath_catalog.times import Period

_END = "coalesce(end_datetime, datetime)"
_COLUMNS = {  # property -> SQL, type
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
_SPATIAL = {"intersects", "disjoint", "within", "contains", "equals", "touches", "overlaps"}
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
        self._predicates: set[str] = set()
        try:
            tree = cql2.Expr(expression).to_json()
        except Exception as error:  # cql2 raises a bare Exception for bad syntax
            raise SwathError(f"The filter is not valid CQL2:\n{error}") from None
        try:
            self.sql = self._value(tree, "boolean")
        except (ValueError, KeyError, IndexError, TypeError):
            raise SwathError(f"The filter '{expression}' has a wrong argument.") from None
        # DuckDB refuses parameters that the query does not use, such as a period's other end.
        used = set(re.findall(r"\$(\w+)", self.sql))
        self.parameters = {name: self.parameters[name] for name in used}

    def register(self, connection: duckdb.DuckDBPyConnection) -> None:
        """Give DuckDB the exact spatial tests, which its core lacks."""
        for name in self._predicates:
            connection.create_function(  # type: ignore[call-overload]
                f"s_{name}", _relation(name), ["blob", "blob"], "boolean", type="arrow"
            )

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
            if name in _COLUMNS:
                return _COLUMNS[name][0]
            self.properties[name] = "/" + name.replace("~", "~0").replace("/", "~1")
            text = f"json_extract_string(properties, {self._bind(self.properties[name])})"
            return f"try_cast({text} as {wanted})"
        if "timestamp" in node or "date" in node:
            return self._bind(Period.parse(node.get("timestamp") or node["date"]).start)
        if "bbox" in node:
            return self._bind(box_shape(parse_box(node["bbox"])).wkb)
        return self._bind(shapely.from_geojson(json.dumps(node)).wkb)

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
            return "{} between {} and {}".format(*self._alike(args))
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
        if op.startswith("s_") and op[2:] in _SPATIAL:
            self._predicates.add(op[2:])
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


def _type(node: Any) -> str | None:
    if not isinstance(node, dict):
        return {bool: "boolean", float: "double", int: "double"}.get(type(node))
    if "timestamp" in node or "date" in node:
        return "timestamptz"
    if node.get("op") in _ARITHMETIC:
        return "double"
    return _COLUMNS[node["property"]][1] if node.get("property") in _COLUMNS else None


def _relation(name: str) -> Callable[[Any, Any], Any]:
    import pyarrow as pa

    def test(first: Any, second: Any) -> Any:  # DuckDB evaluates these annotations
        shapes = (shapely.from_wkb(side.to_pylist()) for side in (first, second))
        return pa.array(getattr(shapely, name)(*shapes))

    return test
