"""How a text file lays out its points, judged by its first lines."""

from __future__ import annotations

import csv
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import mode

from swath.sources.clouds import dimensions
from swath_catalog.errors import SwathError

ENCODING = "utf-8-sig"
_HEAD = 1 << 16  # characters
_TITLE_LINES = 100
_MOST_COLUMNS = 300  # LAS cannot name many more
_MISSING = ("", "nan", "na", "n/a", "null", "#n/a")
_NUMBER = {mark: re.compile(rf"[-+]?(\d+[{mark}]?\d*|[{mark}]\d+)([eE][-+]?\d+)?") for mark in ".,"}
_ADD_HEADER = "Put a line above the numbers that names the columns, among them x, y and z."
_OF_CAMERAS = {"omega", "phi", "kappa", "yaw", "pitch", "roll"}
_PICTURE = re.compile(r"\.(jpe?g|tiff?|png|dng)\b", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class Layout:
    separator: str  # a space stands for any run of blanks
    decimal: str
    above: tuple[tuple[str, ...], ...]  # the cells of each line before the first point
    columns: tuple[tuple[float, ...] | None, ...]  # the first values of each; None for text
    padding: int  # empty columns after them
    pictures: bool  # whether its first row names one

    @property
    def header(self) -> Sequence[str] | None:
        named = (row for row in self.above if {*"XYZ"} <= {*dimensions.standardised(row)})
        return next(reversed([*named]), None)

    def names(self, *, leica: bool = False) -> list[str]:
        """A name for each column. Leica's formats have no header, and intensity comes fourth."""
        width = len(self.columns)
        if width > _MOST_COLUMNS:
            raise SwathError(
                f"It has {width} columns, and the limit is {_MOST_COLUMNS}. Drop some."
            )
        if header := self.header:
            if any(header[width:]) or (self.separator == " " and len(header) < width):
                raise SwathError(
                    f"Its header names {len(header)} columns, and its rows have {width}. "
                    "Give each column one name, with no separator in it."
                )
            names = dimensions.standardised([*header, *[""] * width][:width])
        else:
            names = self._by_position(leica)
        for axis in "XYZ":
            if self.columns[names.index(axis)] is None:
                raise SwathError(
                    f"Its {axis} column, number {names.index(axis) + 1}, does not hold plain "
                    "numbers. Write them without units or thousands separators, under a header."
                )
        return names

    def _by_position(self, leica: bool) -> list[str]:
        first, _, _, *more = self.columns
        if self.unknown_header and not leica:
            found = ", ".join(self.unknown_header)[:80]
            raise SwathError(
                f"Its header ({found}) does not name x, y and z. {_ADD_HEADER} "
                "If it is not a point cloud, give --kind."
            )
        if more and not leica and _whole(first) and more[0] and not _whole(more[0]):
            raise SwathError(f"Its first column could be x or a point number. {_ADD_HEADER}")
        names = [*"XYZ", *(f"column_{n}" for n in range(4, len(self.columns) + 1))]
        starts = [n for n in (3, 4) if _colours(self.columns[n : n + 3])]
        if leica and len(more) not in (0, 3):
            names[3], starts = "intensity", [4] * (len(more) >= 4)
        if starts:
            start = min(starts, key=lambda n: _spread(self.columns[n : n + 3]))
            names[start : start + 3] = dimensions.COLOURS
        return names

    @property
    def unknown_header(self) -> Sequence[str] | None:
        last = next((row for row in reversed(self.above) if any(row)), ())
        return last if len([*filter(None, last)]) == len(self.columns) else None


def sniff(path: Path, skip: int = 0) -> Layout | None:
    """None unless nearly every line, from some line after `skip` on, has three numbers."""
    with path.open(encoding=ENCODING, errors="replace") as file:
        text = file.read(_HEAD)
    lines = text.split("\n")[: -1 if len(text) == _HEAD else None][: _TITLE_LINES + 200]
    tables = {separator: [_cells(line, separator) for line in lines] for separator in ",;\t| "}

    def numbers(choice: tuple[str, str]) -> int:
        counts = (sum(_numeric(row, choice[1])) for row in tables[choice[0]][skip:])
        return sum(count for count in counts if count >= 3)

    separator, decimal = max(((s, mark) for s in tables for mark in ".,"), key=numbers)
    rows = tables[separator]
    patterns = {n: _numeric(row, decimal) for n, row in enumerate(rows) if n >= skip and any(row)}
    if not (points := [n for n, pattern in patterns.items() if sum(pattern) >= 3]):
        return None
    # A title can hold numbers too, and the first point can be broken.
    usual, width = mode(patterns[n][0] for n in points), mode(len(rows[n]) for n in points)
    first = next(
        n
        for n, pattern in patterns.items()
        if sum(pattern) >= 2 and (pattern[0] == usual or len(pattern) == width)
    )
    points = [n for n in points if n >= first]
    others = [n for n in patterns if n > first and n not in points and len(rows[n]) > 1]
    if first > _TITLE_LINES or len(others) > 2 + len(points) / 4:
        return None
    cells = zip(*(rows[n] for n in points if len(rows[n]) == width), strict=True)
    columns = tuple(_values(column, decimal) for column in cells)
    named = [len(row) - [*map(bool, row[::-1]), True].index(True) for row in rows[:first][-1:]]
    used = max(n + 1 for n, column in enumerate(columns) if column != () or n + 1 in named)
    pictures = bool(_PICTURE.search(lines[first]))
    return Layout(separator, decimal, tuple(rows[:first]), columns[:used], width - used, pictures)


def holds_points(path: Path, *, expected: bool) -> bool:
    """Unless a cloud is expected, short tables and those with text are taken for something else."""
    try:
        layout = sniff(path)
    except OSError:
        return False
    if (
        not layout
        or layout.pictures
        or len(_OF_CAMERAS & {*map(dimensions.bare, layout.header or ())}) > 2
    ):
        return False
    plain = None not in layout.columns
    likely = expected or (plain and len(layout.columns[0] or ()) >= 10)
    if layout.header:
        return likely
    grid = path.suffix.lower() == ".asc" and bool(layout.above)
    return likely and plain and len(layout.columns) <= 16 and not (grid or layout.unknown_header)


def _cells(line: str, separator: str) -> tuple[str, ...]:
    line = re.sub(r"^\s*(//|#)\s*(?=[A-Za-z\"])", "", line)
    if separator == " ":  # a unit in brackets belongs to the name before it
        line = re.sub(r" (?=[(\[])", "", " ".join(line.split()))
    return tuple(map(str.strip, next(csv.reader([line], delimiter=separator), ())))


def _numeric(cells: Sequence[str], decimal: str) -> list[bool]:
    return [bool(_NUMBER[decimal].fullmatch(cell)) or cell.lower() == "nan" for cell in cells]


def _values(cells: Sequence[str], decimal: str) -> tuple[float, ...] | None:
    filled = [cell for cell in cells if cell.lower() not in _MISSING]
    found = [float(cell.replace(",", ".")) for cell in filled if _NUMBER[decimal].fullmatch(cell)]
    return tuple(found) if 2 * len(found) >= len(filled) else None


def _whole(values: Sequence[float] | None) -> bool:
    return bool(values) and all(value.is_integer() for value in values or ())


def _colours(columns: Sequence[Sequence[float] | None]) -> bool:
    return len(columns) == 3 and all(
        column and _whole(column) and 0 <= min(column) <= max(column) <= 255 for column in columns
    )


def _spread(columns: Sequence[Sequence[float] | None]) -> float:
    """Red, green and blue lie closer together than two of them and an intensity or class do."""
    return sum(max(row) - min(row) for row in zip(*filter(None, columns), strict=False))
