"""Training batches of photos, read from the store as they are needed."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from operator import call

import numpy as np
import torch
from torch import nn

from swath.nets import losses
from swath.nets.training import Batch, Task
from swath.stages.leaves.views import Variant, Viewer
from swath.store import threads

_BATCH = 32
_FEWEST_STEPS = 4  # in an epoch


@dataclass(frozen=True, slots=True)
class Samples(Task):
    """An epoch shows each photo once, as one of its variants, so every setting costs the same."""

    viewer: Viewer
    variants: Sequence[Sequence[Variant]]  # of each photo
    targets: torch.Tensor
    crops: str | None  # the setting, if it is one that crops

    @property
    def steps(self) -> int:
        return max(round(len(self.targets) / _BATCH), _FEWEST_STEPS)

    def batches(self) -> Iterator[Batch]:
        count, size = len(self.targets), min(_BATCH, len(self.targets))
        order = torch.cat([torch.randperm(count) for _ in range(self.steps * size // count + 1)])
        for rows in order[: self.steps * size].split(size):
            works = []
            for own in (self.variants[row] for row in rows.tolist()):
                if self.crops == "field":
                    other = self.variants[int(torch.randint(count, ()))][0]
                    works.append(self.viewer.field(own[0].photo, other.photo))
                elif self.crops:
                    works.append(self.viewer.basic(own[0].photo))
                else:
                    works.append(partial(self.viewer.whole, own[int(torch.randint(len(own), ()))]))
            yield torch.from_numpy(np.stack(threads.each(call, works))), self.targets[rows]

    def loss(self, net: nn.Module, batch: Batch) -> torch.Tensor:
        weights = losses.class_weights(self.targets.bincount())
        return losses.focal(net(batch[0])[0], batch[1], weights=weights, smoothing=0.1)

    def validate(self, net: nn.Module, device: torch.device) -> None:
        """Only the finished model is scored."""
