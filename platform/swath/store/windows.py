"""Reading windows of sharded arrays of one or two dimensions, on the caller's thread.

Zarr takes half as much work again over a large window, and five times as much over a small one.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from io import FileIO
from itertools import product
from typing import Any, NamedTuple

import google_crc32c
import numpy as np
from cachetools import LRUCache
from numcodecs import blosc
from numpy.typing import NDArray

from swath.store import arrays, assets
from swath_catalog import places
from swath_catalog.errors import SwathError
from swath_catalog.item import Json
from swath_catalog.places import Blob, Place

Array = NDArray[Any]
Span = Sequence[int]  # an offset and a length
Fetch = Callable[[Sequence[Span]], Iterator[bytes]]
Sides = tuple[int, ...]  # rows and columns

_RESIDUE = 0x48674BC7  # the CRC-32C of anything that ends in its own
_RIM = 16  # a halo reaches no deeper into a chunk than this part of its side

# A halo takes a sliver of the eight chunks around a block. With the rims of those kept, a chunk is
# decoded twice at most, and not nine times.
rims: LRUCache[tuple[str, int, int], Array] = LRUCache(64 << 20, lambda strips: strips.nbytes)
_rims_lock = threading.Lock()


class _Piece(NamedTuple):
    number: int  # of the chunk in its shard
    source: tuple[slice, slice]  # in the chunk
    target: tuple[slice, slice]  # in the window
    edge: int  # the chunk's top, bottom, left or right, whichever it keeps nearest to
    depth: int  # how far it reaches from that edge, or 0 if that is too far for a rim


@dataclass(frozen=True, slots=True)
class Sharded:
    path: Place
    shape: Sides
    shard: Sides
    chunk: Sides
    fill: Any
    flat: bool  # whether it has one dimension, which is then taken for a column
    attributes: Json

    def read(self, rows: slice, cols: slice = slice(None)) -> Array:
        """It is cut off at the array's end."""
        span = range(self.shape[0])[rows], range(self.shape[1])[cols]
        out = np.empty((len(span[0]), len(span[1])), self.fill.dtype.newbyteorder("<"))
        chunk = np.empty(self.chunk, out.dtype)
        for name, pieces in _plan(span, self.shard, self.chunk):
            name = name.removesuffix(".0") if self.flat else name
            key = f"{self.path}/{name}"
            due = [it for it in pieces if not (it.depth and _from_rim(key, it, out))]
            for piece, packed in zip(due, self._chunks(name, key, due), strict=True):
                target = out[piece.target]
                if packed is None:
                    target[:] = self.fill
                elif target.shape == self.chunk and target.flags.c_contiguous:
                    blosc.decompress(packed, target)
                else:
                    blosc.decompress(packed, chunk)
                    target[:] = chunk[piece.source]
                    if piece.depth:
                        _keep_rim(key, piece, chunk)
        return out[:, 0] if self.flat else out

    def _chunks(self, name: str, key: str, pieces: Sequence[_Piece]) -> Sequence[memoryview | None]:
        """Still compressed. None stands for a blank one."""
        count = (self.shard[0] // self.chunk[0]) * (self.shard[1] // self.chunk[1])
        numbers = [piece.number for piece in pieces]
        if not numbers:
            return []
        if isinstance(self.path, Blob):
            found = _remote(self.path / name, count, numbers)
        else:
            found = _local(key, count, numbers)
        if found is None:
            assets.require_blank(self.path / name)
        return found or [None] * len(numbers)


@lru_cache(maxsize=16384)
def opened(group: Place, node: str) -> Sharded:
    """Stored arrays never change, so what describes them can be kept."""
    metadata = arrays.read_metadata(path := group / node)
    shape, shard, chunk = (
        (*sides, 1)[:2]
        for sides in (
            metadata["shape"],
            metadata["chunk_grid"]["configuration"]["chunk_shape"],
            metadata["codecs"][0]["configuration"]["chunk_shape"],
        )
    )
    flat, attributes = len(metadata["shape"]) == 1, metadata["attributes"]
    return Sharded(path, shape, shard, chunk, arrays.fill_of(metadata), flat, attributes)


@lru_cache(maxsize=256)  # the bands and dates of a block share one
def _plan(span: tuple[range, range], shard: Sides, chunk: Sides) -> list[tuple[str, list[_Piece]]]:
    """The pieces of a window, by shard."""
    down, across = (whole // side for whole, side in zip(shard, chunk, strict=True))
    found: dict[str, list[_Piece]] = {}
    for (j, rows, to_rows), (i, cols, to_cols) in product(*map(_cuts, span, chunk)):
        depths = [rows.stop, chunk[0] - rows.start, cols.stop, chunk[1] - cols.start]
        edge = depths.index(depth := min(depths))
        thin = chunk[0] == chunk[1] and depth * _RIM <= chunk[0]
        piece = _Piece(
            j % down * across + i % across, (rows, cols), (to_rows, to_cols), edge, depth * thin
        )
        found.setdefault(f"c.{j // down}.{i // across}", []).append(piece)
    return list(found.items())


def _cuts(span: range, step: int) -> Iterator[tuple[int, slice, slice]]:
    """The number of each step that a span touches, and their overlap from the start of each."""
    for number in range(span.start // step, -(-span.stop // step)) if span else ():
        origin = number * step
        start, stop = max(span.start, origin), min(span.stop, origin + step)
        yield (
            number,
            slice(start - origin, stop - origin),
            slice(start - span.start, stop - span.start),
        )


def _keep_rim(shard: str, piece: _Piece, chunk: Array) -> None:
    depth = piece.depth
    strips = np.array([chunk[:depth], chunk[-depth:], chunk.T[:depth], chunk.T[-depth:]])
    with _rims_lock:
        rims[shard, piece.number, depth] = strips


def _from_rim(shard: str, piece: _Piece, out: Array) -> bool:
    with _rims_lock:
        strips = rims.get((shard, piece.number, piece.depth))
    if strips is None:
        return False
    target, (inward, along) = out[piece.target], piece.source
    if piece.edge > 1:
        target, along, inward = target.T, inward, along
    start = 0 if piece.edge % 2 else inward.start
    target[:] = strips[piece.edge, start : start + len(target), along]
    return True


def _local(shard: str, count: int, numbers: list[int]) -> list[memoryview | None] | None:
    try:
        with FileIO(shard) as file:

            def fetch(spans: Sequence[Span]) -> Iterator[bytes]:
                for offset, length in spans:
                    file.seek(offset)
                    yield file.read(length)

            table = _table(shard, file.seek(0, os.SEEK_END), count, fetch)
            return _picked(shard, table[numbers].tolist(), fetch)
    except FileNotFoundError:
        return None


def _remote(shard: Blob, count: int, numbers: list[int]) -> list[memoryview | None] | None:
    if (table := _remote_table(shard, count)) is None:
        return None
    return _picked(shard, table[numbers].tolist(), partial(_ranges, shard))


@lru_cache(maxsize=4096)
def _remote_table(shard: Blob, count: int) -> Array | None:
    state = places.state(shard)
    return state and _table(shard, state.size, count, partial(_ranges, shard))


def _ranges(shard: Blob, spans: Sequence[Span]) -> Iterator[bytes]:
    if spans:
        starts, lengths = zip(*spans, strict=True)
        with shard.using() as store:
            found = store.get_ranges(shard.key, starts=starts, lengths=lengths)
        yield from map(bytes, found)


def _table(shard: object, size: int, count: int, fetch: Fetch) -> Array:
    """The offset and length of each chunk."""
    length = 16 * count + 4
    (listing,) = fetch([(size - length, length)]) if size >= length else [b""]
    return np.frombuffer(_checked(shard, listing), "<u8").reshape(count, 2)


def _picked(shard: object, spans: Sequence[Span], fetch: Fetch) -> list[memoryview | None]:
    stored = fetch([span for span in spans if span[0] != arrays.ABSENT])
    return [None if at == arrays.ABSENT else _checked(shard, next(stored)) for at, _ in spans]


def _checked(shard: object, content: bytes) -> memoryview:
    """Without the checksum that it ends in."""
    if google_crc32c.value(content) != _RESIDUE:
        raise SwathError(f"{shard} is damaged. Restore it from a backup.")
    return memoryview(content)[:-4]
