"""Pix2Pix, CycleGAN and MTcGAN, which translate SAR into an optical picture."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
import torch
from torch import nn

from swath.nets import engine
from swath.nets.gans import CycleGan, Pix2Pix
from swath.nets.training import Batch, Recipe
from swath.stages.restore.methods import Inputs
from swath.stages.restore.references import Case, References
from swath.stages.restore.series import Series, View
from swath.stages.restore.spec import Spec, scaled_sar
from swath.store.grids import Array, Window


@dataclass(frozen=True, slots=True)
class Translating:
    spec: Spec
    recipe: ClassVar[Recipe] = Recipe(learning_rate=2e-4, weight_decay=0, adversarial=True)

    @property
    def halo(self) -> int:
        return self.spec.patch // 2

    @property
    def step(self) -> int:
        return max(self.spec.patch, 128)

    def window(self, block: Window, extent: Window) -> Window:
        return block.aligned(self.spec.patch).pad(self.halo)

    def inputs(self, case: Case) -> Inputs:
        sar = case.series.sar(case.date, case.window)
        possible = with_sar = np.isfinite(sar.sum(axis=0))
        earlier = later = np.zeros_like(with_sar)
        planes = [_signed(scaled_sar(sar))]
        if self.spec.arch == "mtcgan":
            found, paired = References.empty(case, self.spec, 1), _Paired(case.series)
            found.gather(replace(case, series=paired), case.earlier, [0], with_sar)  # type: ignore[arg-type]
            earlier = found.trust[0] > 0
            found.gather(replace(case, series=paired), case.later, [0], with_sar)  # type: ignore[arg-type]
            possible = found.trust[0] > 0
            later = possible & ~earlier
            then = np.full_like(sar, np.nan)
            for date, window, values in paired.read:
                rows, cols = window.within(case.window).slices
                np.copyto(then[:, rows, cols], values, where=found.dates[0, rows, cols] == date)
            low, high = self.spec.columns("low"), self.spec.columns("high")
            planes += [_signed(scaled_sar(then)), _signed((found.values[0] - low) / (high - low))]
        return Inputs([np.concatenate(planes)], earlier, later, with_sar, possible)

    def network(self) -> nn.Module:
        spec = self.spec
        channels = len(spec.sar_bands)
        channels += (channels + len(spec.bands)) * (spec.arch == "mtcgan")
        kind = CycleGan if spec.arch == "cyclegan" else Pix2Pix
        net = kind(channels, len(spec.bands), patch=spec.patch, filters=spec.filters)
        return net.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def loss(self, net: nn.Module, batch: Batch) -> torch.Tensor:
        assert isinstance(net, Pix2Pix | CycleGan)
        x, truth, known = (part.contiguous(memory_format=torch.channels_last) for part in batch)
        low, high = (truth.new_tensor(self.spec.columns(end)) for end in ("low", "high"))
        return net.loss(x, (2 * (truth - low) / (high - low) - 1).clamp(-1, 1), known)

    def predictor(self, net: nn.Module) -> nn.Module:
        assert isinstance(net, Pix2Pix | CycleGan)
        return _Physical(net.generator, self.spec)


class _Physical(nn.Module):
    def __init__(self, generator: nn.Module, spec: Spec) -> None:
        super().__init__()
        self.generator, self.spec = generator, spec

    def forward(self, x: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return engine.in_pieces(self, self._piece, [x], halo=self.spec.patch, step=self.spec.patch)

    def _piece(self, x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        low, high = (x.new_tensor(self.spec.columns(end)) for end in ("low", "high"))
        signed = self.generator(x.contiguous(memory_format=torch.channels_last))
        restored = signed.float().contiguous().mul_((high - low) / 2).add_((low + high) / 2)
        return restored, torch.full_like(restored[:, 0], self.spec.error)


class _Paired:
    """The views of a series, only where they have SAR too. It keeps the SAR that it has read."""

    def __init__(self, series: Series) -> None:
        self._series, self.days = series, series.days
        self.read: list[tuple[int, Window, Array]] = []

    def view(self, date: int, window: Window, need: Array) -> View | None:
        if not (view := self._series.view(date, window, need)):
            return None
        self.read.append((date, window, sar := self._series.sar(date, window)))
        return View(view.values, view.trust * np.isfinite(sar.sum(axis=0)))


def _signed(shares: Array) -> Array:
    """From 0 to 1, as the -1 to 1 that the networks work in. The unknown is 0."""
    return np.nan_to_num(2 * shares.clip(0, 1) - 1, copy=False)
