"""XYZ, CSV, PTS and PTX, streamed. PDAL would load the last two whole, and skip bad lines."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

import numpy as np

from swath.sources.clouds import dimensions, text_layout
from swath.sources.clouds.text_layout import Layout
from swath.store import axes
from swath.store.axes import Unit
from swath.store.grids import Array
from swath.store.las_records import Table
from swath_catalog.errors import SwathError

_CELLS = 1 << 21  # parsed at a time
_PTX_HEADER = 10  # lines: columns, rows, the scanner's place and axes, and a 4 x 4 matrix
_LEICA_LEVELS = 4096  # of intensity, which PTS centres on 0 and PTX scales to 1
_PTX_COLUMNS = ("X", "Y", "Z", "intensity", *dimensions.COLOURS)
_UNITS = {  # as headers spell them
    "m|met(er|re)s?": axes.METRE,
    "cm|centimet(er|re)s?": Unit("centimetre", 0.01),
    "mm|millimet(er|re)s?": Unit("millimetre", 0.001),
    "km|kilomet(er|re)s?": Unit("kilometre", 1000.0),
    "in|inch(es)?": Unit("inch", 0.0254),
    "(int[a-z]*|i)?f(ee|oo)?t": Unit("foot", 0.3048),
    "(us|uss|s|(us)?survey)f(ee|oo)?t|f(ee|oo)?tus": Unit("US survey foot", 1200 / 3937),
}


@dataclass(frozen=True, slots=True)
class TextFile:
    path: Path
    layout: Layout
    names: list[str]

    @classmethod
    def open(cls, path: Path) -> TextFile:
        suffix = path.suffix.lower()
        if not (layout := text_layout.sniff(path, _PTX_HEADER * (suffix == ".ptx"))):
            raise SwathError(
                "It holds no points: it is not LAS, E57 or PLY, nor UTF-8 text with rows of x, y "
                "and z. Check the export that made it, and --kind."
            )
        if suffix == ".ptx" and len(layout.columns) <= len(
            _PTX_COLUMNS
        ):  # any scan may have colour
            return cls(path, replace(layout, columns=((),) * len(_PTX_COLUMNS)), [*_PTX_COLUMNS])
        return cls(path, layout, layout.names(leica=suffix in (".pts", ".ptx")))

    @property
    def notes(self) -> list[str]:
        notes = []
        if not self.layout.header and self.names[3:] and self.path.suffix.lower() != ".ptx":
            notes.append(f"With no header, its columns were read as {', '.join(self.names)}.")
        if words := [name for name in self.names if name not in self._kept]:
            notes.append(f"Points hold only numbers, so these were left out: {', '.join(words)}.")
        return notes

    @property
    def count(self) -> int:
        """Of its rows, without parsing them."""
        with self.path.open("rb") as file:
            return sum(1 for line in islice(file, len(self.layout.above), None) if line.strip())

    @property
    def _kept(self) -> list[str]:
        columns = zip(self.names, self.layout.columns, strict=True)
        return [name for name, values in columns if values is not None]

    @property
    def in_degrees(self) -> bool:
        """Whether the header says longitude and latitude, and the values can be."""
        x, y = map(self.names.index, "XY")
        named = dimensions.bare((self.layout.header or self.names)[y]).startswith("lat")
        return named and all(abs(it) <= 360 for n in (x, y) for it in self.layout.columns[n] or ())

    def in_stated_units(self, crs: str) -> str:
        """The header's units settle what the CRS leaves open, and must agree with the rest."""
        stated = {axis: unit for axis in "XYZ" if (unit := self._unit(axis))}
        if stated and axes.is_local(crs):
            crs = axes.local(next(iter(stated.values())))
        for axis, unit in stated.items():
            own = axes.units(crs)[axis == "Z"]
            if math.isclose(unit.size, own.size, rel_tol=1e-5):  # "ft" is either foot
                continue
            if axis != "Z" or axes.has_heights(crs) or axes.is_local(crs):
                raise SwathError(
                    f"Its header gives the unit of {axis} as the {unit.name}, and in "
                    f"{axes.parsed(crs).name} it is the {own.name}. "
                    "Give --assume-crs a CRS with the header's units, or convert the column."
                )
            crs = axes.with_height_unit(crs, unit)
        return crs

    def _unit(self, axis: str) -> Unit | None:
        """In brackets after the column's name, or alone in a row below it."""
        header, above, n = self.layout.header, self.layout.above, self.names.index(axis)
        for row in above[above.index(header) :] if header else ():
            word = re.sub(r".*[(\[]|[\W_]", "", "".join(row[n : n + 1])).lower()
            if unit := next((it for key, it in _UNITS.items() if re.fullmatch(key, word)), None):
                return unit
        return None

    def tables(self) -> Iterator[Table]:
        suffix = self.path.suffix.lower()
        blocks = {".ptx": self._ptx, ".pts": self._pts}.get(suffix, self._plain)()
        places = [self._kept.index(axis) + 1 for axis in "XYZ"]
        for block in blocks:
            missing = ~np.isfinite(block[:, places])
            if (broken := missing.any(axis=1) & ~missing.all(axis=1)).any():
                raise SwathError(
                    f"Line {block[broken][0, 0]:.0f} lacks a coordinate. "
                    "Correct it, or copy the file again if it is truncated."
                )
            yield dict(zip(self._kept, block[~missing[:, 0], 1:].T, strict=True))

    def _plain(self) -> Iterator[Array]:
        return self._blocks(len(self.layout.above))

    def _pts(self) -> Iterator[Array]:
        """Each scan begins with a line that counts its points."""
        counts = [row[0] for row in self.layout.above if len(row) == 1 and row[0].isdecimal()]
        declared, found = sum(map(int, counts)), 0
        dimensions.check_count(declared)
        levels = self.layout.columns[3] if self.names[3:4] == ["intensity"] else None
        centred = levels and not self.layout.header and all(it.is_integer() for it in levels)
        for block in self._plain():
            counting = np.isnan(block[:, 2:]).all(axis=1)
            declared += int(block[counting, 1].sum())
            found += len(block := block[~counting])
            if centred:
                block[:, 4] += _LEICA_LEVELS // 2
            yield block
        if found < declared:
            raise _truncated(f"{found:,} of {declared:,} points are there")

    def _ptx(self) -> Iterator[Array]:
        """Each scan begins with its size and pose, and has zeros where nothing came back."""
        header: list[Array] = []
        left, pose = 0, np.eye(4)
        for block in self._blocks(0):
            while len(block):
                if not left:
                    header.append(block[0, 1:5])
                    block = block[1:]
                    if len(header) == _PTX_HEADER:
                        (left, pose), header = _scan(np.array(header)), []
                    continue
                points, block = block[:left], block[left:]
                left -= len(points)
                points = points[points[:, 1:4].any(axis=1)]
                points[:, 1:4] = points[:, 1:4] @ pose[:3, :3] + pose[3, :3]
                points[:, 4:] = np.nan_to_num(points[:, 4:])
                points[:, 4] = np.rint(points[:, 4] * _LEICA_LEVELS)
                yield points
        if left or header:
            raise _truncated("its last scan is cut short")

    def _blocks(self, skip: int) -> Iterator[Array]:
        """Each line that has a number: its own number, then the columns that are kept."""
        import pandas

        layout, kept = self.layout, self._kept
        spare = list(range(layout.padding + 1))  # pandas would drop a surplus cell unseen
        types = {name: "float64" if name in kept else "str" for name in [*self.names, *spare]}
        try:
            with self.path.open(encoding=text_layout.ENCODING, errors="replace") as file:
                for _ in range(skip):
                    file.readline()
                for frame in pandas.read_csv(
                    file,
                    sep=r"\s+" if layout.separator == " " else layout.separator,
                    decimal=layout.decimal,
                    names=list(types),
                    dtype=types,
                    index_col=False,
                    skipinitialspace=True,
                    skip_blank_lines=False,
                    chunksize=_CELLS // len(types),
                ):
                    lines = frame.index.to_numpy() + skip + 1
                    if len(long := lines[frame[spare].notna().any(axis=1)]):
                        raise ValueError(f"line {long[0]} has more columns than the others")
                    block = np.column_stack([lines, frame[kept].to_numpy()])
                    yield block[~np.isnan(block[:, 1:]).all(axis=1)]
        except ValueError as error:
            raise SwathError(
                f"It is not a table of numbers throughout ({str(error).strip()}). "
                "Correct or remove that line."
            ) from None


def _scan(header: Array) -> tuple[int, Array]:
    size, pose = header[:2, 0], header[6:]
    if pose.shape != (4, 4) or not (np.isfinite(pose).all() and np.isnan(header[:2, 1:]).all()):
        raise _truncated("a scan does not begin with its size and pose")
    dimensions.check_count(count := int(abs(size.prod())))
    return count, pose


def _truncated(cause: str) -> SwathError:
    return SwathError(f"It is truncated or damaged: {cause}. Copy or export it again.")
