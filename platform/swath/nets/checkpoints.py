"""The state of a training run between two epochs, as one safetensors file. Nothing is pickled."""

from __future__ import annotations

import json
import secrets
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import nn
from torch.optim.lr_scheduler import LRScheduler

Tensors = dict[str, torch.Tensor]


def save(path: Path, net: nn.Module, schedule: LRScheduler, best: Tensors, notes: Any) -> None:
    """`notes` are plain JSON values."""
    optimiser = schedule.optimizer.state_dict()
    parts = {"net": net.state_dict(), "best": best, "random": {"cpu": torch.get_rng_state()}}
    tensors = {
        f"{part}/{name}": tensor.cpu().contiguous()
        for part, own in (parts | optimiser["state"]).items()
        for name, tensor in own.items()
    }
    plain = json.dumps([optimiser["param_groups"], schedule.state_dict(), notes])
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_suffix(f".{secrets.token_hex(4)}")
    try:
        save_file(tensors, draft, {"state": plain})
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def restore(path: Path, net: nn.Module, schedule: LRScheduler) -> tuple[Tensors, Any] | None:
    """Gives `best` and `notes` back, or None if there is no whole checkpoint."""
    parts: dict[str, Tensors] = {}
    try:
        with safe_open(path, "pt") as file:
            groups, position, notes = json.loads(file.metadata()["state"])
            for key in file.offset_keys():
                part, _, name = key.partition("/")
                parts.setdefault(part, {})[name] = file.get_tensor(key).clone()
    except (FileNotFoundError, SafetensorError):
        return None
    net.load_state_dict(parts["net"])
    state = {int(part): own for part, own in parts.items() if part.isdigit()}
    schedule.optimizer.load_state_dict({"state": state, "param_groups": groups})
    schedule.load_state_dict(position)
    torch.set_rng_state(parts["random"]["cpu"])
    return parts.get("best", {}), notes
