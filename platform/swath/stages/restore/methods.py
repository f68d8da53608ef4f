"""What each architecture is given, and how it is trained."""

from __future__ import annotations

from typing import NamedTuple, Protocol

import torch
from torch import nn

from swath.nets.training import Batch, Recipe
from swath.stages.restore.references import Case
from swath.stages.restore.spec import Spec
from swath.store.grids import Array, Window


class Inputs(NamedTuple):
    arrays: list[Array]
    # By pixel: whether it has an earlier reference, a later one and SAR, and whether that will do.
    earlier: Array
    later: Array
    sar: Array
    possible: Array


class Method(Protocol):
    @property
    def spec(self) -> Spec: ...

    @property
    def recipe(self) -> Recipe: ...

    @property
    def halo(self) -> int: ...

    @property
    def step(self) -> int:
        """Blocks begin and end at multiples of this, so that their results agree."""

    def window(self, block: Window, extent: Window) -> Window:
        """What to read for a block."""

    def inputs(self, case: Case) -> Inputs: ...

    def network(self) -> nn.Module:
        """All that is trained."""

    def loss(self, net: nn.Module, batch: Batch) -> torch.Tensor:
        """The batch has the inputs, then the physical truth, then 1 where that is known."""

    def predictor(self, net: nn.Module) -> nn.Module:
        """From the inputs to physical bands (n, band, y, x) and their error (n, y, x)."""
