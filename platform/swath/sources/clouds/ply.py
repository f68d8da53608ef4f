"""The vertices of a PLY file. PDAL rejects names that CloudCompare writes, and NaN in text."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import BinaryIO

import numpy as np

from swath.sources.clouds import dimensions
from swath.store.grids import Array
from swath.store.las_records import Table
from swath_catalog.errors import SwathError

_POINTS = 1 << 18  # read at a time
_HEADER = re.compile(
    rb"ply\s(?>.*?^format (ascii|binary_little|binary_big))(?>.*?^element (\w+) (\d{1,30})\s)"
    rb"(?>(.*?)^(?=element |end_header)).*?^end_header *\r?\n",
    re.DOTALL | re.MULTILINE,
)
_TYPES = {
    **{"char": "i1", "uchar": "u1", "short": "i2", "ushort": "u2"},
    **{"int": "i4", "uint": "u4", "float": "f4", "double": "f8"},
}
_NORMALS = {"nx": "NormalX", "ny": "NormalY", "nz": "NormalZ"}  # as PDAL's filters know them


@dataclass(frozen=True, slots=True)
class PlyFile:
    path: Path
    start: int  # bytes
    count: int
    dtype: np.dtype[np.void]
    binary: bool
    offset: Path | None  # Pix4D's file of what to add to x, y and z

    @classmethod
    def open(cls, path: Path) -> PlyFile:
        with path.open("rb") as file:
            found = _HEADER.match(file.read(1 << 16))
        if not found or found[2] != b"vertex":
            raise _damaged("it has no header that begins with vertices")
        dimensions.check_count(count := int(found[3]))
        listed = found[4].decode(errors="replace")
        properties = re.findall(r"^property +(\w+) +(.*\S)", listed, re.MULTILINE)
        names = dimensions.standardised(_NORMALS.get(name, name) for _, name in properties)
        if not {*"XYZ"} <= {*names}:
            raise SwathError("It has no x, y and z. Export it with Cartesian coordinates.")
        try:
            types = [_TYPES.get(kind, kind) for kind, _ in properties]
            dtype = np.dtype(list(zip(names, types, strict=True)))
        except TypeError as error:
            raise SwathError(
                f"Its vertices have more than plain numbers ({error}). Export it as LAS."
            ) from None
        binary = found[1] != b"ascii"
        if found.end() + count * (dtype.itemsize if binary else 3) > path.stat().st_size:
            raise _damaged(f"it cannot hold the {count:,} points that it declares")
        dtype = dtype.newbyteorder(">" if b"big" in found[1] else "<")
        return cls(path, found.end(), count, dtype, binary, _offset_beside(path))

    def tables(self) -> Iterator[Table]:
        try:
            origin = np.loadtxt(self.offset).reshape(3) if self.offset else np.zeros(3)
        except ValueError:
            raise SwathError(f"{self.offset} must hold just x, y and z. Correct it.") from None
        with self.path.open("rb") as file:
            file.seek(self.start)
            for first in range(0, self.count, _POINTS):
                points = self._read(file, min(_POINTS, self.count - first))
                # Scanners list the directions in which nothing came back.
                points = points[np.isfinite([points[axis] for axis in "XYZ"]).all(axis=0)]
                table = {name: points[name] for name in self.dtype.names or ()}
                yield table | {
                    it: table[it].astype(float) + origin[n] for n, it in enumerate("XYZ")
                }

    def _read(self, file: BinaryIO, count: int) -> Array:
        if self.binary:
            return np.fromfile(file, self.dtype, count).astype(self.dtype.newbyteorder("="))
        if len(lines := list(islice(filter(bytes.strip, file), count))) < count:
            raise _damaged("its last points are missing")
        # Coordinates have more digits than their declared type holds, and NaN can stand for any.
        types = [
            (name, kind if kind.kind == "f" and name not in (*"XYZ",) else np.dtype(float))
            for name, (kind, *_) in (self.dtype.fields or {}).items()
        ]
        try:
            return np.loadtxt(lines, np.dtype(types), ndmin=1)
        except ValueError as error:
            raise _damaged(str(error).split(" at row")[0]) from None


def _offset_beside(path: Path) -> Path | None:
    """`farm_cloud.ply` takes `farm_cloud_ply_offset.xyz`, or else `farm_offset.xyz`."""
    stems = {it: re.sub(r"(_ply)?_offset$", "", it.stem) for it in path.parent.glob("*_offset.xyz")}
    own = (it for it, stem in stems.items() if f"{path.stem}_".startswith(f"{stem}_"))
    return max(own, key=lambda it: len(it.name), default=None)


def _damaged(cause: str) -> SwathError:
    return SwathError(f"It is truncated, damaged or not PLY: {cause}. Copy or export it again.")
