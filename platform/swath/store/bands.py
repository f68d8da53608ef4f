"""What a band is: its stored type, its physical meaning, and which of its pixels count."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from swath.store.grids import Array
from swath_catalog.item import Json

# data: a measurement. classes: codes, 0 for none. cloud: the scene's cloud mask.
# validity: alpha or a file's own mask, 0 where the bands that name it are missing.
# quality: other flags, which mask nothing.
Role = Literal["data", "classes", "cloud", "validity", "quality"]

CLOUD_BANDS = ("scl", "qa_pixel", "udm2", "udm", "cloud", "cloud_probability")
NIR_BANDS = ("nir", "nir08")  # the first that a scene has goes into NDVI
SAR_BANDS = ("vv", "vh", "hh", "hv")
DECIBELS = "dB"
UNCALIBRATED = "uncalibrated"  # the unit of SAR counts
EO_NAMES = (
    *("coastal", "blue", "green", "yellow", "red", "rededge", "nir", "nir08", "nir09"),
    *("cirrus", "swir16", "swir22", "lwir", "lwir11", "lwir12", "pan"),
)
_COLOURS = (
    *("E8C547", "2E7D46", "9CCB5B", "B9783F", "3F7FBF", "8E5EA8", "4FBFB0", "D1495B"),
    *("F08A3C", "7A7F87", "E69AC0", "1F4E79", "6B7A1F", "7A2E3A", "A9C8E8", "D8C9A3"),
)


def colours(values: Sequence[int]) -> list[str]:
    """Small codes keep one colour everywhere; others are told apart by their order."""
    small = max(values, default=0) <= len(_COLOURS)
    return [_COLOURS[(value - 1 if small else n) % len(_COLOURS)] for n, value in enumerate(values)]


@dataclass(frozen=True, slots=True)
class Category:
    value: int
    name: str
    colour: str  # RRGGBB

    def to_stac(self) -> Json:
        # The extension allows only ASCII words as names, so the real one is the title.
        word = re.sub(r"[^0-9A-Za-z_-]+", "_", self.name).strip("_") or f"class_{self.value}"
        return {
            "value": self.value,
            "name": word,
            "title": self.name,
            "description": self.name,
            "color_hint": self.colour,
        }

    @classmethod
    def from_stac(cls, fields: Json) -> Category:
        return cls(fields["value"], fields["title"], fields["color_hint"])


@dataclass(frozen=True, slots=True, kw_only=True)
class Band:
    name: str
    dtype: str
    role: Role = "data"
    nodata: float | None = None
    scale: float | None = None  # physical = stored * scale + offset; None when unknown
    offset: float = 0.0
    unit: str | None = None
    mask: str | None = None  # the validity band that applies to this one
    palette: tuple[str, ...] = ()  # RRGGBBAA for each stored value
    classes: tuple[Category, ...] = ()
    source: tuple[str, int] | None = None  # the file's checksum, and the band's number in it
    processing: str | None = None  # what ingest did to the source's values
    statistics: Json = field(default_factory=dict, compare=False)  # of stored values

    @property
    def continuous(self) -> bool:
        """Whether the mean of two values makes sense."""
        return self.role == "data" and not self.palette and not self.classes

    @property
    def physical_dtype(self) -> np.dtype[np.floating]:
        return np.result_type(self.dtype, np.float32)

    @property
    def fill(self) -> float:
        """What unwritten chunks hold. GDAL shows it as nodata, so it is a rare value."""
        if self.nodata is not None:
            return self.nodata
        if self.role in ("classes", "validity"):
            return 0
        if np.dtype(self.dtype).kind == "f":
            return math.nan
        limits = np.iinfo(self.dtype)
        return limits.min or limits.max

    def valid(self, stored: Array) -> Array:
        valid = np.isfinite(stored) if stored.dtype.kind == "f" else np.ones(stored.shape, bool)
        if self.nodata is not None and not math.isnan(self.nodata):
            valid &= stored != stored.dtype.type(self.nodata)
        if self.role == "classes":
            valid &= stored != 0
        return valid

    def valid_or_none(self, stored: Array, mask: Array | None) -> Array | None:
        """With the mask applied, and None if all are."""
        plain = stored.dtype.kind != "f" and self.role != "classes" and (mask is None or mask.all())
        if plain and (
            self.nodata is None or self.nodata < stored.min() or self.nodata > stored.max()
        ):
            return None
        valid = self.valid(stored) if mask is None else self.valid(stored) & (mask != 0)
        return None if valid.all() else valid

    def processed(self, *steps: str) -> Band:
        return replace(self, processing=", ".join(filter(None, [self.processing, *steps])) or None)

    def physical(self, stored: Array, out: Array | None = None) -> Array:
        values = np.empty(stored.shape, self.physical_dtype) if out is None else out
        with np.errstate(over="ignore"):  # a huge nodata value, which is masked afterwards
            if values.dtype == self.physical_dtype:  # casting on the way would be slower
                values[...] = stored
                stored = values
            np.multiply(stored, self.scale or 1, out=values, dtype=self.physical_dtype)
        if self.offset:
            values += self.offset
        return values

    def stored(self, physical: Array) -> Array:
        """The nearest stored values that are not nodata."""
        values = (physical - np.float32(self.offset)) / np.float32(self.scale or 1)
        kind = np.dtype(self.dtype)
        if kind.kind == "f":
            values = values.astype(kind)
            beside = np.nextafter(kind.type(self.fill), 1 if self.fill < 1 else 0, dtype=kind)
        else:
            limits = np.iinfo(kind)
            values = np.rint(values, out=values).clip(limits.min, limits.max).astype(kind)
            beside = kind.type(self.fill + (1 if self.fill < 1 else -1))
        if self.nodata is not None:
            values[values == kind.type(self.nodata)] = beside
        return values

    def cloudy(self, stored: Array) -> Array:
        """For a cloud band: where cloud, cirrus or shadow hides the ground."""
        if self.name == "scl":  # 1 saturated, 3 shadow, 8 and 9 cloud, 10 cirrus
            hidden = (stored == 1) | (stored == 3) | ((stored >= 8) & (stored <= 10))
        elif self.name == "qa_pixel":  # bits 1 to 4: dilated cloud, cirrus, cloud, shadow
            hidden = np.nan_to_num(stored).astype(np.uint16) & 0b11110 != 0
        elif self.name == "udm2":  # the product's first band: 1 clear
            return stored == 0
        elif self.name == "udm":  # bit 0 is fill, bit 1 cloud, and the others faulty bands
            hidden = (stored > 1) & (stored % 2 == 0)
        elif self.name == "cloud_probability":
            fraction = stored.dtype.kind == "f" and self.statistics.get("maximum", 0) <= 1
            hidden = stored >= (0.5 if fraction else 50)
        else:
            hidden = stored != 0
        return hidden & self.valid(stored)

    def hides(self, stored: Array) -> Array:
        """For a cloud band: also where it flags fill, and so has not looked for cloud."""
        if self.name in ("qa_pixel", "udm"):
            return self.cloudy(stored) | (np.nan_to_num(stored).astype(np.uint16) & 1 != 0)
        return self.cloudy(stored)

    def to_stac(self) -> Json:
        common = "rededge" if self.name.startswith("rededge") else self.name
        nodata = self.nodata
        fields = {
            "name": self.name,
            "data_type": self.dtype,
            "nodata": nodata if nodata is None or math.isfinite(nodata) else str(nodata),
            "unit": self.unit,
            "statistics": self.statistics or None,
            "eo:common_name": common if common in EO_NAMES else None,
            "raster:scale": self.scale,
            "raster:offset": None if self.scale is None else self.offset,
            "classification:classes": [category.to_stac() for category in self.classes] or None,
            "swath:role": self.role,
            "swath:units": None if self.role != "data" else self.units,
            "swath:mask": self.mask,
            "swath:palette": list(self.palette) or None,
            "swath:processing": self.processing,
            "swath:source": self.source and list(self.source),
        }
        return {key: value for key, value in fields.items() if value is not None}

    @property
    def units(self) -> str:
        return self.unit or ("unknown" if self.scale is None else "scaled")

    @classmethod
    def from_stac(cls, fields: Json) -> Band:
        nodata, source = fields.get("nodata"), fields.get("swath:source")
        return cls(
            name=fields["name"],
            dtype=fields["data_type"],
            role=fields["swath:role"],
            nodata=float(nodata) if isinstance(nodata, str) else nodata,
            scale=fields.get("raster:scale"),
            offset=fields.get("raster:offset", 0.0),
            unit=fields.get("unit"),
            mask=fields.get("swath:mask"),
            palette=tuple(fields.get("swath:palette", ())),
            classes=tuple(map(Category.from_stac, fields.get("classification:classes", ()))),
            source=(source[0], source[1]) if source else None,
            processing=fields.get("swath:processing"),
            statistics=fields.get("statistics", {}),
        )


def ndvi(nir: Array, red: Array) -> Array:
    """From physical values. NaN where both are 0."""
    with np.errstate(all="ignore"):
        return np.clip((nir - red) / (nir + red), -1, 1)
