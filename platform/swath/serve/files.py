"""The assets of current items, with HEAD and Range. Nothing that a manifest lacks is served."""

from __future__ import annotations

import mimetypes
import re
from pathlib import Path

from fastapi import APIRouter, Request, Response
from fastapi.responses import FileResponse, StreamingResponse

from swath.export import cog, twins
from swath.serve.site import Site, site_of
from swath.store import assets
from swath_catalog.errors import NotFoundError
from swath_catalog.item import Item, Key
from swath_catalog.places import Blob

router = APIRouter(include_in_schema=False)

_HEADERS = {
    "Cache-Control": "private, max-age=86400, immutable",
    "Content-Security-Policy": "sandbox; default-src 'none'; img-src data:; "
    "style-src 'unsafe-inline'",
}


@router.api_route("/assets/{collection}/{version}/{name:path}", methods=["GET", "HEAD"])
def asset(request: Request, collection: str, version: str, name: str) -> Response:
    site, folder = site_of(request), f"{assets.FOLDER}/{collection}/{version}"
    item = site.index.get(Key(collection, version.rpartition(".")[0]))
    hrefs = {it["href"]: it for it in item.assets.values() if item.kind != "remote"}
    if folder not in map(assets.folder_of, hrefs):
        raise NotFoundError("That version of the item is not the current one. Search again.")
    if name.startswith(f"{twins.FOLDER}/"):
        return _twin(site, item, f"{folder}/{name}")
    if not (listed := assets.manifest(site.root / folder).get(name)):
        raise FileNotFoundError
    kind = hrefs.get(f"{folder}/{name}", {}).get("type") or _media_type(name)
    place = site.root / folder / name
    if isinstance(place, Blob):
        return _from_bucket(request, place, listed[0], kind)
    # A link in a workspace that came from elsewhere may lead anywhere.
    inside = (Path(str(site.root)) / assets.FOLDER).resolve()
    if not place.resolve().is_relative_to(inside) or not place.is_file():
        raise FileNotFoundError
    return FileResponse(place, media_type=kind, headers=_HEADERS)


def _twin(site: Site, item: Item, href: str) -> Response:
    own = href.removesuffix(cog.SIDECAR)
    twin = next((it for it in twins.of(site.root, item).values() if it.asset["href"] == own), None)
    if not twin:
        raise FileNotFoundError
    folder = site.cache.folder(own, lambda it: twin.write(it / Path(own).name, item.fingerprint))
    if not (path := folder / Path(href).name).is_file():
        raise FileNotFoundError
    kind = twin.asset["type"] if href == own else _media_type(href)
    return FileResponse(path, media_type=kind, headers=_HEADERS)


def _media_type(name: str) -> str:
    return mimetypes.guess_type(name)[0] or "application/octet-stream"


def _from_bucket(request: Request, blob: Blob, size: int, kind: str) -> Response:
    """Of several ranges, or none, it gives the whole."""
    start, stop, headers = 0, size, _HEADERS | {"Accept-Ranges": "bytes"}
    asked = re.fullmatch(r"bytes=(?=\d|-\d)(\d{0,18})-(\d{0,18})", request.headers.get("range", ""))
    if asked:
        first, last = asked.groups()
        start = int(first) if first else max(size - int(last), 0)
        stop = min(int(last) + 1, size) if first and last else size
        if start >= stop:
            return Response(status_code=416, headers={"Content-Range": f"bytes */{size}"})
        headers["Content-Range"] = f"bytes {start}-{stop - 1}/{size}"
    headers["Content-Length"], status = str(stop - start), 206 if asked else 200
    if request.method == "HEAD" or not size:
        return Response(None, status, headers, kind)
    with blob.using() as store:
        pieces = store.get(blob.key, options={"range": (start, stop)}).stream(1 << 20)
    return StreamingResponse(map(bytes, pieces), status, headers, kind)
