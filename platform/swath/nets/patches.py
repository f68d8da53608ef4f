"""Classifying the centre pixel of a patch, as a task for the training loop."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import nn

from swath.nets import metrics
from swath.nets.training import Batch, Task

_BATCH = 128
_JITTER = 0.6  # standard deviations at most, added to each date and band of a patch as a whole
_FEWEST_STEPS = 16  # an epoch goes through a small set several times


@dataclass(frozen=True, slots=True)
class PatchTask(Task):
    # Patches (n, date, band, size, size). Where they have their own days, those follow each.
    inputs: Sequence[torch.Tensor]
    targets: torch.Tensor  # class indices
    held_out: torch.Tensor  # True for validation
    balance: float = 0  # from drawing classes in proportion, to drawing them equally at 1
    augment: bool = True

    @property
    def steps(self) -> int:
        return max(int((~self.held_out).sum()) // _BATCH, _FEWEST_STEPS)

    def batches(self) -> Iterator[Batch]:
        rows = torch.nonzero(~self.held_out)[:, 0]
        odds = torch.bincount(self.targets[rows]).double()[self.targets[rows]] ** -self.balance
        for picks in torch.multinomial(odds, self.steps * _BATCH, replacement=True).split(_BATCH):
            inputs = [part[rows[picks]] for part in self.inputs]
            yield *(_varied(inputs) if self.augment else inputs), self.targets[rows[picks]]

    def loss(self, net: nn.Module, batch: Batch) -> torch.Tensor:
        *inputs, targets = batch
        logits = net(*inputs).flatten(1)
        return nn.functional.cross_entropy(logits, targets, label_smoothing=0.02 * self.augment)

    def validate(self, net: nn.Module, device: torch.device) -> float | None:
        if not self.held_out.any():
            return None
        logits = self.logits(net, device)
        pairs = self.targets[self.held_out].numpy(), logits.argmax(1).numpy()
        return metrics.scores(metrics.confusion(*pairs, logits.shape[1])).macro_f1

    @torch.inference_mode()
    def logits(self, net: nn.Module, device: torch.device) -> torch.Tensor:
        """Of the validation patches."""
        batches = torch.nonzero(self.held_out)[:, 0].split(2 * _BATCH)
        found = (net(*(part[rows].to(device) for part in self.inputs)) for rows in batches)
        return torch.cat([logits.flatten(1).cpu() for logits in found])


def _varied(inputs: list[torch.Tensor]) -> list[torch.Tensor]:
    turns, flip = divmod(int(torch.randint(8, ())), 2)
    # Haze and timing differ from field to field, so no one date may decide the class.
    # Some patches stay nearly clean, which keeps the small differences between crops.
    strength = _JITTER * torch.rand(_BATCH, 1, 1, 1, 1)
    for number in range(0, len(inputs), 2):
        patches = inputs[number].rot90(turns, (3, 4))
        patches = patches + strength * torch.randn(*patches.shape[:3], 1, 1)
        inputs[number] = patches.flip(4) if flip else patches
    return _in_another_year(inputs) if inputs[1:] else inputs


def _in_another_year(inputs: list[torch.Tensor]) -> list[torch.Tensor]:
    """With other clouds, some of them unmasked, an early or late crop, and perhaps cut short."""

    def chance(share: float | torch.Tensor, count: int = 1) -> torch.Tensor:
        return torch.rand(_BATCH, count) < share

    first, last = inputs[1].aminmax(dim=1, keepdim=True)
    end = torch.where(chance(0.2), last - 0.7 * torch.rand(_BATCH, 1) * (last - first), torch.inf)
    shift = 6 * torch.randn(_BATCH, 1)
    for number in range(0, len(inputs), 2):
        patches, days = inputs[number : number + 2]
        count = days.shape[1]
        lost = chance(0.5 * torch.rand(_BATCH, 1), count) | (days > end)
        if inputs[2:]:  # either sensor may be missing
            lost |= chance(0.15 if number else 0.05)
        offsets = torch.randn(_BATCH, 1, patches.shape[2]) * 0.1
        if not number:
            offsets = offsets + 3 * chance(0.03, count)[..., None] * torch.randn(_BATCH, count, 1)
        offsets = torch.where(lost[..., None], torch.nan, offsets)
        inputs[number : number + 2] = patches.add_(offsets[..., None, None]), days + shift
    return inputs
