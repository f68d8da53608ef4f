"""The 2D patch network, with dates and bands as channels."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import nn
from torch.nn.utils.fusion import fuse_conv_bn_eval


class Cnn2d(nn.Module):
    """Maps (n, channels, h, w) to logits (n, classes, h - patch + 1, w - patch + 1).

    Convolutions are unpadded, and 1 x 1 once the patch is used up. A patch therefore gives one
    pixel, and a larger window gives what each of its patches would, without repeating their work.
    """

    def __init__(
        self,
        channels: int,
        classes: int,
        *,
        patch: int,
        kernel: int,
        filters: Sequence[int],
        depth: int,
    ) -> None:
        super().__init__()
        self.halo = patch // 2
        layers: list[nn.Module] = []
        for number in range(depth):
            size, width = min(kernel, patch), filters[2 * number >= depth]
            layers += [
                nn.Conv2d(channels, width, size, bias=False),
                nn.BatchNorm2d(width),
                nn.ReLU(inplace=True),
            ]
            channels, patch = width, patch - size + 1
        self.body = nn.Sequential(*layers)
        self.head = nn.Sequential(nn.Dropout(0.2), nn.Conv2d(channels, classes, 1))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.head(self.body(x))

    def folded(self) -> nn.Module:
        """The same function for prediction, with each normalisation folded into its convolution."""
        self.eval()
        layers: list[nn.Module] = []
        for number in range(0, len(self.body), 3):
            convolution, norm, activation = list(self.body)[number : number + 3]
            assert isinstance(convolution, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d)
            layers += [fuse_conv_bn_eval(convolution, norm), activation]
        return nn.Sequential(*layers, self.head).eval()
