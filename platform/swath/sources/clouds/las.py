"""LAS, LAZ and COPC files: opening them safely, and reading their records."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import laspy
import lazrs
import numpy as np
from laspy.copc import OctreeNode, load_octree_for_query
from laspy.vlrs.known import ExtraBytesStruct, ExtraBytesVlr

from swath.sources.clouds import dimensions
from swath.store.footprint import Region
from swath.store.grids import Array
from swath.store.points import RUN, touching
from swath_catalog.errors import SwathError

_UNREADABLE = (
    *(laspy.LaspyException, lazrs.LazrsError, struct.error),
    *(ValueError, EOFError, OverflowError, MemoryError),
)
SAMPLE = 1000
_RECORD, _EXTENDED_RECORD = 54, 60  # bytes of their headers
_UNCHUNKED, _LAYERED = 1, 3  # of LASzip's compressors


def is_las(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) == b"LASF" or path.suffix.lower() in (".las", ".laz")


@contextmanager
def opened(path: Path) -> Iterator[laspy.LasReader]:
    """The libraries allocate for whatever a header claims, so its claims are checked first."""
    try:
        with path.open("rb") as file:
            size = path.stat().st_size
            _check_records(file.read(375), size)
            file.seek(0)
            reader = laspy.LasReader(file, closefd=False)
            header = reader.header
            dimensions.check_count(header.point_count)
            held = 0 if header.are_points_compressed else _held(file, header, size)
            if not (header.point_count or held):
                raise SwathError("It holds no points. Check the export that made it.")
            if not (np.isfinite([header.scales, header.offsets]).all() and header.scales.all()):
                raise ValueError("its scales or offsets are not usable")
            if header.are_points_compressed:
                held, room, chunk = _compressed_room(file, header, size)
                if chunk > RUN:  # the parallel decoder would hold a whole chunk
                    reader.laz_backend = laspy.LazBackend.Lazrs
            else:
                room = (size - header.offset_to_point_data) // header.point_format.size
            if header.point_count > room:
                raise EOFError(f"it declares {header.point_count:,} points, with room for {room:,}")
            if header.point_count < held:
                raise SwathError(
                    f"Its header declares {header.point_count:,} points, and it holds {held:,} or "
                    "more. Export it again, or mend the count with `lasinfo -repair` of LAStools."
                )
            file.seek(header.offset_to_point_data)
            _name_extra_bytes(header)
            if header.version.minor == 0:  # laspy cannot write 1.0, and 1.1 has the same points
                header.version = laspy.header.Version(1, 1)
            yield reader
    except BaseException as error:
        # On some damaged files lazrs panics, with an exception that cannot be imported.
        if not isinstance(error, _UNREADABLE) and type(error).__name__ != "PanicException":
            raise
        message = f"It is truncated, damaged or not LAS ({error}). Copy or export it again."
        raise SwathError(message) from None


def header_of(path: Path) -> laspy.LasHeader:
    with opened(path) as reader:
        return reader.header


def sample(reader: laspy.LasReader, *, both_ends: bool) -> Array:
    """The first records, and perhaps the last."""
    reader.laz_backend = laspy.LazBackend.Lazrs  # the parallel one decodes whole chunks
    parts = [reader.read_points(SAMPLE).array]
    if both_ends and reader.header.point_count > 2 * SAMPLE and not is_copc(reader.header):
        reader.seek(reader.header.point_count - SAMPLE)
        parts.append(reader.read_points(SAMPLE).array)
    return np.concatenate(parts)


def coordinates(records: Array, header: laspy.LasHeader) -> list[Array]:
    return [records[axis] * header.scales[n] + header.offsets[n] for n, axis in enumerate("XYZ")]


def records(reader: laspy.LasReader, step: int = RUN) -> Iterator[Array]:
    header, source = reader.header, reader.point_source
    for start in range(0, header.point_count, step):
        # Filled in place, since laspy's own buffer takes a tenth as long to clear as to decode.
        part = np.empty(min(step, header.point_count - start), header.point_format.dtype())
        if header.are_points_compressed:
            source.decompressor.decompress_many(part.view(np.uint8))
        elif source.source.readinto(part.view(np.uint8)) < part.nbytes:
            raise EOFError("its last points are missing")
        yield part


def is_copc(header: laspy.LasHeader) -> bool:
    return header.are_points_compressed and [vlr.user_id for vlr in header.vlrs[:1]] == ["copc"]


def nodes(copc: laspy.CopcReader, region: Region | None = None, crs: str = "") -> list[OctreeNode]:
    """Those that hold points, and reach into the region if there is one, in the file's order."""
    found = load_octree_for_query(copc.source, copc.copc_info, copc.root_page)
    if sum(node.point_count for node in found) != copc.header.point_count:
        raise ValueError("its octree does not list all its points")
    if region:
        slack = abs(copc.header.scales[:2])
        low = np.array([node.bounds.mins[:2] for node in found]) - slack
        high = np.array([node.bounds.maxs[:2] for node in found]) + slack
        found = [found[n] for n in np.flatnonzero(touching(region, low, high, crs))]
    return sorted((node for node in found if node.point_count), key=lambda node: node.offset)


def records_near(path: Path, header: laspy.LasHeader, region: Region, crs: str) -> Iterator[Array]:
    """Those nodes of a COPC file that reach into the region."""
    with path.open("rb") as file:
        copc = laspy.CopcReader(file, close_fd=False)
        for node in nodes(copc, region, crs):
            file.seek(node.offset)
            points = np.zeros(node.point_count, header.point_format.dtype())
            lazrs.decompress_points_with_chunk_table(
                file.read(node.byte_size),
                copc.laszip_vlr.record_data,
                points.view(np.uint8),
                [(node.point_count, node.byte_size)],
            )
            yield points


def _check_records(head: bytes, size: int) -> None:
    if not head.startswith(b"LASF"):
        raise ValueError("it does not begin with LASF")
    header_size, start, count = struct.unpack_from("<HII", head, 94)
    if not header_size + count * _RECORD <= start <= size:
        raise ValueError("its header does not fit in it")
    if head[25] >= 4:
        start, count = struct.unpack_from("<QI", head, 235)
        if count and start + count * _EXTENDED_RECORD > size:
            raise ValueError("its last records are missing")


def _held(file: BinaryIO, header: laspy.LasHeader, size: int) -> int:
    """The number of plain records, if they fill their room exactly and are not padding."""
    start, length = header.offset_to_point_data, header.point_format.size
    after = header.start_of_first_evlr, header.start_of_waveform_data_packet_record
    count, rest = divmod(min([size, *(it for it in after if it >= start)]) - start, length)
    file.seek(start + max(count - 1, 0) * length)
    return count if not rest and any(file.read(length)) else 0


def _compressed_room(file: BinaryIO, header: laspy.LasHeader, size: int) -> tuple[int, int, int]:
    """The fewest and the most points that its chunks hold, and the most that one of them does."""
    description = header.vlrs[header.vlrs.index("LasZipVlr")].record_data
    (compressor,) = struct.unpack_from("<H", description)
    if compressor == _UNCHUNKED:
        raise SwathError(
            "It is not damaged, but compressed by LASzip 1, which neither lazrs nor PDAL decodes. "
            "Convert it with LAStools: laszip -i old.laz -o new.las"
        )
    file.seek(header.offset_to_point_data)
    (table,) = struct.unpack("<q", file.read(8))
    if table == -1:  # its writer could not seek back
        file.seek(size - 8)
        (table,) = struct.unpack("<q", file.read(8))
    if not header.offset_to_point_data < table <= size - 8:
        raise EOFError("its table of chunks is missing")
    file.seek(table)
    (chunks,) = struct.unpack("<4xI", file.read(8))
    if chunks > 1 + size // header.point_format.size:  # each begins with a plain record
        raise ValueError("its table of chunks is garbled")
    file.seek(header.offset_to_point_data)
    listed = lazrs.read_chunk_table(file, lazrs.LazVlr(description))
    if sum(length for _, length in listed) > size:
        raise ValueError("its table of chunks is garbled")
    counts = [count for count, _ in listed]
    filled = [chunk for chunk in listed if chunk[1] > header.point_format.size]
    last = 1
    if filled and compressor == _LAYERED:  # a chunk's count follows its first record
        before = sum(length for _, length in listed[: listed.index(filled[-1], len(filled) - 1)])
        file.seek(header.offset_to_point_data + 8 + before + header.point_format.size)
        (last,) = struct.unpack("<I", file.read(4))
    return sum(count for count, _ in filled[:-1]) + last, sum(counts), max(counts, default=0)


def _name_extra_bytes(header: laspy.LasHeader) -> None:
    """laspy reads only the first record that describes them, so the others are merged into it."""
    found = [vlr for vlr in (*header.vlrs, *(header.evlrs or ())) if type(vlr) is ExtraBytesVlr]
    if not found:
        return
    point_format = laspy.PointFormat(header.point_format.id)
    entries: list[ExtraBytesStruct] = []
    left = header.point_format.num_extra_bytes
    for entry in (entry for vlr in found for entry in vlr.extra_bytes_structs):
        if entry.dtype().itemsize > left:
            break
        left -= entry.dtype().itemsize
        taken = [*point_format.dimension_names, "scan_angle", *(e.format_name() for e in entries)]
        entry.name = dimensions.distinct(entry.format_name() or "unnamed", taken).encode()
        entries.append(entry)
    for records in (header.vlrs, header.evlrs or []):
        records[:] = [vlr for vlr in records if type(vlr) is not ExtraBytesVlr]
    found[0].extra_bytes_structs = entries
    header.vlrs.append(found[0])
    for extra in found[0].type_of_extra_dims():
        point_format.add_extra_dimension(extra)
    if left:
        point_format.add_extra_dimension(
            laspy.ExtraBytesParams("ExtraBytes", np.dtype(f"{left}u1"))
        )
    header.point_format.dimensions[:] = point_format.dimensions
