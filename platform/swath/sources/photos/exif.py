"""Where, when and which way up a photo was taken. A tag that makes no sense counts as absent."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any, BinaryIO

from PIL import ExifTags, Image, JpegImagePlugin, PngImagePlugin

from swath.sources.photos import headers
from swath_catalog.times import utc

Tags = Mapping[str, Any]  # by EXIF name: as Pillow gives them, or as GDAL's text

_GDAL_METADATA = 42112
_FIRST_FIX = datetime(1990, 1, 1, tzinfo=UTC)  # receivers with no signal report 1970 or 1980
_ROLLOVER = timedelta(weeks=1024)  # GPS counts weeks in ten bits


@dataclass(frozen=True, slots=True)
class Shot:
    camera: str
    orientation: int
    position: tuple[float, float] | None  # longitude, latitude
    altitude: float | None  # metres above sea level
    gps_time: datetime | None
    clock: datetime | None  # the camera's, with a zone only if it gives one
    saved: datetime | None

    @classmethod
    def of(cls, tags: Tags) -> Shot:
        make, model = _text(tags, "Make"), _text(tags, "Model")
        void = _text(tags, "GPSStatus").upper() == "V"
        position = None if void else _position(tags)
        orientation = _number(tags, "Orientation")
        clock = _clock(tags, "Original") or _clock(tags, "Digitized")
        return cls(
            camera=model if model.startswith(make) else f"{make} {model}".strip(),
            orientation=int(orientation) if orientation in range(1, 9) else 1,
            position=position,
            altitude=_altitude(tags) if position else None,
            gps_time=None if void else _gps_time(tags, clock),
            clock=clock,
            saved=_clock(tags, ""),
        )

    @property
    def taken(self) -> str | None:
        """The second of the exposure as it was written down, which editors leave alone."""
        moment = self.clock or self.gps_time
        return f"{moment:%FT%T}" if moment else None


def read(file: BinaryIO, driver: str) -> Tags:
    """As many tags as can be read. Pillow has no one exception for damaged EXIF."""
    tags: dict[str, Any] = {}
    with suppress(Exception):
        exif = _find(file, driver)
        # A TIFF that GDAL made from a JPEG has the EXIF only as text.
        copied = str(exif.get(_GDAL_METADATA))
        tags.update(re.findall(r'<Item name="EXIF_(\w+)"[^>]*>([^<]*)', copied))
        for group, names in (
            (None, ExifTags.TAGS),
            (ExifTags.IFD.Exif, ExifTags.TAGS),
            (ExifTags.IFD.GPSInfo, ExifTags.GPSTAGS),
        ):
            with suppress(Exception):
                found = exif.get_ifd(group) if group else exif
                tags.update((names[tag], found[tag]) for tag in found if tag in names)
    return tags


def _find(file: BinaryIO, driver: str) -> Image.Exif:
    # Image.open would refuse 200-megapixel photos, and TIFFs with pixels that it cannot decode.
    if driver == "JPEG":
        return JpegImagePlugin.JpegImageFile(file).getexif()
    if driver == "PNG":
        return _find_in_png(file)
    exif = Image.Exif()
    exif.endian, exif.bigtiff, offset = headers.tiff_start(file)
    exif.load_from_fp(file, offset)
    return exif


def _find_in_png(file: BinaryIO) -> Image.Exif:
    """EXIF may follow the pixels, and Pillow would decode them all to get there."""
    file.seek(8)
    chunks = PngImagePlugin.PngStream(file)
    with suppress(Exception):
        while (chunk := chunks.read())[0] != b"IEND":
            name, start, length = chunk
            if name in (b"eXIf", b"tEXt", b"zTXt", b"iTXt"):
                chunks.call(*chunk)
            file.seek(start + length + 4)
    holder = Image.Image()
    holder.info = chunks.im_info
    return holder.getexif()


def _text(tags: Tags, name: str) -> str:
    value = tags.get(name, "")
    text = value.decode(errors="replace") if isinstance(value, bytes) else str(value)
    return "".join(filter(str.isprintable, text.partition("\0")[0])).strip()[:100]


def _numbers(tags: Tags, name: str) -> list[float]:
    value = tags.get(name, ())
    try:
        if isinstance(value, str):  # such as "(24) (40) (49.0009)" or "0x01"
            words = re.findall(r"[^\s(),:]+", value)
            return [float.fromhex(word) if "x" in word else float(word) for word in words]
        return list(map(float, value if isinstance(value, tuple | bytes) else [value]))
    except (ValueError, TypeError, ArithmeticError):
        return []


def _number(tags: Tags, name: str) -> float:
    return next(iter(_numbers(tags, name)), math.nan)


def _sexagesimal(tags: Tags, name: str) -> float:
    """Degrees or hours, from those with minutes and seconds. Unused seconds may be 0/0."""
    parts = _numbers(tags, name) or [math.nan]
    if len(parts) == 3 and math.isnan(parts[2]):
        parts.pop()
    return sum(abs(part) / unit for part, unit in zip(parts, (1, 60, 3600), strict=False))


def _position(tags: Tags) -> tuple[float, float] | None:
    lon, lat = (
        _sexagesimal(tags, name) * signs.get(_text(tags, f"{name}Ref")[:1].upper(), math.nan)
        for name, signs in (("GPSLongitude", {"E": 1, "W": -1}), ("GPSLatitude", {"N": 1, "S": -1}))
    )
    return (lon, lat) if abs(lon) <= 180 and abs(lat) <= 90 and (lon or lat) else None


def _altitude(tags: Tags) -> float | None:
    metres = _number(tags, "GPSAltitude")
    if not abs(metres) < 100_000:
        return None
    return -abs(metres) if _number(tags, "GPSAltitudeRef") in (1, 3) else metres


def _gps_time(tags: Tags, clock: datetime | None) -> datetime | None:
    day, hours = _moment(_text(tags, "GPSDateStamp")), _sexagesimal(tags, "GPSTimeStamp")
    if not day or not hours < 24:
        return None
    moment = utc(day).replace(hour=0, minute=0, second=0) + timedelta(hours=hours)
    if moment <= _FIRST_FIX:
        return None
    rolled = clock and abs(utc(clock) - moment - _ROLLOVER) < timedelta(days=366)
    return moment + _ROLLOVER if rolled else moment


def _clock(tags: Tags, which: str) -> datetime | None:
    if not (moment := _moment(_text(tags, f"DateTime{which}"))):
        return None
    # Some cameras, such as MicaSense's, fill in only the tags without a suffix.
    same = _moment(_text(tags, "DateTime")) == moment
    fraction, offset = (
        _text(tags, name + which) or (_text(tags, name) if same else "")
        for name in ("SubsecTime", "OffsetTime")
    )
    if re.fullmatch("[0-9]+", fraction):
        moment = moment.replace(microsecond=int(fraction[:6].ljust(6, "0")))
    with suppress(ValueError):
        moment = moment.replace(tzinfo=datetime.strptime(offset, "%z").tzinfo)
    return moment


def _moment(text: str) -> datetime | None:
    try:
        moment = datetime.fromisoformat(re.sub(r"^(\d{4})\D(\d\d)\D", r"\1-\2-", text))
    except ValueError:
        return None
    return moment if 1826 <= moment.year <= datetime.now(UTC).year + 1 else None
