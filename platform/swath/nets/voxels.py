"""Occupied voxels in z-order: their neighbours, their patches, and the coarser grids above them."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache

import torch

BITS = 18  # of each coordinate in a code. The number of its block stands above them.
_Z = sum(1 << 3 * bit for bit in range(BITS))


def z_order(grid: torch.Tensor, block: int = 0) -> torch.Tensor:
    """The codes of (n, 3) whole coordinates from 0, whose bits take turns: x, y, z."""
    spread = _spread(grid.device).take(grid.T.long())
    return spread[0] << 2 | spread[1] << 1 | spread[2] | first_code(block)


def first_code(block: int) -> int:
    return block << 3 * BITS


def transposed(codes: torch.Tensor) -> torch.Tensor:
    """The codes that the same voxels have with x and y exchanged."""
    return codes & ~(6 * _Z) | (codes & 4 * _Z) >> 1 | (codes & 2 * _Z) << 1


@cache
def _spread(device: torch.device) -> torch.Tensor:
    values = torch.arange(1 << BITS, device=device)
    return torch.stack([(values >> bit & 1) << 3 * bit for bit in range(BITS)]).sum(0)


@dataclass(frozen=True, slots=True)
class Patches:
    """Voxels along a curve, in groups of one size that never span two blocks.

    A block's last patch is filled up from the one before it, or else from its own start.
    """

    rows: torch.Tensor  # (patches, size)
    places: torch.Tensor  # where in them each voxel first stands

    @classmethod
    def along(cls, order: torch.Tensor, counts: list[int], size: int) -> Patches:
        rows, places, filled = [], torch.empty_like(order), 0
        for own in order.split(counts):
            count = len(own)
            more = torch.arange(count, count + -count % size, device=order.device)
            rows += [own, own[more - size if count > size else more % count]]
            places[own] = torch.arange(filled, filled + count, device=order.device)
            filled += count + len(more)
        return cls(torch.cat(rows).view(-1, size), places)


@dataclass(frozen=True, slots=True)
class Level:
    """The voxels of one grid. Where a table has no voxel to name, it holds their count."""

    codes: torch.Tensor  # ascending
    counts: list[int]  # of each block
    neighbours: torch.Tensor  # (n, 27), as a 3 x 3 x 3 kernel lies in memory
    parents: torch.Tensor  # each one's row in the next coarser level
    coarser: Level | None

    @classmethod
    def of(cls, codes: torch.Tensor, bits: int = BITS) -> Level:
        """From distinct, ascending codes. Neighbours are found among those of the parent."""
        counts = torch.unique_consecutive(codes >> 3 * bits, return_counts=True)[1].tolist()
        if max(counts) == 1:
            rows = torch.arange(len(codes), device=codes.device)
            alone = rows.new_full((len(codes), 27), len(codes), dtype=torch.int32)
            alone[:, 13] = rows
            return cls(codes, counts, alone, rows, None)
        above, parents = torch.unique_consecutive(codes >> 3, return_inverse=True)
        coarser = cls.of(above, bits - 1)
        return cls(codes, counts, _around(codes, parents, coarser, 3), parents, coarser)

    def within(self, kernel: int) -> torch.Tensor:
        """Neighbours for a kernel of 3 or 5."""
        if kernel == 3:
            return self.neighbours
        if self.coarser:
            return _around(self.codes, self.parents, self.coarser, kernel)
        table = self.neighbours.view(-1, 3, 3, 3)
        return torch.nn.functional.pad(table, [1] * 6, value=len(table)).flatten(1)

    def patches(self, size: int) -> list[Patches]:
        """Along the z-order, and along the transposed one."""
        plain = torch.arange(len(self.codes), device=self.codes.device)
        orders = plain, transposed(self.codes).argsort()
        return [Patches.along(order, self.counts, size) for order in orders]


def _around(
    codes: torch.Tensor, parents: torch.Tensor, coarser: Level, kernel: int
) -> torch.Tensor:
    count, octants = len(codes), codes & 7
    children = coarser.neighbours.new_full((len(coarser.codes) + 1, 8), count)
    children[parents, octants] = torch.arange(count, dtype=torch.int32, device=codes.device)
    cousins = children.index_select(0, coarser.neighbours.view(-1)).view(-1)
    wanted = _steps(kernel, codes.device).index_select(0, octants)
    wanted += (parents * 27 * 8).int()[:, None]
    return cousins.index_select(0, wanted.view(-1)).view(count, -1)


@cache
def _steps(kernel: int, device: torch.device) -> torch.Tensor:
    """By octant and tap: which child of which of the parent's neighbours the tap falls on."""
    corners, taps = (torch.cartesian_prod(*[torch.arange(side)] * 3) for side in (2, kernel))
    place = corners[:, None] + taps - kernel // 2 + 2
    steps = (place // 2) @ torch.tensor([9, 3, 1]) * 8 + (place % 2) @ torch.tensor([4, 2, 1])
    return steps.to(device, torch.int32)
