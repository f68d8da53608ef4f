"""Training batches, drawn lazily from the store."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import ClassVar

import numpy as np
import torch
from torch import nn

from swath.nets import device
from swath.nets.training import Batch, Task
from swath.nets.voxels import first_code
from swath.stages.points import variation
from swath.stages.points.census import SIDE, Census
from swath.stages.points.landscaping import Roles
from swath.stages.points.reading import ABSENT, UNLABELLED, Box, Points, Reader, Source
from swath.stages.points.relief import Relief
from swath.stages.points.spec import Spec, codes
from swath.store import threads
from swath.store.grids import Array

_SAMPLE, _GROUND_MARGIN = 72, 24  # cells: a sample's side, and around it for the relief
_BATCH = 22_000  # points, after which a batch takes no further sample
_FEWEST_SAMPLES, _MOST_SAMPLES = 2, 32
_MOST_POINTS = 16_000  # of a sample
_SCORED = 8192  # points of a batch that the loss is taken on
_RARITY = 0.3  # a class is sought as often as its points to this power
_MOST_EXCESS = 8  # that is undone. A very rare class would else never be chosen.
_SPARSEST = 1.0  # points per cell, down to which a sample may be thinned
_STEPS, _PER_STEP = (12, 200), 12_000  # an epoch has a step for so many labelled points

Sample = tuple[Array, Array, float, Array]  # inputs, coordinates, their voxel, labels


def batched(samples: Sequence[Sample]) -> tuple[torch.Tensor, torch.Tensor, Array]:
    """Inputs, voxel codes and labels."""
    voxels = torch.cat([codes(xyz, voxel, n) for n, (_, xyz, voxel, _) in enumerate(samples)])
    inputs, labels = (np.concatenate([it[part] for it in samples]) for part in (0, 3))
    return torch.from_numpy(inputs), voxels, labels


@dataclass(eq=False)
class Samples(Task):
    """Squares of the survey, placed more often where rare classes are."""

    spec: Spec
    surveys: Sequence[Sequence[Source]]  # each cloud, and then its neighbours
    census: Census
    criterion: Callable[[torch.Tensor, torch.Tensor], torch.Tensor]
    roles: Roles
    augment: bool
    reader: Reader = field(default_factory=Reader)
    fewest: ClassVar[int] = 1

    @property
    def steps(self) -> int:
        return int(np.clip(self.census.counts[self.census.taught].sum() // _PER_STEP, *_STEPS))

    def batches(self) -> Iterator[Batch]:
        for seeds in torch.randint(1 << 62, (self.steps,)).split(2 * threads.CORES):
            yield from threads.each(self._batch, seeds.tolist())

    def loss(self, net: nn.Module, batch: Batch) -> torch.Tensor:
        inputs, voxels, scored, targets = batch
        with device.mixed(inputs.device):
            return self.criterion(net(inputs, voxels, scored), targets)

    def size(self, batch: Batch) -> int:
        return int(batch[1][-1]) // first_code(1) + 1

    def part(self, batch: Batch, start: int, stop: int) -> Batch:
        inputs, voxels, scored, targets = batch
        first, last = (int((voxels < first_code(number)).sum()) for number in (start, stop))
        own = (scored >= first) & (scored < last)
        renumbered = voxels[first:last] - first_code(start)
        return inputs[first:last], renumbered, scored[own] - first, targets[own]

    def validate(self, net: nn.Module, device: torch.device) -> None:
        """Only the finished model is scored."""

    def excess(self) -> torch.Tensor:
        """For each class, the logarithm of how many times too often the batches show it."""
        counts = self.census.counts[self.census.taught].sum(axis=0)
        drawn = threads.each(lambda seed: self._batch(seed)[3], range(2 * self.steps))
        shown = torch.cat(drawn).bincount(minlength=len(counts)) + 1
        ratios = shown / shown.sum() / torch.from_numpy(counts / counts.sum()).float()
        return ratios.clamp(1 / _MOST_EXCESS, _MOST_EXCESS).log()

    def _batch(self, seed: int) -> Batch:
        rng, found = np.random.default_rng(seed), list[Sample]()
        while len(found) < _FEWEST_SAMPLES or (
            len(found) < _MOST_SAMPLES and sum(len(it[0]) for it in found) < _BATCH
        ):
            if (sample := self.draw(rng)) and (sample[3] >= 0).any():
                found.append(sample)
        inputs, voxels, labels = batched(found)
        scored = np.sort(rng.choice(np.flatnonzero(labels >= 0), _SCORED))
        targets = labels[scored].astype(np.int64)
        return inputs, voxels, *map(torch.from_numpy, (scored, targets))

    @cached_property
    def _chances(self) -> Array:
        """Summed over the squares. The root keeps one dense survey from taking all turns."""
        counts = self.census.counts * self.census.taught[:, None]
        shares = np.sqrt(counts) / np.sqrt(counts).sum(axis=0)
        return (shares @ counts.sum(axis=0) ** _RARITY).cumsum()

    def draw(self, rng: np.random.Generator) -> Sample | None:
        spec, census = self.spec, self.census
        square = self._chances.searchsorted(rng.random() * self._chances[-1], "right")
        sources = self.surveys[census.clouds[square]]
        east, north = (census.squares[:, square] + rng.random(2)) * SIDE
        box = Box(east, north, east, north).pad(_SAMPLE * spec.cell / 2)
        if not len(points := self.reader.gather(sources, box, spec.voxel_mm)):
            return None
        per_cell = max(
            census.counts[square].sum() * (spec.cell / SIDE) ** 2, len(points) / _SAMPLE**2
        )
        share = min(1, _MOST_POINTS / len(points))
        if self.augment and rng.random() < 0.6:
            share = min(share, min(1, _SPARSEST / per_cell) ** rng.random())
        if not len(points := points.take(np.flatnonzero(rng.random(len(points)) < share))):
            return None
        wide, step = box.pad(_GROUND_MARGIN * spec.cell), max(round(per_cell), 1)
        around = self.reader.gather(sources, wide, spec.voxel_mm, step)
        taught = census.teaches(points)
        origin = np.array([[east], [north], [np.median(points.xyz[2])]])
        points = Points.join([points, around.take(np.flatnonzero(~box.holds(around.xyz)))])
        points = replace(points, xyz=(points.xyz - origin).astype(np.float32))
        if self.augment:
            variation.vary(points, spec.cell, self.roles, rng)
        if not len(inner := np.flatnonzero((present := points.labels != ABSENT)[: len(taught)])):
            return None
        relief = Relief.of(points.xyz[:, present], spec.cell, slice(len(inner)))
        points = points.take(inner)
        inputs = relief.describe(points.xyz, points.traits, spec.voxel_mm)
        return inputs, points.xyz, spec.voxel_mm, np.where(taught[inner], points.labels, UNLABELLED)
