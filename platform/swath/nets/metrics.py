"""The one metrics module."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

SSIM_RADIUS = 3


@dataclass(frozen=True, slots=True)
class Scores:
    """Arrays have a value per class, 0 where it is undefined. Means are over the true classes."""

    overall_accuracy: float
    macro_precision: float
    macro_recall: float
    macro_f1: float
    mean_iou: float
    kappa: float | None  # undefined where all is one class, on both sides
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
    precision, recall = right / np.maximum(mapped, 1), right / np.maximum(support, 1)
    accuracy, chance = right.sum() / total, (support / total) @ (mapped / total)
    return Scores(
        overall_accuracy=float(accuracy),
        macro_precision=float(precision[support > 0].mean()),
        macro_recall=float(recall[support > 0].mean()),
        macro_f1=float(f1[support > 0].mean()),
        mean_iou=float(iou[support > 0].mean()),
        kappa=float((accuracy - chance) / (1 - chance)) if chance < 1 else None,
        precision=precision,
        recall=recall,
        f1=f1,
        iou=iou,
        support=support,
    )


class Likeness:
    """How near restored bands are to the true ones, summed over any number of windows."""

    def __init__(self, bands: int, peak: float) -> None:
        self.peak = peak  # the range of the values, for PSNR and SSIM
        self.count = 0
        self._sums = np.zeros((4, bands))  # truth, its square, squared error, SSIM
        self._compared = self._angled = 0
        self._angles = 0.0

    def add(self, truth: NDArray[Any], restored: NDArray[Any], where: NDArray[Any]) -> None:
        """Of (band, y, x) arrays with NaN for the unknown, the pixels `where`.

        SSIM counts where its whole window is known, so leave `SSIM_RADIUS` pixels around them.
        """
        known = np.isfinite(truth).all(axis=0) & np.isfinite(restored).all(axis=0)
        if not (where := where & known).any():
            return
        true, found = (image[:, where].astype(np.float64) for image in (truth, restored))
        self.count += true.shape[1]
        self._sums[:3] += [part.sum(axis=1) for part in (true, true**2, (found - true) ** 2)]
        lengths = np.linalg.norm(true, axis=0) * np.linalg.norm(found, axis=0)
        cosines = (true * found).sum(axis=0)[lengths > 0] / lengths[lengths > 0]
        self._angles += np.degrees(np.arccos(cosines.clip(-1, 1))).sum()
        self._angled += len(cosines)
        if min(known.shape) > 2 * SSIM_RADIUS:
            inner = (slice(SSIM_RADIUS, -SSIM_RADIUS),) * 2
            whole = where[inner] & (_window_mean(known.astype(np.float64)) > 0.999)
            self._compared += int(whole.sum())
            for band, pair in enumerate(zip(truth, restored, strict=True)):
                true, found = (np.where(known, image, 0).astype(np.float64) for image in pair)
                self._sums[3, band] += _ssim(true, found, self.peak)[whole].sum()

    def per_band(self) -> dict[str, NDArray[Any]]:
        """RRMSE is the RMSE over the true mean. What is undefined is not finite."""
        with np.errstate(all="ignore"):
            mean, square, error = self._sums[:3] / self.count
            return {
                "rmse": np.sqrt(error),
                "rrmse": np.sqrt(error) / abs(mean),
                "psnr": 10 * np.log10(self.peak**2 / error),
                "ssim": self._sums[3] / self._compared,
                "r2": 1 - error / (square - mean**2),
            }

    def overall(self) -> dict[str, float]:
        """RMSE and PSNR pool the bands' errors, and SAM is in degrees. The others are means."""
        with np.errstate(all="ignore"):
            found = {name: values.mean() for name, values in self.per_band().items()}
            found["rmse"] = np.sqrt(self._sums[2].mean() / self.count)
            found["psnr"] = 20 * np.log10(self.peak / found["rmse"])
            found["sam"] = np.divide(self._angles, self._angled)
        return {name: float(value) for name, value in found.items()}


def _window_mean(image: NDArray[Any]) -> NDArray[Any]:
    side = 2 * SSIM_RADIUS + 1
    for _ in range(2):
        image = sum(image[step : len(image) - side + step + 1] for step in range(side)).T  # type: ignore[union-attr]
    return image / side**2


def _ssim(x: NDArray[Any], y: NDArray[Any], peak: float) -> NDArray[Any]:
    """Wang et al. (2004), with a uniform window and sample covariances."""
    mean_x, mean_y = _window_mean(x), _window_mean(y)
    product, squares = mean_x * mean_y, mean_x**2 + mean_y**2
    sample = 1 / (1 - 1 / (2 * SSIM_RADIUS + 1) ** 2)
    covariance = sample * (_window_mean(x * y) - product)
    variances = sample * (_window_mean(x * x + y * y) - squares)
    dark, flat = (0.01 * peak) ** 2, (0.03 * peak) ** 2
    return (2 * product + dark) * (2 * covariance + flat) / ((squares + dark) * (variances + flat))
