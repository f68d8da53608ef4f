"""The patch networks for a fixed calendar. They map (n, date, band, h, w) to logits.

Convolutions are unpadded, and 1 x 1 once the patch is used up. A patch therefore gives one pixel,
and a larger window gives what each of its patches would, without repeating their work.
"""

from __future__ import annotations

import copy
from collections.abc import Iterator, Sequence

import torch
from torch import nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from swath.nets.classifier import Classifier

_FEWEST_DATES = 4  # to which the 3D network halves the time axis


class _Cnn(Classifier):
    body: nn.Sequential  # of a convolution, a normalisation and an activation each

    def folded(self) -> Classifier:
        net, layers = copy.deepcopy(self).eval(), list(self.eval().body)
        net.body = nn.Sequential()
        for convolution, norm, activation in zip(*[iter(layers)] * 3, strict=True):
            net.body.extend([fuse_conv_bn_eval(convolution, norm), activation])
        return net


class Cnn2d(_Cnn):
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
        self.body, channels = nn.Sequential(), dates * bands
        for size, width in _layers(patch, kernel, filters, depth):
            convolution = nn.Conv2d(channels, channels := width, size, bias=False)
            self.body.extend([convolution, nn.BatchNorm2d(width), nn.ReLU(inplace=True)])
        self.head = nn.Conv2d(channels, classes, 1)

    def features(self, *inputs: torch.Tensor) -> torch.Tensor:
        return self.body(inputs[0].flatten(1, 2).contiguous(memory_format=torch.channels_last))


class Cnn3d(_Cnn):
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
        self.body, self.strip = nn.Sequential(), self.strip // dates
        for number, (size, width) in enumerate(_layers(patch, kernel, filters, depth)):
            step = 2 if number % 2 and dates >= 2 * _FEWEST_DATES else 1
            convolution = nn.Conv3d(
                bands, width, (3, size, size), (step, 1, 1), (1, 0, 0), bias=False
            )
            self.body.extend([convolution, nn.BatchNorm3d(width), nn.ReLU(inplace=True)])
            dates, bands = -(-dates // step), width
        self.head = nn.Conv2d(dates * bands, classes, 1)

    def features(self, *inputs: torch.Tensor) -> torch.Tensor:
        x = self.body(inputs[0].transpose(1, 2).contiguous(memory_format=torch.channels_last_3d))
        return x.permute(0, 3, 4, 2, 1).flatten(3).permute(0, 3, 1, 2)


def _layers(
    patch: int, kernel: int, filters: Sequence[int], depth: int
) -> Iterator[tuple[int, int]]:
    """The kernel's side and the width of each."""
    for number in range(depth):
        yield (size := min(kernel, patch)), filters[2 * number >= depth]
        patch -= size - 1
