"""Models as catalog items: safetensors weights, and all else in the item. Nothing is unpickled."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file

from swath.jobs import Plan
from swath.nets.training import Epoch
from swath.store import assets
from swath.store.bands import Category
from swath_catalog.catalog import Catalog
from swath_catalog.errors import NotFoundError, SwathError
from swath_catalog.item import MODELS, Item, Json, Key


def find(catalog: Catalog, name: str) -> Item:
    name = name.removeprefix(f"{MODELS}/")
    if MODELS not in catalog.collections():
        raise NotFoundError(
            f"There is no model '{name}' in {catalog.root}. Run `swath train` first."
        )
    return catalog.get(Key(MODELS, name))


def kept(catalog: Catalog, current: Item | None, parameters: Json) -> Plan | None:
    """A model made with these settings stays, whatever its inputs have done."""
    if not current or current.properties["mlm:hyperparameters"] != parameters:
        return None
    note = f"The inputs of the model '{current.id}' have changed. It stays until it is retrained."
    return Plan(unchanged=[model := catalog.get(current.key)], notes=[note] * model.stale)


def check_converged(history: Sequence[Epoch]) -> None:
    if not math.isfinite(history[-1].loss):
        raise SwathError(
            "Training diverged. Check the scenes for a nodata value that they do not declare."
        )


def save(root: Path, folder: Path, net: torch.nn.Module, bands: Sequence[str]) -> Json:
    path = folder / "weights.safetensors"
    save_file({key: value.cpu().contiguous() for key, value in net.state_dict().items()}, path)
    asset = assets.file_asset(root, path, "application/octet-stream", "mlm:model", "mlm:weights")
    listed = [{"name": band} for band in bands]  # STAC allows them in an item only if here too
    return {"weights": asset | {"mlm:artifact_type": "safetensors", "bands": listed}}


def weights(root: Path, model: Item) -> dict[str, torch.Tensor]:
    return load_file(root / model.assets["weights"]["href"])


def load(root: Path, model: Item, net: torch.nn.Module) -> None:
    net.load_state_dict(weights(root, model))


def tensor(size: int, axis: str = "channel") -> Json:
    return {
        "shape": [-1, size, -1, -1],
        "dim_order": ["batch", axis, "height", "width"],
        "data_type": "float32",
    }


def classifying(classes: Sequence[Category]) -> Json:
    """The `mlm` output of a per-pixel classifier."""
    return {
        "name": "class",
        "tasks": ["semantic-segmentation"],
        "result": tensor(len(classes), "class"),
        "classification:classes": [category.to_stac() for category in classes],
    }


def mlm_fields(name: str, net: torch.nn.Module, settings: Json, source: Json, output: Json) -> Json:
    """The STAC `mlm` properties of a network with one input and one output."""
    allowed = re.fullmatch(r"[a-zA-Z][a-zA-Z0-9_.-]+[a-zA-Z0-9]", name)
    return {
        "title": name,
        "mlm:name": name if allowed else settings["arch"],
        "mlm:architecture": settings["arch"],
        "mlm:tasks": output["tasks"],
        "mlm:framework": "PyTorch",
        "mlm:framework_version": ".".join(re.findall(r"\d+", torch.__version__)[:3]),
        "mlm:total_parameters": sum(parameter.numel() for parameter in net.parameters()),
        "mlm:hyperparameters": settings,
        "mlm:input": [source],
        "mlm:output": [output],
        "bands": [{"name": band} for band in source["bands"]],
    }


def classes_of(model: Item) -> tuple[Category, ...]:
    listed = model.properties["mlm:output"][0]["classification:classes"]
    return tuple(map(Category.from_stac, listed))
