"""Scores of restored pixels as rows of the `metrics` view, and pictures of them."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path

import numpy as np

from swath.nets.metrics import Likeness
from swath.stages.restore.spec import scaled_sar
from swath.store import assets
from swath.store.grids import Array
from swath_catalog.item import Json
from swath_catalog.places import Place

EXAMPLES = 4
_POINTS = 200_000  # pixels in the scatter plots, at most
_COMPOSITES = (("nir", "red", "green"), ("nir08", "red", "green"), ("red", "green", "blue"))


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


def draw(root: Place, folder: Path, tally: Tally) -> Json:
    """The assets `examples` and `scatter`."""
    found = {}
    for name, plot, title in (
        ("examples", _examples, "Examples"),
        ("scatter", _scatter, "Filled pixels against the truth"),
    ):
        if tally.examples and tally.points.size:
            plot(tally, path := folder / f"{name}.png")
            found[name] = assets.file_asset(root, path, "image/png", "overview") | {"title": title}
    return found


def _examples(tally: Tally, path: Path) -> None:
    from matplotlib.figure import Figure

    bands = list(tally.bands)
    shown = next((c for c in _COMPOSITES if set(c) <= set(bands)), (bands * 3)[:3])
    channels = [bands.index(band) for band in shown]
    examples = [tally.examples[day] for day in sorted(tally.examples)]
    figure = Figure((10, 2.6 * len(examples) + 0.5), layout="constrained")
    figure.suptitle(f"{', '.join(shown)} as red, green and blue", parse_math=False)
    for row, example in zip(
        figure.subplots(len(examples), 4, squeeze=False), examples, strict=True
    ):
        truth = example.truth[channels]
        low, high = np.nanpercentile(truth, [1, 99], axis=(1, 2), keepdims=True)
        low = np.minimum(low, 0)
        panels = {"cloudy": example.cloudy, "restored": example.restored, "truth": example.truth}
        for axes, (title, panel) in zip(row[1:], panels.items(), strict=True):
            shares = (panel[channels] - low) / np.maximum(high - low, 1e-9)
            rgb = np.nan_to_num(shares, nan=0.3, posinf=0.9).clip(0, 1)
            axes.imshow(rgb.transpose(1, 2, 0), interpolation="nearest")
            axes.set_title(title)
        if np.isfinite(example.sar).any():
            row[0].imshow(scaled_sar(example.sar[0]), "gray", vmin=0.2, vmax=0.9)
        day = date.fromordinal(example.day)
        row[0].set_title(f"{day}: {'SAR' if np.isfinite(example.sar).any() else 'no SAR'}")
        for axes in row:
            axes.set_axis_off()
    figure.savefig(path, dpi=100)


def _scatter(tally: Tally, path: Path) -> None:
    from matplotlib.figure import Figure

    columns = min(len(tally.bands), 4)
    rows = -(-len(tally.bands) // columns)
    figure = Figure((3 * columns, 3 * rows), layout="constrained")
    scores = tally.filled.per_band()["r2"]
    for number, band in enumerate(tally.bands):
        axes = figure.add_subplot(rows, columns, number + 1, box_aspect=1)
        truth, restored = pairs = tally.points[:, number]
        low, high = np.percentile(pairs, [0.1, 99.5])
        span = low, max(high, low + 1e-6 * max(abs(low), 1))
        axes.hist2d(truth, restored, bins=80, range=[span, span], cmin=1, norm="log")
        axes.plot(span, span, "k", linewidth=0.7)
        axes.set_title(f"{band}: R² {scores[number]:.2f}", parse_math=False)
        axes.set(xlabel="true", ylabel="restored")
    figure.savefig(path, dpi=100)
