"""Scores of restored pixels as rows of the `metrics` view, with samples to show."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from swath.nets.metrics import Likeness
from swath.store.grids import Array
from swath_catalog.item import Json

EXAMPLES = 4
_POINTS = 200_000  # pixels in the scatter plots, at most


@dataclass(frozen=True, slots=True)
class Example:
    """Each panel is (band, y, x): NaN where it is unknown, and infinite under made-up cloud."""

    day: int
    sar: Array
    cloudy: Array
    restored: Array
    truth: Array

    @property
    def worth(self) -> int:
        """Its restored pixels that can be compared."""
        return int((np.isfinite(self.truth[0]) & (self.cloudy[0] != self.restored[0])).sum())


@dataclass(slots=True)
class Tally:
    bands: Sequence[str]
    whole: Likeness
    filled: Likeness
    points: Array  # (2, band, n): a sample of the filled pixels, true and restored
    stride: int = 1  # of that sample
    examples: dict[int, Example] = field(default_factory=dict)  # the best of each day

    @classmethod
    def of(cls, bands: Sequence[str], white: float) -> Tally:
        count = len(bands)
        nothing = np.empty((2, count, 0), np.float32)
        return cls(bands, Likeness(count, white), Likeness(count, white), nothing)

    def add(self, truth: Array, restored: Array, where: Array, filled: Array) -> None:
        self.whole.add(truth, restored, where)
        self.filled.add(truth, restored, filled := where & filled)
        pairs = np.stack([image[:, filled][:, :: self.stride] for image in (truth, restored)])
        pairs = pairs[..., np.isfinite(pairs).all(axis=(0, 1))]
        self.points = np.concatenate([self.points, pairs], axis=2)
        while self.points.shape[2] > _POINTS:
            self.points, self.stride = self.points[..., ::2], 2 * self.stride

    def offer(self, example: Example) -> None:
        rival = self.examples.get(example.day)
        if example.worth > (rival.worth if rival else 0):
            self.examples[example.day] = example
        if len(self.examples) > EXAMPLES:
            del self.examples[min(self.examples, key=lambda day: self.examples[day].worth)]


def score_fields(tallies: Mapping[str | None, Tally], *, model: str, split: str) -> Json:
    """The tally under None is the model's, and the others are baselines."""
    rows: list[Json] = []
    for baseline, tally in tallies.items():
        for prefix, likeness in (("", tally.whole), ("filled_", tally.filled)):
            scores = {None: likeness.overall() | {"samples": likeness.count}}
            by_band = likeness.per_band()
            for number, band in enumerate(tally.bands):
                scores[band] = {metric: found[number].item() for metric, found in by_band.items()}  # type: ignore[index]
            rows += [
                {"metric": prefix + metric, "value": value}
                | ({"name": band} if band else {})
                | ({"baseline": baseline} if baseline else {})
                for band, values in scores.items()
                for metric, value in values.items()
                if math.isfinite(value)
            ]
    return {"swath:model": model, "swath:split": split, "swath:metrics": rows}
