"""The default method: references from both sides, the scene's own pixels and the change in SAR."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import ClassVar

import cv2
import numpy as np
import torch
from torch import nn

from swath.nets import engine
from swath.nets.fusion import CELL, FEW, PIECE, REACH, SIDE_SLOTS, SLOTS, Fusion, interpolation
from swath.nets.training import Batch, Recipe
from swath.stages.restore import screening
from swath.stages.restore.methods import Inputs
from swath.stages.restore.references import Case, References
from swath.stages.restore.series import feathered
from swath.stages.restore.spec import Spec, scaled_sar
from swath.store.grids import Array, Window

_RADII = (1, 4, 15)  # pairs of pixels, over which the scene's own clear ones are averaged
_SMALL = 0.25  # standard deviations: an error below this is squared, and one above it is not
_CHANGE = 3  # dB of change that make 1


@dataclass(frozen=True, slots=True)
class Fusing:
    spec: Spec
    recipe: ClassVar[Recipe] = Recipe(learning_rate=4e-3, weight_decay=0.5)
    halo: ClassVar[int] = REACH + 2 * _RADII[-1] + 2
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
        nearby = self._departures(case, found)
        arrays = [found.values, found.trust, found.gaps, nearby, sar, changes, season]
        earlier, later = found.trust[::SIDE_SLOTS] > 0
        return Inputs(arrays, earlier, later, with_sar, np.ones(case.window.shape, bool))

    def network(self) -> nn.Module:
        return _Physical(self.spec)

    def loss(self, net: nn.Module, batch: Batch) -> torch.Tensor:
        assert isinstance(net, _Physical)
        *inputs, truth, known = batch
        restored, spread = net.standardised(*inputs)
        error = (restored - (truth - net.mean) / net.deviation) * net.weights
        squared = error.square().mean(1, keepdim=True)
        # What cannot be foreseen, such as snow, counts for less than its errors would make it.
        picture = (squared + _SMALL**2).sqrt() * (spread.detach() / -4).exp()
        # The estimate of the error is fitted beside the picture, and hardly bears on it.
        estimate = (squared.detach() + 1e-4).sqrt() * (spread / -2).exp() + spread / 2
        return ((picture + 0.02 * estimate) * known).sum() / known.sum().clamp(min=1)

    def predictor(self, net: nn.Module) -> nn.Module:
        return net

    @staticmethod
    def set_credit(net: nn.Module, credit: float) -> None:
        assert isinstance(net, _Physical)
        net.net.credit.fill_(credit)

    def _departures(self, case: Case, found: References) -> Array:
        """How the scene's clear pixels depart from the interpolation, near and further off.

        For each radius, a mean by band that fades to 0 as they run out, and then that fading.
        """
        bands, half = len(self.spec.bands), (case.window.height // 2, case.window.width // 2)
        out = np.zeros((len(_RADII), bands + 1, *half), np.float32)
        if not case.hidden.all() and (view := case.series.view(case.date, case.window)):
            seen = feathered(~case.hidden & (view.trust > 0)) * np.float32(1 / 255)
            trust, gaps = (
                torch.from_numpy(x[None, :, ::2, ::2]) for x in (found.trust, found.gaps)
            )
            weights = interpolation(trust / 255, gaps)[0].numpy()
            weights[0] += 1 - weights.sum(axis=0)  # an empty slot holds the bands' means
            halved, share = [], _halved(seen)
            for band, values in enumerate(view.values):
                base = sum(_halved(found.values[s, band]) * weights[s] for s in range(SLOTS))
                halved.append(_halved(cv2.patchNaNs(values * seen, 0)) - share * base)
            halved.append(share)
            for radius, planes in zip(_RADII, out, strict=True):
                for source, target in zip(halved, planes, strict=True):
                    cv2.blur(source, (2 * radius + 1,) * 2, target)
                planes /= planes[-1] + FEW
                planes[:-1] /= self.spec.columns("deviation")
        return out.reshape(-1, *half)

    def _radar(self, case: Case, dates: Array) -> tuple[Array, Array, Array]:
        """At half the resolution: the date's own, and the change since each reference.

        Each has the polarisations, the same smoothed, and then 1 where there are any.
        """
        count, shape = len(self.spec.sar_bands), dates.shape[1:]
        sar = np.zeros((2 * count + 1, *shape), np.float32)
        changes = np.zeros((SLOTS, *sar.shape), np.float32)
        if not case.with_sar or not count:
            return sar, changes, np.zeros(case.window.shape, bool)
        fine = case.series.sar(case.date, case.window)
        sar[:count] = 6 * (scaled_sar(np.stack([_halved(plane) for plane in fine])) - 0.5)
        if _completed(sar, 1).any():
            used = np.flatnonzero(np.bincount(dates.ravel()))
            now = case.series.sar_cells(case.date, case.window)
            cells = np.zeros((len(sar), len(used), *now.shape[1:]), np.float32)
            for place, date in enumerate(used.tolist()):
                change = now - case.series.sar_cells(date, case.window)
                cells[:count, place] = (change / _CHANGE).clip(-3, 3)
                _completed(cells[:, place], 2)
            rows, cols = np.ogrid[: shape[0], : shape[1]]
            starts = np.zeros(used[-1] + 1, np.intp)
            starts[used] = np.arange(len(used)) * now[0].size
            where = starts[dates] + (rows // 2 * now.shape[2] + cols // 2)
            for slot, plane in np.ndindex(changes.shape[:2]):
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
        references, trust, gaps, *others = inputs
        references = (references - self.mean).mul_(1 / self.deviation)
        return self.net(references, trust / 255, gaps.float(), *others)

    def forward(self, *inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return engine.in_pieces(self, self._piece, inputs, halo=REACH, cached=PIECE)

    def _piece(self, *inputs: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        restored, spread = self.standardised(*inputs)
        error = (spread[:, 0] / 2).exp() * self._scale
        return restored.mul_(self.deviation).add_(self.mean), error


def _halved(plane: Array) -> Array:
    return cv2.resize(plane, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)


def _completed(planes: Array, radius: int) -> Array:
    """Given the polarisations, fill in the other planes. Gives where there is SAR."""
    count = len(planes) // 2
    planes[-1] = known = np.isfinite(planes[:count].sum(axis=0))
    if not known.all():
        planes[:, ~known] = 0
    for source, target in zip(planes[:count], planes[count:-1], strict=True):
        cv2.blur(source, (2 * radius + 1,) * 2, target)
    return known
