"""The one tiled-inference engine: reading, computing and writing run at the same time."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

import torch
from numpy.typing import NDArray
from torch import nn

from swath.nets.device import send

Tile = TypeVar("Tile")
Context = TypeVar("Context")
Array = NDArray[Any]

_STRIP_PIXELS = 1 << 15


class Classify(nn.Module):
    """Turns a network's logits into class indices, and their probability in percent."""

    def __init__(self, net: nn.Module, halo: int) -> None:
        super().__init__()
        self.net = net.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.halo = halo

    def forward(self, x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        # A CPU is several times as fast on strips whose activations fit in its cache.
        height, more = x.shape[2] - 2 * self.halo, 2 * self.halo
        step = max(_STRIP_PIXELS // x.shape[3], 4 * more, 1) if x.is_cpu else height
        indices, percents = [], []
        for row in range(0, height, step):
            strip = x[:, :, row : row + step + more].contiguous(memory_format=torch.channels_last)
            probability, index = self.net(strip).contiguous().softmax(1).max(1)
            indices.append(index.int())
            percents.append((probability * 100).round().to(torch.uint8))
        return torch.cat(indices, 1), torch.cat(percents, 1)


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

    Inputs of None skip the network. Writes come in the order of `tiles`, on one thread.
    At most `readers` + 1 inputs and two outputs are held at a time.
    """
    net = net.to(device).eval()

    def load(tile: Tile) -> tuple[Tile, list[torch.Tensor], Context]:
        inputs, context = read(tile)
        return tile, [send(torch.from_numpy(part)[None], device) for part in inputs or ()], context

    def store(tile: Tile, context: Context, outputs: Iterable[torch.Tensor] | None) -> None:
        write(tile, context, None if outputs is None else [o[0].cpu().numpy() for o in outputs])

    with (
        ThreadPoolExecutor(readers) as reading,
        ThreadPoolExecutor(1) as writing,
        torch.inference_mode(),
        # TF32 would make a GPU's map differ from the CPU's.
        torch.backends.cudnn.flags(enabled=True, allow_tf32=False),
    ):
        pending: Future[None] | None = None
        for tile, x, context in _ahead((reading.submit(load, tile) for tile in tiles), readers):
            outputs = net(*x) if x else None
            if pending:
                pending.result()
            pending = writing.submit(store, tile, context, outputs)
        if pending:
            pending.result()


def _ahead(futures: Iterator[Future[Context]], count: int) -> Iterator[Context]:
    """Results in order, with `count` more always under way."""
    queue: deque[Future[Context]] = deque()
    for future in futures:
        queue.append(future)
        if len(queue) > count:
            yield queue.popleft().result()
    while queue:
        yield queue.popleft().result()
