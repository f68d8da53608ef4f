"""Models as catalog items: safetensors weights, and all else in the item. Nothing is unpickled."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file

from swath.store import assets
from swath.store.bands import Category
from swath_catalog.catalog import Catalog
from swath_catalog.errors import NotFoundError
from swath_catalog.item import MODELS, Item, Json, Key


def find(catalog: Catalog, name: str) -> Item:
    name = name.removeprefix(f"{MODELS}/")
    if MODELS not in catalog.collections():
        raise NotFoundError(
            f"There is no model '{name}' in {catalog.root}. Run `swath train` first."
        )
    return catalog.get(Key(MODELS, name))


def save(root: Path, folder: Path, net: torch.nn.Module, bands: Sequence[str]) -> Json:
    path = folder / "weights.safetensors"
    save_file({key: value.cpu().contiguous() for key, value in net.state_dict().items()}, path)
    asset = assets.file_asset(root, path, "application/octet-stream", "mlm:model", "mlm:weights")
    listed = [{"name": band} for band in bands]  # STAC allows them in an item only if here too
    return {"weights": asset | {"mlm:artifact_type": "safetensors", "bands": listed}}


def load(root: Path, model: Item, net: torch.nn.Module) -> None:
    net.load_state_dict(load_file(root / model.assets["weights"]["href"]))


def mlm_fields(
    name: str, net: torch.nn.Module, settings: Json, source: Json, classes: Sequence[Category]
) -> Json:
    """The STAC `mlm` properties of a per-pixel classifier whose input `source` describes."""
    allowed = re.fullmatch(r"[a-zA-Z][a-zA-Z0-9_.-]+[a-zA-Z0-9]", name)
    tasks = ["semantic-segmentation"]
    result = {
        "shape": [-1, len(classes), -1, -1],
        "dim_order": ["batch", "class", "height", "width"],
        "data_type": "float32",
    }
    categories = [category.to_stac() for category in classes]
    return {
        "title": name,
        "mlm:name": name if allowed else settings["arch"],
        "mlm:architecture": settings["arch"],
        "mlm:tasks": tasks,
        "mlm:framework": "PyTorch",
        "mlm:framework_version": ".".join(re.findall(r"\d+", torch.__version__)[:3]),
        "mlm:total_parameters": sum(parameter.numel() for parameter in net.parameters()),
        "mlm:hyperparameters": settings,
        "mlm:input": [source],
        "mlm:output": [
            {
                "name": "class",
                "tasks": tasks,
                "result": result,
                "classification:classes": categories,
            }
        ],
        "bands": [{"name": band} for band in source["bands"]],
    }


def classes_of(model: Item) -> tuple[Category, ...]:
    listed = model.properties["mlm:output"][0]["classification:classes"]
    return tuple(map(Category.from_stac, listed))
