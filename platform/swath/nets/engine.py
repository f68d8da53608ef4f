"""The one tiled-inference engine: reading, computing and writing run at the same time."""

from __future__ import annotations

import math
import os
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import nullcontext
from functools import cache, partial
from itertools import pairwise, product
from typing import Any, TypeVar

import torch
from numpy.typing import NDArray
from torch import nn

from swath.nets import memory
from swath.nets.classifier import Classifier
from swath.nets.device import fetch, mixed, send

Tile = TypeVar("Tile")
Context = TypeVar("Context")
Array = NDArray[Any]
Padded = Callable[..., Sequence[torch.Tensor]]

_SIDE, _LEAST_SIDE = "pixels a side", 16


class Classify(nn.Module):
    """Turns a classifier's logits into class indices, and their probability in percent."""

    def __init__(self, net: Classifier) -> None:
        super().__init__()
        self.net, self.temperature = net.folded(), net.temperature.item()

    def forward(self, *inputs: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        # A CPU is several times as fast on pieces whose activations fit in its cache.
        cached = max(math.isqrt(self.net.strip), 16 * self.net.halo)
        side = cached if inputs[0].is_cpu else max(inputs[0].shape[-2:])
        with nullcontext() if self.net.exact else mixed(inputs[0].device, fine=True):
            return memory.fitted(self, _SIDE, side, partial(self._classify, inputs), _LEAST_SIDE)

    def _classify(
        self, inputs: Sequence[torch.Tensor], side: int
    ) -> tuple[torch.Tensor, torch.Tensor]:
        more, (height, width) = 2 * self.net.halo, inputs[0].shape[-2:]
        shape = len(inputs[0]), height - more, width - more
        indices, odds = (
            inputs[0].new_empty(shape, dtype=it) for it in (torch.int32, torch.float32)
        )
        for (r0, r1), (c0, c1) in product(_spans(shape[1], side), _spans(shape[2], side)):
            parts = (x[..., r0 : r1 + more, c0 : c1 + more] if x.ndim > 2 else x for x in inputs)
            logits = self.net(*parts).float().contiguous()
            greatest, indices[:, r0:r1, c0:c1] = logits.max(1)
            shares = logits.sub_(greatest[:, None]).div_(self.temperature).exp_()
            odds[:, r0:r1, c0:c1] = shares.sum(1).reciprocal_()
        return indices, odds.mul_(100).round_().to(torch.uint8)


def _spans(size: int, most: int, step: int = 4) -> list[tuple[int, int]]:
    """Of nearly equal lengths, which are multiples of `step`."""
    length = step * math.ceil(size / math.ceil(size / most) / step)
    return list(pairwise([*range(0, size, length), size]))


def in_pieces(
    net: nn.Module,
    function: Padded,
    inputs: Sequence[torch.Tensor],
    *,
    halo: int,
    step: int = 4,
    cached: int | None = None,
) -> tuple[torch.Tensor, ...]:
    """What a padded network gives for the whole, from pieces that fit.

    On a CPU they have the side that is `cached`. They begin at multiples of `step`. The first input
    and the outputs have the full resolution. Other inputs may have half, or be no image.
    """
    side = (inputs[0].is_cpu and cached) or max(inputs[0].shape[-2:])
    work = partial(_pieced, function, inputs, halo, step)
    with mixed(inputs[0].device, fine=True):
        return memory.fitted(net, _SIDE, side, work, max(step, _LEAST_SIDE))


def _pieced(
    function: Padded, inputs: Sequence[torch.Tensor], halo: int, step: int, side: int
) -> tuple[torch.Tensor, ...]:
    height, width = inputs[0].shape[-2:]
    if max(height, width) <= side + 2 * halo:
        return tuple(function(*inputs))

    def spans(size: int) -> list[tuple[int, int, int, int]]:
        cuts = _spans(size, side, step)
        return [(a, b, max(a - halo, 0), min(b + halo, size)) for a, b in cuts]

    outputs: list[torch.Tensor] = []
    for (r0, r1, top, bottom), (c0, c1, left, right) in product(spans(height), spans(width)):
        parts = []
        for x in inputs:
            k = height // x.shape[-2]
            parts.append(
                x[..., top // k : bottom // k, left // k : right // k] if x.ndim > 2 else x
            )
        found = function(*parts)
        outputs = outputs or [y.new_empty((*y.shape[:-2], height, width)) for y in found]
        for output, y in zip(outputs, found, strict=True):
            output[..., r0:r1, c0:c1] = y[..., r0 - top : r1 - top, c0 - left : c1 - left]
    return tuple(outputs)


def run(
    net: nn.Module,
    tiles: Iterable[Tile],
    read: Callable[[Tile], tuple[Sequence[Array] | None, Context]],
    write: Callable[[Tile, Context, list[Array] | None], None],
    *,
    device: torch.device,
    readers: int = 2,
) -> None:
    """For each tile, `read` the inputs with their halo, run `net`, and `write` its outputs.

    Inputs of None skip the network. Writes come in the order of `tiles`, on the caller's thread.
    """
    net = net.to(device).eval()

    def compute(tile: Tile) -> tuple[Tile, Context, list[Array] | None]:
        inputs, context = read(tile)
        if not inputs:
            return tile, context, None
        outputs = net(*(send(torch.from_numpy(part)[None], device) for part in inputs))
        return tile, context, [output[0].numpy() for output in fetch(outputs)]

    each(compute, tiles, lambda result: write(*result), readers=readers)


def each(
    compute: Callable[[Tile], Context],
    tiles: Iterable[Tile],
    write: Callable[[Context], None] = lambda result: None,
    *,
    readers: int = 2,
) -> None:
    """Each of the `readers` reads a tile and runs a network on it, with its share of the cores.

    Threads that compute one tile together would wait on those that read.
    """
    cores, queue = torch.get_num_threads(), deque[Future[Context]]()

    def task(tile: Tile) -> Context:
        torch.set_num_threads(max(cores // readers, 1))
        with torch.inference_mode():
            return compute(tile)

    try:
        # Where float32 is asked for, TF32 would make a GPU's map differ from the CPU's.
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            for tile in tiles:
                queue.append(_pool(readers, os.getpid()).submit(task, tile))
                if len(queue) > 2 * readers:
                    write(queue.popleft().result())
            while queue:
                write(queue.popleft().result())
    finally:
        wait([future for future in queue if not future.cancel()])
        torch.set_num_threads(cores)


@cache
def _pool(threads: int, _process: int) -> ThreadPoolExecutor:
    """It lasts: the libraries under torch keep buffers for every thread that has used them."""
    return ThreadPoolExecutor(threads)
