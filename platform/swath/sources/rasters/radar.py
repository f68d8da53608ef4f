"""SAR backscatter: what a band's values are, and the way from them to decibels."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Literal

import numpy as np

from swath import options
from swath.sources.products import metadata
from swath.sources.rasters import band_names
from swath.sources.rasters.gdal import Block, Reader
from swath.store.bands import DECIBELS, SAR_BANDS, UNCALIBRATED, Band
from swath.store.grids import Array, Window
from swath_catalog.errors import SwathError

# counts: amplitudes that no table has calibrated
Form = Literal["decibels", "power", "amplitude", "counts"]

_LOOKS = 4.4  # of Sentinel-1's ground-range products
_DARKEST = 100  # decibels below zero; anything less is a fill value
_BRIGHTEST = 10  # the median of calibrated power is far below this, and that of counts above


@dataclass(frozen=True, slots=True)
class Tables:
    """Sentinel-1's annotation of one polarisation."""

    calibration: Path
    annotation: Path | None = None


@dataclass(frozen=True, slots=True)
class Conversion:
    """Filtering and resampling are right only on power, so they come between `power` and `back`."""

    raw: Sequence[Band]  # all that is read from the file
    forms: dict[str, Form]  # of the bands that are converted
    whole: Window
    tables: Tables | None
    despeckle: int | None

    @property
    def bands(self) -> list[Band]:
        return [self._stored(band) if band.name in self.forms else band for band in self.raw]

    def power(self, source: Reader, window: Window) -> Iterator[Block]:
        wider = window.pad((self.despeckle or 0) // 2).clip(self.whole)
        inner = window.within(wider).slices
        for band, data, mask in source(wider):
            if form := self.forms.get(band.name):
                data = self._power(band, form, data, mask, wider)
                if self.despeckle:
                    data = _lee(data, self.despeckle)
                band = self._stored(band)
            yield band, data[inner], None if mask is None else mask[inner]

    def back(self, source: Reader, window: Window) -> Iterator[Block]:
        for band, data, mask in source(window):
            if band.name in self.forms:
                data = 10 * np.log10(data) if band.unit == DECIBELS else np.sqrt(data)
            yield band, data, mask

    def _stored(self, band: Band) -> Band:
        form = self.forms[band.name]
        steps = [
            "sigma nought" if self.tables and form == "counts" else "",
            f"Lee filter of {self.despeckle}" if self.despeckle else "",
            f"from {form}" if form in ("power", "amplitude") else "",
        ]
        return replace(
            band,
            dtype="float32",
            nodata=np.nan,
            scale=None,
            offset=0.0,
            unit=UNCALIBRATED if form == "counts" and not self.tables else DECIBELS,
        ).processed(*steps)

    def _power(self, band: Band, form: Form, data: Array, mask: Array | None, at: Window) -> Array:
        with np.errstate(over="ignore", invalid="ignore"):
            values = band.physical(data).astype(np.float32, copy=False)
            if form == "decibels":
                values = np.exp(values * np.float32(np.log(10) / 10))
            elif form != "power":
                if self.tables and form == "counts":
                    values /= _gains(self.tables, self.whole, at)
                values *= abs(values)  # so that a negative fill value stays one
            usable = (values > 0) & (values < np.inf)
        if (valid := band.valid_or_none(data, mask)) is not None:
            usable &= valid
        np.copyto(values, np.nan, where=~usable)
        return values


def is_backscatter(band: Band) -> bool:
    """For a band of a SAR file."""
    return band.role == "data" and (band.name in SAR_BANDS or band_names.is_numbered(band.name))


def understood(band: Band, sample: Array, settings: options.Ingest | None) -> tuple[Band, Form]:
    """The band with its unit and fill value, and what its values are.

    `--scale` may be meant for the optical scenes beside it, so it counts only where it is needed.
    """
    if (
        band.nodata is None
        and sample.dtype.kind == "f"
        and np.ptp(sample if sample.size else 0) > 0
    ):
        fills = (fill for fill in (sample.min(), 0) if not -_DARKEST < fill < 0 and fill <= 0)
        band = replace(
            band, nodata=next((float(f) for f in fills if np.mean(sample == f) > 0.005), None)
        )
    sample = sample[band.valid(sample) & (sample != 0)]
    form = _form(band, sample)
    if form in (None, "counts") and settings and (settings.scale or settings.offset):
        band = replace(band, scale=settings.scale or 1.0, offset=settings.offset or 0.0)
        form = _form(band, sample)
    if form is None:
        raise SwathError(
            f"Its '{band.name}' holds large negative numbers, such as hundredths of a decibel. "
            "Give their factor with --scale."
        )
    return replace(band, unit=UNCALIBRATED if form == "counts" else DECIBELS), form


def _form(band: Band, sample: Array) -> Form | None:
    """Power is a small number that noise takes at most a little below zero, unlike decibels."""
    values = band.physical(sample)
    unscaled = band.scale is None and np.dtype(band.dtype).kind != "f"
    if not values.size:
        return "counts" if unscaled else "decibels"
    low, middle = np.percentile(values, [0.5, 50])
    if middle < -_DARKEST:
        return None
    if (
        middle < 0
        or -_DARKEST < low < -0.3
        or (band.unit or "").lower().startswith(("db", "decibel"))
    ):
        return "decibels"
    if unscaled or middle > _BRIGHTEST:
        return "counts"
    return "amplitude" if band.unit == band_names.AMPLITUDE else "power"


def _lee(power: Array, size: int) -> Array:
    """Lee's filter: the local mean where the ground is even, and the pixel itself at an edge."""
    import cv2

    valid = ~np.isnan(power)
    values = np.where(valid, power, 0).astype(np.float64)  # running sums pass by bright targets

    def total(data: Array) -> Array:
        return cv2.boxFilter(
            data, -1, (size, size), normalize=False, borderType=cv2.BORDER_CONSTANT
        )

    count = np.maximum(total(valid.astype(np.float32)), 1)
    mean = total(values) / count
    variance = np.maximum(total(values * values) / count - mean * mean, 1e-30)
    weight = np.clip(1 - mean * mean / (_LOOKS * variance), 0, 1)
    return (mean + weight * (power - mean)).astype(np.float32)


def _gains(tables: Tables, whole: Window, window: Window) -> Array:
    """What counts are divided by: the sigma nought table, interpolated to the window's pixels."""
    lines, vectors, size = _table(tables, tables.calibration.stat().st_mtime_ns)
    # The table counts the pixels of the product, of which the file may be a smaller copy.
    width = size[1] if size else max(pixels[-1] + 1 for pixels, _ in vectors)
    height = size[0] if size else whole.height * width / whole.width
    rows = (window.row + np.arange(window.height) + 0.5) * height / whole.height - 0.5
    cols = (window.col + np.arange(window.width) + 0.5) * width / whole.width - 0.5
    across = np.array([np.interp(cols, *vector) for vector in vectors], np.float32)
    down = np.array([np.interp(rows, lines, unit) for unit in np.eye(len(lines))], np.float32)
    return down.T @ across


@lru_cache(maxsize=8)
def _table(tables: Tables, _: int) -> tuple[list[int], list[Array], tuple[int, int] | None]:
    with metadata.xml(tables.calibration) as root:
        entries = metadata.every(root, "calibrationVector")
        lines = [int(metadata.text(entry, "line")) for entry in entries]
        vectors = [
            np.array([metadata.text(entry, key).split() for key in ("pixel", "sigmaNought")], float)
            for entry in entries
        ]
        if not vectors:
            raise ValueError("it has no calibrationVector")
    if not tables.annotation:
        return lines, vectors, None
    with metadata.xml(tables.annotation) as root:
        height, width = (int(metadata.text(root, k)) for k in ("numberOfLines", "numberOfSamples"))
    return lines, vectors, (height, width)
