"""Classifying the centre pixel of a patch, as a task for the training loop."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from swath.nets import metrics
from swath.nets.training import Batch

_BATCH = 128
_JITTER = 0.6  # standard deviations at most, added to each channel of a patch as a whole
_FEWEST_STEPS = 16  # an epoch goes through a small set several times


@dataclass(frozen=True, slots=True)
class PatchTask:
    patches: torch.Tensor  # (n, channels, size, size)
    targets: torch.Tensor  # class indices
    held_out: torch.Tensor  # True for validation
    classes: int

    @property
    def steps(self) -> int:
        return max(int((~self.held_out).sum()) // _BATCH, _FEWEST_STEPS)

    def batches(self) -> Iterator[Batch]:
        rows = torch.nonzero(~self.held_out)[:, 0]
        # Rare classes are drawn a little more often. Full balance would inflate their areas.
        odds = torch.bincount(self.targets[rows]).double()[self.targets[rows]] ** -0.25
        for picks in torch.multinomial(odds, self.steps * _BATCH, replacement=True).split(_BATCH):
            turns, flip = divmod(int(torch.randint(8, ())), 2)
            patches = self.patches[rows[picks]].rot90(turns, (2, 3))
            # Haze and timing differ from field to field, so no one date may decide the class.
            # Some patches stay nearly clean, which keeps the small differences between crops.
            strength = _JITTER * torch.rand(len(picks), 1, 1, 1)
            patches = patches + strength * torch.randn(*patches.shape[:2], 1, 1)
            yield (patches.flip(3) if flip else patches), self.targets[rows[picks]]

    def loss(self, net: nn.Module, batch: Batch) -> torch.Tensor:
        patches, targets = batch
        return nn.functional.cross_entropy(net(patches).flatten(1), targets, label_smoothing=0.02)

    def validate(self, net: nn.Module, device: torch.device) -> float | None:
        return metrics.scores(self.confusion(net, device)).macro_f1 if self.held_out.any() else None

    @torch.inference_mode()
    def confusion(self, net: nn.Module, device: torch.device) -> NDArray[Any]:
        """Of the validation patches."""
        matrix = np.zeros((self.classes, self.classes), np.int64)
        for rows in torch.nonzero(self.held_out)[:, 0].split(1024):
            predicted = net(self.patches[rows].to(device)).flatten(1).argmax(1).cpu()
            matrix += metrics.confusion(self.targets[rows].numpy(), predicted.numpy(), self.classes)
        return matrix
