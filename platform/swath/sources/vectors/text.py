"""Tables as text: their encoding, their header, and their rows."""

from __future__ import annotations

import codecs
import csv
import re
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice, product
from pathlib import Path

from swath.sources.vectors import columns
from swath_catalog.errors import SwathError

SAMPLE = 1 << 18  # bytes
NOT_UTF8 = "Its text is not in UTF-8, or not throughout. Save it as UTF-8."
_ENCODINGS = ["utf_8", "cp949", "cp1252"]  # the last two: Korean and Western Windows
_TITLE_LINES = 50

csv.field_size_limit(1 << 28)  # a polygon is one cell


@dataclass(frozen=True, slots=True)
class Header:
    encoding: str
    separator: str
    line: int  # counted from 1
    names: list[str]


def encoding_of(blocks: Iterable[bytes]) -> str:
    """Judged on the first words that are not ASCII, which coordinates would drown."""
    from charset_normalizer import from_bytes

    block = next((block for block in blocks if not block.isascii()), b"")
    if block.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf_16"
    words = dict.fromkeys(re.findall(rb"[A-Za-z\x80-\xff]+", block))
    sample = b" ".join(word for word in words if not word.isascii())
    found = [match.encoding for match in from_bytes(sample, threshold=9, cp_isolation=_ENCODINGS)]
    if not found:
        raise SwathError(NOT_UTF8)
    return "utf_8" if "utf_8" in found else found[0]  # the best comes first


def header(path: Path, blocks: int | None = None) -> Header:
    """The first line that names coordinates, below any title. Looks at so many `blocks` at most."""
    with path.open("rb") as file:
        whole_lines = iter(lambda: file.read(SAMPLE) + file.readline(SAMPLE), b"")
        encoding = encoding_of(islice(whole_lines, blocks)).replace("utf_8", "utf_8_sig")
    with path.open(encoding=encoding, errors="replace") as lines_of:
        lines = lines_of.read(SAMPLE // 4).split("\n")[:_TITLE_LINES]
    for (number, line), separator in product(enumerate(lines, 1), ",;\t|"):
        names = _cells(next(csv.reader([line], delimiter=separator, skipinitialspace=True), []))
        if columns.place(names):
            return Header(encoding, separator, number, names)
    if not any(map(str.strip, lines)):
        raise SwathError("It is empty. Check the file.")
    raise SwathError(
        "No line names its coordinates. Give it a header with the columns longitude and "
        "latitude, or x and y, or wkt. If it is a point cloud, give --kind points."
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
                # Joined files repeat their header.
                if any(row) and row != found.names and not _is_aside(row):
                    yield row[:width] + [""] * (width - len(row))
        except csv.Error as error:
            raise SwathError(
                f"Line {found.line + reader.line_num} cannot be read: {error}. Put double quotes "
                f"around each value that holds a {found.separator!r}."
            ) from None


def _is_aside(row: list[str]) -> bool:
    """A sum or a comment."""
    return row[0].casefold() in ("total", "합계") or (row[0].startswith("#") and not any(row[1:]))


def _cells(row: list[str]) -> list[str]:
    return [unicodedata.normalize("NFC", cell.strip()) for cell in row]
