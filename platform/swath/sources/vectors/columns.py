"""Which columns of a table hold the place, the class and the dates, told by their names."""

from __future__ import annotations

import json
import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from swath.sources.clouds.dimensions import ALIASES
from swath_catalog.errors import SwathError
from swath_catalog.item import Json

_WKT = "wkt|geometry|geom|thegeom|wktgeom|geometrywkt|geomwkt"
_DEGREES = r"(?:gps|decimal)?(?:{})(?:dd|deg|degrees|wgs84)?"
_LONGITUDE, _LATITUDE = (
    _DEGREES.format("longitude|long?|lng|경도"),
    _DEGREES.format("latitude|lat|위도"),
)
_AXIS = r"(?:point|coord|utm|좌표)?(?:{})(?:coord|coordinate|좌표)?"
_X, _Y = _AXIS.format("x|easting|east"), _AXIS.format("y|northing|north")
_NUMBER, _NAME = "id|code|cd|no|num|value|코드", "name|nm|명"
_CLASS = (
    r"(?:label|class|classification|category|crop|lulc|lc|landcover|landuse|cover|species"
    rf"|라벨|레이블|클래스|작물|재배작물|품목|분류|토지피복)(?:type|class|label)?(?:{_NUMBER}|{_NAME})?"
)
_DATE = r"(?:valid|date)?(?:{})(?:date|일|일자|날짜)?"
_FROM, _TO = _DATE.format("from|start|begin|시작"), _DATE.format("to|end|until|종료")
_YEAR = "year|cropyear|harvestyear|연도|년도"
_SEASON = "(?:crop|growing)?season|시즌|작기"
_DAY = "(?:survey|obs|observation|sample|visit)?date(?:time)?|날짜|일자|조사일자?"
_NO_WORD = re.compile(r"[-+\d.,e ]*|#?n/?a|nan|null", re.I)
_PICTURE = re.compile(r"\.(jpe?g|tiff?|png|dng|heic)$", re.I)


@dataclass(frozen=True, slots=True)
class Place:
    names: tuple[str, ...]  # of x and y, or of one column of WKT
    degrees: bool = False  # whether the names say longitude and latitude


def key(name: str) -> str:
    """A name without its case, its punctuation and a unit in brackets."""
    plain = unicodedata.normalize("NFKC", name).casefold()
    return re.sub(r"(?<=.)[(\[].*[)\]]|[\W_]", "", plain)


def _matching(pattern: str, names: Sequence[str]) -> list[str]:
    return [name for name in names if re.fullmatch(pattern, key(name))]


def place(names: Sequence[str]) -> Place | None:
    if shapes := _matching(_WKT, names):
        return Place((shapes[0],))
    for across, up in ((_LONGITUDE, _LATITUDE), (_X, _Y)):
        if (xs := _matching(across, names)) and (ys := _matching(up, names)):
            return Place((xs[0], ys[0]), degrees=across == _LONGITUDE)
    return None


def loosely_dated(names: Sequence[str]) -> tuple[list[str], list[str]]:
    """Columns of a season and of a day, which may or may not say when a label holds."""
    return _matching(_SEASON, names), _matching(_DAY, names)


def dated(names: Sequence[str]) -> list[str]:
    return _matching(f"{_FROM}|{_TO}|{_YEAR}", names)


def when(names: Sequence[str]) -> tuple[str | None, ...]:
    """The columns of the first day, the last day and the year. Swath's own exports have theirs."""
    found = [
        _matching(f"swath{own}", names) or _matching(pattern, names)
        for own, pattern in (("from", _FROM), ("to", _TO), ("year", _YEAR))
    ]
    if rivals := next((it for it in found if it[1:]), None):
        raise SwathError(
            f"Both '{rivals[0]}' and '{rivals[1]}' could say when its labels hold. "
            "Rename one of them, or give --datetime."
        )
    return tuple(next(iter(it), None) for it in found)


def class_like(names: Sequence[str], asked: str | None = None) -> list[str]:
    """A column of codes stands for the one that spells them out too."""
    if asked:
        return [asked] if asked in names else [name for name in names if key(name) == key(asked)]
    found = _matching("swathclass", names) or _matching(_CLASS, names)
    spelling = {names_for(name, found) for name in found}
    return [name for name in found if name not in spelling] or found


def guessed(names: Sequence[str]) -> list[str]:
    """The only column that a table has to offer, if it has just one."""
    offered = attributes(names)
    return [] if offered[1:] else offered


def has_words(cells: Sequence[str]) -> bool:
    return not all(map(_NO_WORD.fullmatch, cells))


def doubt(sample: Mapping[str, Sequence[str]], asked: str | None) -> str | None:
    """What else a plain table may be, going by the first cells of its columns."""
    names, keys = list(sample), set(map(key, sample))
    fields = class_like(names, asked)
    if any(_PICTURE.search(cell) for name in fields or guessed(names) for cell in sample[name]):
        return "It looks like a list of photos. If it holds labels, give --kind labels."
    solid = all(keys & {axis.lower(), *ALIASES[axis]} for axis in "XYZ")
    if solid and not any(has_words(sample[name]) for name in fields):
        return "It has heights, as a point cloud does. Give --kind points or --kind labels."
    return None


def attributes(names: Sequence[str]) -> list[str]:
    """Those that are not ids, coordinates, sizes or dates."""
    heights = "|".join(("z", *ALIASES["Z"]))
    others = "|".join((_LONGITUDE, _LATITUDE, _X, _Y, heights, _FROM, _TO, _YEAR, _SEASON, _DAY))
    numbering = (
        r"(?:f|g|object|parcel|field)?id|index|no|pnu|column\d+|(?:shape)?(?:area|leng)"
        "|filename|image|imagename"
    )
    return [name for name in names if not _matching(f"{others}|{numbering}", [name])]


def names_for(field: str, names: Sequence[str]) -> str | None:
    """The column that spells out the codes of `field`, as LULC_NAME does those of LULC_ID."""
    stem = re.sub(f"(?:{_NUMBER})$", "", key(field))
    found = _matching(f"{re.escape(stem)}(?:{_NAME})", names) if stem else []
    return next((name for name in found if name != field), None)


def parquet_geometry(file: Any) -> tuple[str, Json] | None:
    """The geometry column of a ParquetFile and its GeoParquet description, if it has one."""
    if geo := json.loads((file.metadata.metadata or {}).get(b"geo", "{}")):
        name = geo.get("primary_column")
        return name, geo.get("columns", {}).get(name, {})
    for column in file.schema:
        described = json.loads(column.logical_type.to_json())
        if described["Type"] in ("Geometry", "Geography"):
            return column.name, described
    return None
