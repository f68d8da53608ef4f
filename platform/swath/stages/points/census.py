"""Where each class lies in the training clouds, and which ground is held out."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from swath.stages import splits
from swath.stages.points.reading import MM, Box, Points, Source, distinct, hashed
from swath.store.grids import Array

SIDE = 16 * MM  # of the squares in which points are counted
_PLOT = 2 * SIDE  # of those that are learnt from, or held out, whole
_HELD_OUT = 0.08
_MOST_PLOTS = 60  # that are held out


@dataclass(frozen=True)
class Census:
    """A row for each square of each cloud."""

    clouds: Array
    squares: Array  # (2, n): column and row
    counts: Array  # (n, class)
    taught: Array  # whether it is learnt from
    held_out: Array

    @classmethod
    def take(cls, sources: Sequence[Source], classes: int) -> Census:
        found = [source.census(SIDE) for source in sources]
        clouds = np.repeat(range(len(found)), list(map(len, found)))
        column, row, label, count = np.concatenate(found).T
        first, groups = distinct(keys := np.array([clouds, column, row]))
        counts = np.zeros((len(first), classes), np.int64)
        counts[groups, label] = count
        everywhere = np.ones(len(first), bool)
        return cls(keys[0, first], keys[1:, first], counts, everywhere, ~everywhere)

    @property
    def density(self) -> float:
        """Points per square metre around the median point."""
        totals = np.sort(self.counts.sum(axis=1))
        return float(totals[totals.cumsum().searchsorted(totals.sum() / 2)]) / (SIDE / MM) ** 2

    def split(self, classes: Sequence[int], fraction: float, seed: int) -> Census:
        """With only these classes, some plots held out, and a `fraction` of the rest taught."""
        counts, plots = self.counts[:, classes], distinct(self.squares // (_PLOT // SIDE))[1]
        table = np.zeros((plots.max() + 1, len(classes)), np.int64)
        np.add.at(table, plots, counts)
        held = splits.held_out(table, min(_HELD_OUT, _MOST_PLOTS / len(table)), seed)
        rest = np.random.default_rng(seed).permutation(np.setdiff1d(range(len(table)), held))
        # Every class keeps a plot, however small the fraction.
        kept = [*rest[: math.ceil(fraction * len(rest))], *rest[(table[rest] > 0).argmax(axis=0)]]
        used = counts.any(axis=1)
        taught, held_out = (np.isin(plots, chosen) & used for chosen in (kept, held))
        return replace(self, counts=counts, taught=taught, held_out=held_out)

    def plots(self, cloud: int) -> list[Box]:
        """Those held out."""
        squares = self.squares[:, self.held_out & (self.clouds == cloud)] // (_PLOT // SIDE)
        return [
            Box.cell(column, row, _PLOT) for column, row in np.unique(squares.T, axis=0).tolist()
        ]

    @cached_property
    def _taught_squares(self) -> Array:
        return hashed(self.squares[:, self.taught])

    def teaches(self, points: Points) -> Array:
        """Which of them lie in squares that are learnt from."""
        first, groups = distinct(squares := np.floor(points.xyz[:2] / SIDE).astype(np.int64))
        inside = np.isin(hashed(squares[:, first]), self._taught_squares)
        return inside[groups]
