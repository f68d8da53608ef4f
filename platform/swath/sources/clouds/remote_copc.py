"""The part of a COPC file on a server that a box needs, as a local file with holes for the rest."""

from __future__ import annotations

import struct
from collections.abc import Iterable
from itertools import accumulate
from pathlib import Path

import laspy

from swath import options
from swath.jobs import SourceError
from swath.sources import web
from swath.sources.clouds import file, las
from swath.sources.web import Remote

_START = 375 + 54 + 160  # bytes: the header, and the record that says it is COPC
_GAP = 1 << 14  # bytes between two nodes that are not worth another request


def fetch(remote: Remote, folder: Path, settings: options.Ingest) -> Path | None:
    """None if it is plain LAZ."""
    path = folder / remote.url.file_name
    with path.open("wb") as copy:
        copy.truncate(remote.size)
    head = _fill(remote, path, [(0, _START)])
    if head[377:381] != b"copc":
        return None
    try:
        (points,) = struct.unpack_from("<I", head, 96)
        # The table of chunks follows the points, and the octree follows that.
        (table,) = struct.unpack("<q", _fill(remote, path, [(0, points + 8)])[-8:])
        _fill(remote, path, [(max(table, 0), remote.size)])
        with laspy.CopcReader.open(path) as copc:
            every = las.nodes(copc)
            before = accumulate((node.point_count for node in every), initial=0)
            first = [node for node, n in zip(every, before, strict=False) if n < las.SAMPLE]
            _fill(remote, path, map(_span, first))
            cloud = file.probe(path, settings, {})
            near = las.nodes(copc, cloud.region, cloud.crs)
    except (laspy.LaspyException, ValueError, struct.error) as error:
        raise SourceError(remote.url, f"It is damaged ({error}). Tell its provider.") from None
    _fill(remote, path, [span for span in map(_span, near) if span > _span(first[-1])])
    remote.confirm()
    return path


def _span(node: laspy.copc.OctreeNode) -> tuple[int, int]:
    return node.offset, node.offset + node.byte_size


def _fill(remote: Remote, path: Path, spans: Iterable[tuple[int, int]]) -> bytes:
    """Gives the last bytes that it wrote."""
    joined: list[list[int]] = []
    for start, end in spans:
        if joined and start - joined[-1][1] < _GAP:
            joined[-1][1] = end
        else:
            joined.append([start, end])
    last = b""
    with path.open("r+b") as copy:
        for start, end in joined:
            copy.seek(start)
            with web.request(remote.url, {"Range": f"bytes={start}-{end - 1}"}) as response:
                for piece in response.iter_content(1 << 20):
                    copy.write(piece)
                    last = last[-8:] + piece
    return last
