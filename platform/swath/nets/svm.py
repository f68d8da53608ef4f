"""A fitted RBF support vector machine as matrix products, with LIBSVM's one-against-one votes."""

from __future__ import annotations

from itertools import combinations
from typing import Any, NamedTuple

import torch

from swath.nets.classifier import Classifier

_PIECE = 1 << 18  # kernel values that fit in a CPU's cache
_SHARPNESS = 3  # of the logits, so that the margin's edge is about 95% sure
_FLOOR = -60  # of the kernel's exponent; below it come slow subnormal numbers


class _Operands(NamedTuple):
    right: torch.Tensor  # with two more features, by which the kernel's exponent is one product
    weights: torch.Tensor
    biases: torch.Tensor
    doubt: torch.Tensor  # the margins within which float32 could have the sign wrong


class Svm(Classifier):
    """Maps (n, date, band, h, w) to logits. A pixel's features are its dates and bands."""

    vectors: torch.Tensor
    weights: torch.Tensor  # (vector, pair of classes)
    biases: torch.Tensor
    gamma: torch.Tensor
    exact = True

    def __init__(self, dates: int, bands: int, classes: int, *, vectors: int) -> None:
        super().__init__(1)
        self.pairs = list(combinations(range(classes), 2))
        shapes = {
            "vectors": (vectors, dates * bands),
            "weights": (vectors, len(self.pairs)),
            "biases": (len(self.pairs),),
            "gamma": (),
        }
        for name, shape in shapes.items():
            self.register_buffer(name, torch.zeros(shape, dtype=torch.float64))
        duels = [
            [self.pairs.index((a, b)) if a < b else len(self.pairs) + self.pairs.index((b, a))
             for b in range(classes) if b != a]
            for a in range(classes)
        ]  # fmt: skip
        self._duels = torch.tensor(duels)
        self._made: dict[tuple[torch.dtype, torch.device], _Operands] = {}
        self.register_load_state_dict_post_hook(lambda net, _: net._made.clear())

    @classmethod
    def of(cls, fitted: Any, dates: int) -> Svm:
        """From scikit-learn's `SVC`."""
        count, channels = fitted.support_vectors_.shape
        net = cls(dates, channels // dates, len(fitted.classes_), vectors=count)
        sign = -1 if len(net.pairs) == 1 else 1  # it turns a two-class machine round
        owners = torch.repeat_interleave(torch.from_numpy(fitted.n_support_))
        dual = sign * torch.from_numpy(fitted.dual_coef_)
        for column, (a, b) in zip(net.weights.T, net.pairs, strict=True):
            column[:] = dual[b - 1] * (owners == a) + dual[a] * (owners == b)
        net.vectors[:] = torch.from_numpy(fitted.support_vectors_)
        # In LIBSVM's order, by class, the sums would grow large before they cancel.
        mixed = torch.randperm(count, generator=torch.Generator().manual_seed(0))
        net.vectors, net.weights = net.vectors[mixed], net.weights[mixed]
        net.biases[:] = sign * torch.from_numpy(fitted.intercept_)
        net.gamma.fill_(fitted.gamma)
        return net

    def _apply(self, *arguments: Any, **keywords: Any) -> Svm:
        """Its weights stay on the CPU, since not every GPU has float64."""
        return self

    def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
        x = inputs[0].flatten(1, 2).permute(0, 2, 3, 1)
        pixels = x.reshape(-1, x.shape[3])
        margins = self._margins(pixels)
        if (close := (margins.abs() < self._operands(pixels).doubt).any(1)).any():
            margins[close] = self._margins(pixels[close].cpu().double()).float().to(x.device)
        duels = torch.cat([margins, -margins], 1)[:, self._duels.to(x.device)]
        logits = duels.amin(2) * (_SHARPNESS / 2)
        # Where no class wins all its duels, the first with the most votes does.
        if (open := logits.amax(1) <= 0).any():
            winners = (duels[open] > 0).sum(2).argmax(1, keepdim=True)
            logits[open] = logits[open].scatter(1, winners, 1e-3)
        return logits.unflatten(0, x.shape[:3]).permute(0, 3, 1, 2)

    def _operands(self, pixels: torch.Tensor) -> _Operands:
        if (key := (pixels.dtype, pixels.device)) not in self._made:
            squares = self.vectors.square().sum(1, keepdim=True)
            right = torch.cat([2 * self.vectors, -squares, -torch.ones_like(squares)], 1)
            doubt = 2e-6 * (1 + self.gamma * pixels.shape[1]) * self.weights.norm(dim=0)
            parts = (right * self.gamma).T, self.weights, self.biases, doubt
            self._made[key] = _Operands(*(it.to(pixels.dtype).to(pixels.device) for it in parts))
        return self._made[key]

    def _margins(self, pixels: torch.Tensor) -> torch.Tensor:
        right, weights, biases, _ = self._operands(pixels)
        squares = pixels.square().sum(1, keepdim=True)
        left = torch.cat([pixels, torch.ones_like(squares), squares], 1)
        rows = max((_PIECE if pixels.is_cpu else _PIECE << 8) // len(weights), 64)
        kernels = ((part @ right).clamp_(min=_FLOOR).exp_() for part in left.split(rows))
        return torch.cat([torch.addmm(biases, kernel, weights) for kernel in kernels])
