"""Scoring a model beside the baselines, on ground that it did not learn from."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import nn

from swath.stages.restore import references
from swath.stages.restore.episodes import Weather
from swath.stages.restore.methods import Inputs, Method
from swath.stages.restore.references import Case
from swath.stages.restore.sites import TRUE, Site
from swath.stages.restore.tally import Example, Tally
from swath.store.grids import Array, Window

_MOST_PIXELS = 1 << 20
_MOST_TRIALS = 120
_SIDE = 256


@dataclass(frozen=True, slots=True)
class _Trial:
    case: Case
    inputs: Inputs
    truth: Array  # NaN where it is unknown
    scored: Array
    inner: Window  # without the halo


class Validation:
    """The same trials after every epoch: clear dates under made-up cloud."""

    def __init__(
        self,
        method: Method,
        sites: Sequence[Site],
        weather: Weather,
        *,
        days: Callable[[int], bool] = lambda day: True,
    ) -> None:
        self._method = method
        self._trials: list[_Trial] = []
        places = [
            (site, date, block)
            for site in sites
            for block in site.extent.split(_SIDE)
            for date in np.flatnonzero((site.trust[:, *block.slices] >= TRUE).mean((1, 2)) > 0.3)
            if days(site.days[int(date)])
        ] * 2
        pixels = 0
        for pick in weather.rng.permutation(len(places))[:_MOST_TRIALS]:
            site, date, block = places[pick]
            window = method.window(block, site.extent)
            hidden = weather.cloud(window.shape)
            case = weather.spell(Case.of(site, date, window, hidden, method.spec.days))
            inputs, view = method.inputs(case), site.view(date, window)
            assert view
            inner = block.within(window)
            known = np.zeros(window.shape, bool)
            known[inner.slices] = ((view.trust >= TRUE) & inputs.possible)[inner.slices]
            if (known & hidden).any():
                truth = np.where(known, view.values, np.nan)
                self._trials.append(_Trial(case, inputs, truth, known & hidden, inner))
            if (pixels := pixels + hidden.size) > _MOST_PIXELS:
                break

    def __bool__(self) -> bool:
        return bool(self._trials)

    def score(self, net: nn.Module, device: torch.device) -> float | None:
        """Minus the RMSE of the filled pixels."""
        seen, _, pixels = self.squares(net, device).sum(axis=0)
        return -math.sqrt(seen / pixels) if self else None

    def surprise(self, net: nn.Module, device: torch.device) -> float:
        """How many times the expected error the true one is, in a typical trial."""
        seen, expected, pixels = self.squares(net, device).T
        return math.exp(np.average(np.log(seen / expected + 1e-12), weights=pixels) / 2)

    def squares(self, net: nn.Module, device: torch.device) -> Array:
        """For each trial, the sums of the squared error and of the expected one, and the pixels."""
        sums = np.zeros((len(self._trials), 3))
        for row, (trial, restored, expected) in zip(sums, self._run(net, device), strict=True):
            error = (restored - trial.truth)[:, trial.scored]
            row[:] = (
                (error**2).mean(axis=0).sum(),
                (expected[trial.scored] ** 2).sum(),
                len(error.T),
            )
        return sums

    def tallies(self, net: nn.Module, device: torch.device) -> dict[str | None, Tally]:
        """The model's under None, and each baseline's under its name."""
        spec = self._method.spec
        tallies: dict[str | None, Tally] = {}
        compared = any(trial.case.earlier or trial.case.later for trial in self._trials)
        for trial, restored, _ in self._run(net, device):
            case, (rows, cols) = trial.case, trial.inner.slices
            others = references.baselines(case, spec) if compared else {}
            for name, values in [(None, restored), *others.items()]:
                tally = tallies.setdefault(name, Tally.of(spec.bands, spec.white))
                pasted = np.where(case.hidden, values, trial.truth)
                tally.add(trial.truth, pasted, np.isfinite(trial.truth[0]), trial.scored)
                if name is None:
                    cloudy = np.where(case.hidden, np.inf, trial.truth)
                    panels = case.series.sar(case.date, case.window), cloudy, pasted, trial.truth
                    day = case.series.days[case.date]
                    tally.offer(Example(day, *(panel[:, rows, cols] for panel in panels)))
        return tallies

    @torch.inference_mode()
    def _run(self, net: nn.Module, device: torch.device) -> Iterator[tuple[_Trial, Array, Array]]:
        predictor = self._method.predictor(net).eval()
        for trial in self._trials:
            inputs = (torch.from_numpy(part)[None].to(device) for part in trial.inputs.arrays)
            restored, expected = (output[0].cpu().numpy() for output in predictor(*inputs))
            yield trial, restored, expected
