"""The one training loop."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import nn

from swath.nets.device import send

Batch = tuple[torch.Tensor, ...]


class Task(Protocol):
    """What a stage tells the loop."""

    @property
    def steps(self) -> int:
        """Batches in an epoch."""

    def batches(self) -> Iterable[Batch]:
        """One epoch, drawn with torch's own random numbers."""

    def loss(self, net: nn.Module, batch: Batch) -> torch.Tensor: ...

    def validate(self, net: nn.Module, device: torch.device) -> float | None:
        """A score where more is better, or None if nothing is held out."""


@dataclass(frozen=True, slots=True)
class Epoch:
    loss: float
    score: float | None


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Repeatable random numbers inside, and the caller's own again afterwards."""
    with torch.random.fork_rng(devices=range(torch.cuda.device_count())):
        torch.manual_seed(seed)
        yield


def fit(
    net: nn.Module,
    task: Task,
    *,
    epochs: int,
    device: torch.device,
    learning_rate: float = 3e-3,
    weight_decay: float = 0.05,
    on_step: Callable[[int], None] = lambda steps: None,
) -> list[Epoch]:
    """Train with AdamW on a one-cycle schedule, and leave the best epoch's weights in `net`.

    Only the second half competes: earlier, a high score on a small validation set is mostly luck.
    """
    net.to(device)
    optimiser = torch.optim.AdamW(
        net.parameters(), learning_rate, weight_decay=weight_decay, fused=device.type != "mps"
    )
    total = max(epochs * task.steps, 10)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, learning_rate, total_steps=total)
    history: list[Epoch] = []
    best, weights = -math.inf, None
    for epoch in range(epochs):
        net.train()
        summed = torch.zeros((), device=device)
        for batch in task.batches():
            loss = task.loss(net, tuple(send(tensor, device) for tensor in batch))
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            schedule.step()
            summed += loss.detach()
            on_step(1)
        net.eval()
        with torch.inference_mode():
            score = task.validate(net, device)
        history.append(Epoch(summed.item() / task.steps, score))
        if score is not None and epoch >= epochs // 2 and score >= best:
            best, weights = score, copy.deepcopy(net.state_dict())
    if weights is not None:
        net.load_state_dict(weights)
    return history
