"""A confusion matrix as the properties behind the `metrics` view."""

from __future__ import annotations

from collections.abc import Sequence

from swath.nets import metrics
from swath.store.bands import Category
from swath.store.grids import Array
from swath_catalog.item import Json

OVERALL = ("overall_accuracy", "macro_f1", "mean_iou", "kappa")
PER_CLASS = ("precision", "recall", "f1", "iou", "support")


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
