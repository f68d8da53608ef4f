"""Picking out the files that belong to satellite products.

A family has `describe`, which tells what a file of pixels holds, and `members`, which lists the
files of a product given its metadata file. Both give None for a file that is not theirs.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from swath.jobs import Failure, SourceError
from swath.sources import rasters
from swath.sources.products import landsat, planet, sentinel1, sentinel2
from swath.sources.products.parts import Part
from swath.sources.web import Url

FAMILIES = (sentinel2, sentinel1, landsat, planet)


@dataclass(slots=True)
class Claimed:
    parts: list[Part] = field(default_factory=list)
    files: set[Path] = field(default_factory=set)  # also metadata, previews and those that failed
    failed: list[Failure] = field(default_factory=list)


def describe(path: Path | Url) -> Part | None:
    return next(filter(None, (family.describe(path) for family in FAMILIES)), None)


def claim(paths: Sequence[Path], named: frozenset[Path]) -> Claimed:
    """A product's metadata file, if it is `named`, stands for the whole product."""
    result = Claimed()
    products: dict[tuple[Path, ...], Path] = {}
    candidates = dict.fromkeys(paths)
    for path in paths:
        try:
            members = next(filter(None, (family.members(path) for family in FAMILIES)), None)
        except SourceError as error:
            members = [path]
            result.failed.append(error.failure)
        if members:
            products.setdefault(tuple(members), path)
            candidates |= dict.fromkeys(members if path in named else ())
    for path in candidates:
        try:
            part = describe(path)
        except SourceError as error:
            result.failed.append(error.failure)
        else:
            if part is None:
                continue
            result.parts.append(part)
        result.files.add(path)
    for members_, path in products.items():
        pixels = {
            member
            for member in members_
            if member.suffix.lower() in rasters.SUFFIXES and not sentinel2.is_extra(member)
        }
        result.files |= set(members_) - pixels
        if not pixels:
            message = "The product has its metadata but no pixels. Download its image files too."
            result.failed.append(Failure(str(path), message))
    result.failed = list(dict.fromkeys(result.failed))
    return result
