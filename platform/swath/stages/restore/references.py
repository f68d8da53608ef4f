"""For each pixel, the nearest clear observations before and after a date."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from swath.stages.restore.cover import cover
from swath.stages.restore.series import Series
from swath.stages.restore.spec import Spec
from swath.store.grids import Array, Window


@dataclass(frozen=True, slots=True)
class Case:
    """A window of one date, to be restored."""

    series: Series
    date: int
    window: Window
    hidden: Array  # the pixels whose own values may not be used
    earlier: Sequence[int]  # the dates that may be, the nearest first
    later: Sequence[int]
    with_sar: bool = True

    @classmethod
    def of(cls, series: Series, date: int, window: Window, hidden: Array, days: int) -> Case:
        gaps = np.subtract(series.days, series.days[date])
        earlier = np.flatnonzero((gaps < 0) & (gaps >= -days))[::-1].tolist()
        later = np.flatnonzero((gaps > 0) & (gaps <= days)).tolist()
        return cls(series, date, window, hidden, earlier, later)

    @property
    def gaps(self) -> Array:
        """In days, to each date."""
        return abs(np.subtract(self.series.days, self.series.days[self.date])).astype(np.float32)


@dataclass(frozen=True, slots=True)
class References:
    """By slot: the earlier ones, the nearest first, and then the later ones."""

    values: Array  # (slot, band, y, x); the bands' means in an empty slot
    trust: Array  # (slot, y, x) uint8, 0 in an empty slot
    dates: Array  # (slot, y, x); the case's own in an empty slot
    gaps: Array  # (slot, y, x), in days

    @classmethod
    def empty(cls, case: Case, spec: Spec, slots: int) -> References:
        shape = case.window.shape
        values = np.empty((slots, len(spec.bands), *shape), np.float32)
        values[:] = spec.columns("mean")
        dates = np.full((slots, *shape), case.date, np.int16)
        return cls(values, np.zeros((slots, *shape), np.uint8), dates, np.zeros_like(dates))

    def gather(self, case: Case, dates: Sequence[int], slots: Sequence[int], need: Array) -> None:
        """Fill these slots in turn. A date is read only where a needed pixel still lacks one."""
        for date in dates:
            lacking = need & (self.trust[slots[-1]] == 0)
            if not (parts := cover(lacking, step=128, overhead=256)):
                break
            for part in parts:
                self._take(case, date, slots, part, lacking[part.slices])

    def _take(self, case: Case, date: int, slots: Sequence[int], part: Window, need: Array) -> None:
        if not (view := case.series.view(date, part.placed_in(case.window), need)):
            return
        rows, cols = part.slices
        gap = abs(case.series.days[date] - case.series.days[case.date])
        offered = need & (view.trust > 0)
        for slot in slots:
            taken = offered & (self.trust[slot, rows, cols] == 0)
            if taken.all():
                self.values[slot, :, rows, cols] = view.values
                self.trust[slot, rows, cols] = view.trust
                self.dates[slot, rows, cols], self.gaps[slot, rows, cols] = date, gap
                return
            if taken.any():
                mask = taken.view(np.uint8)
                for source, target in zip(view.values, self.values[slot], strict=True):
                    cv2.copyTo(source, mask, target[rows, cols])
                cv2.copyTo(view.trust, mask, self.trust[slot, rows, cols])
                np.copyto(self.dates[slot, rows, cols], date, where=taken)
                np.copyto(self.gaps[slot, rows, cols], gap, where=taken)
                offered &= ~taken


def baselines(case: Case, spec: Spec) -> dict[str, Array]:
    """What needs no model, from the same screened references. With none, the bands' means."""
    found = References.empty(case, spec, 2)
    for slot, dates in enumerate((case.earlier, case.later)):
        found.gather(case, dates, [slot], case.hidden)
    (has_before, has_after), (since, until) = found.trust > 0, found.gaps.astype("f4")
    before, after = found.values
    last = np.where(has_before, before, after)
    share = since / np.maximum(since + until, 1) * has_after
    return {"last clear value": last, "linear interpolation": last + (after - last) * share}
