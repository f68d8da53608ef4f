"""What the per-pixel classifiers have in common."""

from __future__ import annotations

import copy

import torch
from torch import nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

_TEMPERATURES = torch.logspace(-1.5, 2, 29, base=2)


class Classifier(nn.Module):
    """Maps images to logits (n, class, h - 2 halo, w - 2 halo)."""

    body: nn.Sequential  # of a convolution, a normalisation and an activation each
    head: nn.Conv2d
    temperature: torch.Tensor  # by which logits are divided to give a confidence
    exact = False  # whether it must not run in half precision

    def __init__(self, patch: int) -> None:
        super().__init__()
        self.halo, self.body = patch // 2, nn.Sequential()
        self.strip = 1 << 15  # pixels whose activations fit in a CPU's cache
        self.register_buffer("temperature", torch.ones(()))

    def features(self, *inputs: torch.Tensor) -> torch.Tensor:
        raise NotImplementedError

    def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
        return self.head(nn.functional.dropout(self.features(*inputs), 0.2, self.training))

    def folded(self) -> Classifier:
        """The same function, with each normalisation folded into its convolution."""
        net, layers = copy.deepcopy(self).eval(), list(self.eval().body)
        net.body = nn.Sequential()
        for convolution, norm, activation in zip(*[iter(layers)] * 3, strict=True):
            net.body.extend([fuse_conv_bn_eval(convolution, norm), activation])
        return net


def temperature(logits: torch.Tensor, targets: torch.Tensor) -> float:
    """The one at which the confidence in the chosen class best tells how often it is right."""
    right = (logits.argmax(1) == targets).float()
    # A few samples that are all right do not justify certainty.
    right = (right * len(right) + 1) / (len(right) + 2)
    losses = [
        nn.functional.binary_cross_entropy((logits / each).softmax(1).amax(1), right)
        for each in _TEMPERATURES
    ]
    return _TEMPERATURES[torch.stack(losses).argmin()].item()
