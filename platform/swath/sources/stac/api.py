"""Searching a STAC API."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterator
from urllib.parse import parse_qsl, urlencode, urlsplit

from swath import options
from swath.jobs import SourceError
from swath.sources import web
from swath.sources.web import Url
from swath.store.footprint import Region
from swath_catalog.item import Json
from swath_catalog.times import Period

MOST_SCENES = 10_000  # in one search
MOST_INDEXED = 1_000_000
_PAGE = 100

_MOST_IDLE = 20  # pages in a row
# The terms of a search, each with the way from its form in a URL to that in a POST.
_TERMS: dict[str, Callable[[str], object]] = {
    **dict.fromkeys(["collections", "ids"], lambda text: text.split(",")),
    **dict.fromkeys(["intersects", "query", "limit"], json.loads),
    **dict.fromkeys(["datetime", "filter", "filter-lang"], str),
    "bbox": lambda text: json.loads(f"[{text}]"),
}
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
    terms = {"limit": str(_PAGE)} | {k: query[k] for k in _TERMS if k in query} | (terms or {})
    if region := Region.parse(settings.bbox, settings.bbox_crs):
        terms["bbox"] = ",".join(map(str, region.search_box))
    if settings.datetime:
        terms["datetime"] = str(Period.parse(settings.datetime))
    base = without_terms(url)
    most = MOST_INDEXED if settings.index_only else MOST_SCENES
    seen: set[tuple[str, str]] = set()
    idle = 0
    for page in _pages(base, base.join(href) if href else base, terms):
        matched = page.get("numberMatched") or (page.get("context") or {}).get("matched")
        if max(matched or 0, len(seen)) > most:
            raise SourceError(
                url,
                f"The search matches over {most:,} items, which is the limit. "
                "Narrow it with --bbox and --datetime.",
            )
        fresh = {(it.get("collection"), it.get("id")): it for it in page["features"]}
        if (idle := idle + 1 if fresh.keys() <= seen else 0) > _MOST_IDLE:
            raise SourceError(url, "The server sends page after page of nothing new. Try later.")
        yield from (item for key, item in fresh.items() if key not in seen)
        seen |= fresh.keys()


def without_terms(url: Url) -> Url:
    """With only what else its query has, such as a key."""
    rest = {key: value for key, value in _query(url).items() if key not in _TERMS}
    return _with(Url(url.text.partition("?")[0]), rest)


def _pages(base: Url, url: Url, terms: Json) -> Iterator[Json]:
    """pystac-client would stop at an empty page, and lose a password and relative links."""
    body = None
    with web.request(_with(url, terms), allowed=_NO_SUCH_METHOD) as response:
        page = response.json() if response.ok else None
    if page is None:
        body = {key: _TERMS[key](value) for key, value in terms.items()}
    while True:
        if page is None:
            with web.request(url, body=body) as response:
                page = response.json()
        yield page
        if not (following := links(page, "next")):
            return
        link, page = following[0], None
        url = Url(url.text.partition("?")[0]).join(link["href"])
        if urlsplit(url.text).netloc == urlsplit(base.text).netloc:
            url = _with(url, {k: v for k, v in _query(base).items() if k not in _query(url)})
        posted = (body or {} if link.get("merge") else {}) | link.get("body", {})
        body = posted if link.get("method", "GET").upper() == "POST" else None


def _with(url: Url, terms: Json) -> Url:
    return Url(url.text + ("&" if "?" in url.text else "?") + urlencode(terms)) if terms else url


def _collection(url: Url, href: str, name: str) -> Json:
    """The terms for the collection of this name. None are needed where there is no choice."""
    listing = url.join(href)
    with web.request(listing, allowed=_NO_SUCH_METHOD) as response:
        names = [entry["id"] for entry in response.json()["collections"]] if response.ok else []
    if name in names or len(names) < 2:
        return {"collections": name if name in names else names[0]} if names else {}
    raise SourceError(
        url,
        f"Name one of its collections, as in {str(url).rstrip('/')}/collections/NAME. "
        f"It has {', '.join(names[:20])}{', ...' if names[20:] else ''}.",
    )


def _query(url: Url) -> dict[str, str]:
    return dict(parse_qsl(urlsplit(url.text).query))
