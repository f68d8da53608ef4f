"""Models as catalog items: safetensors weights, and all else in the item. Nothing is unpickled."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Sequence
from functools import wraps
from pathlib import Path
from typing import Any, Protocol, TypeVar

import numpy as np
import shapely
import torch
from safetensors import torch as safetensors

from swath import options, progress
from swath.jobs import Job, Plan
from swath.nets import device, training
from swath.nets.training import Epoch
from swath.store import assets
from swath.store.bands import Category
from swath.store.checkpoints import Slot
from swath.store.classes import unite
from swath_catalog.catalog import Catalog
from swath_catalog.commit import Change
from swath_catalog.errors import NotFoundError, SwathError
from swath_catalog.item import MODELS, Item, Json, Key, Watch, check_name
from swath_catalog.places import Place

T = TypeVar("T")

FINE_TUNING = 0.3  # of the learning rate


def find(catalog: Catalog, name: str) -> Item:
    name = name.removeprefix(f"{MODELS}/")
    if MODELS not in catalog.collections():
        raise NotFoundError(
            f"There is no model '{name}' in {catalog.root}. Run `swath train` first."
        )
    return catalog.get(Key(MODELS, name))


def current(catalog: Catalog, name: str) -> Item | None:
    """The model that training under this name would replace."""
    return next(iter(catalog.current(MODELS, [check_name(name, "model")])), None)


def kept(catalog: Catalog, current: Item | None, parameters: Json) -> Plan | None:
    """A model made with these settings stays, whatever its inputs have done."""
    if not current or current.properties["mlm:hyperparameters"] != parameters:
        return None
    note = f"The inputs of the model '{current.id}' have changed. It stays until it is retrained."
    return Plan(unchanged=[model := catalog.get(current.key)], notes=[note] * model.stale)


class Lesson(Protocol):
    """One model's training, as a stage has prepared it."""

    @property
    def key(self) -> Key: ...

    @property
    def current(self) -> Item | None: ...

    @property
    def fingerprint(self) -> str: ...

    def train(self) -> Change: ...


def plan(
    lesson: Lesson,
    notes: Sequence[str] = (),
    review: Callable[[list[Item]], list[str]] | None = None,
) -> Plan:
    if lesson.current and lesson.current.fingerprint == lesson.fingerprint:
        return Plan(unchanged=[lesson.current], notes=list(notes), review=review)
    job = Job(lesson.key.id, lesson.train, exclusive=True, network=True, vital=True)
    return Plan([job], notes=list(notes), review=review)


def base(catalog: Catalog, name: str, start: str | None, stage: str) -> Item | None:
    """The model to fine-tune."""
    if not start:
        return None
    if (found := find(catalog, start)).id == name:
        raise SwathError(f"Fine-tuning would replace '{name}' itself. Choose another --name.")
    if found.properties["swath:stage"] != stage or found.properties["mlm:architecture"] == "svm":
        kind = {"crops": "crop", "points": "point", "leaves": "photo"}[stage]
        raise SwathError(f"The model '{found.id}' is no {kind} network, and cannot be fine-tuned.")
    return found


def check_inherited(start: Item, given: Json, own: Json) -> None:
    if differing := [key for key, value in given.items() if own.get(key) != value]:
        raise SwathError(f"--{differing[0]} comes from the model '{start.id}'. Leave it out.")


def inherit(root: Place, start: Item, net: torch.nn.Module, classes: Sequence[Category]) -> None:
    """Give a classifier another's weights, and in its `head` those of the classes they share."""
    known, found = classes_of(start), weights(root, start)
    _, (_, recoding) = unite([known, classes])
    theirs = {category.value: number for number, category in enumerate(known)}
    codes = (recoding[category.value] for category in classes)
    shared = {ours: theirs[code] for ours, code in enumerate(codes) if code in theirs}
    head = {name: own.clone() for name, own in net.state_dict().items() if name.startswith("head.")}
    for name, own in head.items():
        own[list(shared)] = found[name][list(shared.values())]
    net.load_state_dict(found | head | {"temperature": torch.ones(())})


def fit(
    net: torch.nn.Module,
    task: training.Task,
    epochs: int,
    recipe: training.Recipe,
    state: Slot,
    *,
    title: str = "Training",
    best: bool = True,
    rng: np.random.Generator | None = None,
) -> list[Epoch]:
    """Train with a progress bar, going on from the checkpoint `state` if there is one."""
    with progress.bar(title, epochs * task.steps) as advance:
        history = training.fit(
            net,
            task,
            epochs=epochs,
            device=device.pick(),
            recipe=recipe,
            on_step=advance,
            best=best,
            checkpoint=state,
            rng=rng,
        )
    if not math.isfinite(history[-1].loss):
        state.write(b"")
        raise SwathError(
            "Training diverged. Check the input for a nodata value that it does not declare, or "
            "try another --seed, or SWATH_PRECISION=float32."
        )
    return history


def watch(collection: str, selection: options.Selection) -> Watch:
    """For any cloud or photo that the selection would take."""
    region, period = selection.region, selection.period
    west, south, east, north = region.search_box if region else (-180.0, -90.0, 180.0, 90.0)
    start, end = (period.start, period.end) if period else (None, None)
    return Watch(collection, [], [], west, south, east, north, start, end)


def item(key: Key, mark: str, read: Sequence[Item], ground: shapely.Geometry, **parts: Any) -> Item:
    """A model spans the time of what it has `read`."""
    moments = [it.datetime for it in read]
    parts["properties"] |= assets.SOFTWARE
    return Item(
        collection=key.collection,
        id=key.id,
        kind="model",
        fingerprint=mark,
        geometry=ground,
        datetime=min(moments),
        end_datetime=max(moments),
        **parts,
    )


def review(model: Item, sample: str, fewest: int, few: int) -> list[str]:
    """Notes on the classes that have too few samples."""
    checks = {
        f"Left out, with no labelled {sample} in the selection": range(1),
        f"Left out, with under {fewest} labelled {sample}s": range(1, fewest),
        f"Unreliable, with under {few} labelled {sample}s": range(fewest, few),
    }
    notes, fields = [], model.properties
    for what, counts in checks.items():
        rare = [(name, count) for name, count in fields["swath:class_samples"] if count in counts]
        if names := [name + f" ({count})" * bool(count) for name, count in rare]:
            notes.append(f"{what}: {', '.join(names[:10])}{' and more' * bool(names[10:])}.")
    if "swath:metrics" not in fields:
        notes.append("The labels lie in too few places to hold some out, so there are no scores.")
    return notes


def save(root: Place, folder: Path, net: torch.nn.Module, bands: Sequence[str]) -> Json:
    path = folder / "weights.safetensors"
    safetensors.save_file(
        {key: value.cpu().contiguous() for key, value in net.state_dict().items()}, path
    )
    asset = assets.file_asset(root, path, "application/octet-stream", "mlm:model", "mlm:weights")
    listed = [{"name": band} for band in bands]  # STAC allows them in an item only if here too
    return {"weights": asset | {"mlm:artifact_type": "safetensors", "bands": listed}}


def weights(root: Place, model: Item) -> dict[str, torch.Tensor]:
    return safetensors.load((root / model.assets["weights"]["href"]).read_bytes())


def load(root: Place, model: Item, net: torch.nn.Module) -> None:
    net.load_state_dict(weights(root, model))


def once(make: Callable[[Place, Item], T]) -> Callable[[Place, Item], T]:
    """Keeps the last network that `make` has loaded, for all the jobs that a process does."""
    kept: dict[Place, T] = {}

    @wraps(make)
    def loaded(root: Place, model: Item) -> T:
        if (net := kept.get(key := root / model.assets["weights"]["href"])) is None:
            kept.clear()
            net = kept[key] = make(root, model)
        return net

    return loaded


def tensor(size: int, axis: str = "channel") -> Json:
    return {
        "shape": [-1, size, -1, -1],
        "dim_order": ["batch", axis, "height", "width"],
        "data_type": "float32",
    }


def rows(row: str, size: int, axis: str) -> Json:
    """As `tensor`, for a row of values for each photo or point."""
    return {"shape": [-1, size], "dim_order": [row, axis], "data_type": "float32"}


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
