"""Evaluations as items, and a confusion matrix as the properties behind the `metrics` view."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import partial

import shapely

from swath import options
from swath.jobs import Job, Plan
from swath.nets import metrics
from swath.store import assets
from swath.store.bands import Category
from swath.store.grids import Array
from swath_catalog.catalog import Catalog
from swath_catalog.commit import Change
from swath_catalog.item import EVALUATIONS, Input, Item, Json, fingerprint

_VERSION = 1
OVERALL = ("overall_accuracy", "macro_f1", "mean_iou", "kappa")
PER_CLASS = ("precision", "recall", "f1", "iou", "support")


def plan(
    catalog: Catalog,
    outputs: Sequence[Item],
    truths: Iterable[Input],
    truth: str,
    settings: options.Evaluate,
    score: Callable[[Item], None],
) -> Plan:
    """Unless the evaluation is up to date, `score` adds its properties and assets to a new item."""
    output = outputs[0].collection
    inputs = (*(item.read_as("output") for item in outputs), *sorted(truths))
    parameters = settings.model_dump(mode="json") | {"truth": truth}
    item = Item(
        collection=EVALUATIONS,
        id=f"{output}_{fingerprint('evaluation', 0, parameters)[:8]}",
        kind="evaluation",
        fingerprint=fingerprint("evaluate", _VERSION, parameters, inputs),
        geometry=shapely.union_all([found.geometry for found in outputs]),
        datetime=min(found.datetime for found in outputs),
        end_datetime=max(found.end_datetime or found.datetime for found in outputs),
        properties={**assets.SOFTWARE, "swath:output": output, "swath:settings": parameters},
        inputs=inputs,
    )
    current = next(iter(catalog.current(EVALUATIONS, [item.id])), None)
    if current and current.fingerprint == item.fingerprint:
        return Plan(unchanged=[current])
    return Plan([Job(item.id, partial(_scored, item, score, current), exclusive=True)])


def _scored(item: Item, score: Callable[[Item], None], current: Item | None) -> Change:
    score(item)
    return Change.writing(item, current)


def score_fields(
    matrix: Array, classes: Sequence[Category], *, model: str | None, split: str
) -> Json:
    scores = metrics.scores(matrix)
    rows: list[Json] = [{"metric": name, "value": getattr(scores, name)} for name in OVERALL]
    rows.append({"metric": "samples", "value": int(matrix.sum())})
    rows += [
        {"metric": name, "class": c.value, "name": c.name, "value": getattr(scores, name)[n].item()}
        for n, c in enumerate(classes)
        for name in PER_CLASS
        if matrix[n].any() or matrix[:, n].any()
    ]
    return {
        "swath:model": model,
        "swath:split": split,
        "swath:metrics": rows,
        "swath:confusion": {"classes": [c.value for c in classes], "matrix": matrix.tolist()},
    }
