"""Statistics of class maps: areas from a sample, McNemar's test, and how profiles differ."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

_Z = 1.96
_EXACT_BELOW = 25  # discordant pairs


@dataclass(frozen=True, slots=True)
class Areas:
    """Margins are half of a 95% interval."""

    adjusted: NDArray[Any]
    margins: NDArray[Any]
    accuracy: float
    accuracy_margin: float


def areas(matrix: NDArray[Any], mapped: NDArray[Any]) -> Areas:
    """The stratified estimator of Olofsson et al. (2014), whose strata are the mapped classes.

    `matrix` has the true classes as rows. A stratum with no sample is taken as it is mapped.
    """
    samples = matrix.sum(axis=0)
    shares = np.where(samples, matrix / np.maximum(samples, 1), np.eye(len(matrix)))
    variances = shares * (1 - shares) / np.maximum(samples - 1, 1) * mapped**2
    return Areas(
        adjusted=shares @ mapped,
        margins=_Z * np.sqrt(variances.sum(axis=1)),
        accuracy=float(shares.diagonal() @ mapped / mapped.sum()),
        accuracy_margin=float(_Z * np.sqrt(variances.trace()) / mapped.sum()),
    )


def mcnemar(first: int, second: int) -> tuple[float, float]:
    """Corrected chi-squared and p, from the samples that each classifier alone has right.

    With few of those, p is the exact binomial one.
    """
    count = first + second
    statistic = max(abs(first - second) - 1, 0) ** 2 / max(count, 1)
    if count >= _EXACT_BELOW:
        return statistic, math.erfc(math.sqrt(statistic / 2))
    tail = sum(math.comb(count, k) for k in range(min(first, second) + 1)) / 2**count
    return statistic, min(2 * tail, 1.0)


def dissimilarity(one: NDArray[Any], other: NDArray[Any]) -> float:
    """sqrt(2 (1 - correlation)) of two flattened profiles; NaN if either is constant."""
    x, y = (values.ravel() - values.mean() for values in (one, other))
    if not (np.ptp(x) and np.ptp(y)):
        return math.nan
    return float(np.linalg.norm(x / np.linalg.norm(x) - y / np.linalg.norm(y)))
