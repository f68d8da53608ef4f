"""The ways an item can be drawn, the first of which is its default."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial

import cv2
import numpy as np

from swath.store import geozarr, mosaic, preview
from swath.store.bands import DECIBELS, NIR_BANDS, Band, Category, ndvi
from swath.store.grids import Array
from swath.store.raster import Raster
from swath_catalog.item import Json

_RGB = ("red", "green", "blue")
_GREENS = np.array([(140, 98, 57), (222, 205, 150), (190, 214, 96), (74, 158, 62), (8, 82, 44)])
_NDVI = 0.0, 0.9
_SAR = (-20.0, 0.0), (-28.0, -6.0), (2.0, 16.0)  # dB: like and cross polarisation, and their ratio
_BRIGHTEST = dict.fromkeys(NIR_BANDS, 0.6)  # reflectance; 0.3 for the visible
_HEADROOM = 1.4  # above the 98th percentile, so that bare soil and roofs keep their colour
_GAMMA = (np.linspace(0, 1, 256) ** 0.65 * 255).round().astype(np.uint8)

Range = tuple[float, float]
_Ranges = Callable[[str], Range]


@dataclass(frozen=True, slots=True)
class Style:
    name: str
    title: str
    bands: Sequence[str]
    # From each band and its stored values to red, green and blue.
    paint: Callable[[Sequence[Band], Sequence[Array]], Array]
    legend: Callable[[], Json] = dict


def of(scene: Raster) -> dict[str, Style]:
    """Stretches come from this scene, and then hold for every one that is drawn in the style."""
    layers, ranges = scene.layers, cache(partial(_range, scene))
    nir = next((it for it in NIR_BANDS if it in layers), "")
    composites = {"true": ("True colour", _RGB), "false": ("False colour", (nir, "red", "green"))}
    found = [
        Style(name, title, bands, partial(_colour, ranges))
        for name, (title, bands) in composites.items()
        if layers.keys() >= {*bands}
    ]
    if nir and "red" in layers:
        legend = partial(_scale, _GREENS, _NDVI, "")
        found.append(Style("ndvi", "NDVI", (nir, "red"), _ndvi, legend))
    for pair in (("vv", "vh"), ("hh", "hv")):
        if all(it in layers and layers[it].band.unit == DECIBELS for it in pair):
            found.append(Style("sar", "{0}, {1}, {0}/{1}".format(*pair).upper(), pair, _radar))
    singles = sorted(layers.values(), key=lambda it: it.band.role != "data")
    shown = [_single(it.band, ranges) for it in singles if it.band.role != "validity"]
    first = [it for it in shown if layers[it.name].band.role == "classes"]
    styles: dict[str, Style] = {}
    for style in first + found + shown:
        styles.setdefault(style.name, style)
    return styles


def classes(name: str, categories: Sequence[Category]) -> Style:
    table = {it.value: tuple(bytes.fromhex(it.colour)) for it in categories}
    listed = [{"name": it.name, "colour": f"#{it.colour}"} for it in categories]
    return Style(name, name, [name], partial(_coded, table), lambda: {"classes": listed})


def _single(band: Band, ranges: _Ranges) -> Style:
    if band.palette:
        paint = partial(_coded, preview.colour_table(band))
        return Style(band.name, band.name, [band.name], paint, classes("", band.classes).legend)
    if band.classes:
        return classes(band.name, band.classes)
    ramp = _GREENS if band.name == "ndvi" else preview.RAMP
    if band.unit == DECIBELS:
        ramp = np.array([(0, 0, 0), (255, 255, 255)])

    def paint_one(bands: Sequence[Band], values: Sequence[Array]) -> Array:
        return preview.ramp(preview.between(bands[0].physical(values[0]), *ranges(band.name)), ramp)

    def legend() -> Json:
        return _scale(ramp, ranges(band.name), band.unit or "")

    return Style(band.name, band.name, [band.name], paint_one, legend)


def _coded(table: Mapping[int, Sequence[int]], _: Sequence[Band], values: Sequence[Array]) -> Array:
    return preview.coloured(table, values[0])


def _colour(ranges: _Ranges, bands: Sequence[Band], values: Sequence[Array]) -> Array:
    if all(band.dtype == "uint8" and band.scale is None for band in bands):
        return cv2.merge(list(values))
    planes = []
    for band, stored in zip(bands, values, strict=True):
        if band.scale is not None and band.statistics.get("mean", 0) * band.scale < 2:
            span = 0.0, _BRIGHTEST.get(band.name, 0.3)
        else:  # the visible bands share one, or the colours would shift
            alike = [ranges(it.name) for it in bands if (it.name in _RGB) == (band.name in _RGB)]
            high = max(it[1] for it in alike)
            span = min(0, *(it[0] for it in alike)), _HEADROOM * high
        planes.append(_bytes(band.physical(stored), span))
    return cv2.LUT(cv2.merge(planes), _GAMMA)


def _ndvi(bands: Sequence[Band], values: Sequence[Array]) -> Array:
    return preview.ramp(preview.between(ndvi(*map(Band.physical, bands, values)), *_NDVI), _GREENS)


def _radar(bands: Sequence[Band], values: Sequence[Array]) -> Array:
    like, cross = map(Band.physical, bands, values)
    with np.errstate(all="ignore"):
        return cv2.merge(list(map(_bytes, (like, cross, like - cross), _SAR)))


def _bytes(values: Array, span: Range) -> Array:
    return (preview.between(values, *span) * 255).astype(np.uint8)


def _range(scene: Raster, name: str) -> Range:
    """From the 2nd to the 98th percentile of the clear ground, unless the band has a usual one."""
    band, whole = scene.layers[name].band, scene.layers[name].grid
    if band.name == "ndvi" and band.physical(np.array(band.statistics.get("maximum", 2))) <= 1.5:
        return _NDVI
    if band.unit == DECIBELS:
        return _SAR[band.name in ("vh", "hv")]
    if not band.continuous:
        ends = (band.statistics.get(end, 0) for end in ("minimum", "maximum"))
        low, high = band.physical(np.array([*ends])).tolist()
        return min(low, 0), max(high, 1)
    coarse = mosaic.overview(scene, grid := geozarr.level_grid(whole, geozarr.factors(whole)[-1]))
    clear, every = (mosaic.read([it], [name], grid)[0] for it in (coarse, coarse.without("cloud")))
    values = clear if 20 * np.isfinite(clear).sum() > np.isfinite(every).sum() else every
    return preview.percentiles(values, np.isfinite(values))


def _scale(ramp: Array, span: Range, unit: str) -> Json:
    colours = [f"#{bytes(colour).hex()}" for colour in ramp.tolist()]
    return {"ramp": colours, "low": span[0], "high": span[1], "unit": unit}
