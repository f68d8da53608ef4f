"""Series with gaps, onto a calendar."""

from __future__ import annotations

import numpy as np

from swath.store.grids import Array


def interpolate(series: Array, times: Array, calendar: Array) -> Array:
    """`np.interp` for each column of (time, n), over all but its NaNs. It spoils `series`."""
    missing = np.isnan(series)
    if gappy := np.flatnonzero(missing.any(axis=1)).tolist():
        _fill(series, missing, gappy, times)
    if len(calendar) == len(times) and (calendar == times).all():
        return series
    # With every gap filled on a straight line, all columns share the same weights.
    position = np.interp(calendar, times, np.arange(len(times)))
    out = np.empty((len(calendar), series.shape[1]), np.float32)
    for target, before, share in zip(out, position.astype(int), position % 1, strict=True):
        if share:
            np.subtract(series[before + 1], series[before], out=target)
            target *= np.float32(share)
            target += series[before]
        else:
            target[:] = series[before]
    return out


def _fill(series: Array, missing: Array, gappy: list[int], times: Array) -> None:
    """Fill gaps in place. The work grows with the gaps, not with the stack."""
    gaps = {row: np.flatnonzero(missing[row]) for row in gappy}
    # Backwards: each gap takes the next clear value, and notes the time of it.
    ahead = np.full(series.shape[1], np.inf, np.float32)
    next_time = {}
    for row in reversed(gappy):
        at = gaps[row]
        if row + 1 < len(times):
            series[row, at] = series[row + 1, at]
            ahead[at] = np.where(missing[row + 1, at], ahead[at], times[row + 1])
        next_time[row] = ahead[at]
    # Forwards: each lies on the line from the date before, which is filled already, to that value.
    for row in filter(None, gappy):
        at = gaps[row]
        before, after = series[row - 1, at], series[row, at]
        share = (times[row] - times[row - 1]) / (next_time[row] - times[row - 1])
        series[row, at] = np.where(share > 0, before + (after - before) * share, before)
