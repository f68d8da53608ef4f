"""Reading a pipeline file. Every mistake is reported with its line and key before anything runs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from swath import options
from swath.workspace import Workspace
from swath_catalog.errors import SwathError
from swath_catalog.item import MODELS
from swath_flows.documents import Document, KeyPath
from swath_flows.steps import STEPS, Location, Step, model_for


class _Top(options.Options):
    name: str | None = None
    workspace: Location | None = None
    steps: Annotated[list[Any], Field(min_length=1)]


@dataclass(frozen=True, slots=True)
class Pipeline:
    document: Document
    name: str
    workspace: str | None
    steps: Sequence[Step]

    def check_against(self, workspace: Workspace) -> None:
        """Each step's inputs must be in the workspace, or come from an earlier step."""
        kinds = [next(k for k in STEPS if isinstance(step, STEPS[k])) for step in self.steps]
        places = [("steps", *pair) for pair in enumerate(kinds)]
        check_inputs(self.document, list(zip(places, self.steps, strict=True)), workspace)


def check_inputs(
    document: Document, steps: Sequence[tuple[KeyPath, Step]], workspace: Workspace
) -> None:
    known = {*workspace.catalog.collections()}
    known |= {str(model.key) for model in workspace.catalog.current(MODELS)}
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
            steps.append(check(model_for(kind, values), values, (*where, kind)))
    document.refuse()
    return Pipeline(document, top.name or path.stem, top.workspace, steps)
