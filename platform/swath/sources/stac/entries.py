"""A provider's item as it comes: its time, its footprint, and where its links lead."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote, urlsplit
from urllib.request import url2pathname

import numpy as np
import shapely

from swath.jobs import SourceError
from swath.sources import files, web
from swath.sources.dates import Dating
from swath.sources.web import Url
from swath.store.footprint import Region, lonlat
from swath.store.grids import LONLAT
from swath_catalog.errors import SwathError
from swath_catalog.geometry import NOWHERE, box_shape, parse_box
from swath_catalog.item import Json
from swath_catalog.times import Period, utc

Place = Path | Url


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
        return shapely.union_all([_split(part) for part in shapely.get_parts(shape)])

    def resolve(self, href: str) -> Place:
        return resolve(self.base, href, self.item)

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Whatever is missing or wrong in what the caller then looks up is the item's fault."""
        with invalid(self.label):
            yield

    def matches(self, region: Region | None, period: Period) -> bool:
        ends = (self.item["properties"].get(f"{end}_datetime") for end in ("start", "end"))
        shared = period & Period(*(_moment(end) if end else self.dating.start for end in ends))
        assert shared.start and shared.end
        near = region is None or region.footprint.intersects(self.footprint)
        return near and shared.start <= shared.end


@contextmanager
def invalid(label: object) -> Iterator[None]:
    try:
        yield
    except SourceError:
        raise
    except SwathError as error:
        raise SourceError(label, str(error)) from None
    except (
        LookupError,
        TypeError,
        ValueError,
        AttributeError,
        shapely.errors.ShapelyError,
    ) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else web.scrub(str(error))[:200]
        raise SourceError(
            label, f"It is not valid STAC ({cause}). Check it with its provider."
        ) from None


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
    return lonlat(shapely.make_valid(shape), LONLAT)


def _moment(text: str) -> datetime:
    return utc(datetime.fromisoformat(text.upper()))
