"""What a report shows of restored pixels."""

from __future__ import annotations

from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from swath.stages import report
from swath.stages.restore.spec import scaled_sar
from swath.stages.restore.tally import Tally
from swath_catalog.item import Json
from swath_catalog.places import Place

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_COMPOSITES = (("nir", "red", "green"), ("nir08", "red", "green"), ("red", "green", "blue"))


def draw(root: Place, folder: Path, tally: Tally) -> Json:
    """The assets `examples` and `scatter`."""
    found: Json = {}
    if not (tally.examples and tally.points.size):
        return found
    size = 10, 2.6 * len(tally.examples) + 0.5
    with report.figure(found, root, folder / "examples.png", "Examples", size) as figure:
        _examples(tally, figure)
    columns = min(len(tally.bands), 4)
    rows, title = -(-len(tally.bands) // columns), "Filled pixels against the truth"
    with report.figure(
        found, root, folder / "scatter.png", title, (3 * columns, 3 * rows)
    ) as figure:
        _scatter(tally, figure, rows, columns)
    return found


def _examples(tally: Tally, figure: Figure) -> None:
    bands = list(tally.bands)
    shown = next((c for c in _COMPOSITES if set(c) <= set(bands)), (bands * 3)[:3])
    channels = [bands.index(band) for band in shown]
    examples = [tally.examples[day] for day in sorted(tally.examples)]
    figure.suptitle(f"{', '.join(shown)} as red, green and blue")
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


def _scatter(tally: Tally, figure: Figure, rows: int, columns: int) -> None:
    scores = tally.filled.per_band()["r2"]
    for number, band in enumerate(tally.bands):
        axes = figure.add_subplot(rows, columns, number + 1, box_aspect=1)
        truth, restored = pairs = tally.points[:, number]
        low, high = np.percentile(pairs, [0.1, 99.5])
        span = low, max(high, low + 1e-6 * max(abs(low), 1))
        axes.hist2d(truth, restored, bins=80, range=[span, span], cmin=1, norm="log")
        axes.plot(span, span, "k", linewidth=0.7)
        axes.set_title(f"{band}: R² {scores[number]:.2f}")
        axes.set(xlabel="true", ylabel="restored")
