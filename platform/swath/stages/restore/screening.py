"""Finding the clouds and shadows that a mask missed, by comparing each date with its neighbours.

Values are reflectances. Series are (date, y, x) over cells of a few pixels, NaN where masked.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import cv2
import numpy as np

from swath.store.grids import Array

CONTEXT = 16  # cells, beyond which nothing bears on a cell's doubts
ROUGH_CONTEXT, LENIENT_CONTEXT = 12, 40  # pixels, likewise for `snowy`
GROWTH = 48  # cells from a cloud, within which doubtful ones are its fringe or its shadow

_NEIGHBOURS = 3  # dates on each side, of which the darkest is taken for the ground
_DRIFT, _FADING = 0.00035, 0.001  # by which the ground may brighten in a day, and darken
_LOCAL, _BROAD = 0.06, 0.025  # the excess of blue that makes a cloud: in a cell, or all around it
_OPAQUE = 0.12  # the excess that makes one beyond doubt
_BRIGHTEST = 0.3  # the ground's blue, where no other date shows it
_SHADOW, _BROAD_SHADOW = 0.4, 0.22  # the share of the infrared that a shadow takes, likewise
_COMPANY, _CROWDED = 8, 0.4  # cells around, and the share of cloud in them that spoils the rest


@dataclass(frozen=True, slots=True)
class Doubts:
    """Of one date, by cell."""

    score: Array  # uint8: 0 for plainly clear, 255 for cloud or shadow
    opaque: Array  # far brighter than the other dates
    sharper: Array  # with much more contrast than they have, as snow gives


class Screening:
    """The doubts of each date, worked out when they are first asked for."""

    def __init__(self, blue: Array | None, infrared: Array, days: Sequence[int]) -> None:
        self._blue, self._infrared = blue, infrared
        self._found: dict[int, Doubts] = {}
        sunlit = infrared
        if blue is not None:
            self._ground = _floors(blue, days, _NEIGHBOURS, _DRIFT)
            # Cloud and snow are no evidence of how bright the bare ground should be.
            white = (blue - np.fmax(*self._ground) > _LOCAL) | (blue > _BRIGHTEST / 2)
            sunlit = np.where(white, np.nan, infrared)
        self._lit = np.minimum(*_floors(sunlit, days, 1, -_FADING))

    def __getitem__(self, date: int) -> Doubts:
        if date not in self._found:
            # Both sides must be brighter: a paddy that has been flooded is as dark as a shadow.
            infrared, lit = self._infrared[date], self._lit[date]
            loss = (lit - infrared) / np.maximum(lit, 0.12)
            around = _mean(loss.clip(0, _SHADOW), 4) / _BROAD_SHADOW
            shade = _byte(np.fmax(_mean(loss, 1) / _SHADOW, around), infrared)
            doubts = Doubts(shade, *np.zeros((2, *shade.shape), bool))
            if self._blue is not None:
                doubts = _haze(self._blue[date], *self._ground[:, date])
                np.maximum(doubts.score, shade, out=doubts.score)
            # The gaps in broken cloud are hazy or shaded, though each may pass by itself.
            spoilt = (doubts.score == 255) | np.isnan(infrared)
            company = _byte(_mean(spoilt.astype(np.float32), _COMPANY) / _CROWDED, infrared)
            np.maximum(doubts.score, np.minimum(company, 254), out=doubts.score)
            self._found[date] = doubts
        return self._found[date]


def snowy(blue: Array, swir: Array | None, sharper: Array, *, lenient: bool) -> Array:
    """Which bright pixels are ground after all: cloud is smooth, and snow lets things show.

    Snow is also dark in the SWIR. That alone will not do, as ice cloud is too.

    `lenient` also takes in the smooth fields between snowy woods and villages.
    """
    blue = np.nan_to_num(blue)
    rough = abs(blue - cv2.blur(blue, (3, 3))) > np.maximum(0.008, 0.03 * blue)
    side = 2 * (LENIENT_CONTEXT if lenient else ROUGH_CONTEXT) - 1
    share = cv2.blur((rough & sharper).view(np.uint8) * np.uint8(255), (side, side))
    found = share > (40 if lenient else 64)
    if swir is None:
        return found
    return found & (blue > swir) | (share > 8) & (blue > 4 * np.maximum(swir, 0.05))


def missed(doubts: Doubts, flagged: Array) -> Array:
    """The cells to fill besides the flagged ones. This replaces observations, so it asks more."""
    # Masks are speckled with false alarms, which have no fringe and cast no shadow.
    clouds = cv2.erode((flagged | doubts.opaque).view(np.uint8), np.ones((3, 3), np.uint8))
    return (doubts.score == 255) & dilated(clouds, GROWTH)


def dilated(mask: Array, pixels: int) -> Array:
    square = np.ones((2 * pixels + 1,) * 2, np.uint8)
    return cv2.dilate(np.ascontiguousarray(mask).view(np.uint8), square).view(bool)


def _floors(series: Array, days: Sequence[int], count: int, drift: float) -> Array:
    """For each date, the least of the `count` values before it; then of those after it."""
    sides = np.empty((2, *series.shape), np.float32)
    for sign, floors in zip((1, -1), sides, strict=True):
        latest = np.full((count, *series.shape[1:]), np.nan, np.float32)
        for date in range(len(days))[::sign]:
            allowance = np.float32(drift * sign * (days[date] - days[0]))
            np.add(reduce(np.fmin, latest), allowance, out=floors[date])
            seen = np.isfinite(series[date]).view(np.uint8)
            for rank in reversed(range(count)):
                newer = latest[rank - 1] if rank else series[date] - allowance
                cv2.copyTo(newer, seen, latest[rank])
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
