"""Photos in the store: upright pixels, and smaller copies for models to read."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from numcodecs.checksum32 import CRC32C

from swath.store import arrays, preview
from swath.store.grids import Array
from swath_catalog.errors import SwathError
from swath_catalog.item import Item, Json
from swath_catalog.places import Place

RGB = ("red", "green", "blue")
STRIP = 1024  # rows or columns in a chunk, at most

_SMALLEST = 256  # pixels along the longer side of an overview
_FIRST_OVERVIEW = 4
_RESIZABLE = ("uint8", "uint16", "int16", "float32", "float64")


@dataclass(frozen=True, slots=True)
class Layout:
    channels: tuple[str, ...]
    height: int
    width: int
    dtype: str
    columns: bool = False  # whether its strips run down, as those of a photo on its side do

    @property
    def shape(self) -> tuple[int, int, int]:
        return len(self.channels), self.height, self.width

    @property
    def step(self) -> int:
        """The size of a strip. They are nearly equal, as Zarr pads the last to a whole one."""
        length = self.shape[1 + self.columns]
        if length <= STRIP:
            return length
        return math.ceil(length / math.ceil(length / STRIP) / _FIRST_OVERVIEW) * _FIRST_OVERVIEW

    def window(self, start: int) -> tuple[slice, ...]:
        """The strip that begins at this row or column."""
        return (*[slice(None)] * (1 + self.columns), slice(start, start + self.step))


def read(root: Place, item: Item, *, side: int | None = None, rgb: bool = False) -> Array:
    """The upright pixels as (y, x, channel), in the source's type.

    With `side`, the smallest stored copy that is at least so high and wide, if there is one.
    With `rgb`, as 8-bit red, green and blue, whatever the channels.
    """
    if item.kind != "photo":
        raise SwathError(f"{item.key} is a {item.kind} item. Name a photo.")
    shape = item.properties["proj:shape"]
    enough = (f for f in _factors(*shape) if side and min(shape) // f >= side)
    group = root / item.assets["data"]["href"]
    planes = arrays.read(group / _node(max(enough, default=1)))
    return _rgb(planes, item.properties["swath:channels"]) if rgb else np.moveaxis(planes, 0, -1)


def write(group: Path, layout: Layout, strips: Iterable[tuple[int, Array]]) -> Array:
    """Store the strips, which may come in any order. Gives the smallest copy."""
    factors = _factors(layout.height, layout.width)
    axis, chunk = 1 + layout.columns, list(layout.shape)
    chunk[axis] = layout.step
    nodes = {_node(1): _metadata(layout.shape, layout.dtype, chunk)}
    pieces = {}
    for start, strip in strips:
        index = [start // layout.step * (n == axis) for n in range(3)]
        _put(group / _node(1), index, strip, chunk)
        pieces[start] = _shrink(strip, _FIRST_OVERVIEW) if factors else strip
    planes = np.concatenate([pieces.pop(start) for start in sorted(pieces)], axis)
    for factor in factors:
        planes = planes if factor == _FIRST_OVERVIEW else _shrink(planes, 2)
        nodes[_node(factor)] = _metadata(planes.shape, layout.dtype, planes.shape)
        _put(group / _node(factor), [0, 0, 0], planes, planes.shape)
    arrays.write_metadata(group, {"": arrays.group_metadata({"channels": layout.channels})} | nodes)
    return planes


def holds(root: Place, item: Item, layout: Layout, strips: Iterable[tuple[int, Array]]) -> bool:
    """Whether the item has these very pixels. It stops at the first strip that differs."""
    stored = root / item.assets["data"]["href"] / _node(1)
    return arrays.open_array(stored).shape == layout.shape and all(
        np.array_equal(arrays.read(stored, layout.window(start)), strip) for start, strip in strips
    )


def draw(planes: Array, channels: Sequence[str], path: Path) -> None:
    """A JPEG, which for a photo is several times smaller and quicker than a PNG."""
    if max(planes.shape[1:]) > preview.SIDE:
        planes = _shrink(planes, 2)
    path.write_bytes(
        cv2.imencode(".jpg", cv2.cvtColor(_rgb(planes, channels), cv2.COLOR_RGB2BGR))[1]
    )


def _factors(height: int, width: int) -> list[int]:
    """Those of the overviews, which halve for as long as they stay large enough."""
    factors = (_FIRST_OVERVIEW << step for step in range(16))
    return [factor for factor in factors if max(height, width) // factor >= _SMALLEST]


def _node(factor: int) -> str:
    return "pixels" if factor == 1 else f"overview_{factor}"


def _metadata(shape: Sequence[int], dtype: str, chunk: Sequence[int]) -> Json:
    # Not compressed: Blosc saves a tenth of a photo, and with sharding takes as long as decoding.
    plain = arrays.array_metadata(shape, dtype, ("channel", "y", "x"), shard=chunk)
    return plain | {"codecs": [*plain["codecs"], {"name": "crc32c"}]}


def _put(array: Path, index: Sequence[int], planes: Array, chunk: Sequence[int]) -> None:
    """Write a chunk. Going through Zarr would double the time that a small photo takes."""
    if planes.shape != tuple(chunk):
        planes = np.pad(planes, [(0, missing) for missing in np.subtract(chunk, planes.shape)])
    array.mkdir(parents=True, exist_ok=True)
    data = np.ascontiguousarray(planes, planes.dtype.newbyteorder("<"))
    (array / ".".join(map(str, ("c", *index)))).write_bytes(CRC32C().encode(data))


def _shrink(planes: Array, factor: int) -> Array:
    """The means of whole blocks. The few pixels that are left at the far edges are dropped."""
    height, width = (max(side // factor, 1) for side in planes.shape[1:])
    whole = planes[:, : height * factor, : width * factor]
    usable = whole if planes.dtype.name in _RESIZABLE else whole.astype(float)
    small = [cv2.resize(plane, (width, height), interpolation=cv2.INTER_AREA) for plane in usable]
    return np.array(small, planes.dtype)


def _rgb(planes: Array, channels: Sequence[str]) -> Array:
    """Transparent parts are white. Measurements, such as thermal frames, are stretched."""
    colour = set(RGB) <= set(channels)
    shown = planes[[channels.index(name) for name in RGB] if colour else [0]]
    if colour and planes.dtype == np.uint16:
        shown = (shown >> 8).astype(np.uint8)
    elif planes.dtype != np.uint8:
        shown = (preview.stretch(shown, np.isfinite(shown)) * 255).astype(np.uint8)
    if "alpha" in channels and planes.dtype.kind == "u":
        opacity = planes[channels.index("alpha")] / np.float32(np.iinfo(planes.dtype).max)
        shown = np.rint(255 - (255 - shown) * opacity).astype(np.uint8)
    return cv2.merge(list(shown) * (1 if colour else 3))
