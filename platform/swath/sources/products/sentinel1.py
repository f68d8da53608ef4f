"""Sentinel-1 Level 1, as a SAFE folder or in the layout of its AWS bucket."""

from __future__ import annotations

import re
from pathlib import Path

from swath.sources import dates, files
from swath.sources.products import metadata
from swath.sources.products.parts import Layout, Part, Product
from swath.sources.web import Url
from swath_catalog.item import Json

_FILE = re.compile(
    r"(s1[a-d]-)?(?P<mode>[a-z]{2}|s\d)\d?(-grd|-slc)?-(?P<band>[hv]{2})(-[\w-]+)?\.tiff?"
)
_PRODUCT = re.compile(r"S1[A-D]_\w\w_(GRD|SLC)\w_1S\w\w_\d{8}T\d{6}_\d{8}T\d{6}_\d{6}_\w{6}_\w{4}")


def members(path: Path) -> list[Path] | None:
    if path.name in ("manifest.safe", "productInfo.json") and _name(path.parent):
        return files.walk(path.parent)
    return None


def describe(path: Path | Url) -> Part | None:
    if isinstance(path, Url):
        return None
    if not (match := _FILE.fullmatch(path.name)) or path.absolute().parent.name != "measurement":
        return None
    folder = path.absolute().parents[1]
    # The name of a band's file has the time and the orbit too, should the folder be renamed.
    name = _name(folder) or re.sub(r"-[hv]{2}(?=-)|-\d{3}(-cog)?$", "", path.stem).upper()
    if not (dating := dates.from_text(name, "name")):
        return None
    properties: Json = {
        "platform": f"sentinel-1{name[2].lower()}",
        "constellation": "sentinel-1",
        "sar:instrument_mode": match["mode"].upper(),
        "sar:frequency_band": "C",
        "sar:product_type": "GRD",
    }
    if (manifest := folder / "manifest.safe").is_file():
        with metadata.xml(manifest) as root:
            if direction := metadata.text(root, "pass", ""):
                properties["sat:orbit_state"] = direction.lower()
            if orbit := metadata.text(root, "relativeOrbitNumber", ""):
                properties["sat:relative_orbit"] = int(orbit)
    calibration = metadata.first(
        folder / "annotation/calibration", f"calibration-*-{match['band']}[-.]*"
    )
    annotation = metadata.first(folder / "annotation", f"*-{match['band']}[-.]*")
    return Part(
        path,
        Product(name, dating, str(folder), properties),
        (Layout(match["band"], role="data", nodata=0),),
        tables=tuple(filter(None, [calibration, annotation])) if calibration else (),
    )


def _name(folder: Path) -> str | None:
    if (info := folder / "productInfo.json").is_file():
        with metadata.document(info) as fields:
            if match := _PRODUCT.match(str(fields["id"])):
                return match[0]
    return match[0] if (match := _PRODUCT.match(folder.absolute().name)) else None
