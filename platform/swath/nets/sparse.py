"""Submanifold sparse convolution and grid pooling, from gathers and matrix products."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import torch
from torch import nn

# Values gathered at a time: what a CPU's cache holds, or what keeps a GPU busy.
_PIECE = {"cpu": 1 << 20}
_LARGE_PIECE = 1 << 28
_NARROW = 1000  # values around a voxel
_FEWEST_ROWS = 512  # or reading the weights would take longer than using them


class Convolution(nn.Module):
    """Gives what `conv3d` would give at the occupied voxels, if all others were zero."""

    def __init__(self, inputs: int, outputs: int, kernel: int) -> None:
        super().__init__()
        # About a third of the taps meet a voxel.
        scale = (inputs * kernel**3 / 3) ** -0.5
        self.weight = nn.Parameter(torch.randn(kernel**3, inputs, outputs) * scale)
        self.bias = nn.Parameter(torch.zeros(outputs))

    def forward(self, features: torch.Tensor, neighbours: torch.Tensor) -> torch.Tensor:
        kind = features.device.type
        if torch.is_autocast_enabled(kind):
            features = features.to(torch.get_autocast_dtype(kind))
        found = _Convolve.apply(features, self.weight.to(features.dtype), neighbours)
        return found + self.bias.to(found.dtype)


class _Convolve(torch.autograd.Function):
    """Being neighbours is mutual, so the gradients need one more gather and no scatter."""

    @staticmethod
    def forward(
        context: Any, features: torch.Tensor, weight: torch.Tensor, neighbours: torch.Tensor
    ) -> torch.Tensor:
        context.save_for_backward(features, weight, neighbours)
        if _is_wasteful(features, neighbours):
            return _by_tap(features, weight, neighbours)
        found, flat = features.new_empty(len(features), weight.shape[2]), weight.flatten(0, 1)
        for rows, gathered in _gathered(features, neighbours):
            torch.mm(gathered, flat, out=found[rows])
        return found

    @staticmethod
    def backward(context: Any, *gradients: torch.Tensor) -> Any:
        features, weight, neighbours = context.saved_tensors
        taps, inputs, _ = weight.shape
        mirrored = weight.flip(0).transpose(1, 2).flatten(0, 1)
        of_features = torch.empty_like(features)
        wide = torch.promote_types(weight.dtype, torch.float32)
        of_weight = mirrored.new_zeros(inputs, len(mirrored), dtype=wide)
        for rows, gathered in _gathered(gradients[0], neighbours):
            torch.mm(gathered, mirrored, out=of_features[rows])
            of_weight += features[rows].T @ gathered
        return of_features, of_weight.view(inputs, taps, -1).transpose(0, 1).flip(0), None


def _is_wasteful(features: torch.Tensor, neighbours: torch.Tensor) -> bool:
    """Whether multiplying the empty taps takes longer than sorting them out."""
    slow = features.is_cpu and features.dtype != torch.bfloat16
    return slow and neighbours.shape[1] * features.shape[1] > _NARROW


def _by_tap(features: torch.Tensor, weight: torch.Tensor, neighbours: torch.Tensor) -> torch.Tensor:
    found = features.new_zeros(len(features), weight.shape[2])
    for matrix, others in zip(weight, neighbours.T.contiguous(), strict=True):
        rows = (others < len(features)).nonzero()[:, 0]
        product = features.index_select(0, others[rows]) @ matrix
        found.scatter_add_(0, rows[:, None].expand_as(product), product)
    return found


def _gathered(
    features: torch.Tensor, neighbours: torch.Tensor
) -> Iterator[tuple[slice, torch.Tensor]]:
    padded = nn.functional.pad(features, (0, 0, 0, 1))
    width = neighbours.shape[1] * features.shape[1]
    step = max(_PIECE.get(features.device.type, _LARGE_PIECE) // width, _FEWEST_ROWS)
    for start in range(0, len(features), step):
        rows = slice(start, start + step)
        yield rows, padded.index_select(0, neighbours[rows].view(-1)).view(-1, width)


def pooled(features: torch.Tensor, groups: torch.Tensor, count: int, how: str) -> torch.Tensor:
    """The `amax` or the `mean` of each group's rows."""
    empty = features.new_zeros(count, features.shape[1])
    index = groups[:, None].expand_as(features)
    return empty.scatter_reduce(0, index, features, how, include_self=False)


def taken(features: torch.Tensor, rows: torch.Tensor) -> torch.Tensor:
    """`features[rows]`. On a CPU, the gradient of this spelling is several times as fast."""
    return features.gather(0, rows[:, None].expand(-1, features.shape[1]))
