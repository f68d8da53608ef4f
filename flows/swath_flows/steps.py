"""The steps of a pipeline file: their keys, what they read and write, and the call behind each."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo

from swath import options
from swath.export.files import Exported, check_format
from swath.jobs import Report
from swath.options import ModelName, Name, as_value_error
from swath.workspace import Workspace
from swath_catalog.item import EVALUATIONS, MODELS

_VARIABLE = re.compile(r"\$\{(\w+)(?::-([^}]*))?\}")


def fill_in(text: str) -> str:
    """`${NAME}` and `${NAME:-default}`, from the environment."""

    def fill(match: re.Match[str]) -> str:
        if (value := os.environ.get(match[1]) or match[2]) is None:
            raise ValueError(f"The environment variable {match[1]} is not set.")
        return value

    return _VARIABLE.sub(fill, text)


def resolve(text: str, folder: Path) -> str:
    """Fill in variables, and count a relative path from `folder`.

    A path that starts in a variable counts from the working directory, as it does in the shell.
    """
    leading = _VARIABLE.match(text)
    base = Path.cwd() if leading and os.environ.get(leading[1]) else folder
    filled = fill_in(text)
    return filled if "://" in filled else os.path.normpath(base / Path(filled).expanduser())


def _resolved(text: str, info: ValidationInfo) -> str:
    return resolve(text, info.context["folder"] if info.context else Path.cwd())


Location = Annotated[str, Field(min_length=1), AfterValidator(_resolved)]


def _word_or_location(words: tuple[str, ...]) -> AfterValidator:
    return AfterValidator(
        lambda text, info: text if text.lower() in words else _resolved(text, info)
    )


Scheme = Annotated[str, Field(min_length=1), _word_or_location(options.READY_SCHEMES)]


class Step(options.Options):
    @property
    def title(self) -> str:
        raise NotImplementedError

    @property
    def reads(self) -> dict[str, str]:
        """By key: the collections, and models as `models/NAME`, that must exist first."""
        return {}

    @property
    def writes(self) -> str | None:
        return None

    def run(self, workspace: Workspace) -> Report | Exported:
        raise NotImplementedError

    def arguments(self) -> dict[str, Any]:
        return self.model_dump(exclude_none=True)

    def _named(self, *keys: str) -> dict[str, str]:
        return {key: name for key in keys if (name := getattr(self, key, None))}


class Ingest(Step, options.Ingest, options.Arriving):
    sources: Annotated[
        list[Location],
        BeforeValidator(lambda v: [v] if isinstance(v, str) else v),
        Field(min_length=1),
    ]
    collection: Name
    pdal: Location | None = None

    @property
    def title(self) -> str:
        return f"ingest {self.collection}"

    @property
    def reads(self) -> dict[str, str]:
        return self._named("like")

    @property
    def writes(self) -> str:
        return self.collection

    def run(self, workspace: Workspace) -> Report:
        # Even a run by hand pauses a moment, to see whether its newest files still grow.
        return workspace.ingest(**({} if self.watch else {"settle": "1s"}) | self.arguments())


class Terrain(Step, options.Terrain):
    collection: Name
    to: Name

    @property
    def title(self) -> str:
        return f"terrain {self.to}"

    @property
    def reads(self) -> dict[str, str]:
        return {"collection": self.collection}

    @property
    def writes(self) -> str:
        return self.to

    def run(self, workspace: Workspace) -> Report:
        return workspace.terrain(**self.arguments())


class Train(Step):
    stage: Annotated[Literal["crops", "restore", "points", "leaves"], options.AnyCase]
    collection: Name
    name: ModelName
    retrain: bool = False

    @property
    def title(self) -> str:
        return f"train {self.name}"

    @property
    def reads(self) -> dict[str, str]:
        found, start = self._named("collection", "labels", "sar"), getattr(self, "from_model", None)
        return found | ({"from": f"{MODELS}/{start}"} if start else {})

    @property
    def writes(self) -> str:
        return f"{MODELS}/{self.name}"

    def run(self, workspace: Workspace) -> Report:
        return workspace.train(**self.arguments())


class TrainCrops(Train, options.TrainCrops):
    pass


class TrainPoints(Train, options.TrainPoints):
    classes: Scheme | None = None


class TrainLeaves(Train, options.TrainLeaves):
    weights: Annotated[str, _word_or_location(options.READY_WEIGHTS)] = "pretrained"


class TrainRestore(Train, options.TrainRestore):
    pass


class Predict(Step, options.Predict):
    model: ModelName
    collection: Name
    to: Name

    @property
    def title(self) -> str:
        return f"predict {self.to}"

    @property
    def reads(self) -> dict[str, str]:
        return {"model": f"{MODELS}/{self.model}"} | self._named("collection", "sar")

    @property
    def writes(self) -> str:
        return self.to

    def run(self, workspace: Workspace) -> Report:
        return workspace.predict(**self.arguments())


class Evaluate(Step, options.Evaluate):
    output: Name
    truth: Name
    classes: Scheme | None = None

    @property
    def title(self) -> str:
        return f"evaluate {self.output}"

    @property
    def reads(self) -> dict[str, str]:
        return {"output": self.output, "truth": self.truth}

    @property
    def writes(self) -> str:
        return EVALUATIONS

    def run(self, workspace: Workspace) -> Report:
        return workspace.evaluate(**self.arguments())


class Parcels(Step, options.Selection):
    maps: Name
    parcels: Name
    to: Name

    @property
    def title(self) -> str:
        return f"parcels {self.to}"

    @property
    def reads(self) -> dict[str, str]:
        return self._named("maps", "parcels")

    @property
    def writes(self) -> str:
        return self.to

    def run(self, workspace: Workspace) -> Report:
        return workspace.parcels(**self.arguments())


class Zonal(Step, options.Zonal):
    collection: Name
    zones: Name
    to: Name

    @property
    def title(self) -> str:
        return f"zonal {self.to}"

    @property
    def reads(self) -> dict[str, str]:
        return self._named("collection", "zones")

    @property
    def writes(self) -> str:
        return self.to

    def run(self, workspace: Workspace) -> Report:
        return workspace.zonal(**self.arguments())


class Export(Step, options.Export):
    collection: Name
    item: str | None = None
    output: Annotated[Location, as_value_error(lambda path: check_format(Path(path)))]

    @property
    def title(self) -> str:
        return f"export {self.collection}"

    @property
    def reads(self) -> dict[str, str]:
        return {"collection": self.collection}

    def run(self, workspace: Workspace) -> Exported:
        name = f"{self.collection}/{self.item}" if self.item else self.collection
        return workspace.export(name, **self.model_dump(exclude={"collection", "item"}))


STEPS: dict[str, type[Step]] = {
    "ingest": Ingest,
    "terrain": Terrain,
    "train": Train,
    "predict": Predict,
    "evaluate": Evaluate,
    "parcels": Parcels,
    "zonal": Zonal,
    "export": Export,
}


def model_for(kind: str, values: dict[str, Any]) -> type[Step]:
    """The keys of a train step depend on its stage."""
    if kind != "train":
        return STEPS[kind]
    stages: dict[str, type[Step]] = {
        "crops": TrainCrops,
        "restore": TrainRestore,
        "points": TrainPoints,
        "leaves": TrainLeaves,
    }
    likely = TrainCrops if "labels" in values else TrainRestore
    return stages.get(str(values.get("stage")).lower(), likely)
