"""A provider's item as it comes: its time, its footprint, and where its links lead."""

from __future__ import annotations

from array import array
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from itertools import chain, compress
from pathlib import Path
from urllib.parse import unquote, urlsplit
from urllib.request import url2pathname

import numpy as np
import shapely

from swath.jobs import SourceError
from swath.sources import files, web
from swath.sources.dates import Dating
from swath.sources.web import Url
from swath_catalog.errors import SwathError
from swath_catalog.geometry import NOWHERE, box_shape, parse_box
from swath_catalog.item import Json
from swath_catalog.times import Period, utc

Place = Path | Url
_FAULTS = (
    *(LookupError, TypeError, ValueError, AttributeError, OverflowError, RecursionError),
    shapely.errors.ShapelyError,
)


@dataclass(frozen=True)
class Entry:
    """A provider's item, and the document that it came in."""

    item: Json
    base: Place
    named: bool  # whether that was asked for, and not just found in a folder

    @property
    def label(self) -> str:
        name = self.item.get("id") if isinstance(self.item, dict) else self.item
        return f"{self.base}, item {str(name)[:120]}"

    @cached_property
    def dating(self) -> Dating:
        fields = self.item["properties"]
        if fields.get("datetime"):
            return Dating(_moment(fields["datetime"]), "metadata", timed=True)
        start, end = (_moment(fields[key]) for key in ("start_datetime", "end_datetime"))
        return Dating(start, "metadata", timed=False, end=end)

    @cached_property
    def footprint(self) -> shapely.Geometry:
        if not self.item.get("geometry"):
            box = self.item.get("bbox")
            return box_shape(parse_box([*box[:2], *box[len(box) // 2 :][:2]])) if box else NOWHERE
        shape = shapely.force_2d(shapely.geometry.shape(self.item["geometry"]))
        first, *others = map(_split, shapely.get_parts(shape)) if not shape.is_empty else [NOWHERE]
        return shapely.union_all([first, *others]) if others else first

    def resolve(self, href: str) -> Place:
        return resolve(self.base, href, self.item)

    def reading(self) -> Invalid:
        """Whatever is missing or wrong in what the caller then looks up is the item's fault."""
        return Invalid(self)

    def __str__(self) -> str:
        return self.label

    def matches(self, area: shapely.Geometry | None, period: Period) -> bool:
        ends = (self.item["properties"].get(f"{end}_datetime") for end in ("start", "end"))
        shared = period & Period(*(_moment(end) if end else self.dating.start for end in ends))
        assert shared.start and shared.end
        near = area is None or area.intersects(self.footprint)
        return near and shared.start <= shared.end


@dataclass(slots=True)
class Invalid:
    """Inside, a fault in reading a document is that of `label`."""

    label: object

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if error is None or isinstance(error, SourceError):
            return
        if isinstance(error, SwathError):
            raise SourceError(self.label, str(error)) from None
        if isinstance(error, _FAULTS):
            cause = f"it lacks {error}" if isinstance(error, KeyError) else web.scrub(str(error))
            raise SourceError(
                self.label, f"It is not valid STAC ({cause[:200]}). Check it with its provider."
            ) from None


def find_footprints(entries: Sequence[Entry]) -> None:
    """Of those that are one valid ring away from the antimeridian, all at once."""
    rings = {}
    for number, entry in enumerate(entries):
        try:
            outline = entry.item["geometry"]
            if outline["type"] == "Polygon" and "footprint" not in vars(entry):
                (rings[number],) = outline["coordinates"]
        except _FAULTS:
            continue
    with suppress(*_FAULTS):  # then each is read by itself, and says what is wrong
        corners = list(chain.from_iterable(rings.values()))
        (axes,) = set(map(len, corners))
        points = np.asarray(array("d", chain.from_iterable(corners))).reshape(-1, axes)[:, :2]
        owners = np.arange(len(rings)).repeat([len(ring) for ring in rings.values()])
        shapes = shapely.polygons(shapely.linearrings(points, indices=owners))
        west, _, east, _ = shapely.bounds(shapes).T
        plain = shapely.is_valid(shapes) & (east - west <= 180) & (west >= -180) & (east <= 180)
        for number, shape in compress(zip(rings, shapes, strict=True), plain):
            vars(entries[number])["footprint"] = shape


def resolve(base: Place, href: str, item: Json | None = None) -> Place:
    """What comes from a server or an archive cannot point at this machine's files."""
    if isinstance(base, Url):
        found = base.join(href)
    elif web.is_url(href) and not href.lower().startswith("file:"):
        found = Url(href)
    else:
        local = url2pathname(urlsplit(href).path) if web.is_url(href) else href
        path = base.parent / local
        path = path if path.exists() else base.parent / unquote(local)
        if files.is_scratch(base) and not files.is_scratch(path.resolve()):
            raise SwathError(f"Its link {href[:80]!r} points outside its archive. Unpack it first.")
        return path
    links = [str(base), *(str(link.get("href")) for link in (item or {}).get("links") or ())]
    return Url(found.text, planetary=any("planetarycomputer.microsoft.com" in it for it in links))


def _split(shape: shapely.Geometry) -> shapely.Geometry:
    """Not every provider splits a footprint at the antimeridian."""
    lon = shapely.get_coordinates(shape)[:, 0]
    steps = abs(np.diff(lon))
    if shape.geom_type == "Polygon" and ((steps > 180) & (steps < 359)).any():
        shape = shapely.transform(shape, lambda x, y: (x % 360, y), interleaved=False)
    elif not shape.area or abs(lon).max() <= 180:
        return shapely.make_valid(shape)
    from swath.store import footprint, grids  # which would double the time that a worker starts in

    return footprint.lonlat(shapely.make_valid(shape), grids.LONLAT)


def _moment(text: str) -> datetime:
    return utc(datetime.fromisoformat(text.upper()))
