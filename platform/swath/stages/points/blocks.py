"""Classing every point of a cloud, block by block.

Blocks lie on a lattice counted from the origin of the map, and each is read with a margin from
whichever files reach into it. So the edges of files leave no trace in the result.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import torch

from swath.nets import device, engine, memory, sparse, voxels
from swath.nets.ptv3 import PointTransformer
from swath.stages.points.reading import MM, Box, Points, Reader, Source
from swath.stages.points.relief import Relief
from swath.stages.points.spec import GROUND_MARGIN, MARGIN, Spec, codes
from swath.store.grids import Array

_TOGETHER = 60_000, 1_000_000  # the least and most points that may share a pass of the network
_POINT_BYTES = 4000  # of activations, about
_MOST_BLOCKS = 64
_KEPT = 2_000_000  # voxels of the blocks that files share

# Is given places in the store, those points, and their logits. Several threads may call it.
Keep = Callable[[Array, Points, torch.Tensor], None]
_Key = tuple[Box, tuple[Source, ...]]


@dataclass(frozen=True, slots=True)
class _Frame:
    origin: Array
    relief: Relief

    def inputs(self, points: Points, spec: Spec) -> tuple[torch.Tensor, torch.Tensor]:
        xyz = (points.xyz - self.origin).astype(np.float32)
        described = self.relief.describe(xyz, points.traits, spec.voxel_mm)
        return torch.from_numpy(described), codes(xyz, spec.voxel_mm, 0)


@dataclass(frozen=True, slots=True)
class _Encoded:
    frame: _Frame
    codes: torch.Tensor
    features: torch.Tensor


@dataclass(eq=False)
class Blocks:
    """It remembers blocks that several clouds reach into, so small tiles cost little more."""

    net: PointTransformer
    spec: Spec
    reader: Reader = field(default_factory=Reader)
    shared: dict[_Key, _Encoded] = field(default_factory=dict)
    lock: threading.Lock = field(default_factory=threading.Lock)

    def label(
        self,
        sources: Sequence[Source],
        keep: Keep,
        boxes: Sequence[Box] = (),
        part: tuple[int, int] = (0, 1),
    ) -> None:
        """The first source's labelled points, in the `boxes` or anywhere. The rest are context.

        `part` is the number of one of so many, which together cover the cloud.
        """
        where, margin = device.pick(), GROUND_MARGIN * self.spec.cell
        self.net.to(where).eval()
        ordered = sorted(sources, key=lambda source: source.cloud.item.id)

        def compute(batch: Sequence[Box]) -> None:
            keys = [(it, tuple(s for s in ordered if s.touching(it.pad(margin)))) for it in batch]
            with device.mixed(where):
                encode = partial(self._encoded, where=where)
                parts = memory.in_batches(self.net, "blocks", keys, encode)
                for (box, _), block in (pair for part in parts for pair in part.items()):
                    for places, points in self.reader.within(sources[0], box, labelled=True):
                        inputs, own = block.frame.inputs(points, self.spec)
                        rows = torch.searchsorted(block.codes, device.send(own, where))
                        features = sparse.taken(block.features, rows)
                        logits = self.net.classify(device.send(inputs, where), features)
                        keep(places, points, logits.cpu())

        batches = [[box] for box in boxes] or _batches(sources[0], self.spec, where, *part)
        engine.each(compute, batches)

    def _encoded(self, keys: Sequence[_Key], where: torch.device) -> dict[_Key, _Encoded]:
        found = {key: block for key in keys if (block := self.shared.get(key))}
        if not (fresh := [key for key in keys if key not in found]):
            return found
        frames, inputs, own = zip(*(self._read(*key) for key in fresh), strict=True)
        numbered = [part | voxels.first_code(number) for number, part in enumerate(own)]
        sent = (device.send(torch.cat(parts), where) for parts in (inputs, numbered))
        level, features, _ = self.net.encode(*sent)
        plain = level.codes % voxels.first_code(1)
        blocks = map(_Encoded, frames, plain.split(level.counts), features.split(level.counts))
        found |= zip(fresh, blocks, strict=True)
        with self.lock:
            self.shared |= {key: found[key] for key in fresh if len(key[1]) > 1}
            while sum(len(block.codes) for block in self.shared.values()) > _KEPT:
                del self.shared[next(iter(self.shared))]
        return found

    def _read(
        self, box: Box, sources: Sequence[Source]
    ) -> tuple[_Frame, torch.Tensor, torch.Tensor]:
        voxel, cell = self.spec.voxel_mm, self.spec.cell
        points = self.reader.gather(sources, box.pad(GROUND_MARGIN * cell), voxel)
        origin = np.array([[box.west], [box.south], [np.median(points.xyz[2])]]) // voxel * voxel
        near = np.flatnonzero(box.pad(MARGIN * cell).holds(points.xyz))
        frame = _Frame(origin, Relief.of((points.xyz - origin).astype(np.float32), cell, near))
        return frame, *frame.inputs(points.take(near), self.spec)


def _batches(
    source: Source, spec: Spec, where: torch.device, part: int, parts: int
) -> Iterator[list[Box]]:
    """The blocks that have points, along a curve, so that each finds its tiles still at hand."""
    found = source.census(side := spec.block * MM)
    grid = torch.from_numpy(found[:, :3] - found[:, :3].min(axis=0)) % (1 << voxels.BITS)
    batch: list[Box] = []
    held, room = 0, memory.batch_size(where, *_TOGETHER, _POINT_BYTES)
    found = np.array_split(found[voxels.z_order(grid).argsort().numpy()], parts)[part]
    for column, row, _, count in found.tolist():
        if batch and (held + count > room or len(batch) == _MOST_BLOCKS):
            yield batch
            batch, held = [], 0
        batch.append(Box.cell(column, row, side))
        held += count
    yield from filter(None, [batch])
