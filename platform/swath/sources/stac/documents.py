"""The items in a STAC file, or behind a catalog or a search."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar

from swath import options
from swath.jobs import Failure, SourceError
from swath.sources import files, web
from swath.sources.stac import api, pieces
from swath.sources.stac.entries import Entry, Invalid, Place, resolve
from swath.sources.stac.pieces import PARQUET, Piece
from swath.sources.web import Url
from swath_catalog.errors import SwathError
from swath_catalog.item import Json

T = TypeVar("T")
# Is given the pieces of a file, where that is from, and whether it was named. It gives each piece
# back, with what it has made of the items there, if anything.
Share = Callable[[Iterator[Piece], Place, bool], Iterator[tuple[Piece, T | None]]]

_TEXT = (".json", ".geojson", ".ndjson", ".jsonl", ".geojsonl")
_ENDS = 1 << 20  # bytes of a file's start and end that tell whether it is STAC


class Document(NamedTuple):
    path: Path | None  # None for a search
    base: Place  # where it came from
    named: bool  # and not just found in a folder


def recognises(path: Path) -> bool:
    suffix = path.suffix.lower()
    if suffix not in (*_TEXT, *PARQUET) and not files.is_scratch(path):
        return False
    with path.open("rb") as file:
        start = file.read(_ENDS)
        file.seek(max(path.stat().st_size - _ENDS, 0))
        ends = start + file.read()
    if suffix in PARQUET:
        return b"stac_version" in ends or b"stac_extensions" in ends
    return start.lstrip(b"\xef\xbb\xbf \t\r\n")[:1] in (b"{", b"[") and b'"stac_version"' in ends


def walk(
    sources: Iterable[Document],
    name: str,
    settings: options.Ingest,
    failed: list[Failure],
    share: Share[T],
) -> Iterator[Entry | T]:
    """Every item, in order. `name` is the collection to search where an API has several."""
    for path, base, named in sources:
        try:
            with Invalid(base):
                own = _Walk(name, settings, named, {str(base)}, failed, share)
                yield from own.entries(path, base)
        except SourceError as error:
            failed.append(error.failure)


def unshared(found: Iterator[Piece], _base: Place, _named: bool) -> Iterator[tuple[Piece, None]]:
    return ((piece, None) for piece in found)


@dataclass(frozen=True, slots=True)
class _Walk(Generic[T]):
    name: str
    settings: options.Ingest
    named: bool  # if not, it was found in a folder, where its items will be found as well
    seen: set[str]
    failed: list[Failure]
    share: Share[T]

    def entries(self, path: Path | None, base: Place) -> Iterator[Entry | T]:
        """`path` holds the document at `base`."""
        if path is None:
            assert isinstance(base, Url)
            found = api.search(base, self.settings)
            yield from (Entry(item, api.without_terms(base), True) for item in found)
            return
        for piece, done in self.share(pieces.split(path, base), base, self.named):
            if done is not None:
                yield done
                continue
            for document in pieces.decode(piece, base):
                if pieces.is_item(document):
                    yield Entry(document, base, self.named)
                else:
                    yield from self._behind(document, base)

    def _behind(self, document: Json, base: Place) -> Iterator[Entry | T]:
        rels: tuple[str, ...] = ()
        if "features" in document:
            yield from (Entry(item, base, self.named) for item in document["features"])
            rels = ("next",) if isinstance(base, Url) else ()
        elif isinstance(base, Url) and (
            items := api.behind(document, base, self.name, self.settings)
        ):
            yield from (Entry(item, api.without_terms(base), self.named) for item in items)
        elif self.named:
            rels = ("item", "child")
            if len(self.seen) == 1 and not api.links(document, *rels):
                raise SourceError(base, _no_items(document))
        for link in api.links(document, *rels):
            try:
                yield from self._follow(resolve(base, link["href"]))
            except SourceError as error:
                self.failed.append(error.failure)

    def _follow(self, place: Place) -> Iterator[Entry | T]:
        if (key := place.text if isinstance(place, Url) else str(place.resolve())) in self.seen:
            return
        self.seen.add(key)
        if len(self.seen) > api.MOST_INDEXED:
            raise SwathError(f"It links over {api.MOST_INDEXED:,} documents. Name a part of it.")
        if isinstance(place, Path):
            yield from self.entries(place, place)
            return
        with files.scratch(str(place)) as folder:
            yield from self.entries(web.download(place, folder), place)


def _no_items(document: Json) -> str:
    own = next((link["href"] for link in api.links(document, "self")), "URL")
    return (
        "It describes a collection, and lists no items. "
        f"Search its API: swath ingest {web.scrub(own)} --bbox W,S,E,N --datetime A/B"
    )
