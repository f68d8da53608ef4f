"""Fitting a network's batches to a GPU's memory."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeVar
from weakref import WeakKeyDictionary

import torch
from torch import nn

T = TypeVar("T")
R = TypeVar("R")

_SHARE = 8  # of the free memory, that one batch is planned for: several are under way at once
_limits: WeakKeyDictionary[nn.Module, dict[str, int]] = WeakKeyDictionary()


def batch_size(device: torch.device, least: int, most: int, bytes_each: int) -> int:
    """The `least` on a CPU, which gains nothing from more than its cache holds."""
    if device.type != "cuda":
        return least
    free, _ = torch.cuda.mem_get_info(device)
    free += torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return min(max(free // _SHARE // bytes_each, least), most)


def fitted(net: nn.Module, unit: str, size: int, work: Callable[[int], R], least: int = 1) -> R:
    """`work(size)`, or with half as many of the `unit` for as long as memory runs out.

    Later calls with the same network start from what fitted.
    """
    limits = _limits.setdefault(net, {})
    while True:
        size = min(size, limits.get(unit, size))
        try:
            return work(size)
        except torch.OutOfMemoryError:
            if size // 2 < least:
                raise MemoryError(
                    f"The GPU has no room even for {size:,} {unit} at a time. Stop what else uses "
                    "it, choose a smaller --arch, or set SWATH_DEVICE=cpu."
                ) from None
        # Only here has the error let go of the tensors in its frames.
        limits[unit] = min(size // 2, limits.get(unit, size))
        torch.cuda.empty_cache()


def in_batches(
    net: nn.Module, unit: str, items: Sequence[T], work: Callable[[Sequence[T]], R]
) -> list[R]:
    """`work` on all the items at once, or else on as many at a time as fit."""

    def first(size: int) -> tuple[R, Sequence[T]]:
        return work(items[:size]), items[size:]

    found = []
    while len(items):
        result, items = fitted(net, unit, len(items), first)
        found.append(result)
    return found
