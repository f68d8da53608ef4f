"""Lower-case common names for bands, from descriptions, colour tags or the file's name."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path

from swath.store.bands import CLOUD_BANDS, DECIBELS, EO_NAMES, SAR_BANDS, Role

_SYNONYMS = {
    **dict.fromkeys(["clm", "clouds", "cloud_mask", "cloudmask"], "cloud"),
    **dict.fromkeys(["clp", "cldprb", "msk_cldprb", "cloud_prob"], "cloud_probability"),
    **dict.fromkeys(["near_infrared", "near_ir", "nearinfrared"], "nir"),
    **{"red_edge": "rededge", "swir1": "swir16", "swir2": "swir22", "panchromatic": "pan"},
    **dict.fromkeys(["inc_map", "incidence_angle_from_ellipsoid"], "incidence_angle"),
    **dict.fromkeys(["ls_map", "layover_shadow_mask"], "layover_shadow"),
    **{"n_ir": "nir", "coastal_blue": "coastal"},
}
# Band numbers mean other things on other sensors, so these need a sign of Sentinel-2.
SENTINEL2 = {
    **{"b01": "coastal", "b02": "blue", "b03": "green", "b04": "red", "b05": "rededge1"},
    **{"b06": "rededge2", "b07": "rededge3", "b08": "nir", "b8a": "nir08", "b09": "nir09"},
    **{"b10": "cirrus", "b11": "swir16", "b12": "swir22"},
}
_INDICES = (
    *(
        "ndvi",
        "gndvi",
        "evi",
        "savi",
        "osavi",
        "msavi",
        "ndwi",
        "ndre",
        "ndmi",
        "nbr",
        "lai",
        "lci",
    ),
    *("dem", "dsm", "gsddsm", "dtm", "chm", "thermal"),
)
_OF_RADAR = re.compile(r"(?<![^_])(coh|coherence|ratio|rvi|phase|(?:mask|area)$)(?![^_])")
_WORDS = sorted({*CLOUD_BANDS, *SAR_BANDS, *EO_NAMES, *_INDICES, *_SYNONYMS}, key=len, reverse=True)
_IN_NAME = re.compile(rf"(?<![^_])({'|'.join(_WORDS)}|b\d\d?|b8a)(?![^_])")
_OF_SENTINEL2 = re.compile(r"(?<![^_])(s2[a-d]?|sentinel_?2[a-d]?)(?![^_])|^t\d\d[a-z]{3}_\d{8}t")
_RESERVED = re.compile(r"x|y|time|spatial_ref|overview_\d+|grid_\d+")
_UDM2 = ("snow", "shadow", "haze_light", "haze_heavy", "cloud", "confidence", "udm1")
UDM2 = ("udm2", *(f"udm2_{name}" for name in _UDM2))
# As SNAP and others write them: Sigma0_VV_db, Gamma0_IW2_VH, Amplitude_HH.
_POLARISED = re.compile(
    r"(?:(?:sigma|gamma|beta)_?0|amplitude|intensity)?(?:_?iw\d?)?_?([hv]{2})(?:_db)?"
)
_OF_SAR = re.compile(
    r"(^s1|(?<![^_])(s1[a-d]|rtc_s1|sar|sentinel_?1|csk(s\d)?|csg|cosmo|(sigma|gamma)0))(?![^_])"
)
_FLAGS = re.compile(
    r"(udm|qa_|qa60|st_|sr_(atmos|cloud|qa)|sar_(mask|area)).*|aot|wvp|[sv][az]a|snow_probability"
    r"|incidence_angle|layover_shadow|filled|fill_error|source_(scl|qa_pixel|udm2?|cloud.*)"
)

AMPLITUDE = "amplitude"  # the unit of a band whose name says so


def word(text: str) -> str:
    name = re.sub(r"\W+", "_", text.lower()).strip("_")[:48]
    if polarised := _POLARISED.fullmatch(name):
        return polarised[1]
    return f"band_{name}" if _RESERVED.fullmatch(name) else _SYNONYMS.get(name, name)


def common(names: Sequence[str], path: Path) -> list[str]:
    words = [word(name) for name in names]
    if "b8a" in words or _OF_SENTINEL2.search(_stem(path)):
        return [SENTINEL2.get(re.sub(r"^b(\d)$", r"b0\1", name), name) for name in words]
    return words


def declared(path: Path, descriptions: Sequence[str | None], alpha: bool) -> list[str]:
    """The names that the file itself gives, and "" where it gives none."""
    if len(descriptions) == 8 and "udm2" in _stem(path).split("_"):
        return list(UDM2)
    names = common([text or "" for text in descriptions], path)
    names = ["" if re.fullmatch(r"(band|layer)_?\d+", name) else name for name in names]
    if names[0] == "" and len(names) == 1 + alpha:
        # The last such word counts, as in `NDVI_cloud_mask`, but "cloud-free" is no mask.
        stem = re.sub(
            r"(no|point|dense)_clouds?|clouds?_(free|masked|removed|filled|optimi[sz]ed)",
            "",
            _stem(path),
        )
        stem = re.sub(r"clouds?_(cover_)?\d{1,3}(?!\d)", "", stem)  # a percentage
        stem = re.sub(
            r"^(red|green|blue|yellow|pan|coastal)_(?=[a-z]{4})(?!edge|band)", "", stem
        )  # a place
        found = common(_IN_NAME.findall(stem)[-1:], path) or [""]
        if is_sar(found, path) and (other := _OF_RADAR.search(stem)):  # beside the backscatter
            found = [f"sar_{other[1]}"]
        return [*found, *names[1:]]
    return [name if names.count(name) == 1 else "" for name in names]


def of_key(key: str) -> str:
    """For a STAC asset, whose key may have words around a mask's name or a polarisation."""
    name = word(key)
    last = name.rpartition("_")[2]
    return (
        last if last in (*SAR_BANDS, "udm", "udm2", "scl") and not _OF_RADAR.search(name) else name
    )


def by_colour(names: Sequence[str], colours: Sequence[str], dtype: str) -> list[str]:
    """Fill in the missing names. Multispectral files often carry false red, green, blue tags."""
    plain = dtype == "uint8" or sum(colour != "alpha" for colour in colours) == 3
    trusted = {"alpha", *EO_NAMES} - (set() if plain else {"red", "green", "blue"})
    return [
        name
        or (colour if colour in trusted and [*names, *colours].count(colour) == 1 else f"band{n}")
        for n, (name, colour) in enumerate(zip(names, colours, strict=True), 1)
    ]


def unit(description: str) -> str | None:
    words = re.split(r"[\W_]+", description.lower())
    amplitude = {AMPLITUDE, "amp"} & set(words) or re.search(
        r"_RTC\d+_._[gs]a", description
    )  # HyP3
    return DECIBELS if "db" in words else AMPLITUDE if amplitude else None


def is_numbered(name: str) -> bool:
    return bool(re.fullmatch(r"band\d+", name))


def is_known(name: str) -> bool:
    return name in _WORDS or name in SENTINEL2.values()


def role(name: str) -> Role:
    if name in CLOUD_BANDS:
        return "cloud"
    if name == "alpha":
        return "validity"
    return "quality" if _FLAGS.fullmatch(name) else "data"


def is_sar(names: Sequence[str], path: Path) -> bool:
    if any(name in SAR_BANDS or name.startswith("sar_") for name in names):
        return True
    optical = any(name in (*EO_NAMES, *CLOUD_BANDS, *_INDICES) for name in names)
    return not optical and len(names) <= len(SAR_BANDS) and bool(_OF_SAR.search(_stem(path)))


def _stem(path: Path) -> str:
    return re.sub(r"[\W_]+", "_", path.stem.lower())
