"""What the routes share."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

import orjson
from fastapi import Request, Response

from swath.serve.derived import Cache
from swath_catalog.index import Index
from swath_catalog.places import Place


@dataclass(frozen=True, slots=True)
class Site:
    root: Place
    index: Index
    cache: Cache


def site_of(request: Request) -> Site:
    return request.app.state.site


def url(request: Request, *words: str) -> str:
    return "/".join([str(request.base_url).rstrip("/"), *map(quote, words)])


def as_json(document: Any, media_type: str = "application/json") -> Response:
    return Response(orjson.dumps(document), media_type=media_type)
