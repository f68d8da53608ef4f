"""One photo: what its file says, and its pixels into the store."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import shapely

from swath import options
from swath.sources import dates
from swath.sources.dates import Dating
from swath.sources.files import Source
from swath.sources.photos import pixels
from swath.sources.photos.exif import Shot
from swath.sources.photos.folders import Label
from swath.store import arrays, assets, photos
from swath.store.footprint import Region
from swath.store.grids import LONLAT
from swath_catalog.commit import Change
from swath_catalog.geometry import NOWHERE
from swath_catalog.item import Item, Json, Key, fingerprint
from swath_catalog.places import Place
from swath_catalog.times import utc

_VERSION = 1
_OPTIONS = {"kind", "datetime", "bbox", "bbox_crs"}  # those that apply to photos
# The digits of a UUID or a hash now and then look like a date.
_RANDOM = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|[0-9a-f]{32,}", re.IGNORECASE)


@dataclass(frozen=True, slots=True, eq=False)
class PhotoFile:
    source: Source
    picture: pixels.Picture
    shot: Shot
    dating: Dating
    wanted: bool  # whether it lies in --bbox
    unused: frozenset[str]  # options that were given and mean nothing for a photo
    labelled: bool  # whether its folder is to give it a class
    label: Label | None = None

    @property
    def path(self) -> Path:
        return self.source.path

    @property
    def from_camera(self) -> bool:
        return bool(self.shot.camera or self.shot.taken or self.shot.position)

    @property
    def fingerprint(self) -> str:
        when = None if self.dating.origin == "file" else self.dating.record()
        return fingerprint(
            "ingest-photo",
            _VERSION,
            [when, self.label] if self.label else when,
            self.source.checksum,
        )

    def record(self) -> Json:
        return self.source.record() | self.dating.record() | {"taken": self.shot.taken}


def probe(path: Path, settings: options.Ingest, known: Mapping[str, str]) -> PhotoFile:
    picture, shot = pixels.inspect(path)
    region = settings.region
    return PhotoFile(
        Source.identify(path, [path], known),
        picture,
        shot,
        _dating(path, shot, settings.datetime),
        wanted=not region or _inside(shot, region),
        unused=frozenset(settings.model_dump(exclude=_OPTIONS, exclude_defaults=True)),
        labelled=settings.kind == "labels",
    )


def write(root: Place, key: Key, copies: Sequence[PhotoFile], current: Item | None) -> Change:
    file = copies[0]
    with assets.fresh_folder(root, key) as folder:
        group, preview = folder / "photo.zarr", folder / "preview.jpg"
        with pixels.decoding(file.picture) as (layout, strips):
            smallest = photos.write(group, layout, strips)
        file.source.confirm()
        photos.draw(smallest, layout.channels, preview)
        records = [copy.record() for copy in copies]
        known = {
            "swath:altitude": file.shot.altitude,
            "swath:camera": file.shot.camera or None,
            "swath:clock": _clock(file),
            **dict(zip(("swath:label", "swath:subset"), file.label or (), strict=False)),
        }
        properties = {
            **assets.SOFTWARE,
            "title": records[0]["name"],
            "proj:code": None,
            "proj:shape": [layout.height, layout.width],
            "swath:channels": list(layout.channels),
            "swath:data_type": layout.dtype,
            **{name: value for name, value in known.items() if value is not None},
            "swath:dated_by": file.dating.origin,
            "swath:sources": records,
        }
        href = assets.href(root, group)
        item = Item(
            collection=key.collection,
            id=key.id,
            kind="photo",
            fingerprint=file.fingerprint,
            geometry=shapely.Point(file.shot.position) if file.shot.position else NOWHERE,
            datetime=file.dating.start,
            end_datetime=file.dating.end,
            properties=properties,
            assets={
                "data": {"href": href, "type": arrays.MEDIA_TYPE, "roles": ["data"]},
                "preview": assets.file_asset(root, preview, "image/jpeg", "thumbnail"),
            },
        )
    return Change.writing(item, current)


def _inside(shot: Shot, region: Region) -> bool:
    if not shot.position:
        return False
    lon, lat = np.array(shot.position)
    return bool(region.contains(lon, lat, LONLAT))


def _dating(path: Path, shot: Shot, option: str | None) -> Dating:
    if given := dates.from_option(option):
        return given
    if moment := shot.gps_time or shot.clock:
        return Dating(utc(moment), "metadata", timed=True)
    if named := dates.from_text(_RANDOM.sub("#", path.stem), "name"):
        return named
    return Dating(utc(shot.saved), "file") if shot.saved else dates.modified(path)


def _clock(file: PhotoFile) -> str | None:
    if file.dating.origin != "metadata":
        return None
    if file.shot.gps_time:
        return "gps"
    return "zoned" if file.shot.clock and file.shot.clock.tzinfo else "zoneless"
