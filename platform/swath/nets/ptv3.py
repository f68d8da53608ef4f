"""Point Transformer V3 (Wu et al., 2024), with nothing but torch.

The transformer works on voxels. Each point then gets 128 features from its voxel's and its own
inputs, so that points of one voxel, such as ground and the grass on it, can differ in class.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import nn

from swath.nets import sparse
from swath.nets.voxels import Level, Patches

FEATURES = 128


@dataclass(frozen=True, slots=True, kw_only=True)
class Size:
    """Tuples run from the finest grid to the coarsest."""

    widths: tuple[int, ...]
    depths: tuple[int, ...]
    decoder_widths: tuple[int, ...]
    decoder_depths: tuple[int, ...]
    head: int  # channels of one attention head
    patch: int
    stem: int  # the embedding's kernel
    drop_path: float  # the chance that a voxel skips a layer of the deepest block, in training


SIZES = {
    "compact": Size(
        widths=(32, 64, 64, 96, 96),
        depths=(1, 1, 2, 2, 1),
        decoder_widths=(32, 64, 64, 96),
        decoder_depths=(1, 1, 1, 1),
        head=32,
        patch=64,
        stem=3,
        drop_path=0.0,
    ),
    "standard": Size(
        widths=(32, 64, 128, 256, 512),
        depths=(2, 2, 2, 6, 2),
        decoder_widths=(64, 64, 128, 256),
        decoder_depths=(2, 2, 2, 2),
        head=16,
        patch=256,
        stem=5,
        drop_path=0.3,
    ),
}


class Block(nn.Module):
    def __init__(self, width: int, head: int, drop_path: float) -> None:
        super().__init__()
        self.heads, self.drop_path = width // head, drop_path
        self.position = sparse.Convolution(width, width, 3)  # xCPE
        self.mix = nn.Sequential(nn.Linear(width, width), nn.LayerNorm(width))
        self.qkv = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.project = nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, x: torch.Tensor, neighbours: torch.Tensor, patches: Patches) -> torch.Tensor:
        x = x + self.mix(self.position(x, neighbours))
        x = x + self._dropped(self.attend(x, patches))
        return x + self._dropped(self.mlp(x))

    def attend(self, x: torch.Tensor, patches: Patches) -> torch.Tensor:
        qkv = self.qkv(sparse.taken(x, patches.rows.view(-1)))
        parts = qkv.view(*patches.rows.shape, 3, self.heads, -1).unbind(2)
        found = _attention(*(part.transpose(1, 2) for part in parts))
        return sparse.taken(
            self.project(found.transpose(1, 2).reshape(len(qkv), -1)), patches.places
        )

    def _dropped(self, x: torch.Tensor) -> torch.Tensor:
        if not (self.training and self.drop_path):
            return x
        return x * nn.functional.dropout(x.new_ones(len(x), 1), self.drop_path)


def _attention(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
    if q.is_cpu:  # whose fused kernel is slower in bfloat16, up to sixfold for gradients
        with torch.autocast("cpu", enabled=False):
            return nn.functional.scaled_dot_product_attention(q.float(), k.float(), v.float())
    return nn.functional.scaled_dot_product_attention(q, k, v)


class Stage(nn.ModuleList):
    """Blocks that take the two curves in turn."""

    def __init__(self, width: int, head: int, drops: Sequence[float], first: int) -> None:
        super().__init__(Block(width, head, drop) for drop in drops)
        self.first = first

    def forward(self, x: torch.Tensor, level: Level, curves: Sequence[Patches]) -> torch.Tensor:
        for number, block in enumerate(self, self.first):
            x = block(x, level.neighbours, curves[number % 2])
        return x


class PointTransformer(nn.Module):
    temperature: torch.Tensor  # by which logits are divided to give a confidence

    def __init__(self, size: Size, inputs: int, classes: int) -> None:
        super().__init__()
        self.size, widths, narrow = size, size.widths, size.decoder_widths
        self.lift = nn.Sequential(nn.Linear(inputs, widths[0]), nn.GELU())
        self.stem, self.start = sparse.Convolution(widths[0], widths[0], size.stem), _on(widths[0])
        self.pool = nn.ModuleList(map(nn.Linear, widths, widths[1:]))
        self.pooled = nn.ModuleList(map(_on, widths[1:]))
        self.encoder = self._stages(widths, size.depths, [0] * len(widths))
        self.unpool = nn.ModuleList(map(_projection, (*narrow[1:], widths[-1]), narrow))
        self.skip = nn.ModuleList(map(_projection, widths, narrow))
        self.decoder = self._stages(narrow, size.decoder_depths, size.depths)
        self.end = nn.LayerNorm(narrow[0])
        self.points = nn.Sequential(nn.Linear(narrow[0] + widths[0], FEATURES), nn.GELU())
        self.head = nn.Linear(FEATURES, classes)
        self.register_buffer("temperature", torch.ones(()))

    def _stages(
        self, widths: Sequence[int], depths: Sequence[int], firsts: Sequence[int]
    ) -> nn.ModuleList:
        drops = torch.linspace(0, self.size.drop_path, sum(depths)).split(list(depths))
        return nn.ModuleList(
            Stage(width, self.size.head, own.tolist(), first)
            for width, own, first in zip(widths, drops, firsts, strict=False)
        )

    def forward(
        self, inputs: torch.Tensor, codes: torch.Tensor, wanted: torch.Tensor | slice = slice(None)
    ) -> torch.Tensor:
        """Logits for the `wanted` points, from (n, channel) inputs and their voxels' codes."""
        _, features, rows = self.encode(inputs, codes)
        return self.classify(inputs[wanted], sparse.taken(features, rows[wanted]))

    def encode(
        self, inputs: torch.Tensor, codes: torch.Tensor
    ) -> tuple[Level, torch.Tensor, torch.Tensor]:
        """The voxels, their features, and each point's row in them."""
        codes, rows = torch.unique(codes, return_inverse=True)
        levels = [Level.of(codes)]
        for _ in self.pool:
            levels.append(levels[-1].coarser or levels[-1])
        curves = [level.patches(self.size.patch) for level in levels]
        x = sparse.pooled(self.lift(inputs), rows, len(codes), "mean")
        x = self.start(self.stem(x, levels[0].within(self.size.stem)))
        skips = [self.encoder[0](x, levels[0], curves[0])]
        for n, level in enumerate(levels[1:]):
            x = sparse.pooled(self.pool[n](skips[n]), levels[n].parents, len(level.codes), "amax")
            skips.append(self.encoder[n + 1](self.pooled[n](x), level, curves[n + 1]))
        x = skips.pop()
        for n in reversed(range(len(skips))):
            x = sparse.taken(self.unpool[n](x), levels[n].parents) + self.skip[n](skips.pop())
            x = self.decoder[n](x, levels[n], curves[n])
        return levels[0], self.end(x), rows

    def classify(self, inputs: torch.Tensor, features: torch.Tensor) -> torch.Tensor:
        """Logits for points, from their inputs and the features of their voxels."""
        return self.head(self.points(torch.cat([features, self.lift(inputs)], 1))).float()


def _on(width: int) -> nn.Sequential:
    return nn.Sequential(nn.LayerNorm(width), nn.GELU())


def _projection(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, outputs), *_on(outputs))
