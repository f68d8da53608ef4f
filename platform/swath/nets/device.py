"""Where networks run."""

from __future__ import annotations

import os
from collections.abc import Sequence
from functools import cache

import torch

# oneDNN keeps megabytes for each shape that it has seen, and no two blocks of a cloud are alike.
for _name in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
    os.environ.setdefault(_name, "128")


def pick() -> torch.device:
    """SWATH_DEVICE if it is set, else CUDA, else MPS, else the CPU."""
    if name := os.environ.get("SWATH_DEVICE"):
        return torch.device(name)
    if torch.cuda.is_available():
        return torch.device("cuda")
    return torch.device("mps" if torch.backends.mps.is_available() else "cpu")


def send(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    """Start a copy. On CUDA it has a stream of its own, and so overlaps with what is computing."""
    if device.type != "cuda" or not tensor.is_cpu:
        return tensor.to(device)
    computing = torch.cuda.current_stream(device)
    with torch.cuda.stream(copying := _copying(device)):
        sent = tensor.pin_memory().to(device, non_blocking=True)
    computing.wait_stream(copying)
    sent.record_stream(computing)
    return sent


def fetch(tensors: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    """On the CPU. From CUDA they come through pinned memory, and all in one wait."""
    if not tensors[0].is_cuda:
        return [tensor.cpu() for tensor in tensors]
    found = [tensor.to("cpu", non_blocking=True) for tensor in tensors]
    torch.cuda.current_stream(tensors[0].device).record_event().synchronize()
    return found


@cache
def _copying(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)


def mixed(device: torch.device, *, fine: bool = False) -> torch.autocast:
    """Half precision where the hardware has it, unless SWATH_PRECISION is `float32`.

    That is bfloat16, or with `fine` float16, whose 11 bits are enough for reflectance.
    """
    if device.type == "cuda":
        native = fine or torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = not fine and device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
    wanted = native and os.environ.get("SWATH_PRECISION") != "float32"
    kind = torch.float16 if fine else torch.bfloat16
    return torch.autocast(device.type if wanted else "cpu", kind, enabled=wanted)
