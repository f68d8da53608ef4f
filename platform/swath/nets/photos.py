"""A photo classifier on any backbone, which also knows what its training photos look like."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any, Self

import torch
from torch import nn

from swath.nets.device import mixed

_SHRINKAGE = 0.02  # of the textures' correlations
_FOLDS = 5
_probed = threading.local()  # several threads run one network


class PhotoClassifier(nn.Module):
    """Texture is the mean of each channel of the `probe`, an early layer of the body.

    Late layers are no use for telling the strange: training bends them to see a class in anything.
    """

    mean: torch.Tensor
    deviation: torch.Tensor
    temperature: torch.Tensor  # by which logits are divided to give probabilities
    usual: torch.Tensor  # the mean texture of the training photos
    whitening: torch.Tensor

    def __init__(
        self,
        body: Any,
        probe: tuple[str, int],
        classes: int,
        colours: tuple[Sequence[float], Sequence[float]],
    ) -> None:
        super().__init__()
        self.body, self.head = body, nn.Linear(body.head_hidden_size, classes)
        self.depthwise = any(isinstance(it, nn.Conv2d) and it.groups > 1 for it in body.modules())
        nn.init.zeros_(self.head.weight)  # or its noise would undo what the body has learnt
        body.get_submodule(probe[0]).register_forward_hook(_keep)
        self.register_buffer("mean", 255 * torch.tensor(colours[0]))
        self.register_buffer("deviation", 255 * torch.tensor(colours[1]))
        self.register_buffer("temperature", torch.ones(()))
        self.register_buffer("usual", torch.zeros(probe[1]))
        self.register_buffer("whitening", torch.eye(probe[1]))
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, pixels: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Logits and textures, from 8-bit (photo, y, x, channel) pixels."""
        # On a CPU, the gradients of depthwise convolutions are slower in bfloat16.
        plain = self.training and pixels.is_cpu and self.depthwise
        with nullcontext() if plain else mixed(pixels.device):
            features = self.body(((pixels - self.mean) / self.deviation).permute(0, 3, 1, 2))
        early, width = vars(_probed).pop("output").detach(), len(self.usual)
        early = early.movedim(1, -1) if early.ndim == 4 and early.shape[1] == width else early
        textures = early.reshape(len(early), -1, width).float().mean(1)
        return self.head(nn.functional.dropout(features.float(), 0.2, self.training)), textures

    def train(self, mode: bool = True) -> Self:
        """Frozen layers keep their statistics too."""
        for module in super().train(mode).modules():
            if own := list(module.parameters(recurse=False)):
                module.training = mode and own[0].requires_grad
        return self

    def cross_validated(self, textures: torch.Tensor) -> torch.Tensor:
        """Remember them, and tell how strange each would have been, had it been left out."""
        folds, found = torch.arange(len(textures)) % _FOLDS, []
        for fold in range(_FOLDS):
            self.remember(textures[folds != fold])
            found.append(self.strangeness(textures[folds == fold]))
        self.remember(textures)
        return torch.cat(found)

    def remember(self, textures: torch.Tensor) -> None:
        self.usual = textures.mean(0)
        centred = (textures - self.usual).double()
        spread = centred.square().mean(0).sqrt() + 1e-3 * textures.std(correction=0) + 1e-9
        related = (centred / spread).T @ (centred / spread) / len(textures)
        values, vectors = torch.linalg.eigh(related)
        self.whitening = (vectors / (values + _SHRINKAGE).sqrt() / spread[:, None]).float()

    def strangeness(self, textures: torch.Tensor) -> torch.Tensor:
        """The Mahalanobis distance from the training photos."""
        return ((textures - self.usual.cpu()) @ self.whitening.cpu()).norm(dim=1)


def _keep(module: nn.Module, inputs: object, output: torch.Tensor) -> None:
    _probed.output = output
