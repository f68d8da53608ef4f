"""Tables as text: their encoding, their header, and their rows."""

from __future__ import annotations

import csv
import io
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice, product
from pathlib import Path

from swath.sources.vectors import columns
from swath_catalog.errors import SwathError

SAMPLE = 1 << 18  # bytes that tell the encoding
NOT_UTF8 = "Its text is not in UTF-8, or not throughout. Save it as UTF-8."
_ENCODINGS = ["utf_8", "utf_16", "cp949", "cp1252"]  # the last two: Korean and Western Windows
_TITLE_LINES = 50

csv.field_size_limit(1 << 28)  # a polygon is one cell


@dataclass(frozen=True, slots=True)
class Header:
    encoding: str
    separator: str
    line: int  # counted from 1
    names: list[str]


def encoding_of(sample: bytes) -> str:
    from charset_normalizer import from_bytes

    found = from_bytes(
        sample, 1, len(sample), threshold=9, cp_isolation=_ENCODINGS, preemptive_behaviour=False
    ).best()
    if found is None:
        raise SwathError(NOT_UTF8)
    return found.encoding


def header(path: Path) -> Header:
    """The first line that names coordinates. Any above it are a title."""
    with path.open("rb") as file:
        sample = file.read(SAMPLE)
    # A sample ends on a whole character if it ends at a comma, a line's end or, in UTF-16, a zero.
    if len(sample) == SAMPLE and b"\0" not in sample:
        sample = sample[: max(sample.rfind(b"\n"), sample.rfind(b","))]
    encoding = encoding_of(sample).replace("utf_8", "utf_8_sig")
    lines = list(islice(io.StringIO(sample.decode(encoding), newline=None), _TITLE_LINES))
    for (number, line), separator in product(enumerate(lines, 1), ",;\t|"):
        names = _cells(next(csv.reader([line], delimiter=separator, skipinitialspace=True), []))
        if columns.place(names):
            return Header(encoding, separator, number, names)
    if not any(map(str.strip, lines)):
        raise SwathError("It is empty. Check the file.")
    raise SwathError(
        "No line names its coordinates. Give it a header with the columns longitude and "
        "latitude, or x and y, or wkt."
    )


def rows(path: Path, found: Header) -> Iterator[list[str]]:
    """The rows below the header that hold anything, each as long as the header."""
    width = len(found.names)
    with path.open(encoding=found.encoding) as file:
        lines = (line.rstrip(" \n") + "\n" for line in islice(file, found.line, None))
        reader = csv.reader(lines, delimiter=found.separator, skipinitialspace=True, strict=True)
        try:
            for row in map(_cells, reader):
                if any(row[width:]):
                    raise csv.Error(f"it has {len(row)} cells, and the header has {width}")
                if any(row) and row != found.names:  # joined files repeat their header
                    yield row[:width] + [""] * (width - len(row))
        except csv.Error as error:
            raise SwathError(
                f"Line {found.line + reader.line_num} cannot be read: {error}. Put double quotes "
                f"around each value that holds a {found.separator!r}."
            ) from None


def _cells(row: list[str]) -> list[str]:
    return [unicodedata.normalize("NFC", cell.strip()) for cell in row]
