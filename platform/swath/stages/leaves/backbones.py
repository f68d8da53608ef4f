"""timm's networks, with weights from its hub, from a folder, or at random."""

from __future__ import annotations

import json
import logging
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file

from swath import options
from swath.nets.photos import PhotoClassifier
from swath.store import threads
from swath_catalog.errors import SwathError

DEFAULT = "mobilenetv3_large_100.ra_in1k"
_EARLY = 8  # the greatest stride of an early layer


def require() -> None:
    try:
        import_module("timm")
    except (ImportError, RuntimeError):  # the second is of a torchvision built for another torch
        raise SwathError(
            "Photo models need timm, and a torchvision that fits torch. In Swath's folder, run "
            "`make env` or `pip install '.[leaves]'`."
        ) from None


def weights_file(weights: str) -> Path | None:
    """None for the words `pretrained` and `random`."""
    if weights.lower() in options.READY_WEIGHTS:
        return None
    path = Path(weights).expanduser()
    found = sorted(path.glob("*.safetensors")) if path.is_dir() else [path]
    if len(found) != 1 or found[0].suffix != ".safetensors" or not found[0].is_file():
        raise SwathError(
            f"'{weights}' is neither a .safetensors file nor a folder with one. Check the path, "
            "or give --weights as pretrained or random."
        )
    return found[0]


def architecture(name: str | None, file: Path | None) -> str:
    """As given, else as the `config.json` beside the weights says, else the default."""
    import timm

    if not name and file and (config := file.with_name("config.json")).is_file():
        try:
            name = str(json.loads(config.read_bytes())["architecture"])
        except (ValueError, KeyError, TypeError):
            raise SwathError(f"{config} names no timm architecture. Give --arch.") from None
    if not timm.is_model(name := name or DEFAULT):
        raise SwathError(
            f"timm has no network '{name}'. Use one such as efficientnet_b0, "
            "mobilenetv3_large_100, resnet18 or inception_v3."
        )
    try:
        timm.models.get_pretrained_cfg(name)
    except RuntimeError:
        tags = ", ".join(timm.list_pretrained(f"{name.partition('.')[0]}.*")[:6])
        raise SwathError(f"timm has no weights called '{name}'. It has {tags}.") from None
    return name


def usual_size(arch: str) -> int:
    return _config(arch).input_size[-1]


def network(
    arch: str, size: int, classes: Sequence[object], weights: str = "random"
) -> PhotoClassifier:
    import timm

    config, file = _config(arch), weights_file(weights)
    settings: dict[str, Any] = {"img_size": size} if config.fixed_input_size else {}
    if file:
        settings["pretrained_cfg_overlay"] = {"file": str(file)}
    for name in ("timm", "huggingface_hub"):  # the errors below say what matters
        logging.getLogger(name).setLevel(logging.CRITICAL)
    try:
        with threads.quietly():
            body: Any = timm.create_model(
                arch, weights.lower() != "random", num_classes=0, **settings
            )
    except Exception as error:  # of any of the libraries on the way to the hub
        cause = str(error).strip().partition("\n")[0][:200]
        raise SwathError(
            f"The weights in {file} do not fit {arch}: {cause} Check --arch."
            if file
            else f"The weights of {arch} could not be had: {cause} Name a folder that has them "
            "with --weights, or use another --arch or --weights random."
        ) from None
    # timm would go on with random weights where it finds none.
    if file and (lacking := body.state_dict().keys() - load_file(file).keys()):
        raise SwathError(
            f"The weights in {file} do not fit {arch}: no {min(lacking)}. Check --arch."
        )
    net = PhotoClassifier(body, _early(body), len(classes), (config.mean, config.std)).eval()
    try:
        net(torch.zeros(1, size, size, 3))
    except RuntimeError:
        raise SwathError(f"{arch} cannot take photos of {size} pixels. Leave out --size.") from None
    return net


def _early(body: Any) -> tuple[str, int]:
    """The name and the channels of the last layer that sees little more than texture."""
    if not (stages := list(getattr(body, "feature_info", ()))):
        return "", body.head_hidden_size
    fine = [stage for stage in stages if stage["reduction"] <= _EARLY]
    stage = fine[-1] if fine else stages[len(stages) // 3]
    return stage["module"], stage["num_chs"]


def freeze_early_layers(net: PhotoClassifier) -> None:
    """They suit any photo as they are, and would take most of the time to train."""
    early, _ = _early(net.body)
    names = [name for name, _ in net.body.named_parameters()]
    last = [n for n, name in enumerate(names) if name.startswith(f"{early}.")]
    for parameter in list(net.body.parameters())[: max(last, default=-1) + 1]:
        parameter.requires_grad = False


def _config(arch: str) -> Any:
    import timm

    return timm.models.get_pretrained_cfg(arch) or timm.models.PretrainedCfg()
