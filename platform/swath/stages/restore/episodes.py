"""Learning without labels: clear pixels are hidden, and then serve as the truth."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import cv2
import numpy as np
import torch
from torch import nn

from swath.nets.fusion import CELL
from swath.nets.training import Batch, Task
from swath.stages.restore.methods import Method
from swath.stages.restore.references import Case
from swath.stages.restore.sites import TRUE, Site
from swath.stages.restore.translating import Translating
from swath.store.grids import Array, Window

STEPS = 100
_BATCH_PIXELS = 1 << 15
_LEAST_TRUTH = 0.2  # of a patch
_LONGEST_SPELL = 40  # days of made-up bad weather, on either side

Patch = tuple[Site, int, Window]  # and the date


class Weather:
    """Made-up cloud, in the shapes of the archive's own where it has some."""

    def __init__(self, sites: Sequence[Site], rng: np.random.Generator) -> None:
        masks = ((trust == 0) & site.trust.any(axis=0) for site in sites for trust in site.trust)
        self._shapes = [mask for mask in masks if 0.15 < mask.mean() < 0.9]
        self.rng = rng
        while len(self._shapes) < 8:
            noise = rng.normal(size=(rng.integers(4, 12),) * 2).astype(np.float32)
            self._shapes.append(cv2.resize(noise, (128, 128), interpolation=cv2.INTER_CUBIC) > 0)

    def cloud(self, shape: tuple[int, int]) -> Array:
        """Half the time it covers everything."""
        if self.rng.random() < 0.5:
            return np.ones(shape, bool)
        mask = self._shapes[self.rng.integers(len(self._shapes))]
        mask = np.rot90(mask, self.rng.integers(4))
        short = [(0, max(need - has, 0)) for need, has in zip(shape, mask.shape, strict=True)]
        mask = np.pad(mask, short, mode="symmetric") if np.any(short) else mask
        row, col = self.rng.integers(np.subtract(mask.shape, shape) + 1)
        return np.ascontiguousarray(mask[Window(row, col, *shape).slices])

    def spell(self, case: Case) -> Case:
        """Cloud lasts, so cloudy dates lie further from clear ones than clear dates do."""
        gaps = case.gaps
        since, until = self.rng.uniform(-_LONGEST_SPELL / 3, _LONGEST_SPELL, 2)
        earlier = [date for date in case.earlier if gaps[date] > since] or case.earlier[-1:]
        later = [date for date in case.later if gaps[date] > until] or case.later[-1:]
        return replace(case, earlier=earlier, later=later)


def patches(sites: Sequence[Site], method: Method, side: int) -> list[Patch]:
    """Every patch with enough truth, overlapping by half. A GAN's also needs SAR."""
    found = []
    for site in sites:
        known = site.trust >= TRUE
        if isinstance(method, Translating):
            known &= np.isfinite(site.radar).all(axis=1)
        rows, cols = (_starts(size, side) for size in site.extent.shape)
        for window in (Window(row, col, side, side) for row in rows for col in cols):
            shares = known[:, *window.slices].sum(axis=(1, 2)) / side**2
            dates = np.flatnonzero(shares >= _LEAST_TRUTH).tolist()
            found += [(site, date, window) for date in dates]
    if method.spec.arch == "mtcgan":
        cases = ((p, Case.of(*p, np.ones((side, side), bool), method.spec.days)) for p in found)
        found = [p for p, case in cases if method.inputs(case).possible.mean() >= _LEAST_TRUTH]
    return found


def _starts(size: int, side: int) -> list[int]:
    last = max(size - side, 0)
    return sorted({*range(0, last, side // 2 // CELL * CELL), last})


@dataclass(frozen=True)
class Episodes(Task):
    """A task for the training loop."""

    method: Method
    patches: Sequence[Patch]
    weather: Weather
    score: Callable[[nn.Module, torch.device], float | None]
    steps: int = STEPS

    def batches(self) -> Iterator[Batch]:
        rng = self.weather.rng
        for _ in range(self.steps):
            picks = rng.integers(len(self.patches), size=self._size)
            drawn = zip(*(self._episode(*self.patches[pick]) for pick in picks), strict=True)
            turns, flip = divmod(int(rng.integers(8)), 2)
            batch = [torch.from_numpy(np.stack(parts)) for parts in drawn]
            turned = (part.rot90(turns, (-2, -1)) if part.ndim > 2 else part for part in batch)
            yield tuple(part.flip(-1) if flip and part.ndim > 2 else part for part in turned)

    def loss(self, net: nn.Module, batch: Batch) -> torch.Tensor:
        return self.method.loss(net, batch)

    def validate(self, net: nn.Module, device: torch.device) -> float | None:
        return self.score(net, device)

    @cached_property
    def _size(self) -> int:
        # Batch normalisation needs two, and a GAN gains more from steps than from large batches.
        most = 8 if isinstance(self.method, Translating) else 32
        return int(np.clip(_BATCH_PIXELS // self.method.spec.patch**2, 2, most))

    def _episode(self, site: Site, date: int, window: Window) -> list[Array]:
        case = Case.of(site, date, window, np.ones(window.shape, bool), self.method.spec.days)
        if not isinstance(self.method, Translating):
            case = self._varied(case)
        inputs, truth = self.method.inputs(case), site.view(date, window)
        assert truth
        known = (truth.trust >= TRUE) & case.hidden & inputs.possible
        arrays = [*inputs.arrays, truth.values, known[None].astype(np.float32)]
        return arrays if isinstance(self.method, Translating) else self._jittered(arrays)

    def _varied(self, case: Case) -> Case:
        """Every situation that prediction can meet: no later scene, no reference, no SAR."""
        rng = self.weather.rng
        case = self.weather.spell(replace(case, hidden=self.weather.cloud(case.window.shape)))
        lot = rng.random()
        return replace(
            case,
            earlier=[] if 0.12 < lot < 0.2 else case.earlier,
            later=[] if lot < 0.16 else case.later,
            with_sar=rng.random() > 0.1,
        )

    def _jittered(self, arrays: list[Array]) -> list[Array]:
        """A small archive has few dates, which the network must not be able to tell by heart."""
        references, trust, gaps, nearby, sar, changes, season, truth, known = arrays
        rng = self.weather.rng
        gain = np.exp(rng.normal(0, 0.1) + rng.normal(0, 0.04, (len(truth), 1, 1))).astype("f4")
        scales = nearby.reshape(-1, len(truth) + 1, *nearby.shape[1:])
        scales[:, :-1] *= gain
        truth = truth * gain
        if scales[:, -1].any():
            # Light and haze shift a whole scene, which the fill must follow to leave no seam.
            shift = rng.normal(0, 0.4 * rng.random(), gain.shape).astype("f4")
            scales[:, :-1] += shift * scales[:, -1:]
            truth += shift * self.method.spec.columns("deviation")
        # Rain and frost move all of a pass's backscatter.
        sar[:-1] += sar[-1] * np.float32(rng.normal(0, 0.2))
        changes[:, :-1] += changes[:, -1:] * rng.normal(0, 0.15, (len(changes), 1, 1, 1))
        turn = np.arctan2(season[1], season[0]) + rng.normal(0, 0.2)
        season = np.array([np.cos(turn), np.sin(turn)], np.float32)
        gaps = gaps * np.exp(rng.normal(0, 0.15, (len(gaps), 1, 1))).astype("f4")
        return [references * gain, trust, gaps, nearby, sar, changes, season, truth, known]
