"""The other way of sampling: a few thousand random points stand for a whole cloud.

Each draw is put in the unit sphere, and has only its coordinates and colours. In prediction,
draws go on until every point has been in several, and the majority decides.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from typing import Any

import numpy as np
import torch

from swath.nets import device, engine, memory
from swath.nets.ptv3 import PointTransformer
from swath.stages.points import traits, variation
from swath.stages.points.blocks import Keep
from swath.stages.points.reading import UNLABELLED, Box, Points, Reader, Source
from swath.stages.points.samples import Sample, Samples, batched
from swath.store.grids import Array

DRAWN = 4096
_VOTES = 3
_VOXEL = 0.02  # of the sphere's radius
_HELD = 1 << 21  # points of a cloud that are in memory at a time
_POOL = 1 << 17  # points of a cloud that training draws from
_TOGETHER = 4  # draws in one pass of the network


def sample(xyz: Array, own: Array, labels: Array) -> Sample:
    xyz = xyz / (np.linalg.norm(xyz, axis=0).max() or 1)
    colours = own[:, traits.COLUMNS["colour"]][:, 1:] / traits.ONE
    return np.hstack([xyz.T, colours]).astype(np.float32), xyz, _VOXEL, labels


class Scenes(Samples):
    """Every cloud is drawn from equally often."""

    @cached_property
    def _pool(self) -> Any:
        return lru_cache(64)(self._read)

    def _read(self, cloud: int) -> Points:
        (source, *_), census = self.surveys[cloud], self.census
        step = int(census.counts[census.clouds == cloud].sum()) // _POOL + 1
        points = Points.join(it for _, it in self.reader.within(source, Box.everywhere(), step))
        return Points(
            points.xyz, points.traits, np.where(census.teaches(points), points.labels, UNLABELLED)
        )

    def draw(self, rng: np.random.Generator) -> Sample:
        pool = self._pool(int(rng.choice(np.unique(self.census.clouds[self.census.taught]))))
        points = pool.take(rng.choice(len(pool), min(DRAWN, len(pool)), replace=False))
        xyz = _centred(points)
        return sample(
            variation.turned(xyz, rng) if self.augment else xyz, points.traits, points.labels
        )


@dataclass(eq=False)
class Voting:
    net: PointTransformer

    def label(
        self,
        sources: Sequence[Source],
        keep: Keep,
        boxes: Sequence[Box] = (),
        part: tuple[int, int] = (0, 1),
    ) -> None:
        """As `Blocks.label`. The logits are those of the votes' shares."""
        source, reader = sources[0], Reader(0)
        shares = source.cloud.item.properties["pc:count"] // _HELD + 1
        for share in range(part[0], shares, part[1]):
            parts = reader.within(source, Box.everywhere(), shares, share)
            places, points = zip(*parts, strict=True)
            joined = Points.join(points)
            wanted = joined.labels >= 0
            if boxes:
                wanted &= np.any([box.holds(joined.xyz) for box in boxes], axis=0)
            if len(rows := np.flatnonzero(wanted)):
                keep(
                    np.concatenate(places)[rows], joined.take(rows), self._vote(joined)[rows].log()
                )

    def _vote(self, points: Points) -> torch.Tensor:
        where, rng = device.pick(), np.random.default_rng(0)
        self.net.to(where).eval()
        votes = torch.zeros(len(points), self.net.head.out_features)

        def compute(draws: Sequence[Array]) -> tuple[Array, torch.Tensor]:
            drawn = (points.take(rows) for rows in draws)
            inputs, voxels, _ = batched(
                [sample(_centred(it), it.traits, it.labels) for it in drawn]
            )
            with device.mixed(where):
                logits = self.net(device.send(inputs, where), device.send(voxels, where))
            return np.concatenate(draws), logits.softmax(1).cpu()

        def count(results: Sequence[tuple[Array, torch.Tensor]]) -> None:
            # Together the chances weigh less than one vote, and so only settle ties.
            for rows, chances in results:
                votes[rows] += (chances == chances.amax(1, keepdim=True)) + chances / (_VOTES + 1)

        for _ in range(_VOTES):
            draws = np.array_split(rng.permutation(len(points)), -(-len(points) // DRAWN))
            groups = (draws[at : at + _TOGETHER] for at in range(0, len(draws), _TOGETHER))
            engine.each(partial(memory.in_batches, self.net, "draws", work=compute), groups, count)
        return votes


def _centred(points: Points) -> Array:
    return (points.xyz - points.xyz.mean(axis=1, keepdims=True)).astype(np.float32)
