"""The items in a STAC file, or behind a catalog or a search."""

from __future__ import annotations

from codecs import BOM_UTF8
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import shapely
from pydantic_core import from_json

from swath import options
from swath.jobs import Failure, Report, SourceError
from swath.sources import files, web
from swath.sources.stac import api
from swath.sources.stac.entries import Entry, Invalid, Place, resolve
from swath.sources.web import Url
from swath.store.footprint import Region
from swath_catalog.errors import SwathError
from swath_catalog.item import Json
from swath_catalog.times import Period, rfc3339

MOST_BYTES = 2 << 30  # of one JSON file

_TEXT = (".json", ".geojson", ".ndjson", ".jsonl", ".geojsonl")
_PARQUET = (".parquet", ".geoparquet")
_ENDS = 1 << 20  # bytes of a file's start and end that tell whether it is STAC


class Document(NamedTuple):
    path: Path | None  # None for a search
    base: Place  # where it came from
    named: bool  # and not just found in a folder


def recognises(path: Path) -> bool:
    suffix = path.suffix.lower()
    if suffix not in (*_TEXT, *_PARQUET) and not files.is_scratch(path):
        return False
    with path.open("rb") as file:
        start = file.read(_ENDS)
        file.seek(max(path.stat().st_size - _ENDS, 0))
        ends = start + file.read()
    if suffix in _PARQUET:
        return b"stac_version" in ends or b"stac_extensions" in ends
    return start.lstrip(b"\xef\xbb\xbf \t\r\n")[:1] in (b"{", b"[") and b'"stac_version"' in ends


def selected(
    sources: Iterable[Document], name: str, settings: options.Ingest, report: Report
) -> Iterator[Entry]:
    """The items that the settings select, each once. Faults go into the report.

    `name` is the collection to search where an API has several.
    """
    from swath_catalog.cql import Filter

    region, period = Region.parse(settings.bbox, settings.bbox_crs), Period.parse(settings.datetime)
    needed = set(Filter(settings.filter).properties) if settings.filter else set()
    seen: set[tuple[str, str]] = set()
    taken, narrowed = 0, bool(region or settings.datetime) or not settings.index_only
    for path, base, named in sources:
        try:
            with Invalid(base):
                for entry in _Walk(name, settings, named, {str(base)}, report.failed).entries(
                    path, base
                ):
                    try:
                        with entry.reading():
                            item = entry.item
                            if (key := (str(item.get("collection")), str(item["id"]))) in seen:
                                continue
                            seen.add(key)
                            needed -= item["properties"].keys() if needed else needed
                            if narrowed and not entry.matches(region, period):
                                continue
                            if not _passes(item, settings.filter):
                                continue
                    except SourceError as error:
                        report.failed.append(error.failure)
                    else:
                        taken += 1
                        yield entry
        except SourceError as error:
            report.failed.append(error.failure)
    if seen and needed:
        report.failed.append(
            Failure(str(base), f"No item has the property '{min(needed)}'. Check --filter.")
        )
    elif not taken and not report.failed:
        report.notes.append(f"No item of {base} matches the selection.")


@dataclass(frozen=True, slots=True)
class _Walk:
    name: str
    settings: options.Ingest
    named: bool  # if not, it was found in a folder, where its items will be found as well
    seen: set[str]
    failed: list[Failure]

    def entries(self, path: Path | None, base: Place) -> Iterator[Entry]:
        """`path` holds the document at `base`."""
        if path is None:
            assert isinstance(base, Url)
            found = api.search(base, self.settings)
            yield from (Entry(item, api.without_terms(base), True) for item in found)
            return
        for document in _load(path, base):
            rels: tuple[str, ...] = ()
            if not isinstance(document, dict):
                yield Entry(document, base, self.named)  # which fails by itself
                continue
            if "features" in document:
                yield from (Entry(item, base, self.named) for item in document["features"])
                rels = ("next",) if isinstance(base, Url) else ()
            elif "geometry" in document or "properties" in document:
                yield Entry(document, base, self.named)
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

    def _follow(self, place: Place) -> Iterator[Entry]:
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


def _load(path: Path, base: Place) -> Iterator[Any]:
    try:
        if path.suffix.lower() in _PARQUET:
            yield from _rows(path)
            return
        if path.stat().st_size > MOST_BYTES:
            raise SourceError(base, f"It is past the limit of {MOST_BYTES >> 30} GiB. Split it.")
        with path.open("rb") as file:
            lines = (line for line in file if not line.isspace())
            first = next(lines, b"").removeprefix(BOM_UTF8)
            # A file has a document on each line, or is one.
            if first.rstrip().endswith(b"}") and first.count(b"{") == first.count(b"}"):
                yield from map(from_json, chain([first], lines))
                return
            found = from_json(first + file.read())
        yield from found if isinstance(found, list) else [found]
    except (ValueError, RecursionError, OSError) as error:
        cause = str(error).splitlines()[0]
        raise SourceError(
            base, f"It cannot be read as STAC ({cause}). Download it again."
        ) from None


def _rows(path: Path) -> Iterator[Json]:
    """stac-geoparquet has a column for each property, and nulls for what an item lacks."""
    import pyarrow.parquet

    top = ("type", "stac_version", "stac_extensions", "id", "collection", "links", "assets")
    with pyarrow.parquet.ParquetFile(path) as file:
        for batch in file.iter_batches(1000):
            for row in map(_plain, batch.to_pylist()):
                outline = row.pop("geometry", None)
                row.pop("bbox", None)
                item = {key: row.pop(key) for key in top if key in row}
                shape = outline and shapely.geometry.mapping(shapely.from_wkb(outline))
                properties = {k: v for k, v in row.items() if not isinstance(v, bytes)}
                yield item | {
                    "geometry": shape,
                    "properties": properties.pop("properties", properties),
                }


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _plain(inner) for key, inner in value.items() if inner is not None}
    if isinstance(value, list):
        return [_plain(inner) for inner in value]
    return rfc3339(value) if isinstance(value, datetime) else value


def _passes(item: Json, expression: str | None) -> bool:
    """Tested here, as many servers ignore a filter."""
    if expression is None:
        return True
    import cql2

    try:
        return bool(cql2.Expr(expression).matches(item))
    except Exception:  # the item lacks a property; the library raises nothing narrower
        return False
