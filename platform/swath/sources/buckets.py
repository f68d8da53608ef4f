"""Sources in object storage: what a prefix or a pattern stands for."""

from __future__ import annotations

import os
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path

from swath.jobs import SourceError
from swath.sources import archives, clouds, photos, rasters, web
from swath.sources.web import Url
from swath_catalog import places
from swath_catalog.catalog import MARKER
from swath_catalog.places import Blob

# Files that stand by themselves. A shapefile does not.
_SUFFIXES = {*rasters.SUFFIXES, *photos.SUFFIXES, *clouds.SUFFIXES, ".gpkg", ".geojson"} - {".vrt"}
_CREDENTIALS = {"s3": "AWS_ACCESS_KEY_ID", "gs": "GOOGLE_APPLICATION_CREDENTIALS"}


def expand(text: str, *, insist: bool) -> list[Url]:
    """Any other URL stands for itself. With `insist`, a prefix that holds nothing is a fault."""
    url, scheme = Url(text), text.partition("://")[0].lower()
    if scheme not in places.SCHEMES or "?" in text:
        return [url]
    if url.suffix and "*" not in text and not text.endswith("/"):
        return [replace(url, private=scheme == "az" or _refused(url, scheme))]
    prefix = Blob.at(text.partition("*")[0].rpartition("/")[0] if "*" in text else text)
    listed = places.below(prefix)
    workspaces = tuple(name.removesuffix(MARKER) for name in listed if Path(name).name == MARKER)
    found = [
        Url(str(prefix / name), private=True, listed=f"{state.size} {state.tag}")
        for name, state in sorted(listed.items())
        if "/." not in f"/{name}" and not name.startswith(workspaces)
        if Path(name).suffix.lower() in _SUFFIXES or archives.is_archive(Path(name))
        if "*" not in text or fnmatchcase(str(prefix / name), text)
    ]
    if insist and not found:
        raise SourceError(url, "It holds no file that Swath reads. Check the prefix.")
    return found


def _refused(url: Url, scheme: str) -> bool:
    """A public bucket is read without the user's credentials, which may be of another region."""
    if not os.environ.get(_CREDENTIALS[scheme]):
        return False
    with web.request(url, {"Range": "bytes=0-0"}, allowed=(401, 403)) as response:
        return not response.ok
