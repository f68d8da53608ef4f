"""Finding the clouds and shadows that a mask missed, by comparing each date with its neighbours.

Values are reflectances. Series are (date, y, x) over cells of a few pixels, NaN where masked.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from swath.store.grids import Array

CONTEXT = 8  # cells, beyond which nothing bears on a cell's doubts
ROUGH_CONTEXT = 12  # pixels, likewise for `snowy`
GROWTH = 48  # cells from a cloud, within which doubtful ones are its fringe or its shadow

_NEIGHBOURS = 3  # dates on each side, of which the darkest is taken for the ground
_DRIFT = 0.0005  # by which the ground may brighten in a day
_LOCAL, _BROAD = 0.06, 0.025  # the excess of blue that makes a cloud: in a cell, or all around it
_OPAQUE = 0.12  # the excess that makes one beyond doubt
_BRIGHTEST = 0.3  # the ground's blue, where no other date shows it
_SHADOW = 0.4  # the share of the infrared that a shadow takes at least


@dataclass(frozen=True, slots=True)
class Doubts:
    """Of one date, by cell."""

    score: Array  # uint8: 0 for plainly clear, 255 for cloud or shadow
    opaque: Array  # far brighter than the other dates
    sharper: Array  # with much more contrast than they have, as snow gives


def screen(blue: Array | None, infrared: Array, days: Sequence[int]) -> list[Doubts]:
    none = np.zeros(infrared.shape[1:], bool)
    found = [Doubts(none.astype(np.uint8), none, none)] * len(days)
    if blue is not None:
        sides = zip(blue, *_floors(blue, days, _NEIGHBOURS, _DRIFT), strict=True)
        found = [_haze(*date) for date in sides]
        infrared = np.where([doubts.score == 255 for doubts in found], np.nan, infrared)
    sides = zip(infrared, *_floors(infrared, days, 1, 0), strict=True)
    return [
        Doubts(np.maximum(doubts.score, _shade(*date)), doubts.opaque, doubts.sharper)
        for doubts, date in zip(found, sides, strict=True)
    ]


def snowy(blue: Array, swir: Array | None, sharper: Array) -> Array:
    """Which bright pixels are ground after all: snow is dark in the SWIR, and cloud is smooth."""
    blue = np.nan_to_num(blue)
    rough = abs(blue - cv2.blur(blue, (3, 3))) > np.maximum(0.008, 0.03 * blue)
    side = 2 * ROUGH_CONTEXT - 1
    found = sharper & (cv2.blur(rough.view(np.uint8) * np.uint8(255), (side, side)) > 64)
    return found if swir is None else found | (blue > 4 * np.maximum(swir, 0.05))


def missed(doubts: Doubts, flagged: Array) -> Array:
    """The cells to fill besides the flagged ones. This replaces observations, so it asks more."""
    # Masks are speckled with false alarms, which have no fringe and cast no shadow.
    clouds = cv2.erode((flagged | doubts.opaque).view(np.uint8), np.ones((3, 3), np.uint8))
    return (doubts.score == 255) & dilated(clouds, GROWTH)


def dilated(mask: Array, pixels: int) -> Array:
    square = np.ones((2 * pixels + 1,) * 2, np.uint8)
    return cv2.dilate(np.ascontiguousarray(mask).view(np.uint8), square).view(bool)


def _floors(series: Array, days: Sequence[int], count: int, drift: float) -> list[list[Array]]:
    """For each date, the least of the `count` values before it; then of those after it."""
    sides = []
    for sign in (1, -1):
        latest = [np.full(series.shape[1:], np.nan, np.float32) for _ in range(count)]
        floors = []
        for values, day in list(zip(series, days, strict=True))[::sign]:
            allowance = np.float32(drift * sign * (day - days[0]))
            floors.append(np.fmin.reduce(latest) + allowance)
            seen = np.isfinite(values).view(np.uint8)
            for rank in reversed(range(count)):
                cv2.copyTo(latest[rank - 1] if rank else values - allowance, seen, latest[rank])
        sides.append(floors[::sign])
    return sides


def _haze(blue: Array, before: Array, after: Array) -> Doubts:
    # A harvest also brightens a field, but it stays bright. With one side alone, that cannot be
    # seen, and so twice the excess is asked for.
    ground = np.fmax(before, after)
    excess = blue - ground
    excess[np.isnan(before + after)] /= 2
    opaque = excess > _OPAQUE
    np.copyto(excess, blue - _BRIGHTEST, where=np.isnan(ground))
    score = np.fmax(_mean(excess, 1) / _LOCAL, _mean(excess.clip(max=_LOCAL), 4) / _BROAD)
    score[opaque] = 1
    sharper = _contrast(blue) > 2 * _contrast(ground) if (score >= 1).any() else opaque
    return Doubts(_byte(score, blue), opaque, sharper)


def _shade(infrared: Array, before: Array, after: Array) -> Array:
    # Both sides must be brighter: a paddy that has been flooded is as dark as a shadow.
    lit = np.minimum(before, after)
    return _byte(_mean((lit - infrared) / np.maximum(lit, 0.12), 1) / _SHADOW, infrared)


def _contrast(image: Array) -> Array:
    return _mean(abs(image - _mean(image, 1)), 3)


def _mean(image: Array, radius: int) -> Array:
    """Of the known cells in a square."""
    known, size = np.isfinite(image), (2 * radius + 1,) * 2
    if known.all():
        return cv2.blur(image, size)
    share = cv2.blur(known.astype(np.float32), size)
    return cv2.blur(np.where(known, image, 0), size) / np.maximum(share, 1e-3)


def _byte(score: Array, values: Array) -> Array:
    """Up to half of what makes a cloud is the ordinary change of the ground."""
    return ((2 * score - 1).clip(0, 1) * 255).astype(np.uint8) * np.isfinite(values)
