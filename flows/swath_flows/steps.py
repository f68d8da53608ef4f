"""The steps of a pipeline file: their keys, what they read and write, and the call behind each."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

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
    """Its class says which method of the workspace it calls, and with which keys."""

    verb: ClassVar[str]
    subject: ClassVar[str] = "to"  # the key of what it is named after
    needs: ClassVar[tuple[str, ...]] = ("collection",)  # the keys of the collections it reads

    @property
    def title(self) -> str:
        return f"{self.verb} {getattr(self, self.subject)}"

    @property
    def reads(self) -> dict[str, str]:
        """By key: the collections, and models as `models/NAME`, that must exist first."""
        return {key: name for key in self.needs if (name := getattr(self, key, None))}

    @property
    def writes(self) -> str | None:
        return getattr(self, self.subject)

    def run(self, workspace: Workspace) -> Any:
        """Gives a `Report`, or for an export `Exported`."""
        return getattr(workspace, self.verb)(**self.model_dump(exclude_none=True))


class Ingest(Step, options.Ingest, options.Arriving):
    verb, subject, needs = "ingest", "collection", ("like",)

    sources: Annotated[
        list[Location],
        BeforeValidator(lambda v: [v] if isinstance(v, str) else v),
        Field(min_length=1),
    ]
    collection: Name
    pdal: Location | None = None

    def run(self, workspace: Workspace) -> Report:
        # Even a run by hand pauses a moment, to see whether its newest files still grow.
        pause = {} if self.watch else {"settle": "1s"}
        return workspace.ingest(**pause | self.model_dump(exclude_none=True))


class Terrain(Step, options.Terrain):
    verb = "terrain"

    collection: Name
    to: Name


class Train(Step):
    verb, subject, needs = "train", "name", ("collection", "labels", "sar")

    stage: Annotated[Literal["crops", "restore", "points", "leaves"], options.AnyCase]
    collection: Name
    name: ModelName
    retrain: bool = False

    @property
    def reads(self) -> dict[str, str]:
        start = getattr(self, "from_model", None)
        return super().reads | ({"from": f"{MODELS}/{start}"} if start else {})

    @property
    def writes(self) -> str:
        return f"{MODELS}/{self.name}"


class TrainCrops(Train, options.TrainCrops):
    pass


class TrainPoints(Train, options.TrainPoints):
    classes: Scheme | None = None


class TrainLeaves(Train, options.TrainLeaves):
    weights: Annotated[str, _word_or_location(options.READY_WEIGHTS)] = "pretrained"


class TrainRestore(Train, options.TrainRestore):
    pass


class Predict(Step, options.Predict):
    verb, needs = "predict", ("collection", "sar")

    model: ModelName
    collection: Name
    to: Name

    @property
    def reads(self) -> dict[str, str]:
        return {"model": f"{MODELS}/{self.model}"} | super().reads


class Evaluate(Step, options.Evaluate):
    verb, subject, needs = "evaluate", "output", ("output", "truth")

    output: Name
    truth: Name
    classes: Scheme | None = None

    @property
    def writes(self) -> str:
        return EVALUATIONS


class Parcels(Step, options.Selection):
    verb, needs = "parcels", ("maps", "parcels")

    maps: Name
    parcels: Name
    to: Name


class Zonal(Step, options.Zonal):
    verb, needs = "zonal", ("collection", "zones")

    collection: Name
    zones: Name
    to: Name


class Export(Step, options.Export):
    verb, subject = "export", "collection"

    collection: Name
    item: str | None = None
    output: Annotated[Location, as_value_error(lambda path: check_format(Path(path)))]

    @property
    def writes(self) -> None:
        return None

    def run(self, workspace: Workspace) -> Exported:
        name = f"{self.collection}/{self.item}" if self.item else self.collection
        return workspace.export(name, **self.model_dump(exclude={"collection", "item"}))


STEPS: dict[str, type[Step]] = {
    step.verb: step for step in (Ingest, Terrain, Train, Predict, Evaluate, Parcels, Zonal, Export)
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
