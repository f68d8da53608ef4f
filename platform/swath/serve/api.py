"""The STAC API, on stac-fastapi."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Annotated, Any

from fastapi import FastAPI, Request, Response
from fastapi.responses import RedirectResponse
from stac_fastapi.api import models
from stac_fastapi.api.app import StacApi
from stac_fastapi.extensions import (
    FieldsExtension,
    FilterExtension,
    SortExtension,
    TokenPaginationExtension,
)
from stac_fastapi.extensions.fields import FieldsConformanceClasses as Fields
from stac_fastapi.extensions.filter import FilterConformanceClasses as Filters
from stac_fastapi.extensions.filter.client import BaseFiltersClient
from stac_fastapi.types.config import ApiSettings
from stac_fastapi.types.core import BaseCoreClient
from stac_fastapi.types.search import BaseSearchPostRequest

from swath import options
from swath.serve import documents, fields, queryables
from swath.serve.documents import GEOJSON, link
from swath.serve.site import as_json, site_of, url
from swath_catalog import cql, stac
from swath_catalog.errors import SwathError
from swath_catalog.geometry import box_shape, flat, parse_box, parse_shape
from swath_catalog.item import Json, Key
from swath_catalog.query import Query
from swath_catalog.sorting import Order
from swath_catalog.times import Period

MOST_NAMES = 1000  # ids or collections in a search
_DESCRIPTION = "The items of a Swath workspace"
_CRS84 = "http://www.opengis.net/def/crs/OGC/1.3/CRS84"
# stac-fastapi names version 1.1, which pystac-client does not know.
_SORTS = [f"https://api.stacspec.org/v1.0.0/{it}#sort" for it in ("item-search", "ogcapi-features")]
_FILTERS = [
    *(Filters.FILTER, Filters.SEARCH, Filters.ITEMS, Filters.BASIC_CQL2, Filters.CQL2_JSON),
    *(Filters.CQL2_TEXT, Filters.ADVANCED_COMPARISON_OPERATORS, Filters.BASIC_SPATIAL_FUNCTIONS),
    *(Filters.SPATIAL_FUNCTIONS, Filters.CASE_INSENSITIVE_COMPARISON, Filters.PROPERTY_PROPERTY),
]


class _Posted(BaseSearchPostRequest):
    collections: Annotated[list[str] | None, options.Listed] = None


def add_to(app: FastAPI) -> None:
    extensions: list[Any] = [
        FilterExtension(client=_Queryables(), conformance_classes=list(_FILTERS)),
        SortExtension(conformance_classes=_SORTS),
        FieldsExtension(conformance_classes=[Fields.SEARCH, Fields.ITEMS]),
        TokenPaginationExtension(),
    ]
    StacApi(
        app=app,
        settings=ApiSettings(
            stac_fastapi_title=app.title,
            stac_fastapi_description=_DESCRIPTION,
            stac_fastapi_landing_id="swath",
            stac_fastapi_version=app.version,
        ),
        client=_Core(),
        extensions=extensions,
        middlewares=[],  # its own would let any site read the API, and trust any Forwarded header
        search_get_request_model=models.create_get_request_model(extensions),
        search_post_request_model=models.create_post_request_model(extensions, _Posted),
        items_get_request_model=models.create_get_request_model(
            extensions,
            base_model=models.ItemCollectionUri,
        ),
    )


class _Queryables(BaseFiltersClient):
    def get_queryables(self, collection_id: str | None = None, **kwargs: Any) -> Json:
        request = kwargs["request"]
        return queryables.schema(site_of(request).index, collection_id, str(request.url))


class _Core(BaseCoreClient):
    def landing_page(self, **kwargs: Any) -> Any:
        request: Request = kwargs["request"]
        if request.headers.get("accept", "").startswith("text/html"):
            return RedirectResponse(url(request, "map", ""))
        page = self._landing_page(url(request, ""), self.conformance_classes(), [])
        children = [
            link("child", url(request, "collections", it.name), title=it.name)
            for it in site_of(request).index.collections()
        ]
        page["links"] += [
            link(queryables.RELATION, url(request, "queryables"), queryables.MEDIA_TYPE),
            link(
                "service-desc", url(request, "api"), "application/vnd.oai.openapi+json;version=3.0"
            ),
            link("alternate", url(request, "map", ""), "text/html", title="Map"),
            *children,
        ]
        named = {"id": "swath", "title": "Swath", "description": _DESCRIPTION}
        return as_json({**page, **named, "stac_version": stac.VERSION})

    def all_collections(self, **kwargs: Any) -> Any:
        request = kwargs["request"]
        found = [documents.collection(request, it) for it in site_of(request).index.collections()]
        links = [link("self", url(request, "collections")), link("root", url(request, ""))]
        return as_json({"collections": found, "links": links})

    def get_collection(self, collection_id: str, **kwargs: Any) -> Any:
        request = kwargs["request"]
        return as_json(
            documents.collection(request, site_of(request).index.collection(collection_id))
        )

    def get_item(self, item_id: str, collection_id: str, **kwargs: Any) -> Any:
        request = kwargs["request"]
        item = site_of(request).index.get(Key(collection_id, item_id))
        return as_json(documents.items(request, [item])[0], GEOJSON)

    def item_collection(self, collection_id: str, **kwargs: Any) -> Any:  # type: ignore[override]
        site_of(kwargs["request"]).index.require(collection_id)
        return self.get_search(collections=[collection_id], **kwargs)

    def get_search(self, **kwargs: Any) -> Any:  # type: ignore[override]
        # A "+" that is not escaped arrives as a space.
        order = [(it.lstrip("+- "), it.startswith("-")) for it in kwargs["sortby"] or ()]
        chosen = kwargs["fields"] or ()
        include = {it.lstrip("+ ") for it in chosen if not it.startswith("-")}
        exclude = {it[1:] for it in chosen if it.startswith("-")}
        asked = "fields" in kwargs["request"].query_params
        return _search(
            kwargs["request"], kwargs, order, (include, exclude) if asked else None, None
        )

    def post_search(self, search_request: Any, **kwargs: Any) -> Any:
        body = search_request.model_dump(mode="json", by_alias=True, exclude_unset=True)
        terms = dict(search_request) | {"intersects": body.get("intersects")}
        order = [(it.field, it.direction == "desc") for it in search_request.sortby or ()]
        if (chosen := body.get("fields", {})) is None:
            raise SwathError("'fields' is an object, with 'include' or 'exclude'.")
        sets = set(chosen.get("include") or ()), set(chosen.get("exclude") or ())
        if chosen.get("exclude") and "include" not in chosen:
            sets = {"*"}, sets[1]
        return _search(kwargs["request"], terms, order, sets if "fields" in body else None, body)


def _search(
    request: Request,
    terms: Json,
    order: Sequence[tuple[str, bool]],
    chosen: tuple[set[str], set[str]] | None,
    body: Json | None,
) -> Response:
    index, limit = site_of(request).index, terms["limit"] or 10
    items, token = index.page(_query(terms), limit, Order.by(order), terms["token"])
    features = documents.items(request, items)
    if chosen:
        features = [fields.select(it, *chosen) for it in features]
    links = [link("self", str(request.url), GEOJSON), link("root", url(request, ""))]
    if name := request.path_params.get("collection_id"):
        links += [link(rel, url(request, "collections", name)) for rel in ("collection", "parent")]
    if token and body is None:
        following = str(request.url.include_query_params(token=token))
        links.append(link("next", following, GEOJSON, method="GET"))
    elif token and body is not None:
        more = body | {"token": token}
        links.append(link("next", str(request.url), GEOJSON, method="POST", body=more))
    page = {"type": "FeatureCollection", "features": features, "numberReturned": len(features)}
    return as_json(page | {"links": links}, GEOJSON)


def _query(terms: Json) -> Query:
    box, shape, condition = terms["bbox"], terms.get("intersects"), terms["filter_expr"]
    names = {key: terms.get(key) or () for key in ("collections", "ids")}
    if box and shape:
        raise SwathError("Search by either 'bbox' or 'intersects'.")
    if max(map(len, names.values())) > MOST_NAMES:
        raise SwathError(f"A search may name {MOST_NAMES} ids, and as many collections.")
    if terms["filter_crs"] not in (None, _CRS84):
        raise SwathError("The shapes of a filter are in longitude and latitude.")
    return Query(
        **names,
        shape=box_shape(parse_box(flat(box))) if box else parse_shape(shape) if shape else None,
        period=Period.parse(terms["datetime"] and terms["datetime"].upper()),
        filter=cql.Filter(condition) if condition else None,
    )
