"""What each local file is, and so who reads it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from types import ModuleType

from swath import options
from swath.jobs import Failure
from swath.sources import archives, clouds, files, photos, rasters, vectors
from swath.sources.batch import Batch, attempt
from swath.sources.files import Listing
from swath.sources.products import recognition
from swath.sources.stac import documents
from swath_catalog.errors import SwathError

# A reader is a package with `recognises`, whose module `ingest` has `probe` and `plan`. The first
# that recognises a file takes it. One that is named outright, and that none does, goes by its
# suffix or else to the last.
_READERS: dict[str | None, tuple[ModuleType, ...]] = {
    None: (vectors, clouds, photos, rasters),
    "labels": (vectors, photos, rasters),
    "points": (clouds,),
    "photos": (photos,),
    "raster": (rasters,),
}
_UNREAD = {
    **dict.fromkeys(
        [".heic", ".heif", ".webp", ".dng", ".cr2", ".nef", ".arw"], "Export it as JPEG or TIFF."
    ),
    **dict.fromkeys(
        [".kml", ".kmz", ".gdbtable", ".xlsx", ".xls"], "Save it as GeoPackage or CSV."
    ),
    **dict.fromkeys([".gz", ".7z", ".rar"], "Unpack it first."),
    ".dim": "Name its .data folder.",
}


@dataclass(slots=True)
class Sorted:
    batch: Batch = field(default_factory=Batch)
    listed: list[Path] = field(default_factory=list)  # every file, of use or not
    archives: dict[Path, bool] = field(default_factory=dict)  # whether it was named
    documents: dict[Path, bool] = field(default_factory=dict)  # of STAC: whether it was named


def readers(settings: options.Ingest) -> tuple[ModuleType, ...]:
    return () if settings.index_only or settings.filter else _READERS[settings.kind]


def sort(
    sources: Sequence[str],
    settings: options.Ingest,
    *,
    insist: bool,
    known: Callable[[Path], ModuleType | None] | None = None,
) -> Sorted:
    """With `insist`, a source that holds nothing is a fault. What is `known` is not opened."""
    result = Sorted()
    batch = result.batch
    listed = [attempt(source, partial(Listing.of, source, insist=insist)) for source in sources]
    batch.failed += [it for it in listed if isinstance(it, Failure)]
    listings = [it for it in listed if isinstance(it, Listing)]
    named = frozenset(path for listing in listings for path in listing.named)
    every = {path.resolve(): path for listing in listings[::-1] for path in listing.files[::-1]}
    paths = result.listed = list(every.values())[::-1]
    paths = [path for path in paths if not files.is_sidecar(path)] or [
        p for p in paths if p in named
    ]
    claimed = recognition.Claimed()
    if rasters in readers(settings) and settings.kind != "labels":
        claimed = recognition.claim(paths, named)
    batch.parts, batch.failed = claimed.parts, batch.failed + claimed.failed
    described = {Path(str(part.where)).parent for part in claimed.parts}
    for path in paths:
        if path in claimed.files:
            continue
        if known and (reader := known(path)):
            batch.files[path] = reader
        else:
            work = partial(_place, path, path in named, path.parent in described, settings, result)
            batch.failed += filter(None, [attempt(path, work)])
    if batch.parts or result.documents or set(batch.files.values()) - {photos, vectors}:
        batch.incidental = {path for path in paths if path not in named}
    idle = set(batch.passed)
    for listing in listings if insist else ():
        if all(path in idle or files.is_sidecar(path) for path in listing.files) and not named & {
            *listing.files
        }:
            wanted = "STAC items" if not readers(settings) else "file that Swath reads"
            nested = any(map(archives.is_archive, listing.files))
            remedy = "Unpack the archives in it first." if nested else "Check the path and --kind."
            batch.failed.append(Failure(listing.source, f"It holds no {wanted}. {remedy}"))
    return result


def _place(
    path: Path, named: bool, in_product: bool, settings: options.Ingest, result: Sorted
) -> None:
    allowed = readers(settings)
    if archives.is_archive(path) and not files.is_scratch(path):  # or it could expand without end
        path.stat()  # a link may lead nowhere
        result.archives[path] = named
    elif documents.recognises(path):
        if not in_product:
            result.documents[path] = named
    elif reader := next((it for it in allowed if it.recognises(path, settings)), None):
        result.batch.files[path] = reader
    elif not named:
        result.batch.passed.append(path)
    elif not allowed:
        raise SwathError(
            "It is not STAC, which --index-only and --filter are for. Check the source."
        )
    elif clouds not in allowed and path.suffix.lower() in (".las", ".laz"):
        raise SwathError("It is a point cloud, which holds its own labels. Leave out --kind.")
    elif remedy := _UNREAD.get(path.suffix.lower()):
        raise SwathError(f"Swath does not read {path.suffix} files. {remedy}")
    else:
        by_suffix = (
            it for it in allowed if path.suffix.lower() in it.SUFFIXES and it is not photos
        )
        result.batch.files[path] = next(by_suffix, allowed[-1])
