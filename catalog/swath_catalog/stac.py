"""Items and collections as STAC 1.1 documents."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from urllib.parse import quote

import shapely

from swath_catalog.geometry import bounds, extent
from swath_catalog.item import Item, Json
from swath_catalog.places import Place
from swath_catalog.times import rfc3339

VERSION = "1.1.0"
_EXTENSIONS = {  # field prefix -> extension
    "classification": "classification/v2.0.0",
    "eo": "eo/v2.0.0",
    "file": "file/v2.1.0",
    "mlm": "mlm/v1.4.0",
    "pc": "pointcloud/v2.0.0",
    "processing": "processing/v1.2.0",
    "proj": "projection/v2.0.0",
    "raster": "raster/v2.0.0",
    "sar": "sar/v1.0.0",
    "sat": "sat/v1.0.0",
    "view": "view/v1.0.0",
}


def item_document(item: Item, root: Place) -> Json:
    """The item, with its assets' paths made absolute."""
    properties: Json = {"datetime": rfc3339(item.datetime)}
    if item.end_datetime:
        properties["start_datetime"] = rfc3339(item.datetime)
        properties["end_datetime"] = rfc3339(item.end_datetime)
    if item.committed:
        properties["updated"] = rfc3339(item.committed)
    properties |= item.properties | {
        "swath:kind": item.kind,
        "swath:fingerprint": item.fingerprint,
        "swath:version": item.version,
        "swath:stale": item.stale,
    }
    assets = item.assets
    if item.kind != "remote":
        assets = {key: a | {"href": str(root / a["href"])} for key, a in assets.items()}
    collection = {"rel": "collection", "href": _href(item.collection), "type": "application/json"}
    sources = [
        {
            "rel": "derived_from",
            "href": f"{_href(source.collection)}/items/{quote(source.id)}",
            "type": "application/geo+json",
            "swath:role": source.role,
            "swath:fingerprint": source.fingerprint,
        }
        for source in item.inputs
    ]
    return {
        "type": "Feature",
        "stac_version": VERSION,
        "stac_extensions": _extensions([properties, assets]),
        "id": item.id,
        "collection": item.collection,
        **_place(item.geometry),
        "properties": properties,
        "assets": assets,
        "links": [collection, *sources],
    }


def item_collection(items: Sequence[Item], root: Place) -> Json:
    return {"type": "FeatureCollection", "features": [item_document(i, root) for i in items]}


def collection_document(items: Sequence[Item]) -> Json:
    """A collection is nothing but its current items, so its extent is never out of date."""
    kinds = sorted({item.kind for item in items})
    summaries: Json = {"swath:kind": kinds}
    if codes := sorted({code for item in items if (code := item.properties.get("proj:code"))}):
        summaries["proj:code"] = codes
    names = (name for item in items for name in item.bands)
    if bands := [{"name": name} for name in dict.fromkeys(names)]:
        summaries["bands"] = bands
    start = min(item.datetime for item in items)
    end = max(item.end_datetime or item.datetime for item in items)
    return {
        "type": "Collection",
        "stac_version": VERSION,
        "stac_extensions": _extensions(summaries),
        "id": items[0].collection,
        "description": f"{len(items)} {' and '.join(kinds)} item{'s' * (len(items) != 1)}",
        "license": "other",
        "extent": {
            "spatial": {"bbox": [list(extent(item.geometry for item in items))]},
            "temporal": {"interval": [[rfc3339(start), rfc3339(end)]]},
        },
        "summaries": summaries,
        "links": [],
    }


def _place(shape: shapely.Geometry) -> Json:
    if shape.is_empty:
        return {"geometry": None}
    outline = json.loads(shapely.to_geojson(shapely.orient_polygons(shape)))
    return {"bbox": list(bounds(shape)), "geometry": outline}


def _href(collection: str) -> str:
    return f"collections/{quote(collection)}"


def _extensions(content: object) -> list[str]:
    used = set(re.findall(r'"(\w+):\w+": ', json.dumps(content)))
    return [
        f"https://stac-extensions.github.io/{path}/schema.json"
        for prefix, path in _EXTENSIONS.items()
        if prefix in used
    ]
