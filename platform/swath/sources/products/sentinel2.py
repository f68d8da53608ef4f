"""Sentinel-2 L1C and L2A: SAFE folders, the tiles of its AWS bucket, and folders of COGs."""

from __future__ import annotations

import re
from dataclasses import dataclass, field, replace
from datetime import timedelta
from fnmatch import fnmatch
from pathlib import Path

from swath.sources import dates, files
from swath.sources.dates import Dating
from swath.sources.products import metadata
from swath.sources.products.parts import REFLECTANCE, Layout, Part, Product, folder_of
from swath.sources.rasters.band_names import SENTINEL2
from swath.sources.web import Url
from swath_catalog.item import Json

_FILE = re.compile(
    r"(?:(?:L2A_)?T(?P<tile>\d\d[A-Z]{3})_(?P<time>\d{8}T\d{6})_|S2[A-D]_\w+_T(?P<granule>\d\d[A-Z]{3})_)?"
    r"(?:MSK_)?(?P<band>B0[1-9]|B1[0-2]|B8A|SCL|AOT|WVP|TCI|CLD|SNW|CLASSI)(?:PRB|_B00)?"
    r"(?:_(?P<metres>\d0)m)?\.(?:jp2|tiff?)",
    re.IGNORECASE,
)
_FOLDER = re.compile(r"S2[A-D]_(MSIL(1C|2A)_\d{8}T\d{6}_\w+|T?\d\d?[A-Z]{3}_\d{8}\w+_L(1C|2A))")
_INNER = re.compile(r"R\d0m|qi|(IMG|QI)_DATA|GRANULE|L(1C|2A)_\w+|S2._\w+_TL_.+", re.IGNORECASE)
_ONE_PASS = timedelta(hours=2)
_PRODUCT = ("MTD_MSIL*.xml", "S2?_*_MTD_SAFL*.xml", "product_metadata.xml")
_TILE = ("MTD_TL.xml", "granule_metadata.xml", "metadata.xml")
_INFO = ("tileInfo.json", "tileinfo_metadata.json")
_SHIFT = -0.1  # the offset of every product from processing baseline 04.00


@dataclass(frozen=True, slots=True)
class Facts:
    """What is known of a product."""

    id: str
    dating: Dating
    properties: Json = field(default_factory=dict)
    scale: float = 1e-4
    offsets: tuple[float, ...] = ()  # in the order of the bands; none if the baseline is unknown
    doubtful: bool = False

    @classmethod
    def of(cls, id: str, dating: Dating, baseline: str | None, properties: Json) -> Facts:
        level = (
            "L1C"
            if "L1C" in id + str(properties.get("s2:product_type")).replace("MSI", "L")
            else "L2A"
        )
        known: Json = {"constellation": "sentinel-2", "processing:level": level}
        if platform := re.match("S2([A-D])", id):
            known["platform"] = f"sentinel-2{platform[1].lower()}"
        if baseline is None:
            return cls(id, dating, known | properties, doubtful=True)
        known["s2:processing_baseline"] = baseline
        offset = _SHIFT if float(baseline) >= 4 else 0.0
        return cls(id, dating, known | properties, offsets=(offset,) * len(SENTINEL2))

    @classmethod
    def of_item(cls, id: str, dating: Dating, item: Json) -> Facts:
        fields = {key.partition(":")[2]: value for key, value in item["properties"].items()}
        name = f"{fields.get('product_uri')} {fields.get('product_id')} {id}"
        baseline = str(fields.get("processing_baseline"))
        facts = cls.of(id, dating, _baseline(f"_N{baseline} {name}"), {})
        # Earth Search takes the offset out of some COGs, and does not always say so.
        if (applied := fields.get("boa_offset_applied")) is None:
            return facts
        if applied:
            return replace(facts, offsets=(0.0,) * len(SENTINEL2), doubtful=False)
        return replace(facts, doubtful=not facts.offsets or any(facts.offsets))


def members(path: Path) -> list[Path] | None:
    describes = any(fnmatch(path.name.lower(), name.lower()) for name in (*_PRODUCT, *_INFO))
    return files.walk(path.parent) if describes else None


def is_extra(path: Path) -> bool:
    """Previews, and the masks of each detector."""
    return bool(re.search(r"(pvi\.|/preview\.|/qi(_data)?/)[^/]*$", path.as_posix().lower()))


def describe(path: Path | Url) -> Part | None:
    if not (match := _FILE.fullmatch(path.name)):
        return None
    facts, origin = _nearest(path) if isinstance(path, Path) else (None, folder_of(path))
    if named := match["time"] and dates.from_text(match["time"], "name"):
        # The folder may hold files of other products than the one that it describes.
        tiles = re.findall(r"_T(\d\d[A-Z]{3})_", facts.id) if facts else []
        other = tiles and match["tile"].upper() not in tiles
        if not facts or other or abs(facts.dating.start - named.start) > _ONE_PASS:
            name = f"S2_T{match['tile']}_{match['time']}_{'L2A' if match['metres'] else 'L1C'}"
            facts = Facts.of(name.upper(), named, None, {})
    if not facts:
        return None
    if (tile := match["tile"] or match["granule"]) and tile.upper() not in facts.id:
        facts = replace(facts, id=f"{facts.id}_T{tile.upper()}")  # early products hold many tiles
    return part(path, facts, origin)


def _nearest(path: Path) -> tuple[Facts | None, str]:
    """What the folders of a product's layout above a file tell, and the folder that told it."""
    for folder in path.absolute().parents:
        if (facts := _facts(folder)) or not _INNER.fullmatch(folder.name):
            break
    return facts, str(folder)


def part(where: Path | Url, facts: Facts, origin: str, key: str = "") -> Part | None:
    """`key` stands in where the file's name does not tell its band."""
    if not (match := _FILE.fullmatch(where.name) or _FILE.fullmatch(f"{key}.tif")):
        return None
    word = match["band"].lower()
    metres = match["metres"] or next(iter(re.findall(r"\b[Rr](\d0)m\b", str(where))[-1:]), 0)
    found = Part(
        where,
        Product(facts.id, facts.dating, origin, facts.properties),
        (),
        rank=int(metres) + 100 * (where.suffix.lower() == ".jp2"),
    )
    if word in SENTINEL2:
        band = Layout(SENTINEL2[word], (word, word.replace("b0", "b")), "data", nodata=0)
        if facts.offsets:
            offset = facts.offsets[list(SENTINEL2).index(word)]
            band = replace(band, scale=facts.scale, offset=offset, unit=REFLECTANCE)
        return replace(found, bands=(band,), doubtful=facts.doubtful)
    bands = {
        "tci": [Layout(name, role="data", nodata=0) for name in ("red", "green", "blue")],
        "scl": [Layout("scl", role="cloud", nodata=0)],
        "aot": [Layout("aot", role="quality", scale=0.001, nodata=0)],
        "wvp": [Layout("wvp", role="quality", scale=0.001, unit="cm", nodata=0)],
        "cld": [Layout("cloud_probability", role="cloud")],
        "snw": [Layout("snow_probability", role="quality")],
        "classi": [
            Layout("cloud", role="cloud"),
            Layout("cloud_cirrus", role="cloud"),
            Layout("snow", role="quality"),
        ],
    }[word]
    # In L2A, the scene classes say all that these do.
    spare = word in ("cld", "snw", "classi") and facts.properties["processing:level"] == "L2A"
    return replace(found, bands=tuple(bands), spare=spare, visual=word == "tci")


def _facts(folder: Path) -> Facts | None:
    """From the best metadata that the folder holds, else from its name."""
    named = _FOLDER.match(folder.name.upper())
    if described := next(filter(None, map(_of_stac, metadata.named(folder, "S2*.json"))), None):
        return described
    if path := metadata.first(folder, *_PRODUCT):
        return _of_product(path)
    # A tile of a SAFE product is described by the product, two folders up.
    if folder.parent.name.upper() == "GRANULE" and metadata.first(folder.parents[1], *_PRODUCT):
        return None
    facts = _of_tile(folder)
    if not facts and named and (dating := dates.from_text(named[0], "name")):
        facts = Facts.of(named[0], dating, _baseline(named[0]), {})
    if facts and named and "MSIL" not in named[0]:  # Earth Search's, whose COGs may be altered
        return replace(facts, id=named[0], doubtful=not facts.offsets or any(facts.offsets))
    return facts


def _of_stac(path: Path) -> Facts | None:
    with metadata.document(path) as item:
        if not isinstance(item, dict) or not {"stac_version", "assets"} <= item.keys():
            return None
        facts = Facts.of_item(item["id"], metadata.moment(item["properties"]["datetime"]), item)
        cover = _cover(item["properties"].get("eo:cloud_cover"))
        return replace(facts, properties=facts.properties | cover)


def _of_product(path: Path) -> Facts:
    with metadata.xml(path) as root:
        name = metadata.text(root, "PRODUCT_URI", "") or metadata.text(root, "PRODUCT_URI_2A")
        facts = Facts.of(
            name.removesuffix(".SAFE"),
            metadata.moment(metadata.text(root, "PRODUCT_START_TIME")),
            metadata.text(root, "PROCESSING_BASELINE", "") or _baseline(name) or "0",
            _cover(metadata.text(root, "Cloud_Coverage_Assessment", "")),
        )
        keys = ("BOA_QUANTIFICATION_VALUE", "L2A_BOA_QUANTIFICATION_VALUE", "QUANTIFICATION_VALUE")
        steps = float(next(filter(None, (metadata.text(root, key, "") for key in keys)), 10000))
        shifts = metadata.every(root, "BOA_ADD_OFFSET") or metadata.every(root, "RADIO_ADD_OFFSET")
        offsets = {int(entry.attrib["band_id"]): float(entry.text or "") for entry in shifts}
        listed = tuple(offsets.get(number, 0) / steps for number in range(len(SENTINEL2)))
        return replace(facts, scale=1 / steps, offsets=listed if shifts else facts.offsets)


def _of_tile(folder: Path) -> Facts | None:
    if path := metadata.first(folder, *_INFO):
        with metadata.document(path) as info:
            name = info["productName"]
            return Facts.of(name, metadata.moment(info["timestamp"]), _baseline(name), {})
    if path := metadata.first(folder, *_TILE):
        with metadata.xml(path) as root:
            if name := metadata.text(root, "TILE_ID", ""):
                dating = metadata.moment(metadata.text(root, "SENSING_TIME"))
                cover = _cover(metadata.text(root, "CLOUDY_PIXEL_PERCENTAGE", ""))
                return Facts.of(name, dating, _baseline(name), cover)
    return None


def _baseline(name: str) -> str | None:
    return ".".join(match.groups()) if (match := re.search(r"_N(\d\d)\.?(\d\d)", name)) else None


def _cover(value: str | float | None) -> Json:
    return {} if value in (None, "") else {"eo:cloud_cover": float(str(value))}
