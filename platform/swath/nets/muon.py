"""Muon (Jordan et al., 2024) for hidden matrices, and AdamW for the rest, as one optimiser.

torch's own Muon needs a second optimiser beside it, takes no convolution kernels, and works in
bfloat16 even where that has to be emulated.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import nn

from swath.nets.device import mixed

_MOMENTUM = 0.95
_QUINTIC, _ROUNDS = (3.4445, -4.7750, 2.0315), 5
_NARROWEST = 32  # rows and columns. Smaller matrices take the inputs, or give the classes.


class Muon(torch.optim.AdamW):
    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            for weight in filter(_is_hidden, group["params"]):
                state, gradient = self.state[weight], weight.grad
                if not state:  # AdamW loads no state that lacks a step
                    state |= {"step": torch.zeros(()), "mean": torch.zeros_like(weight)}
                ahead = gradient.lerp(state["mean"].lerp_(gradient, 1 - _MOMENTUM), _MOMENTUM)
                matrix = ahead.flatten(0, -2)
                # This gives a step the size that AdamW's have, so that both share a rate.
                rate = group["lr"] * 0.2 * max(matrix.shape) ** 0.5
                weight.mul_(1 - group["lr"] * group["weight_decay"])
                weight.sub_(orthogonalised(matrix).reshape_as(weight), alpha=rate)
                weight.grad = None  # which AdamW passes over
        super().step()


def _is_hidden(weight: nn.Parameter) -> bool:
    return weight.grad is not None and weight.ndim > 1 and min(weight.shape[-2:]) >= _NARROWEST


def orthogonalised(matrix: torch.Tensor) -> torch.Tensor:
    """With every singular value moved near 1, by Newton and Schulz's iteration."""
    tall, (a, b, c) = matrix.shape[0] > matrix.shape[1], _QUINTIC
    x = (matrix.T if tall else matrix) / matrix.norm().clamp(min=1e-12)
    with mixed(matrix.device):
        for _ in range(_ROUNDS):
            gram = x @ x.T
            x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x.T if tall else x
