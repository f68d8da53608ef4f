"""The fields extension: parts of an item, named by dotted paths."""

from __future__ import annotations

from typing import Any

from swath_catalog.item import Json

_IDENTITY = {"type", "stac_version", "id", "collection"}
_DEFAULT = {*_IDENTITY, "geometry", "bbox", "links", "assets", "properties.datetime"}


def select(item: Json, include: set[str], exclude: set[str]) -> Json:
    """The longer of two paths decides, and of equal ones the included. "*" includes all."""
    if "*" in include:
        include = set(item) - exclude
    elif include:
        # A property may go by its bare name, as in filters.
        bare = {it for it in include if it in item["properties"] and it not in item}
        include = include | {f"properties.{it}" for it in bare} | (_IDENTITY - exclude)
    else:
        include = _DEFAULT - exclude
    return _part(item, "", False, include, exclude)


def _part(node: Json, above: str, kept: bool, include: set[str], exclude: set[str]) -> Json:
    found: dict[str, Any] = {}
    for key, value in node.items():
        path = above + key
        keep = path in include or (kept and path not in exclude)
        if isinstance(value, dict) and any(it.startswith(f"{path}.") for it in include | exclude):
            inner = _part(value, f"{path}.", keep, include, exclude)
            found |= {key: inner} if inner or keep else {}
        elif keep:
            found[key] = value
    return found
