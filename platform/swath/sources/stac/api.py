"""Searching a STAC API."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING
from urllib.parse import parse_qsl, urlsplit

from swath import options
from swath.jobs import SourceError
from swath.sources import web
from swath.sources.web import Url
from swath.store.footprint import Region
from swath_catalog.item import Json
from swath_catalog.times import Period

if TYPE_CHECKING:
    import requests

MOST_SCENES = 10_000  # in one search
MOST_INDEXED = 1_000_000
_PAGE = 100

_TERMS = (
    "collections",
    "ids",
    "bbox",
    "datetime",
    "intersects",
    "query",
    "filter",
    "sortby",
    "limit",
)
_NO_SUCH_METHOD = (404, 405, 501)


def is_search(url: Url) -> bool:
    return bool(re.search(r"/(search|collections/[^/]+/items)/?$", urlsplit(url.text).path))


def links(document: Json, *rels: str) -> list[Json]:
    return [link for link in document.get("links") or () if link.get("rel") in rels]


def behind(document: Json, url: Url, name: str, settings: options.Ingest) -> Iterator[Json] | None:
    """The items that match, given an API's landing page or collection; None for any other."""
    if document.get("type") == "Collection" or "extent" in document:
        listed = links(document, "items")
        return search(url, settings, listed[0]["href"]) if listed else None
    root = urlsplit(url.text).path.rstrip("/")
    searches = [link["href"] for link in links(document, "search")]
    if not searches and "item-search" not in str(document.get("conformsTo")):
        return None
    listing = [link["href"] for link in links(document, "data")]
    named = _query(url).keys() & {"collections", "ids"}
    terms = {} if named else _collection(url, (*listing, f"{root}/collections")[0], name)
    return search(url, settings, (*searches, f"{root}/search")[0], terms)


def search(
    url: Url, settings: options.Ingest, href: str | None = None, terms: Json | None = None
) -> Iterator[Json]:
    """At `href`, or else at the URL itself. Its query adds to the terms."""
    query = _query(url)
    terms = {key: query.pop(key) for key in _TERMS if key in query} | (terms or {})
    terms["limit"] = int(terms.get("limit", _PAGE))
    if "query" in terms:
        terms["query"] = json.loads(terms["query"])
    if region := Region.parse(settings.bbox, settings.bbox_crs):
        terms["bbox"] = region.search_box
    if settings.datetime:
        terms["datetime"] = str(Period.parse(settings.datetime))
    where = url.join(href) if href else Url(url.text.partition("?")[0])
    most = MOST_INDEXED if settings.index_only else MOST_SCENES
    seen: set[tuple[str, str]] = set()
    for page in _pages(where, terms, partial(_add_query, url, query), ("GET", "POST")):
        matched = page.get("numberMatched") or (page.get("context") or {}).get("matched")
        if max(matched or 0, len(seen)) > most:
            raise SourceError(
                url,
                f"The search matches over {most:,} items, which is the limit. "
                "Narrow it with --bbox and --datetime.",
            )
        fresh = {(it.get("collection"), it.get("id")): it for it in page["features"]}
        if fresh.keys() <= seen:
            raise SourceError(url, "The server sends the same page again. Narrow the search.")
        yield from (item for key, item in fresh.items() if key not in seen)
        seen |= fresh.keys()


def _pages(
    url: Url, terms: Json, modifier: partial[None], methods: tuple[str, ...]
) -> Iterator[Json]:
    from pystac_client import ItemSearch
    from pystac_client.exceptions import APIError
    from pystac_client.stac_api_io import StacApiIO

    connection = StacApiIO(timeout=web.TIMEOUT, request_modifier=modifier)
    connection.session.adapters = web.session().adapters
    begun = False
    try:
        found = ItemSearch(url.text, method=methods[0], stac_io=connection, **terms)
        for page in found.pages_as_dicts():
            begun = True
            yield page
    except APIError as error:
        status = getattr(error, "status_code", None)
        if begun or status not in _NO_SUCH_METHOD or not methods[1:]:
            cause = web.refusal(status) if status else web.unreachable(error.__context__ or error)
            raise SourceError(url, cause) from None
        yield from _pages(url, terms, modifier, methods[1:])


def _collection(url: Url, href: str, name: str) -> Json:
    """The terms for the collection of this name. None are needed where there is no choice."""
    listing = url.join(href)
    if urlsplit(listing.text).netloc == urlsplit(url.text).netloc and "?" not in listing.text:
        listing = Url(f"{listing.text}?{urlsplit(url.text).query}")
    with web.request(listing, allowed=_NO_SUCH_METHOD) as response:
        names = [entry["id"] for entry in response.json()["collections"]] if response.ok else []
    if name in names or len(names) < 2:
        return {"collections": [name] if name in names else names or None}
    raise SourceError(
        url,
        f"Name one of its collections, as in {str(url).rstrip('/')}/collections/NAME. "
        f"It has {', '.join(names[:20])}{', ...' if names[20:] else ''}.",
    )


def _query(url: Url) -> dict[str, str]:
    return dict(parse_qsl(urlsplit(url.text).query))


def _add_query(origin: Url, query: dict[str, str], request: requests.Request) -> None:
    """What the user's URL carries, such as a key, goes to that server and no other."""
    link = origin.join(request.url)
    if urlsplit(link.text)[:2] == urlsplit(origin.text)[:2]:
        request.url = link.text
        request.params |= {key: value for key, value in query.items() if key not in _query(link)}
