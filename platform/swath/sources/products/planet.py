"""PlanetScope scenes and tiles, with their usable-data masks."""

from __future__ import annotations

import re
from pathlib import Path

from swath.sources import dates
from swath.sources.products import metadata
from swath.sources.products.parts import REFLECTANCE, Layout, Part, Product, folder_of
from swath.sources.rasters import band_names
from swath.sources.web import Url

_NAME = re.compile(
    r"(?P<id>(?P<time>\d{8}_\d{6})(_\d\d?)?_[0-9a-f]{4}|\d+_\d{7}_(?P<day>\d{4}-\d\d-\d\d)_[0-9a-f]{4})"
    r"_(?P<what>\w+)\.(?P<suffix>\w+)",
    re.IGNORECASE,
)
_BANDS = {
    3: ("red", "green", "blue"),
    4: ("blue", "green", "red", "nir"),
    5: ("blue", "green", "red", "rededge", "nir"),
    8: ("coastal", "blue", "green_i", "green", "yellow", "red", "rededge", "nir"),
}


def members(path: Path) -> list[Path] | None:
    match = _NAME.fullmatch(path.name)
    described = match and "metadata" in match["what"].lower()
    return metadata.named(path.parent, f"{match['id']}[_.]*") if match and described else None


def describe(path: Path | Url) -> Part | None:
    match = _NAME.fullmatch(path.name)
    if not match or match["suffix"].lower() not in ("tif", "tiff"):
        return None
    words = match["what"].lower().split("_")
    if not (dating := dates.from_text(match["time"] or match["day"], "name")):
        return None
    factors = []
    if found := isinstance(path, Path) and metadata.first(
        path.parent, f"{match['id']}_*metadata*.xml"
    ):
        with metadata.xml(found) as root:
            dating = metadata.moment(metadata.text(root, "acquisitionDateTime"))
            factors = [float(e.text or "") for e in metadata.every(root, "reflectanceCoefficient")]
    properties = {"platform": match["id"][-4:], "constellation": "planetscope"}
    product = Product(match["id"], dating, folder_of(path), properties)
    if "udm2" in words:
        clear, *others = band_names.UDM2
        flags = (Layout(name, role="quality") for name in others)
        return Part(path, product, (Layout(clear, role="cloud"), *flags))
    if "udm" in words:
        return Part(path, product, (Layout("udm", role="cloud"),))
    visual = "visual" in words
    analytic = {"analytic", "analyticms", "bgrn", "bgren", "sr"} & set(words)
    if not (visual or analytic) or "bandmath" in words:  # whose bands are the user's own
        return None
    count = 3 if visual else _count(path, words)
    if count not in _BANDS:
        return None
    scales: list[float | None] = [None] * count
    if "sr" in words or "toar" in words:
        scales = [1e-4] * count
    elif len(factors) == count and not visual and "dn" not in words:
        scales = [*factors]
    bands = tuple(
        Layout(name, role="data", scale=s, unit=REFLECTANCE if s else None, nodata=0)
        for name, s in zip(_BANDS[count], scales, strict=True)
    )
    return Part(path, product, bands, rank=-count - 10 * ("sr" in words), visual=visual)


def _count(path: Path | Url, words: list[str]) -> int:
    if isinstance(path, Url):
        return 8 if "8b" in words else 5 if {"5b", "bgren"} & set(words) else 4
    from swath.sources.rasters import gdal

    with gdal.opened(path) as file:
        # The colour tags of analytic files are false, but for those of three bands and alpha.
        alpha = "analytic" in words and [colour.name for colour in file.colorinterp[3:]] == [
            "alpha"
        ]
        return file.count - alpha
