"""The default method: references from both sides, the scene's own pixels and the change in SAR."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import ClassVar

import cv2
import numpy as np
import torch
from torch import nn

from swath.nets.fusion import CELL, REACH, SIDE_SLOTS, SLOTS, Fusion
from swath.nets.training import Batch, Recipe
from swath.stages.restore import screening
from swath.stages.restore.methods import Inputs
from swath.stages.restore.references import Case, References
from swath.stages.restore.series import feathered
from swath.stages.restore.spec import Spec, scaled_sar
from swath.store.grids import Array, Window

_SMALL = 0.25  # standard deviations: an error below this is squared, and one above it is not
_CHANGE = 3  # dB of change that make 1


@dataclass(frozen=True, slots=True)
class Fusing:
    spec: Spec
    recipe: ClassVar[Recipe] = Recipe(learning_rate=4e-3)
    halo: ClassVar[int] = REACH + CELL
    step: ClassVar[int] = 128

    def window(self, block: Window, extent: Window) -> Window:
        return block.pad(self.halo).aligned(CELL).clip(extent)

    def inputs(self, case: Case) -> Inputs:
        need = screening.dilated(case.hidden, self.halo)
        found = References.empty(case, self.spec, SLOTS)
        found.gather(case, case.earlier, range(SIDE_SLOTS), need)
        found.gather(case, case.later, range(SIDE_SLOTS, SLOTS), need)
        sar, changes, with_sar = self._radar(case, found.dates[:, ::2, ::2])
        turn = 2 * math.pi * (case.series.days[case.date] / 365.2425 + case.series.southern / 2)
        season = np.array([math.cos(turn), math.sin(turn)], np.float32)
        arrays = [self._own(case), found.values, found.trust, case.gaps[found.dates]]
        earlier, later = found.trust[::SIDE_SLOTS] > 0
        everywhere = np.ones(case.window.shape, bool)
        return Inputs([*arrays, sar, changes, season], earlier, later, with_sar, everywhere)

    def network(self) -> nn.Module:
        return _Physical(self.spec)

    def loss(self, net: nn.Module, batch: Batch) -> torch.Tensor:
        assert isinstance(net, _Physical)
        *inputs, truth, known = batch
        restored, spread = net.standardised(*inputs)
        error = (restored - (truth - net.mean) / net.deviation) * net.weights
        squared = error.square().mean(1, keepdim=True)
        # The estimate of the error is fitted beside the picture, and hardly bears on it.
        estimate = (squared.detach() + 1e-4).sqrt() * (spread / -2).exp() + spread / 2
        losses = (squared + _SMALL**2).sqrt() + 0.02 * estimate
        return (losses * known).sum() / known.sum().clamp(min=1)

    def predictor(self, net: nn.Module) -> nn.Module:
        return net

    def _own(self, case: Case) -> Array:
        own = np.zeros((len(self.spec.bands) + 1, *case.window.shape), np.float32)
        if not case.hidden.all() and (view := case.series.view(case.date, case.window)):
            trust = np.minimum(view.trust, feathered(~case.hidden))
            np.copyto(own[:-1], view.values, where=trust > 0)
            np.multiply(trust, np.float32(1 / 255), out=own[-1])
        return own

    def _radar(self, case: Case, dates: Array) -> tuple[Array, Array, Array]:
        """At half the resolution: the date's own, and the change since each reference."""
        planes, shape = len(self.spec.sar_bands) + 1, dates.shape[1:]
        sar, changes = np.zeros((planes, *shape), "f4"), np.zeros((SLOTS, planes, *shape), "f4")
        if not case.with_sar or not self.spec.sar_bands:
            return sar, changes, np.zeros(case.window.shape, bool)
        fine = case.series.sar(case.date, case.window)
        for source, target in zip(fine, sar[:-1], strict=True):
            cv2.resize(source, shape[::-1], target, interpolation=cv2.INTER_AREA)
        sar[:-1] = 6 * (scaled_sar(sar[:-1]) - 0.5)
        if _marked(sar).any():
            used = np.flatnonzero(np.bincount(dates.ravel()))
            now = case.series.sar_cells(case.date, case.window)
            cells = np.zeros((planes, len(used), *now.shape[1:]), np.float32)
            for place, date in enumerate(used.tolist()):
                change = now - case.series.sar_cells(date, case.window)
                cells[:-1, place] = (change / _CHANGE).clip(-3, 3)
            _marked(cells)
            rows, cols = np.ogrid[: shape[0], : shape[1]]
            starts = np.zeros(used[-1] + 1, np.int32)
            starts[used] = np.arange(len(used)) * now[0].size
            where = starts[dates] + (rows // 2 * now.shape[2] + cols // 2).astype(np.int32)
            for slot, plane in np.ndindex(SLOTS, planes):
                # Doubling and this blur make a bilinear interpolation.
                cv2.GaussianBlur(cells[plane].take(where[slot]), (3, 3), 0, changes[slot, plane])
        return sar, changes, np.isfinite(fine.sum(axis=0))


class _Physical(nn.Module):
    """The network, between physical values."""

    mean: torch.Tensor
    deviation: torch.Tensor
    weights: torch.Tensor

    def __init__(self, spec: Spec) -> None:
        super().__init__()
        self.net = Fusion(len(spec.bands), len(spec.sar_bands), filters=spec.filters)
        deviation = spec.columns("deviation")
        # Bands of one unit count by their errors in that unit, as they do in an RMSE.
        units = np.array([spec.ranges[band]["units"] for band in spec.bands])
        shared = np.array([np.sqrt(np.mean(deviation[units == unit] ** 2)) for unit in units])
        self._scale = float(np.median(shared)) * spec.error
        weights = np.maximum(deviation / shared[:, None, None], 0.3)
        figures = {"mean": spec.columns("mean"), "deviation": deviation, "weights": weights}
        for name, values in figures.items():
            self.register_buffer(name, torch.from_numpy(values), persistent=False)

    def standardised(self, *inputs: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        own, references, trust, *others = inputs
        gain, shift = 1 / self.deviation, -self.mean / self.deviation
        own = torch.cat([torch.addcmul(shift, own[:, :-1], gain), own[:, -1:]], 1)
        return self.net(own, torch.addcmul(shift, references, gain), trust / 255, *others)

    def forward(self, *inputs: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        restored, spread = self.standardised(*inputs)
        error = (spread[:, 0] / 2).exp() * self._scale
        return torch.addcmul(self.mean, restored, self.deviation), error


def _marked(planes: Array) -> Array:
    """Set the last plane to 1 where the others are all known, and everything to 0 elsewhere."""
    planes[-1] = known = np.isfinite(planes[:-1].sum(axis=0))
    if not known.all():
        planes[:, ~known] = 0
    return known
