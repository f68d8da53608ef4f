"""What the first bytes of a picture and the files beside it tell, at the cost of a few reads."""

from __future__ import annotations

import os
import re
import struct
from pathlib import Path
from typing import BinaryIO, NamedTuple

_DRIVERS = {
    b"\xff\xd8\xff": "JPEG",
    b"\x89PNG": "PNG",
    **dict.fromkeys((b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"), "GTiff"),
}
# Pixel scale, tie points, transformation, GeoTIFF keys and RPCs.
_GEOTIFF_TAGS = {33550, 33922, 34264, 34735, 50844}
_GEOREFERENCING = re.compile(rb'<GeoTransform|<GCPList|domain="RPC"')


class TiffStart(NamedTuple):
    order: str  # of bytes, as struct spells it
    big: bool
    offset: int  # of the first directory


def driver(file: BinaryIO) -> str | None:
    """GDAL's name for the format. It goes by content, as pictures are often misnamed."""
    file.seek(0)
    start = file.read(4)
    file.seek(0)
    return next((name for magic, name in _DRIVERS.items() if start.startswith(magic)), None)


def tiff_start(file: BinaryIO) -> TiffStart:
    head = file.read(16)
    order, big = "<" if head.startswith(b"II") else ">", b"+" in head[2:4]
    return TiffStart(order, big, *struct.unpack_from(order + ("8xQ" if big else "4xI"), head))


def may_be_raster(path: Path) -> bool:
    """Whether it is georeferenced, or is a TIFF too damaged to tell."""
    tiff = path.suffix.lower() in (".tif", ".tiff")
    try:
        if not path.is_file():
            return tiff
        with path.open("rb") as file:
            found = driver(file)
            if _GEOTIFF_TAGS & _tiff_tags(file) if found == "GTiff" else tiff and not found:
                return True
        return _placed_by_sidecar(path)
    except (OSError, ValueError, struct.error):
        return tiff


def _tiff_tags(file: BinaryIO) -> set[int]:
    order, big, offset = tiff_start(file)
    number, entry = map(struct.Struct, (order + "HQ"[big], order + ("H18x" if big else "H10x")))
    file.seek(offset)
    (count,) = number.unpack(file.read(number.size))
    entries = file.read(min(count, 1 << 16) * entry.size)
    if not count or len(entries) < count * entry.size:
        raise ValueError("the directory is cut short")
    return {tag for (tag,) in entry.iter_unpack(entries)}


def _placed_by_sidecar(path: Path) -> bool:
    # Plain strings, as building a Path costs more than looking for the file.
    stem, suffix = str(path).removesuffix(path.suffix), path.suffix.lower()
    world = f"{suffix[:2]}{suffix[-1:]}w", f"{suffix}w", ".wld", ".tab"
    endings = (*world, ".rpb", ".rpc", "_rpc.txt")
    if any(os.access(stem + e, os.F_OK) for end in endings for e in (end, end.upper())):
        return True
    if not os.access(auxiliary := f"{path}.aux.xml", os.R_OK):
        return False
    return bool(_GEOREFERENCING.search(Path(auxiliary).read_bytes()))
