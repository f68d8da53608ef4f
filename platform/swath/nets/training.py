"""The one training loop."""

from __future__ import annotations

import copy
import math
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import astuple, dataclass
from functools import partial
from itertools import pairwise
from typing import ClassVar, Protocol

import numpy as np
import torch
from torch import nn
from torch.optim.lr_scheduler import LambdaLR, LRScheduler, OneCycleLR

from swath.nets import checkpoints, memory
from swath.nets.device import send
from swath.nets.muon import Muon

Batch = tuple[torch.Tensor, ...]


class Task(Protocol):
    """What a stage tells the loop."""

    fewest: ClassVar[int] = 2  # samples in a pass. Batch normalisation needs two.

    @property
    def steps(self) -> int:
        """Batches in an epoch."""

    def batches(self) -> Iterable[Batch]:
        """One epoch, drawn with torch's own random numbers."""

    def loss(self, net: nn.Module, batch: Batch) -> torch.Tensor: ...

    def validate(self, net: nn.Module, device: torch.device) -> float | None:
        """A score where more is better, or None if nothing is held out."""

    def size(self, batch: Batch) -> int:
        """Its samples."""
        return len(batch[0])

    def part(self, batch: Batch, start: int, stop: int) -> Batch:
        """Some samples of a batch that a GPU has no room for. The last tensor has the targets."""
        return tuple(tensor[start:stop] for tensor in batch)


@dataclass(frozen=True, slots=True)
class Epoch:
    loss: float
    score: float | None


@dataclass(frozen=True, slots=True)
class Recipe:
    """The settings of AdamW or SGD. The rate follows one cycle, unless it is `adversarial`."""

    learning_rate: float = 3e-3
    weight_decay: float = 0.05
    adversarial: bool = False  # little momentum, and a rate that falls only in the second half
    sgd: bool = False
    muon: bool = False
    clip: float | None = None  # the longest gradient
    warm_up: float = 0.3  # of the cycle

    def start(self, net: nn.Module, steps: int, device: torch.device) -> LRScheduler:
        kind: Callable[..., torch.optim.Optimizer] = (
            partial(torch.optim.SGD, momentum=0.9)
            if self.sgd
            else partial(
                Muon if self.muon else torch.optim.AdamW,
                betas=(0.5 if self.adversarial else 0.9, 0.999),
            )
        )
        fused = device.type != "mps"
        optimiser = kind(
            net.parameters(), self.learning_rate, weight_decay=self.weight_decay, fused=fused
        )
        if self.adversarial:
            return LambdaLR(optimiser, lambda step: min(1, 2 - 2 * step / steps))
        return OneCycleLR(
            optimiser, self.learning_rate, total_steps=max(steps, 10), pct_start=self.warm_up
        )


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
    recipe: Recipe = Recipe(),
    on_step: Callable[[int], None] = lambda steps: None,
    best: bool = True,
    checkpoint: checkpoints.Slot | None = None,
    rng: np.random.Generator | None = None,
) -> list[Epoch]:
    """Train, and leave the `best` epoch's weights in `net`, or else the last one's.

    Only the second half competes: earlier, a high score on a small validation set is mostly luck.
    The `checkpoint` is written after an epoch, as often as takes a twentieth of the time, and a run
    that finds one goes on from it. It includes `rng`, for a task that draws from one.
    """
    net.to(device)
    schedule = recipe.start(net, epochs * task.steps, device)
    optimiser = schedule.optimizer
    history: list[Epoch] = []
    record, weights = -math.inf, checkpoints.Tensors()
    if checkpoint and (saved := checkpoints.restore(checkpoint, net, schedule)):
        weights, (record, rows, drawn) = saved
        if rng:
            rng.bit_generator.state = drawn
        history = [Epoch(*row) for row in rows]
        on_step(len(history) * task.steps)
    due = 0.0
    for epoch in range(len(history), epochs):
        net.train()
        summed = torch.zeros((), device=device)
        for batch in task.batches():
            work = partial(_gradients, net, task, batch, device)
            loss = memory.fitted(net, "samples", task.size(batch), work, task.fewest)
            if recipe.clip:
                nn.utils.clip_grad_norm_(net.parameters(), recipe.clip, foreach=True)
            optimiser.step()
            schedule.step()
            summed += loss
            on_step(1)
        net.eval()
        with torch.inference_mode():
            score = task.validate(net, device)
        history.append(Epoch(summed.item() / task.steps, score))
        if best and score is not None and epoch >= epochs // 2 and score >= record:
            record, weights = score, copy.deepcopy(net.state_dict())
        if checkpoint and ((began := time.monotonic()) >= due or epoch == epochs - 1):
            notes = [record, list(map(astuple, history)), rng and rng.bit_generator.state]
            checkpoints.save(checkpoint, net, schedule, weights, notes)
            due = began + 20 * (time.monotonic() - began)
    if weights:
        net.load_state_dict(weights)
    return history


def _gradients(
    net: nn.Module, task: Task, batch: Batch, device: torch.device, room: int
) -> torch.Tensor:
    """Those of the whole batch, summed over parts of about `room` samples. Gives the loss."""
    net.zero_grad()
    count = task.size(batch)
    passes = max(min(-(-count // room), count // task.fewest), 1)
    total = torch.zeros((), device=device)
    for start, stop in pairwise(count * number // passes for number in range(passes + 1)):
        part = task.part(batch, start, stop) if passes > 1 else batch
        if share := len(part[-1]) / len(batch[-1]):
            loss = share * task.loss(net, tuple(send(tensor, device) for tensor in part))
            loss.backward()
            total += loss.detach()
    return total
