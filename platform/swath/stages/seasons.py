"""Seasons: which dates belong together, and which labels hold for them."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta

import numpy as np

from swath.store.labels import Labels, Validity
from swath_catalog.item import Json
from swath_catalog.times import TICK, Period


@dataclass(frozen=True, slots=True, order=True)
class Season:
    first: date
    last: date
    name: str  # "2019", or "2018-2019"

    @property
    def year(self) -> int:
        """The year that it ends in."""
        return int(self.name[-4:])

    @property
    def period(self) -> Period:
        after = datetime.combine(self.last + timedelta(1), time(), UTC)
        return Period(datetime.combine(self.first, time(), UTC), after - TICK)

    def overlaps(self, other: Season) -> bool:
        return self.first <= other.last and other.first <= self.last

    def holding(self, labels: Iterable[Labels]) -> list[Labels]:
        """Those of which anything holds for the season."""
        return [it for it in labels if any(map(self.has, it.validities))]

    def has(self, validity: Validity) -> bool:
        if validity.year:
            return validity.year == self.year
        start, end = validity.first or date.min, validity.last or date.max
        shared = min(end, self.last) - max(start, self.first)
        return 2 * shared >= min(end - start, self.last - self.first)

    def to_json(self) -> Json:
        return {"name": self.name, "first": str(self.first), "last": str(self.last)}

    @classmethod
    def from_json(cls, fields: Json) -> Season:
        first, last = date.fromisoformat(fields["first"]), date.fromisoformat(fields["last"])
        return cls(first, last, fields["name"])


@dataclass(frozen=True, slots=True)
class Cycle:
    """Seasons that begin on the day and month of `start`, every `years` years."""

    start: date
    years: int = 1
    days: int | None = None  # the length, where a season ends before the next begins
    margin: int = 0  # days at each end that were added to a whole training period

    @classmethod
    def around(cls, first: date, last: date) -> Cycle:
        """A whole period as one season, widened evenly to whole years so that it can recur."""
        span = (last - first).days + 1
        years = math.ceil(span / 365)
        margin = (365 * years - span) // 2
        start = first - timedelta(margin)
        if (start.month, start.day) == (2, 29):
            start, margin = start - timedelta(1), margin + 1
        return cls(start, years, margin=margin)

    @classmethod
    def through(cls, validities: Mapping[Validity, int]) -> Cycle:
        """Years from the first day of one of the labels' periods: the one that cuts them least."""
        periods = sorted(
            (first, (last - first).days, count)
            for (first, last, _), count in validities.items()
            if first and last and first < last
        )
        if not periods:
            return cls(date(2001, 1, 1))
        starts = [date(2001, d.month, min(d.day, 28 if d.month == 2 else 31)) for d, *_ in periods]
        days, lengths, counts = np.array(
            [(start.toordinal(), *rest) for start, (_, *rest) in zip(starts, periods, strict=True)]
        ).T

        def cut_off(start: date) -> int:
            before = (start.toordinal() - days) % 365
            return np.minimum(before, lengths - before).clip(0) @ counts

        return cls(min(dict.fromkeys(starts), key=cut_off))

    def fitted_to(self, days: Sequence[date]) -> Cycle:
        """For seasons of several years: moved by whole years to take in the most of these days."""

        def held(cycle: Cycle) -> int:
            return max(Counter(map(cycle.season, days)).values())

        starts = (self.start.replace(year=self.start.year + n) for n in range(self.years))
        return max((Cycle(start, self.years, self.days, self.margin) for start in starts), key=held)

    def season(self, day: date) -> Season | None:
        elapsed = day.year - self.start.year - (day < self.start.replace(year=day.year))
        first = self.start.replace(year=self.start.year + elapsed // self.years * self.years)
        last = first.replace(year=first.year + self.years) - timedelta(1)
        if self.days:
            last = min(last, first + timedelta(self.days - 1))
        years = {(first + timedelta(self.margin)).year, (last - timedelta(self.margin)).year}
        return Season(first, last, "-".join(map(str, sorted(years)))) if day <= last else None

    def to_json(self) -> Json:
        return {
            "start": str(self.start),
            "years": self.years,
            "days": self.days,
            "margin": self.margin,
        }

    @classmethod
    def from_json(cls, fields: Json) -> Cycle:
        start = date.fromisoformat(fields["start"])
        return cls(start, fields["years"], fields["days"], fields["margin"])
