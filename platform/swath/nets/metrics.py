"""The one metrics module."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True, slots=True)
class Scores:
    """Arrays have a value per class, 0 where it is undefined. Means are over the true classes."""

    overall_accuracy: float
    macro_f1: float
    mean_iou: float
    kappa: float
    precision: NDArray[Any]
    recall: NDArray[Any]
    f1: NDArray[Any]
    iou: NDArray[Any]
    support: NDArray[Any]


def confusion(truth: NDArray[Any], predicted: NDArray[Any], classes: int) -> NDArray[Any]:
    """Counts by true class (rows) and predicted class (columns), from class indices."""
    cells = truth.astype(np.int64) * classes + predicted
    return np.bincount(cells, minlength=classes * classes).reshape(classes, classes)


def scores(matrix: NDArray[Any]) -> Scores:
    right, support, mapped = matrix.diagonal(), matrix.sum(axis=1), matrix.sum(axis=0)
    total = support.sum()
    f1 = 2 * right / np.maximum(support + mapped, 1)
    iou = right / np.maximum(support + mapped - right, 1)
    accuracy, chance = right.sum() / total, (support / total) @ (mapped / total)
    return Scores(
        overall_accuracy=float(accuracy),
        macro_f1=float(f1[support > 0].mean()),
        mean_iou=float(iou[support > 0].mean()),
        kappa=float((accuracy - chance) / (1 - chance)) if chance < 1 else 0.0,
        precision=right / np.maximum(mapped, 1),
        recall=right / np.maximum(support, 1),
        f1=f1,
        iou=iou,
        support=support,
    )
