"""What a point says besides its place, on scales that mean the same in every survey."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from swath.store.grids import Array
from swath.store.points import TILE, Cloud

# The first column of each tells whether the point has it. Where it has not, all are 0.
COLUMNS = {"returns": slice(0, 4), "intensity": slice(4, 6), "colour": slice(6, 10)}
MORE_RETURNS, INTENSITY, COUNT = 2, 5, 10
ONE = 100  # the traits are kept as small whole numbers
_COLOURS = ("red", "green", "blue")
_SAMPLED = 12  # tiles


@dataclass(frozen=True, slots=True)
class Scales:
    """Of one cloud. What it lacks, or has one value of throughout, is None or False."""

    returns: bool
    ranks: Array | None  # of each intensity among the cloud's lone returns, from -ONE to ONE
    white: int | None

    @classmethod
    def of(cls, cloud: Cloud, wanted: tuple[str, ...]) -> Scales:
        last = (cloud.item.properties["pc:count"] - 1) // TILE
        starts = np.unique(np.linspace(0, last, _SAMPLED).astype(int)) * TILE

        def sample(name: str) -> Array:
            return np.concatenate([cloud.stored(name, slice(at, at + TILE)) for at in starts])

        ranks = white = None
        lone = sample("number_of_returns") <= 1
        if "intensity" in wanted:
            # Split pulses are weak, and would lift the ground's rank wherever there are trees.
            counts = np.bincount(sample("intensity"), lone + 1e-3, minlength=1 << 16)
            if np.count_nonzero(counts) > 1:
                middles = (counts.cumsum() - counts / 2) / counts.sum()
                ranks = np.rint((2 * middles - 1) * ONE).astype(np.int8)
        if "colour" in wanted and "red" in cloud.paths:
            rgb = np.stack([sample(name) for name in _COLOURS])
            if np.ptp(rgb, axis=1).any():  # 8 or 12 bits are common in the 16 that LAS has
                white = 1 << max(int(rgb.max()).bit_length(), 8)
        returns = "returns" in wanted and not lone.all()
        return cls(returns, ranks, white)

    def has(self, trait: str) -> bool:
        found = {"returns": self.returns, "intensity": self.ranks is not None, "colour": self.white}
        return bool(found[trait])

    def read(self, cloud: Cloud, span: slice, count: int) -> Array:
        """A row for each point."""
        found = np.zeros((COUNT, count), np.int8)
        if self.returns:
            number, of = (cloud.stored(it, span) for it in ("return_number", "number_of_returns"))
            # Each is 0 for a lone return, which is all that photogrammetry has.
            parts = np.ones(count), number > 1, number < of, 1 - 1 / np.maximum(of, 1)
            found[COLUMNS["returns"]] = np.multiply(parts, ONE)
        if self.ranks is not None:
            flag, rank = found[COLUMNS["intensity"]]
            flag[:], rank[:] = ONE, self.ranks[cloud.stored("intensity", span)]
        if self.white:
            rgb = np.stack([cloud.stored(name, span) for name in _COLOURS])
            light = np.minimum(rgb * np.float32(2 / self.white), 2) - 1
            found[COLUMNS["colour"]] = np.vstack([np.ones(count), light]) * ONE * rgb.any(axis=0)
        return np.ascontiguousarray(found.T)
