"""Items and collections as the API gives them: with URLs, and with a COG or COPC each."""

from __future__ import annotations

from collections.abc import Sequence
from urllib.parse import quote

from fastapi import Request

from swath.export import twins
from swath.serve import queryables
from swath.serve.site import site_of, url
from swath_catalog import stac
from swath_catalog.item import Item, Json
from swath_catalog.summaries import Summary

GEOJSON = "application/geo+json"
DRAWN = {"raster", "labels", "map", "parcels", "points"}  # the kinds that have tiles


def link(rel: str, href: str, media_type: str = "application/json", **more: object) -> Json:
    return {"rel": rel, "href": href, "type": media_type, **more}


def items(request: Request, found: Sequence[Item]) -> list[Json]:
    base, root, documents = url(request), site_of(request).root, stac.item_documents(found, "")
    for item, document in zip(found, documents, strict=True):
        parent = f"{base}/collections/{quote(item.collection)}"
        own = f"{parent}/items/{item.id}"
        for it in document["links"]:
            it["href"] = f"{base}/{it['href']}"
        document["links"] += [
            link("self", own, GEOJSON),
            link("parent", parent),
            link("root", f"{base}/"),
            *(_map_links(own) if item.kind in DRAWN and document["geometry"] else ()),
        ]
        if item.kind != "remote":
            made = twins.assets(root, item)
            document["assets"] = {
                key: asset | {"href": f"{base}/{quote(asset['href'])}"}
                for key, asset in (item.assets | made).items()
            }
    return documents


def collection(request: Request, summary: Summary) -> Json:
    own, root = url(request, "collections", summary.name), url(request, "")
    links = [
        link("self", own),
        *(link(rel, root) for rel in ("root", "parent")),
        link("items", f"{own}/items", GEOJSON),
        link(queryables.RELATION, f"{own}/queryables", queryables.MEDIA_TYPE),
        *(_map_links(own) if DRAWN & {*summary.kinds} else ()),
    ]
    return stac.collection_document(summary) | {"title": summary.name, "links": links}


def _map_links(own: str) -> list[Json]:
    return [
        link("xyz", f"{own}/tiles/{{z}}/{{x}}/{{y}}.png", "image/png"),
        link("tilejson", f"{own}/tilejson.json"),
        link("wmts", f"{own}/WMTSCapabilities.xml", "application/xml"),
    ]
