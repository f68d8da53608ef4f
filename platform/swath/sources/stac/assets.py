"""A provider's item as a product: which assets hold which bands, in what units."""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import replace
from itertools import takewhile
from pathlib import Path

from swath.sources.products import recognition, sentinel2
from swath.sources.products.parts import Layout, Part, Product
from swath.sources.rasters import band_names
from swath.sources.stac import index
from swath.sources.stac.entries import Entry, Place
from swath.store.bands import Category, colours
from swath_catalog.item import Json

_PICTURES = {"thumbnail", "overview", "preview", "rendered_preview", "browse", "metadata"}
# Of the provider's properties, these would not hold for what is stored.
_OUTDATED = re.compile(r"(proj|raster|pc|file|storage|auth|cube|xarray):|eo:bands$|bands$|gsd$")


def parts(entry: Entry) -> list[Part]:
    """For an item found in a folder, copies of its assets that lie beside it are taken."""
    item = entry.item
    properties = {k: v for k, v in index.properties(entry).items() if not _OUTDATED.match(k)}
    product = Product(str(item["id"]), entry.dating, entry.label, properties)
    places = {
        key: entry.resolve(a["href"]) for key, a in item["assets"].items() if _is_raster(key, a)
    }
    if not entry.named and isinstance(entry.base, Path):
        beside = {key: entry.base.parent / place.name for key, place in places.items()}
        places = {key: path for key, path in beside.items() if path.is_file()} or places
    found = [_part(entry, key, place, product) for key, place in places.items()]
    found = _told_apart(dict(zip(places, found, strict=True)))
    implied = {key: value for part in found for key, value in part.product.properties.items()}
    product = replace(product, properties=implied | properties)
    return [replace(part, product=product, searched=True) for part in found]


def _told_apart(by_key: dict[str, Part]) -> list[Part]:
    """Assets that give one name to bands of one size are not copies, and go by their keys."""
    counts = Counter((part.bands[0].name, part.rank) for part in by_key.values() if not part.visual)
    coloured = any(band.name == "red" for p in by_key.values() if not p.visual for band in p.bands)
    found = []
    for key, part in by_key.items():
        if counts[part.bands[0].name, part.rank] > 1 and not part.visual:
            word, several = band_names.word(key), len(part.bands) > 1
            bands = (replace(b, name=f"{word}_{b.name}" if several else word) for b in part.bands)
            part = replace(part, bands=tuple(bands))
        found.append(replace(part, visual=part.visual and coloured))
    return found


def clouds(entry: Entry) -> list[Place]:
    return [
        entry.resolve(asset["href"])
        for asset in entry.item["assets"].values()
        if _suffix(asset) in (".las", ".laz")
    ]


def _suffix(asset: Json) -> str:
    return Path(asset["href"].partition("?")[0]).suffix.lower()


def _is_raster(key: str, asset: Json) -> bool:
    roles = {key, *(asset.get("roles") or ())}
    typed = re.search("tiff|jp2", asset.get("type") or "") or _suffix(asset) in (
        ".tif",
        ".tiff",
        ".jp2",
    )
    return bool(typed) and ("data" in roles or "visual" in roles or not roles & _PICTURES)


def _part(entry: Entry, key: str, place: Place, product: Product) -> Part:
    asset, fields = entry.item["assets"][key], entry.item["properties"]
    listed = index.bands(asset, fields)
    part = None
    if re.match(
        "s(entinel)?.?2",
        str(fields.get("constellation") or fields.get("platform") or product.id),
        re.I,
    ):
        facts = sentinel2.Facts.of_item(product.id, product.dating, entry.item)
        part = sentinel2.part(place, facts, product.origin, key)
        if part and any(
            fields.get(f"{it}:boa_offset_applied") for it in ("earthsearch", "sentinel")
        ):
            listed = []  # the bands go on naming the offset that has been taken out
    if part is None and not (part := recognition.describe(place)):
        polarisations = asset.get("sar:polarizations") or fields.get("sar:polarizations") or []
        alone = (
            len(polarisations) == 1
            and sum(_is_raster(*a) for a in entry.item["assets"].items()) == 1
        )
        layouts = _named(polarisations[0] if alone else key, listed)
        part = Part(
            place,
            product,
            layouts,
            rank=(asset.get("gsd") or 0) + 1000 * (_suffix(asset) == ".jp2"),
            visual="visual" in (key, *(asset.get("roles") or ())),
            vague=len(layouts) == 1 and not band_names.is_known(layouts[0].name),
        )
    # Sentinel-1 GRD lists its tables as assets, where it has them.
    tables = (
        entry.item["assets"].get(f"schema-{kind}-{key}") for kind in ("calibration", "product")
    )
    if found := tuple(entry.resolve(table["href"]) for table in takewhile(bool, tables)):
        part = replace(part, bands=(replace(part.bands[0], nodata=0),), tables=found)
    bands = part.bands
    if len(listed) == len(bands):
        bands = tuple(map(_with_units, bands, listed))
    scaled = any("raster:scale" in band for band in listed)
    flagged = any(name.endswith(":boa_offset_applied") for name in fields)
    return replace(
        part,
        bands=tuple(replace(band, aliases=(*band.aliases, band_names.word(key))) for band in bands),
        doubtful=part.doubtful and (flagged or not scaled),
    )


def _named(key: str, listed: list[Json]) -> tuple[Layout, ...]:
    """By common name where that is one band's alone, else by the band's name or the asset's key."""
    common = [band.get("eo:common_name") for band in listed]
    layouts = []
    for number, band in enumerate(listed or [{}]):
        own = band_names.word(str(band.get("name") or ""))
        if len(listed) < 2:
            plain = band_names.of_key(key)
            name = plain if band_names.is_known(plain) else band.get("eo:common_name") or plain
        else:
            unique = common[number] and common.count(common[number]) == 1
            name = common[number] if unique else own or f"band{number + 1}"
        name = band_names.word(name) or "band1"
        layouts.append(Layout(name, (own,), band_names.role(name)))
    return tuple(layouts)


def _with_units(layout: Layout, band: Json) -> Layout:
    if layout.nodata is None and band.get("nodata") is not None and layout.role != "cloud":
        layout = replace(layout, nodata=float(band["nodata"]))
    layout = replace(layout, unit=layout.unit or band.get("unit"))
    if (classes := band.get("classification:classes")) and layout.role == "data":
        codes = [int(entry["value"]) for entry in classes]
        names = (
            str(it.get("title") or it.get("name") or it.get("description") or it["value"])
            for it in classes
        )
        layout = replace(layout, classes=tuple(map(Category, codes, names, colours(codes))))
    if "raster:scale" not in band and "raster:offset" not in band:
        return layout
    scale = float(band.get("raster:scale", layout.scale or 1))
    return replace(layout, scale=scale, offset=float(band.get("raster:offset", layout.offset)))
