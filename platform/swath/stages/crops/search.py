"""Fitting the support vector machine, with a grid search of C and gamma."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import product

import numpy as np
from sklearn.metrics.pairwise import euclidean_distances
from sklearn.model_selection import StratifiedGroupKFold, StratifiedKFold
from sklearn.svm import SVC

from swath import progress
from swath.nets import metrics
from swath.store import threads
from swath.store.grids import Array

GRID = tuple(10.0**power for power in range(-2, 5))
_FOLDS = 3
_MOST_SEARCHED, _MOST_FITTED = 3000, 12_000  # samples; the time grows with their square
_MOST_ITERATIONS = 1_000_000


@dataclass(frozen=True, slots=True)
class Problem:
    """Features are standardised. Gamma applies to the mean of their squared differences."""

    features: Array  # (n, channel)
    targets: Array
    blocks: Array
    balance: float
    seed: int

    def search(self, rows: Array) -> dict[tuple[float, float], float]:
        """The macro F1 of each C and gamma, by cross-validation over whole blocks."""
        rows = self._some(rows, _MOST_SEARCHED)
        targets, classes = self.targets[rows], self.targets.max() + 1
        distances = euclidean_distances(self.features[rows].astype(np.float64), squared=True)
        spread = all(len(set(self.blocks[rows][targets == it])) > 1 for it in range(classes))
        splitter = StratifiedGroupKFold if spread else StratifiedKFold
        with threads.quietly():
            folds = list(
                splitter(min(_FOLDS, np.bincount(targets).max())).split(
                    rows, targets, self.blocks[rows]
                )
            )

        def scores(gamma: float) -> list[float]:
            kernel = np.exp(distances * (-gamma / self.features.shape[1]))
            matrices = np.zeros((len(GRID), classes, classes), int)
            for fit, test in folds:
                if not len(test) or len(set(targets[fit])) < 2:
                    continue
                inner, outer = kernel[np.ix_(fit, fit)], kernel[np.ix_(test, fit)]
                for matrix, c in zip(matrices, GRID, strict=True):
                    machine = self._machine(targets[fit], c, kernel="precomputed")
                    found = machine.fit(inner, targets[fit]).predict(outer)
                    matrix += metrics.confusion(targets[test], found, classes)
            advance(1)
            return [metrics.scores(it).macro_f1 if it.any() else 0 for it in matrices]

        with progress.bar("Searching C and gamma", len(GRID)) as advance, threads.quietly():
            table = np.transpose(threads.each(scores, GRID))
        return dict(zip(product(GRID, GRID), table.ravel().tolist(), strict=True))

    def fit(self, rows: Array, c: float, gamma: float) -> SVC:
        rows = self._some(rows, _MOST_FITTED)
        machine = self._machine(self.targets[rows], c, gamma=gamma / self.features.shape[1])
        with threads.quietly():
            return machine.fit(self.features[rows], self.targets[rows])

    def _machine(self, targets: Array, c: float, **kernel: object) -> SVC:
        present, counts = np.unique(targets, return_counts=True)
        weights = counts**-self.balance / np.average(counts**-self.balance, weights=counts)
        by_class = dict(zip(present.tolist(), weights.tolist(), strict=True))
        return SVC(C=c, class_weight=by_class, max_iter=_MOST_ITERATIONS, cache_size=400, **kernel)

    def _some(self, rows: Array, most: int) -> Array:
        """In proportion to the classes, but with some of each."""
        rng, share = np.random.default_rng(self.seed), min(most / len(rows), 1)
        members = (rows[self.targets[rows] == it] for it in np.unique(self.targets[rows]))
        some = [rng.permutation(it)[: max(round(share * len(it)), 30)] for it in members]
        return np.sort(np.concatenate(some))
