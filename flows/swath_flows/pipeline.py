"""Reading a pipeline file. Every mistake is reported with its line and key before anything runs."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, Self
from zoneinfo import available_timezones

from croniter import croniter
from pydantic import AfterValidator, Field, model_validator

import swath
from swath import options
from swath.workspace import Workspace
from swath_catalog.errors import SwathError
from swath_catalog.item import MODELS
from swath_catalog.places import Place
from swath_flows.documents import Document, KeyPath
from swath_flows.steps import STEPS, Location, Step, fill_in, model_for

Where = str | PathLike[str] | Place | None


def _cron(text: str) -> str:
    if len(text.split()) != 5 or not croniter.is_valid(text):
        raise ValueError(f"'{text}' is no cron line. Write five fields, such as '0 2 * * *'.")
    return text


def _zone(name: str) -> str:
    known = {zone.lower(): zone for zone in available_timezones()}
    if name.lower() not in known:
        raise ValueError(f"There is no time zone '{name}'. Write it as Europe/Paris or UTC.")
    return known[name.lower()]


def _address(text: str) -> str:
    filled = fill_in(text)
    if filled and not re.fullmatch(r"((tcp|tls)://)?[\w.\[\]:-]+:\d+", filled):
        raise ValueError("Give the address of a Dask scheduler, such as tcp://10.0.0.1:8786.")
    return filled


class Schedule(options.Options):
    cron: Annotated[str, AfterValidator(_cron)] | None = None
    interval: Annotated[options.Duration, Field(ge=timedelta(seconds=1))] | None = None
    timezone: Annotated[str, AfterValidator(_zone)] = "UTC"

    @model_validator(mode="before")
    @classmethod
    def _bare(cls, value: Any) -> Any:
        if not isinstance(value, str):
            return value
        return {"cron" if len(value.split()) > 2 else "interval": value}

    @model_validator(mode="after")
    def _one(self) -> Self:
        if (self.cron is None) == (self.interval is None):
            raise ValueError("Give either 'cron' or 'interval'.")
        return self

    def __str__(self) -> str:
        return f"at '{self.cron}' ({self.timezone})" if self.cron else f"every {self.interval}"


class Settings(options.Options):
    """How steps are run."""

    cluster: Annotated[str, AfterValidator(_address)] | None = None
    retries: Annotated[int, Field(ge=0, le=20)] = 3
    retry_delay: options.Duration = timedelta(seconds=10)  # doubled each time


class _Top(Settings):
    name: str | None = None
    workspace: Location | None = None
    schedule: Schedule | None = None
    steps: Annotated[list[Any], Field(min_length=1)]


@dataclass(frozen=True, slots=True)
class Pipeline:
    document: Document
    name: str
    workspace: str | None
    steps: Sequence[Step]
    schedule: Schedule | None
    settings: Settings

    @property
    def label(self) -> str:
        """Its name as Prefect allows it."""
        return re.sub(r"[^\w. -]", "-", self.name)

    def open(self, workspace: Where = None) -> Workspace:
        self.check_against(opened := swath.open(workspace or self.workspace))
        return opened

    def check_against(self, workspace: Workspace) -> None:
        """Each step's inputs must be in the workspace, or come from an earlier step."""
        listed = [(("steps", number, step.verb), step) for number, step in enumerate(self.steps)]
        check_inputs(self.document, listed, workspace)


def present(workspace: Workspace) -> set[str]:
    """The collections and models, as steps name them."""
    models = (str(model.key) for model in workspace.catalog.current(MODELS))
    return {*workspace.catalog.collections(), *models}


def check_inputs(
    document: Document, steps: Sequence[tuple[KeyPath, Step]], workspace: Workspace
) -> None:
    known = present(workspace)
    document.mistakes.clear()
    for where, step in steps:
        for key, name in step.reads.items():
            if name not in known:
                message = f"No earlier step writes '{name}', and the workspace does not have it."
                document.mistakes.append(((*where, key), message))
        known.add(step.writes or "")
    document.refuse()


def load(path: Path) -> Pipeline:
    document = Document.read(path)
    if not isinstance(document.values, dict):
        raise SwathError(
            f"{path}: A pipeline file has the key 'steps', with a list of steps under it."
        )
    check, mistakes = document.check, document.mistakes
    top = check(_Top, document.values, ())
    steps = []
    listed = document.values.get("steps")
    for number, entry in enumerate(listed if isinstance(listed, list) else ()):
        where = "steps", number
        if not isinstance(entry, dict) or len(entry) != 1:
            mistakes.append(
                (where, f"A step is one of {', '.join(STEPS)}, with its keys indented under it.")
            )
            continue
        ((kind, values),) = entry.items()
        if kind not in STEPS:
            mistakes.append(((*where, kind), f"No such step. Use {', '.join(STEPS)}."))
        elif not isinstance(values, dict):
            mistakes.append(((*where, kind), "The step's keys must be indented under it."))
        else:
            if kind == "ingest":
                values = {"watch": "schedule" in document.values} | values
            steps.append(check(model_for(kind, values), values, (*where, kind)))
    document.refuse()
    return Pipeline(document, top.name or path.stem, top.workspace, steps, top.schedule, top)
