"""Items and collections as STAC 1.1 documents."""

from __future__ import annotations

import re
from collections.abc import Sequence
from urllib.parse import quote

import orjson
import shapely

from swath_catalog.geometry import boxes
from swath_catalog.item import Item, Json
from swath_catalog.places import Place
from swath_catalog.summaries import Summary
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
_PREFIXED = re.compile(rf'"({"|".join(_EXTENSIONS)}):\w+":'.encode())


def item_document(item: Item, root: Place | str) -> Json:
    return item_documents([item], root)[0]


def item_documents(items: Sequence[Item], root: Place | str) -> list[Json]:
    """With their assets' paths made absolute, below `root`."""
    shapes = [item.geometry for item in items]
    outlines = shapely.to_geojson(shapely.orient_polygons(shapes))
    return [
        _document(
            item,
            {"bbox": box, "geometry": orjson.loads(outline)} if box else {"geometry": None},
            root,
        )
        for item, outline, box in zip(items, outlines, boxes(shapes), strict=True)
    ]


def _document(item: Item, place: Json, root: Place | str) -> Json:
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
        assets = {key: a | {"href": f"{root}/{a['href']}"} for key, a in assets.items()}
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
        **place,
        "properties": properties,
        "assets": assets,
        "links": [collection, *sources],
    }


def item_collection(items: Sequence[Item], root: Place) -> Json:
    return {"type": "FeatureCollection", "features": item_documents(items, root)}


def collection_document(summary: Summary) -> Json:
    listed: Json = {"swath:kind": summary.kinds}
    if summary.codes:
        listed["proj:code"] = summary.codes
    if summary.bands:
        listed["bands"] = [{"name": name} for name in summary.bands]
    count = summary.count
    return {
        "type": "Collection",
        "stac_version": VERSION,
        "stac_extensions": _extensions(listed),
        "id": summary.name,
        "description": f"{count} {' and '.join(summary.kinds)} item{'s' * (count != 1)}",
        "license": "other",
        "extent": {
            "spatial": {"bbox": [list(summary.box)]},
            "temporal": {"interval": [[rfc3339(summary.start), rfc3339(summary.end)]]},
        },
        "summaries": listed,
        "links": [],
    }


def _href(collection: str) -> str:
    return f"collections/{quote(collection)}"


def _extensions(content: object) -> list[str]:
    used = {prefix.decode() for prefix in _PREFIXED.findall(orjson.dumps(content))}
    return [
        f"https://stac-extensions.github.io/{path}/schema.json"
        for prefix, path in _EXTENSIONS.items()
        if prefix in used
    ]
