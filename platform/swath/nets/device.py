"""Where networks run."""

from __future__ import annotations

import os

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
    """Start a copy to the device; from pinned memory, CUDA overlaps it with computing."""
    if device.type == "cuda":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def mixed(device: torch.device) -> torch.autocast:
    """bfloat16 where the hardware has it, unless SWATH_PRECISION is `float32`."""
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
    wanted = native and os.environ.get("SWATH_PRECISION") != "float32"
    return torch.autocast(device.type if wanted else "cpu", torch.bfloat16, enabled=wanted)
