"""The patch networks for a fixed calendar. They map (n, date, band, h, w) to logits.

Convolutions are unpadded, and 1 x 1 once the patch is used up. A patch therefore gives one pixel,
and a larger window gives what each of its patches would, without repeating their work.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import torch
from torch import nn

from swath.nets.classifier import Classifier

_FEWEST_DATES = 4  # to which the 3D network halves the time axis


class Cnn2d(Classifier):
    """Dates and bands are its channels."""

    def __init__(
        self,
        dates: int,
        bands: int,
        classes: int,
        *,
        patch: int,
        kernel: int,
        filters: Sequence[int],
        depth: int,
    ) -> None:
        super().__init__(patch)
        channels = dates * bands
        for size, width in _layers(patch, kernel, filters, depth):
            convolution = nn.Conv2d(channels, channels := width, size, bias=False)
            self.body.extend([convolution, nn.BatchNorm2d(width), nn.ReLU(inplace=True)])
        self.head = nn.Conv2d(channels, classes, 1)

    def features(self, *inputs: torch.Tensor) -> torch.Tensor:
        return self.body(inputs[0].flatten(1, 2).contiguous(memory_format=torch.channels_last))


class Cnn3d(Classifier):
    """Time is an axis of its convolutions, which span three dates. Every second layer halves it."""

    def __init__(
        self,
        dates: int,
        bands: int,
        classes: int,
        *,
        patch: int,
        kernel: int,
        filters: Sequence[int],
        depth: int,
    ) -> None:
        super().__init__(patch)
        self.strip = 4 * self.strip // dates
        for number, (size, width) in enumerate(_layers(patch, kernel, filters, depth)):
            step = 2 if number % 2 and dates >= 2 * _FEWEST_DATES else 1
            convolution = nn.Conv3d(
                bands, width, (size, size, 3), (1, 1, step), (0, 0, 1), bias=False
            )
            self.body.extend([convolution, nn.BatchNorm3d(width), nn.ReLU(inplace=True)])
            dates, bands = -(-dates // step), width
        self.head = nn.Conv2d(dates * bands, classes, 1)

    def features(self, *inputs: torch.Tensor) -> torch.Tensor:
        # Time comes last, or torch would take a single window for small, and use a slow kernel.
        x = inputs[0].permute(0, 2, 3, 4, 1).contiguous(memory_format=torch.channels_last_3d)
        return self.body(x).permute(0, 2, 3, 4, 1).flatten(3).permute(0, 3, 1, 2)


def _layers(
    patch: int, kernel: int, filters: Sequence[int], depth: int
) -> Iterator[tuple[int, int]]:
    """The kernel's side and the width of each."""
    for number in range(depth):
        yield (size := min(kernel, patch)), filters[2 * number >= depth]
        patch -= size - 1
