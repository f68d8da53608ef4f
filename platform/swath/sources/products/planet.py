"""PlanetScope scenes and tiles, with their usable-data masks."""

from __future__ import annotations

import re
from pathlib import Path

from swath.sources import dates
from swath.sources.products import metadata
from swath.sources.products.parts import REFLECTANCE, Layout, Part, Product
from swath.sources.rasters import band_names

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
    return sorted(path.parent.glob(f"{match['id']}[_.]*")) if match and described else None


def describe(path: Path) -> Part | None:
    match = _NAME.fullmatch(path.name)
    if not match or match["suffix"].lower() not in ("tif", "tiff"):
        return None
    words = match["what"].lower().split("_")
    if not (dating := dates.from_text(match["time"] or match["day"], "name")):
        return None
    factors = []
    if found := metadata.first(path.parent, f"{match['id']}_*metadata*.xml"):
        with metadata.xml(found) as root:
            dating = metadata.moment(metadata.text(root, "acquisitionDateTime"))
            factors = [float(e.text or "") for e in metadata.every(root, "reflectanceCoefficient")]
    properties = {"platform": match["id"][-4:], "constellation": "planetscope"}
    product = Product(match["id"], dating, str(path.parent), properties)
    if "udm2" in words:
        clear, *others = band_names.UDM2
        flags = (Layout(name, role="quality") for name in others)
        return Part(path, product, (Layout(clear, role="cloud"), *flags))
    if "udm" in words:
        return Part(path, product, (Layout("udm", role="cloud"),))
    visual = "visual" in words
    if not visual and not {"analytic", "analyticms", "bgrn", "bgren", "sr"} & set(words):
        return None
    from swath.sources.rasters import gdal

    with gdal.opened(path) as file:
        colours = [colour.name for colour in file.colorinterp]
    # The colour tags of analytic files are false, but for those of three bands and alpha.
    count = 3 if visual or ("analytic" in words and colours[3:] == ["alpha"]) else len(colours)
    if count not in _BANDS:
        return None
    scales: list[float | None] = [None] * count
    if "sr" in words:
        scales = [1e-4] * count
    elif len(factors) == count and not visual and "dn" not in words:
        scales = [*factors]
    bands = tuple(
        Layout(name, role="data", scale=s, unit=REFLECTANCE if s else None, nodata=0)
        for name, s in zip(_BANDS[count], scales, strict=True)
    )
    return Part(path, product, bands, rank=-count - 10 * ("sr" in words), visual=visual)
