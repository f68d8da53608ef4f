"""The properties that filters can use, as a JSON Schema."""

from __future__ import annotations

from swath_catalog.index import Index
from swath_catalog.item import Json
from swath_catalog.query import Query

RELATION = "http://www.opengis.net/def/rel/ogc/1.0/queryables"
MEDIA_TYPE = "application/schema+json"
_SAMPLE = 100  # of each collection's newest items
_TYPES = {str: "string", bool: "boolean", int: "number", float: "number"}
_MOMENT = {"type": "string", "format": "date-time"}
_ALWAYS: Json = {
    **dict.fromkeys(("id", "collection", "swath:kind"), {"type": "string"}),  # noqa: RUF024
    **dict.fromkeys(("datetime", "start_datetime", "end_datetime", "updated"), _MOMENT),
    "geometry": {"format": "geometry-any"},
}


def schema(index: Index, collection: str | None, own: str) -> Json:
    found: Json = {}
    for summary in [index.collection(collection)] if collection else index.collections():
        for item in index.page(Query(collections=[summary.name]), _SAMPLE)[0]:
            kinds = ((name, _TYPES.get(type(value))) for name, value in item.properties.items())
            found |= {name: {"type": kind} for name, kind in kinds if kind}
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "$id": own,
        "type": "object",
        "title": f"The properties of {collection or 'all items'}",
        "properties": _ALWAYS | dict(sorted(found.items())),
        "additionalProperties": True,
    }
