"""The state of a training run between two epochs, as one safetensors file. Nothing is pickled."""

from __future__ import annotations

import json
from typing import Any, Protocol

import torch
from safetensors import SafetensorError
from safetensors import torch as safetensors
from torch import nn
from torch.optim.lr_scheduler import LRScheduler

Tensors = dict[str, torch.Tensor]


class Slot(Protocol):
    def read(self) -> bytes | None: ...

    def write(self, content: bytes) -> None: ...


def save(slot: Slot, net: nn.Module, schedule: LRScheduler, best: Tensors, notes: Any) -> None:
    """`notes` are plain JSON values."""
    optimiser = schedule.optimizer.state_dict()
    plain = json.dumps([optimiser["param_groups"], schedule.state_dict(), notes]).encode()
    run = {
        "random": torch.get_rng_state(),
        "json": torch.frombuffer(bytearray(plain), dtype=torch.uint8),
    }
    parts = {"net": net.state_dict(), "best": best, "run": run}
    tensors = {
        f"{part}/{name}": tensor.cpu().contiguous()
        for part, own in (parts | optimiser["state"]).items()
        for name, tensor in own.items()
    }
    slot.write(safetensors.save(tensors))


def restore(slot: Slot, net: nn.Module, schedule: LRScheduler) -> tuple[Tensors, Any] | None:
    """Gives `best` and `notes` back, or None if there is no whole checkpoint."""
    try:
        tensors = safetensors.load(slot.read() or b"")
    except SafetensorError:
        return None
    parts: dict[str, Tensors] = {}
    for key, tensor in tensors.items():
        part, _, name = key.partition("/")
        parts.setdefault(part, {})[name] = tensor.clone()
    groups, position, notes = json.loads(parts["run"]["json"].numpy().tobytes())
    net.load_state_dict(parts["net"])
    state = {int(part): own for part, own in parts.items() if part.isdigit()}
    schedule.optimizer.load_state_dict({"state": state, "param_groups": groups})
    schedule.load_state_dict(position)
    torch.set_rng_state(parts["run"]["random"])
    return parts.get("best", {}), notes
