"""When a file was acquired: from the option, else its metadata, else its name."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

from dateutil import parser

from swath_catalog.errors import SwathError
from swath_catalog.item import Json
from swath_catalog.times import DAY, Period, rfc3339, utc

# TIFFTAG_DATETIME is not among them: it tells when the file was written.
_TAGS = (
    *("acquired", "acquisitiondatetime", "acquisition_datetime", "acquisition_date"),
    *("acquisition_time", "date_acquired", "sensing_time", "sensing_date", "datetime", "date"),
)
_YEAR = r"(?:19[5-9]\d|20\d\d)"
_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_SPELLINGS = re.compile(
    rf"""(?<!\d)(?:
      (?P<year>{_YEAR})
        (?: (?P<month>\d\d)(?P<day>\d\d)
          | (?P<gap>[-_./ ])(?P<month2>\d\d?)(?P=gap)(?P<day2>\d\d?) )
        (?: [T_ -]?(?P<hour>[01]\d|2[0-3])(?P<tick>[-:._]?)
            (?P<minute>[0-5]\d)(?P=tick)(?P<second>[0-5]\d) )?
    | (?P<one>\d\d?)(?P<gap2>[-_./ ])(?P<other>\d\d?)(?P=gap2)(?P<last>{_YEAR})
        (?! -\d\d-\d\d(?!\d) | (?P=gap2)\d\d?(?P=gap2)\d\d?(?!\d) )  # unless the year begins a date
    | (?P<words>\d\d?[-_. ]?{_MONTH}[-_. ]?{_YEAR} | {_YEAR}[-_. ]?{_MONTH}[-_. ]?\d\d?
        | (?<![a-z]){_MONTH}[-_. ]?\d\d?[-_., ]+{_YEAR})
    | (?:(?<=[._]A)|(?<=doy))(?P<ordinal>{_YEAR}[0-3]\d\d)
    )(?!\d)""",
    re.VERBOSE | re.IGNORECASE,
)


@dataclass(frozen=True, slots=True)
class Dating:
    start: datetime
    origin: str  # option, metadata, name, or file (the file's own date)
    timed: bool = False  # whether the time of day is known
    end: datetime | None = None

    def record(self) -> Json:
        end = {"end_datetime": rfc3339(self.end)} if self.end else {}
        return {"datetime": rfc3339(self.start), "dated_by": self.origin, "timed": self.timed} | end

    @classmethod
    def from_record(cls, record: Json) -> Dating:
        end = Period.parse(record.get("end_datetime")).end
        start = datetime.fromisoformat(record["datetime"])
        return cls(start, record["dated_by"], record["timed"], end)


def acquired(path: Path, option: str | None, tags: Mapping[str, str]) -> Dating | None:
    return from_option(option) or from_tags(tags) or from_text(path.stem, "name")


def from_option(option: str | None) -> Dating | None:
    if option is None:
        return None
    period = Period.parse(option)
    if period.start is None or period.end is None:
        raise SwathError(f"The period '{option}' is open. Give both of its ends.")
    longer = period.end - period.start >= DAY
    return Dating(
        period.start, "option", period.start == period.end, period.end if longer else None
    )


def from_tags(tags: Mapping[str, str]) -> Dating | None:
    lowered = {key.lower(): value.strip() for key, value in tags.items()}
    for text in filter(None, map(lowered.get, _TAGS)):
        try:
            moment = utc(datetime.fromisoformat(text))
        except ValueError:
            if found := from_text(text, "metadata"):
                return found
        else:
            return Dating(moment, "metadata", timed=moment.time() != datetime.min.time())
    return None


def from_text(text: str, origin: str) -> Dating | None:
    """The first date in the text: product names put acquisition before processing."""
    for match in _SPELLINGS.finditer(text):
        try:
            moment = _moment(match)
        except ValueError:  # digits that only look like a date
            continue
        return Dating(moment, origin, timed=moment.time() != datetime.min.time())
    return None


def has_date(text: str) -> bool:
    return bool(_SPELLINGS.search(text))


def year_in_name(path: Path) -> int | None:
    """The year that labels hold for. Of `2018-2019` or `2018-19` it is the later one."""
    if match := re.search(rf"(?<!\d)({_YEAR})(?:-|[-_]19|[-_]20)(\d\d)(?![^\W_])", path.stem):
        first = int(match[1])
        if (first + 1) % 100 == int(match[2]):
            return first + 1
    latest = datetime.now(UTC).year + 1
    years = {int(year) for year in re.findall(rf"(?<!\d){_YEAR}(?!\d)", path.stem)}
    years = {year for year in years if year <= latest}
    if len(years) > 1:
        raise SwathError("Its name has several years. Say which one holds with --datetime.")
    return next(iter(years), None)


def modified(path: Path) -> Dating:
    return Dating(datetime.fromtimestamp(int(path.stat().st_mtime), UTC), "file")


def _moment(match: re.Match[str]) -> datetime:
    if match["year"]:
        day = match["year"], match["month"] or match["month2"], match["day"] or match["day2"]
        clock = (match[part] or 0 for part in ("hour", "minute", "second"))
        year, month, date, hour, minute, second = map(int, (*day, *clock))
        return datetime(year, month, date, hour, minute, second, tzinfo=UTC)
    if match["words"]:
        return utc(parser.parse(" ".join(re.findall(r"\d+|[A-Za-z]+", match["words"]))))
    if text := match["ordinal"]:
        return datetime(int(text[:4]), 1, 1, tzinfo=UTC) + timedelta(int(text[4:]) - 1)
    month, date = sorted((int(match["one"]), int(match["other"])))
    if month and month != date <= 12:
        raise SwathError(
            f"'{match[0]}' could be day-month or month-day. "
            "Write the date year first, or give it with --datetime."
        )
    return datetime(int(match["last"]), month, date, tzinfo=UTC)
