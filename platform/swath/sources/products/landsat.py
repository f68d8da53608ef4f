"""Landsat 4 to 9, Collection 2, Levels 1 and 2."""

from __future__ import annotations

import math
import re
from dataclasses import replace
from pathlib import Path

from swath.sources import dates
from swath.sources.products import metadata
from swath.sources.products.parts import REFLECTANCE, Layout, Part, Product, folder_of
from swath.sources.web import Url
from swath_catalog.item import Json

_NAME = re.compile(
    r"(?P<id>L(?P<sensor>[COTEM])0(?P<mission>\d)_L(?P<level>[12])[A-Z]{2}_\d{6}_(?P<day>\d{8})"
    r"_\d{8}_02_[A-Z0-9]{2})_(?P<what>\w+?)(_(clip|crop|subset)\w*)?\.(?P<suffix>\w+)",
    re.IGNORECASE,
)
_OLI = (
    "coastal",
    "blue",
    "green",
    "red",
    "nir",
    "swir16",
    "swir22",
    "pan",
    "cirrus",
    "lwir11",
    "lwir12",
)
_TM = ("blue", "green", "red", "nir", "swir16", "lwir", "swir22", "pan")
_MSS = ("green", "red", "nir08", "nir")
_RADIANCE = "W/(m2 sr um)"
# What Collection 2 fixes for all products: scale, unit and nodata.
_AUXILIARY: dict[str, tuple[float | None, str | None, int | None]] = {
    **dict.fromkeys(["qa_radsat", "sr_qa_aerosol", "sr_cloud_qa"], (None, None, None)),
    **dict.fromkeys(["saa", "sza", "vaa", "vza"], (0.01, "degree", None)),
    **dict.fromkeys(["st_trad", "st_urad", "st_drad"], (0.001, _RADIANCE, -9999)),
    **dict.fromkeys(["st_atran", "st_emis", "st_emsd"], (0.0001, None, -9999)),
    "sr_atmos_opacity": (0.001, None, -9999),
    "st_cdist": (0.01, "km", -9999),
    "st_qa": (0.01, "K", -9999),
}


def members(path: Path) -> list[Path] | None:
    """The files of the product that this one describes, if it describes one."""
    match = _NAME.fullmatch(path.name)
    return (
        metadata.named(path.parent, f"{match['id']}_*")
        if match and match["what"].upper() == "MTL"
        else None
    )


def describe(path: Path | Url) -> Part | None:
    if not (match := _NAME.fullmatch(path.name)) or not (band := _layout(path.name)):
        return None
    dating = dates.from_text(match["day"], "name")
    properties: Json = {"platform": f"landsat-{match['mission']}", "constellation": "landsat"}
    found = isinstance(path, Path) and metadata.first(
        path.parent, *(f"{match['id']}_MTL.{s}" for s in ("txt", "xml", "json"))
    )
    if found:
        with metadata.reading(found) as content:
            fields = _fields(content.decode())
            dating = metadata.moment(f"{fields['DATE_ACQUIRED']}T{fields['SCENE_CENTER_TIME']}")
            band = _rescaled(band, match["what"].upper(), fields)
            properties |= {
                "instruments": fields["SENSOR_ID"].lower().split("_"),
                "view:sun_elevation": float(fields["SUN_ELEVATION"]),
            }
    if dating is None:
        return None
    properties["processing:level"] = f"L{match['level']}"
    return Part(path, Product(match["id"].upper(), dating, folder_of(path), properties), (band,))


def _layout(name: str) -> Layout | None:
    """All that the name of a band's file tells."""
    if not (match := _NAME.fullmatch(name)) or match["suffix"].lower() not in ("tif", "tiff"):
        return None
    what = match["what"].lower()
    if what == "qa_pixel":
        return Layout(what, role="cloud", nodata=1)
    if what in _AUXILIARY:
        scale, unit, nodata = _AUXILIARY[what]
        return Layout(what, role="quality", scale=scale, unit=unit, nodata=nodata)
    names = _OLI if int(match["mission"]) >= 8 else _MSS if match["sensor"].upper() == "M" else _TM
    band = re.fullmatch(r"(sr_|st_)?b([1-9]\d?)(_vcid_[12])?", what)
    if not band or int(band[2]) > len(names):
        return None
    common = names[int(band[2]) - 1] + ("_high" if band[3] == "_vcid_2" else "")
    # Catalogs call it nir08. Under one name, a model or an index works on Sentinel-2 as well.
    aliases = (what, f"b{band[2]}", *["nir08"] * (common == "nir" and names != _MSS))
    plain = Layout(common, aliases, "data", nodata=0)
    if band[1] == "sr_":
        return replace(plain, scale=2.75e-5, offset=-0.2, unit=REFLECTANCE)
    return replace(plain, scale=0.00341802, offset=149.0, unit="K") if band[1] else plain


def _fields(text: str) -> dict[str, str]:
    """The three forms of the MTL file list the same keys. Level 2's come first, and count."""
    pairs = re.findall(r'([A-Z0-9_]+)(?: = "?|>|": *")([^"<\r\n]+)', text)
    return {key: value.strip() for key, value in reversed(pairs) if value.strip()}


def _rescaled(band: Layout, what: str, fields: dict[str, str]) -> Layout:
    if band.role != "data":
        return band
    number = what.partition("B")[2]
    sun = math.sin(math.radians(float(fields["SUN_ELEVATION"])))
    if what.startswith("ST_"):
        key, unit, divisor = f"TEMPERATURE_{{}}_BAND_{what}", "K", 1.0
    elif what.startswith("SR_"):
        key, unit, divisor = f"REFLECTANCE_{{}}_BAND_{number}", REFLECTANCE, 1.0
    elif band.name.startswith("lwir") or sun <= 0:
        key, unit, divisor = f"RADIANCE_{{}}_BAND_{number}", _RADIANCE, 1.0
    else:  # Level 1's factors leave out the height of the sun
        key, unit, divisor = f"REFLECTANCE_{{}}_BAND_{number}", REFLECTANCE, sun
    scale, offset = (float(fields[key.format(term)]) / divisor for term in ("MULT", "ADD"))
    return replace(band, scale=scale, offset=offset, unit=unit)
