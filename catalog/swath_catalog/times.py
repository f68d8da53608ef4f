"""Instants and periods, always in UTC."""

from __future__ import annotations

import re
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta

from swath_catalog.errors import SwathError

TICK = timedelta(microseconds=1)
DAY = timedelta(days=1)

When = str | date | tuple[str | date | None, str | date | None]


@dataclass(frozen=True, slots=True)
class Period:
    """A closed interval; None leaves an end open."""

    start: datetime | None = None
    end: datetime | None = None

    @classmethod
    def parse(cls, when: When | None) -> Period:
        """Read `A`, `A/B`, `A/..` or a pair. A year, month or day stands for the whole of it."""
        if when is None:
            return cls()
        ends = when if isinstance(when, tuple) else str(when).split("/")
        if len(ends) > 2:
            raise _unreadable(when)
        first, last = (str(end or "").strip() for end in (ends[0], ends[-1]))
        start = None if first in ("", "..") else _span(first)[0]
        end = None if last in ("", "..") else _span(last)[1]
        if start and end and start > end:
            raise SwathError(f"The period '{when}' ends before it starts. Swap its two ends.")
        return cls(start, end)

    def __contains__(self, moment: datetime) -> bool:
        return (self.start or moment) <= moment <= (self.end or moment)

    def __and__(self, other: Period) -> Period:
        starts = [moment for moment in (self.start, other.start) if moment]
        ends = [moment for moment in (self.end, other.end) if moment]
        return Period(max(starts, default=None), min(ends, default=None))

    def __str__(self) -> str:
        return "/".join(rfc3339(end) if end else ".." for end in (self.start, self.end))


def utc(moment: datetime) -> datetime:
    """The same instant in UTC. One without a zone is UTC already."""
    return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)


def rfc3339(moment: datetime) -> str:
    return utc(moment).isoformat().replace("+00:00", "Z")


def _span(text: str) -> tuple[datetime, datetime]:
    try:
        if match := re.fullmatch(r"(\d{4})(?:-(\d{1,2})(?:-(\d{1,2}))?)?", text):
            year, month, day = (int(part) if part else None for part in match.groups())
            assert year is not None
            start = datetime(year, 1 if month is None else month, 1, tzinfo=UTC)
            if day is not None:
                start = start.replace(day=day)
                return start, start + (DAY - TICK)
            after = (start + DAY * (366 if month is None else 31)).replace(day=1)
            return start, after - TICK
        start = utc(datetime.fromisoformat(text))
    except (ValueError, OverflowError):
        raise _unreadable(text) from None
    return start, (start + (DAY - TICK) if text.isdigit() else start)


def _unreadable(when: object) -> SwathError:
    return SwathError(
        f"'{when}' is not a date or period. Write it as 2019, 2019-04, 2019-04-15, "
        "2019-04-15T10:30:00Z, or two of these as START/END."
    )
