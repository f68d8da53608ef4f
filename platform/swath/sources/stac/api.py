"""Searching a STAC API."""

from __future__ import annotations

import re
from collections.abc import Iterator
from urllib.parse import parse_qsl, urlsplit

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

_SEARCH = re.compile(r"(?P<root>.*?)/(search|collections/(?P<collection>[^/]+)/items)/?")


def start(url: Url) -> Url:
    """Where to begin: a URL of results stands for the API or the collection that gives them."""
    parts = urlsplit(url.text)
    if not (match := _SEARCH.fullmatch(parts.path)):
        return url
    path = parts.path.rstrip("/").rpartition("/")[0] if match["collection"] else f"{match['root']}/"
    return Url(parts._replace(path=path).geturl())


def search(document: Json, url: Url, name: str, settings: options.Ingest) -> Iterator[Json] | None:
    """The items that match, given an API's landing page or collection; None for any other."""
    query = dict(parse_qsl(urlsplit(url.text).query))
    landing = document
    if document.get("type") == "Collection" or "extent" in document:
        if not links(document, "items"):
            return None
        query["collections"] = document["id"]
        root = next(iter(links(document, "root")), {"href": "../"})
        landing = _get(url, root["href"])
    searches = links(landing, "search")
    posts = [link for link in searches if link.get("method", "GET").upper() == "POST"]
    if landing is not document and not searches:  # an API with features, and no search
        del query["collections"]
        return _pages(url.join(links(document, "items")[0]["href"]), "GET", query, settings)
    if not searches:
        return None
    if not query.keys() & {"collections", "ids"}:
        query["collections"] = _collection(landing, url, name)
    return _pages(
        url.join((posts or searches)[0]["href"]), "POST" if posts else "GET", query, settings
    )


def _collection(landing: Json, url: Url, name: str) -> str:
    """The only one, or the one of this name."""
    listing = next(
        iter(links(landing, "data")), {"href": f"{urlsplit(url.text).path.rstrip('/')}/collections"}
    )
    names = [entry["id"] for entry in _get(url, listing["href"])["collections"]]
    if name in names or len(names) == 1:
        return name if name in names else names[0]
    raise SourceError(
        url,
        f"Name one of its collections, as in {str(url).rstrip('/')}/collections/NAME. "
        f"It has {', '.join(names[:20])}{', ...' if names[20:] else ''}.",
    )


def _pages(
    url: Url, method: str, query: dict[str, str], settings: options.Ingest
) -> Iterator[Json]:
    from pystac_client import ItemSearch
    from pystac_client.exceptions import APIError
    from pystac_client.stac_api_io import StacApiIO

    terms: Json = {
        key: query.pop(key)
        for key in (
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
        if key in query
    }
    terms["limit"] = int(terms.get("limit", _PAGE))
    if region := Region.parse(settings.bbox, settings.bbox_crs):
        terms["bbox"] = region.search_box
    if settings.datetime:
        terms["datetime"] = str(Period.parse(settings.datetime))
    connection = StacApiIO(timeout=web.TIMEOUT)
    connection.session.adapters = web.session().adapters
    connection.update(parameters=query, timeout=web.TIMEOUT)  # what is left, such as a key
    most = MOST_INDEXED if settings.index_only else MOST_SCENES
    seen: set[tuple[str, str]] = set()
    try:
        for page in ItemSearch(
            url.text, method=method, stac_io=connection, **terms
        ).pages_as_dicts():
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
    except APIError as error:
        status = getattr(error, "status_code", None)
        raise SourceError(url, web.refusal(status) if status else web.unreachable(error)) from None


def links(document: Json, *rels: str) -> list[Json]:
    return [link for link in document.get("links") or () if link.get("rel") in rels]


def _get(url: Url, href: str) -> Json:
    """A linked document. On the same server, the request has the first one's query."""
    first, link = urlsplit(url.text), urlsplit(url.join(href).text)
    if link.netloc == first.netloc and not link.query:
        link = link._replace(query=first.query)
    with web.request(Url(link.geturl())) as response:
        return response.json()
