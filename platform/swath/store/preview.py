"""Small pictures of rasters and clouds."""

from __future__ import annotations

import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from swath.store import geozarr
from swath.store.bands import Band, Category
from swath.store.grids import Array, Window
from swath.store.raster import Layer

SIDE = 512  # pixels at most
RAMP = np.array([(68, 26, 84), (52, 96, 141), (33, 150, 139), (110, 203, 92), (250, 231, 60)])


def draw_raster(layers: Mapping[str, Layer], path: Path) -> None:
    """Classes in their colours, true colour where there is some, or else the first band."""
    ranked = sorted(layers.values(), key=lambda layer: layer.band.role != "data")
    shown = [layer for layer in ranked if layer.band.role == "classes"] or ranked[:1]
    colour = [layers[name] for name in ("red", "green", "blue") if name in layers]
    if len(colour) == 3 and len({layer.grid for layer in colour}) == 1:
        shown = colour
    first = shown[0]
    side = max(first.grid.height, first.grid.width)
    factor = next(factor for factor in geozarr.factors(first.grid) if side <= SIDE * factor)
    window = Window.of(geozarr.level_grid(first.grid, factor))
    levels = np.stack([layer.read(window, factor) for layer in shown])
    data = np.stack(list(levels), axis=-1)
    valid = first.band.valid(levels).all(axis=0)
    if first.band.mask:
        valid &= layers[first.band.mask].read(window, factor) != 0
    rgb: Array
    if table := colour_table(first.band):
        rgb = coloured(table, np.where(valid, data[..., 0], 0))
    elif len(shown) == 3:
        rgb = data
        if data.dtype != np.uint8:
            light = [it.band.physical(level) for it, level in zip(shown, levels, strict=True)]
            low, high = percentiles(lit := np.stack(light, axis=-1), valid)
            # Where all is cloud or snow, the darkest of it is no black.
            rgb = between(lit, min(low, abs(high) / 4), high) ** 0.6 * 255
    else:
        rgb = ramp(stretch(data[..., 0], valid))
    north_up = np.s_[
        :: -1 if first.grid.affine.e > 0 else 1, :: -1 if first.grid.affine.a < 0 else 1
    ]
    save(rgb[north_up], valid[north_up], path)


def draw_cloud(sample: Array, path: Path, classes: Sequence[Category] = ()) -> None:
    """Heights or `classes` from above, of a sample of the points as rows of x, y, z and class."""
    x, y, z, codes = sample
    side = int(np.clip(len(x) ** 0.5 / (1.7 if classes else 2.5), 16, SIDE - 1))
    cell = max(np.ptp(x), np.ptp(y)) / side or 1
    rows, cols = ((y.max() - y) / cell).astype(int), ((x - x.min()) / cell).astype(int)
    top = np.full((rows.max() + 1, cols.max() + 1), -np.inf)
    np.maximum.at(top.reshape(-1), rows * top.shape[1] + cols, z)
    rgb = ramp(stretch(top, np.isfinite(top)))
    for category in classes:
        shown = (z == top[rows, cols]) & (codes == category.value)
        rgb[rows[shown], cols[shown]] = list(bytes.fromhex(category.colour))
    save(rgb, np.isfinite(top), path)


def colour_table(band: Band) -> dict[int, tuple[int, ...]]:
    if band.palette:
        return {value: tuple(bytes.fromhex(entry)) for value, entry in enumerate(band.palette)}
    return {entry.value: (*bytes.fromhex(entry.colour), 255) for entry in band.classes}


def coloured(table: Mapping[int, Sequence[int]], codes: Array) -> Array:
    lookup = np.zeros((max(table) + 1, 3), np.uint8)
    lookup[list(table)] = [entry[:3] for entry in table.values()]
    return lookup.take(codes.astype(int), axis=0, mode="clip")


def stretch(values: Array, valid: Array) -> Array:
    return between(values, *percentiles(values, valid))


def percentiles(values: Array, valid: Array) -> tuple[float, float]:
    """The 2nd and the 98th."""
    seen = values.reshape(valid.size, -1) if valid.all() else values[valid]
    low, high = np.percentile(seen[:: len(seen) // 5000 + 1], [2, 98]) if seen.size else (0, 1)
    return float(low), float(high)


def between(values: Array, low: float, high: float) -> Array:
    """As 0 to 1."""
    with np.errstate(all="ignore"):
        shares = (values - low).astype(np.float32, copy=False) / np.float32((high - low) or 1)
        return np.fmin(np.fmax(shares, 0, out=shares), 1, out=shares)  # which turns NaN to 0


def ramp(fractions: Array, colours: Array = RAMP) -> Array:
    stops, steps = np.linspace(0, 255, len(colours)), np.arange(256)
    table = np.column_stack([np.interp(steps, stops, channel) for channel in colours.T])
    return table.astype(np.uint8).take((fractions * 255).astype(np.uint8), axis=0)


def save(rgb: Array, valid: Array, path: Path) -> None:
    image = Image.fromarray(np.dstack([rgb.astype(np.uint8), valid.astype(np.uint8) * 255]))
    if (zoom := SIDE // 2 // max(image.size)) > 1:
        image = image.resize((image.width * zoom, image.height * zoom), Image.Resampling.NEAREST)
    image.save(path, compress_level=1, compress_type=zlib.Z_RLE)
