"""Cells as people write them: coordinates, geometries, classes and dates."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Callable, Iterable
from datetime import date
from typing import TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import shapely

from swath.sources import dates
from swath.store.classes import LAST_CODE
from swath.store.grids import Array
from swath_catalog.errors import SwathError
from swath_catalog.times import Period

T = TypeVar("T")

_MISSING = ("", "-", "..", "na", "n/a", "#n/a", "nan", "nat", "null", "<null>")
_YEAR_LAST = re.compile(r"(\d\d?)[-./ ]+(\d\d?)[-./ ]+(\d{4})\b.*")
_YEAR_FIRST = re.compile(r"(\d{4})[-./ 년]+(\d\d?)[-./ 월]+(\d\d?)(?!\d).*")


def distinct(column: pa.Array, name: str, read: Callable[[str], T]) -> tuple[list[T | None], Array]:
    """What each different cell means, None if it is empty, and the index of each row's."""
    try:
        if pa.types.is_timestamp(column.type):
            column = column.cast(pa.date32())
        encoded = pc.dictionary_encode(column.cast(pa.string()).fill_null(""))
    except pa.ArrowNotImplementedError:
        raise SwathError(
            f"Its column '{name}' holds lists or objects. Give it plain values."
        ) from None
    cells = (" ".join(cell.replace("\0", " ").split()) for cell in encoded.dictionary.to_pylist())
    try:
        found = [None if cell.casefold() in _MISSING else read(cell) for cell in cells]
    except ValueError as error:
        raise SwathError(f"In its column '{name}', {error}") from None
    return found, encoded.indices.to_numpy()


def numbers(column: pa.Array, name: str, degrees: bool) -> Array:
    """NaN where a cell is empty."""
    try:
        return column.cast(pa.float64()).to_numpy(zero_copy_only=False)
    except pa.ArrowException:
        found, index = distinct(column, name, lambda cell: _number(cell, degrees))
        return np.array(found, float)[index]


def _number(cell: str, degrees: bool) -> float:
    text = unicodedata.normalize("NFKC", cell).replace("\N{MINUS SIGN}", "-").rstrip("°")
    if re.fullmatch(r"-?\d{1,3}(?:(?:,\d{3})+\.\d*|(?:,\d{3}){2,}|(?: \d{3})+(?:\.\d*)?)", text):
        text = re.sub("[, ]", "", text)
    elif degrees or not re.fullmatch(r"-?\d{1,3},\d{3}", text):  # that could be thousands
        text = text.replace(",", ".")
    try:
        return float(text)
    except ValueError:
        raise ValueError(f"'{cell[:40]}' is not a plain number. Write it as -12.0365.") from None


def shapes(column: pa.Array) -> Array:
    """From WKB or WKT. None where there is none."""
    cells = column.to_numpy(zero_copy_only=False)
    if not (pa.types.is_string(column.type) or pa.types.is_large_string(column.type)):
        return shapely.from_wkb(cells, on_invalid="fix")
    found = shapely.from_wkt(cells, on_invalid="fix")
    for cell in cells[shapely.is_missing(found)]:
        if (cell or "").casefold() not in _MISSING and not cell.upper().startswith("POLYGON"):
            raise SwathError(f"'{cell[:40]}' is not WKT. Write geometries as POINT (127.1 36.2).")
    return found


def label(cell: str) -> int | str | None:
    """A code, a name, or None for 0. A number too large for a code is a name."""
    plain = unicodedata.normalize("NFKC", cell)
    if not re.fullmatch(r"[-+]?\d+(?:\.\d*)?(?:e[-+]?\d\d?)?", plain):
        return unicodedata.normalize("NFC", cell)
    whole, _, fraction = plain.partition(".")
    number = float(plain) if fraction.strip("0") or "e" in plain else int(whole)
    if number < 0 or number % 1:
        raise ValueError(
            f"{cell} is not a class: those are names or whole numbers, with 0 or nothing for "
            "unlabelled. Correct it, or name another column with --label-field."
        )
    return str(int(number)) if number > LAST_CODE else int(number) or None


def year(cell: str) -> int:
    """Of `2018-19` or `2018/2019` it is the later one."""
    match = re.fullmatch(r"((?:19|20)\d\d)(?:\.0*|년|[-/](?:19|20)?(\d\d))?", cell)
    if not match or (match[2] and int(match[2]) != (int(match[1]) + 1) % 100):
        raise ValueError(f"'{cell[:40]}' is not a year. Write it as 2019, or give --datetime.")
    return int(match[1]) + bool(match[2])


def day_first(cells: Iterable[str | None]) -> set[bool]:
    """For dates that end in the year: whether any must begin with the day, or with the month."""
    matches = filter(None, (_YEAR_LAST.fullmatch(cell or "") for cell in cells))
    return {int(m[1]) > 12 for m in matches if max(int(m[1]), int(m[2])) > 12}


def day(cell: str, *, last: bool, order: Callable[[], set[bool]]) -> date:
    """A year or a month stands for its first or `last` day. `order` is the file's `day_first`."""
    text = unicodedata.normalize("NFKC", cell)
    if match := _YEAR_FIRST.fullmatch(text):
        text = "-".join(match.groups())
    elif match := _YEAR_LAST.fullmatch(text):
        one, other, in_year = match.groups()
        if int(one) != int(other) and len(order()) != 1:
            raise ValueError(
                f"'{cell}' could be day-month or month-day. Write dates as 2019-04-15."
            )
        text = "-".join((in_year, other, one) if True in order() else (in_year, one, other))
    try:
        if not match and (found := dates.from_text(text, "metadata")):
            return found.start.date()
        if text.startswith("9999"):  # how databases write "no end"
            return date.max
        period = Period.parse(text.removesuffix(".0"))
    except SwathError:
        period = Period()
    if "/" in text or not (moment := period.end if last else period.start):
        raise ValueError(
            f"'{cell[:40]}' is not a date. Write it as 2019-04-15, or give --datetime."
        )
    return moment.date()
