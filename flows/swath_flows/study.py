"""A study file: one stage, trained and scored over a grid of settings."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from pydantic import BeforeValidator, Field

import swath
from swath import options, scores
from swath.workspace import Workspace
from swath_catalog.errors import SwathError
from swath_catalog.item import Item, Json, fingerprint, safe_id
from swath_flows import steps
from swath_flows.documents import Document, KeyPath
from swath_flows.pipeline import Where, check_inputs

_MOST_RUNS = 1000
_OWN = {"train": ("name", "retrain"), "predict": ("model", "to"), "evaluate": ("output",)}

_AsList = BeforeValidator(lambda value: value if isinstance(value, list) else [value])
_Choices = Annotated[list[Any], _AsList, Field(min_length=1)]


class _Top(options.Options):
    name: Annotated[options.Name, Field(max_length=30)] | None = None
    workspace: steps.Location | None = None
    train: Json
    predict: Json | None = None
    evaluate: Json | None = None
    grid: Annotated[list[dict[str, _Choices]], _AsList, Field(min_length=1)] | None = None
    fractions: _Choices | None = None
    seeds: _Choices | None = None


class Run(NamedTuple):
    settings: Json  # those that the study varies
    train: steps.Train
    scoring: tuple[steps.Predict, steps.Evaluate] | None


@dataclass(frozen=True, slots=True)
class Study:
    document: Document
    name: str
    workspace: str | None
    runs: Sequence[Run]

    def run(self, workspace: Workspace, report: Callable[[str], None]) -> Item:
        """Each step is skipped if it is up to date, so an interrupted study resumes."""
        from swath import jobs
        from swath.stages import study

        listed = [((it.verb,), it) for run in self.runs for it in (run.train, *(run.scoring or ()))]
        check_inputs(self.document, listed, workspace)
        done, failures = [], []
        for number, (settings, train, scoring) in enumerate(self.runs, 1):
            title = ", ".join(f"{key} {value}" for key, value in settings.items())
            try:
                (model,), evaluation = train.run(workspace).items, None
                if scoring:
                    scoring[0].run(workspace)
                    (evaluation,) = scoring[1].run(workspace).items
            except SwathError as error:
                failures.append(f"{title}: {error}")
                continue
            done.append(study.Run(settings, model, evaluation))
            fields = (evaluation or model).properties
            outcome = scores.headline(fields) if "swath:split" in fields else "no scores"
            report(f"{number}/{len(self.runs)} {title}: {outcome}")
        if done:
            plan, catalog = study.plan, workspace.catalog
            (item,) = jobs.execute(
                catalog, lambda _: plan(catalog, self.name, done), jobs.run_here, "Summarising"
            ).items
        if failures:
            lead = f"{len(failures)} of {len(self.runs)} runs failed."
            raise SwathError(
                "\n".join(
                    [lead + (f" The others are in {item.key}." if done else ""), *failures[:10]]
                )
            )
        return item


def run(path: Path, where: Where, report: Callable[[str], None]) -> tuple[Workspace, Item]:
    """Also gives the workspace, which the file may name."""
    loaded = load(path)
    workspace = swath.open(where or loaded.workspace)
    return workspace, loaded.run(workspace, report)


def load(path: Path) -> Study:
    document = Document.read(path)
    if not isinstance(document.values, dict):
        raise SwathError(f"{path}: A study file has the keys 'train' and 'grid'.")
    top = document.check(_Top, document.values, ())
    document.refuse()
    for kind, keys in _OWN.items():
        given = (key for key in keys if key in (getattr(top, kind) or ()))
        document.mistakes.extend(((kind, key), "The study sets this key itself.") for key in given)
    name = top.name or safe_id(path.stem)[:30]
    runs = [_run(document, top, name, varied) for varied in _grid(document, top)]
    document.refuse()
    return Study(
        document, name, top.workspace, list({it.train.name: it for it in runs if it}.values())
    )


def _grid(document: Document, top: _Top) -> Iterator[dict[str, tuple[Any, KeyPath]]]:
    """The varied settings of each run, with their places in the file."""
    listed = isinstance(document.values.get("grid"), list)
    blocks = []
    for number, block in enumerate(top.grid or [{}]):
        where = ("grid", number) if listed else ("grid",)
        blocks.append(
            {key: [(it, (*where, key)) for it in values] for key, values in block.items()}
        )
        for key, values in (("fraction", top.fractions), ("seed", top.seeds)):
            blocks[-1] |= {key: [(it, (f"{key}s",)) for it in values]} if values else {}
    if sum(math.prod(map(len, block.values())) for block in blocks) > _MOST_RUNS:
        raise SwathError(f"{document.path}: It has over {_MOST_RUNS} runs. Use a smaller grid.")
    for block in blocks:
        yield from (dict(zip(block, row, strict=True)) for row in product(*block.values()))


def _run(
    document: Document, top: _Top, study: str, varied: dict[str, tuple[Any, KeyPath]]
) -> Run | None:
    values = top.train | {key: value for key, (value, _) in varied.items()}
    known = len(document.mistakes)
    kind = steps.model_for("train", values)
    train = document.check(kind, values | {"name": study, "retrain": True}, ("train",))
    for number, (key, why) in enumerate(document.mistakes[known:], known):
        if key[1:] and key[1] in varied:
            document.mistakes[number] = varied[str(key[1])][1], why
    if not train:
        return None
    checked = train.model_dump(mode="json")
    name = f"{study}-{fingerprint('run', 0, checked)[:8]}"
    settings = {key: checked["from_model" if key == "from" else key] for key in varied}
    train = train.model_copy(update={"name": name})
    if top.evaluate is None:
        return Run(settings, train, None)
    # Only what is scored is predicted.
    values = {key: checked[key] for key in ("collection", "sar") if checked.get(key)}
    values |= {key: top.evaluate[key] for key in ("bbox", "bbox_crs") if key in top.evaluate}
    evaluate = document.check(steps.Evaluate, top.evaluate | {"output": name}, ("evaluate",))
    if not evaluate:
        return None
    values |= (top.predict or {}) | {"model": name, "to": name}
    predict = document.check(steps.Predict, values, ("predict",))
    return Run(settings, train, (predict, evaluate))
