"""Evaluations as items, and a confusion matrix as the properties behind the `metrics` view."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import shapely

from swath import options
from swath.jobs import Job, Plan
from swath.nets import metrics
from swath.stages import report
from swath.stages.report import Picture
from swath.store import assets
from swath.store.bands import Category
from swath.store.grids import Array
from swath_catalog.catalog import Catalog
from swath_catalog.commit import Change
from swath_catalog.item import EVALUATIONS, Input, Item, Json, fingerprint

_VERSION = 3
_SPLITS = {
    "test": "Test: the model did not learn from this reference here",
    "includes training": "The model learnt from some of this reference, so these scores flatter it",
}
OVERALL = ("overall_accuracy", "macro_precision", "macro_recall", "macro_f1", "mean_iou", "kappa")
PER_CLASS = ("precision", "recall", "f1", "iou", "support")


def plan(
    catalog: Catalog,
    outputs: Sequence[Item],
    truths: Iterable[Input],
    truth: str,
    settings: options.Evaluate,
    score: Callable[[Item, Path], Sequence[Picture]],
) -> Plan:
    """Unless the evaluation is up to date, `score` adds its properties and assets to a new item.

    It gives the maps that the report is to show.
    """
    output = outputs[0].collection
    inputs = (*(item.read_as("output") for item in outputs), *sorted(truths))
    parameters = settings.model_dump(mode="json") | {"truth": truth}
    name = f"{output}_{fingerprint('evaluation', 0, parameters)[:8]}"
    item = draft(name, outputs, inputs, parameters)
    item.properties.update({"swath:output": output, "swath:settings": parameters})

    def fill(item: Item, folder: Path) -> None:
        maps = score(item, folder)
        facts = {
            "Model": item.properties["swath:model"],
            "Reference": truth,
            "Period": f"{item.datetime:%F} to {item.end_datetime:%F}",
            "Box": ", ".join(map(str, filter(None, [settings.bbox, settings.bbox_crs]))),
            "Left out": ", ".join(f"class {code}" for code in settings.ignore),
            "Split": _SPLITS[item.properties["swath:split"]],
            "Item": str(item.key),
        }
        report.write(catalog.root, folder, item, f"Evaluation of {output}", facts, maps)

    return unless_done(catalog, item, fill)


def draft(name: str, subjects: Sequence[Item], inputs: Sequence[Input], parameters: object) -> Item:
    return Item(
        collection=EVALUATIONS,
        id=name,
        kind="evaluation",
        fingerprint=fingerprint("evaluate", _VERSION, parameters, inputs),
        geometry=shapely.union_all([found.geometry for found in subjects]),
        datetime=min(found.datetime for found in subjects),
        end_datetime=max(found.end_datetime or found.datetime for found in subjects),
        properties={**assets.SOFTWARE},
        inputs=tuple(inputs),
    )


def unless_done(catalog: Catalog, item: Item, fill: Callable[[Item, Path], None]) -> Plan:
    current = next(iter(catalog.current(EVALUATIONS, [item.id])), None)
    if current and current.fingerprint == item.fingerprint:
        return Plan(unchanged=[current])

    def work() -> Change:
        with assets.fresh_folder(catalog.root, item.key) as folder:
            fill(item, folder)
        return Change.writing(item, current)

    return Plan([Job(item.id, work, exclusive=True, vital=True)])


def score_fields(
    matrix: Array,
    classes: Sequence[Category],
    *,
    model: str | None,
    split: str,
    unit: str = "pixels",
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
        "swath:unit": unit,
        "swath:metrics": rows,
        "swath:confusion": {"classes": [c.value for c in classes], "matrix": matrix.tolist()},
    }
