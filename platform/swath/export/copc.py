"""Cloud Optimized Point Cloud: LAZ whose chunks are the nodes of an octree.

A node keeps one point from each cell of a lattice, and hands the rest to its children through
scratch files, so memory follows the node. PDAL's writer would hold the whole cloud.
"""

from __future__ import annotations

import struct
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import laspy
import lazrs
import numpy as np
from laspy.vlrs.vlrlist import VLRList

from swath import progress
from swath.export import laz
from swath.store import las_records, threads
from swath.store.footprint import Region
from swath.store.grids import Array
from swath.store.points import RUN, Cloud
from swath_catalog.item import Item
from swath_catalog.places import Place

_CELLS = 128  # along each edge of a node
_LEAF = 100_000  # points that a node keeps without dividing
_DEEPEST = 24  # only heaps of equal points get so far
_INFO = struct.Struct("<5d2Q2d88x")
_ENTRY = struct.Struct("<4iQ2i")
_EXTENDED_HEADER = 60  # bytes

_Key = tuple[int, int, int, int]  # level, x, y, z


@dataclass(frozen=True, slots=True)
class _Octree:
    header: laspy.LasHeader
    corner: Array
    side: float
    scratch: Path

    def nodes(self, key: _Key, parts: Iterable[Array], count: int) -> Iterator[tuple[_Key, Array]]:
        """The records of a node and of all below it."""
        level, *place = key
        if count <= _LEAF or level == _DEEPEST:
            yield key, np.concatenate(list(parts))
            return
        files = [self.scratch / f"{level}_{octant}" for octant in range(8)]
        yield key, self._divide(key, parts, files)
        for octant, file in enumerate(files):
            if file.exists():
                x, y, z = (2 * at + (octant >> axis & 1) for axis, at in enumerate(place))
                count = file.stat().st_size // self.header.point_format.size
                yield from self.nodes((level + 1, x, y, z), self._read(file, count), count)
                file.unlink()

    def _divide(self, key: _Key, parts: Iterable[Array], files: list[Path]) -> Array:
        """Gives the records that stay, and adds each of the others to the file of its octant."""
        side, header = self.side / 2 ** key[0], self.header
        taken, kept = np.zeros(_CELLS**3, bool), []
        for part in parts:
            fields = part.view(header.point_format.dtype())
            cell, octant = np.zeros(len(part), np.int32), np.zeros(len(part), np.uint8)
            for n, axis in enumerate("XYZ"):
                along = fields[axis] * header.scales[n] + (header.offsets[n] - self.corner[n])
                step = np.clip((along / side - key[n + 1]) * _CELLS, 0, _CELLS - 1).astype(np.int32)
                cell = cell * _CELLS + step
                octant |= (step >= _CELLS // 2).astype(np.uint8) << n
            # In scan order, the first point of each cell would lie at its edge.
            free = np.random.default_rng(0).permutation(np.flatnonzero(~taken[cell]))
            chosen = np.sort(free[np.unique(cell[free], return_index=True)[1]])
            taken[cell[chosen]], octant[chosen] = True, len(files)
            kept.append(part[chosen])
            for number, path in enumerate(files):
                if len(records := part[octant == number]):
                    with path.open("ab") as file:
                        file.write(records.data)
        return np.concatenate(kept)

    def _read(self, path: Path, count: int) -> Iterator[Array]:
        size = self.header.point_format.size
        for first in range(0, count, RUN):
            yield np.fromfile(path, f"V{size}", min(RUN, count - first), offset=first * size)


def write(root: Place, item: Item, path: Path, mark: str, region: Region | None = None) -> None:
    cloud, header = Cloud.open(root, item), laz.marked_header(root, item, mark)
    las_records.widen(header, cloud.crs)
    count, (low, high) = cloud.extent(region)
    slack = abs(header.scales).max()
    corner, side = low - slack, float((high - low).max() + 2 * slack)
    point_format = header.point_format
    compression = lazrs.LazVlr.new_for_compression(
        point_format.id, point_format.num_extra_bytes, True
    )
    info = laspy.VLR("copc", 1, "COPC info", bytes(_INFO.size))
    header.vlrs[:0] = [info, laspy.vlrs.known.LasZipVlr(compression.record_data())]
    header.are_points_compressed = True
    header.partial_reset()

    def runs() -> Iterator[Array]:
        for columns in cloud.runs(region):
            table = las_records.to_table(columns, cloud.scaling)
            points = las_records.from_columns(las_records.from_table(table, header), header)
            header.grow(points)
            yield points.array.view(f"V{point_format.size}")

    with (
        path.open("w+b") as file,
        tempfile.TemporaryDirectory(prefix=".", dir=path.parent) as scratch,
        progress.bar(item.id, count) as advance,
    ):
        header.write_to(file, encoding_errors="ignore")
        compressor = lazrs.ParLasZipCompressor(file, compression)
        compressor.reserve_offset_to_chunk_table()
        keys, waiting = [], []
        octree = _Octree(header, corner, side, Path(scratch))
        for key, records in octree.nodes((0, 0, 0, 0), runs(), count):
            keys.append(key)
            waiting.append(records.view(np.uint8))
            advance(len(records))
            if len(waiting) == 4 * threads.CORES:
                compressor.compress_chunks(waiting)
                waiting = []
        compressor.compress_chunks(waiting)
        compressor.done()
        file.seek(header.offset_to_point_data)
        chunks = lazrs.read_chunk_table(file, compression)
        hierarchy, offset = bytearray(), header.offset_to_point_data + 8
        for key, (points, size) in zip(keys, chunks, strict=True):
            hierarchy += _ENTRY.pack(*key, offset, size, points)
            offset += size
        extended = [
            laspy.VLR("copc", 1000, "EPT hierarchy", bytes(hierarchy)),
            *(header.evlrs or ()),
        ]
        header.start_of_first_evlr, header.number_of_evlrs = file.seek(0, 2), len(extended)
        VLRList(extended).write_to(file, as_extended=True)
        page = header.start_of_first_evlr + _EXTENDED_HEADER, len(hierarchy)
        times = header.min_gps_time, header.max_gps_time
        info.record_data = _INFO.pack(*corner + side / 2, side / 2, side / _CELLS, *page, *times)
        file.seek(0)
        header.write_to(file, ensure_same_size=True, encoding_errors="ignore")
