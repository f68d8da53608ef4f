"""How much of what the default network learns from a few dates holds on others."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch

from swath import progress
from swath.nets import training
from swath.stages.restore.episodes import STEPS, Episodes, Patch, Weather
from swath.stages.restore.fusing import Fusing
from swath.stages.restore.sites import Site
from swath.stages.restore.validation import Validation
from swath.store.checkpoints import Checkpoints

_FOLDS = 3
_PLENTY = 40  # days, from which a network cannot learn them by heart
_CHOICES = (1.0, 0.8, 0.6, 0.4)


def estimate(
    method: Fusing,
    sites: Sequence[Site],
    patches: Sequence[Patch],
    weather: Weather,
    kept: Checkpoints,
    *,
    epochs: int,
    device: torch.device,
) -> float:
    """By cross-validation over days. All the folds take as many steps as the training itself."""
    days = sorted({site.days[date] for site, date, _ in patches})
    if not _FOLDS <= len(days) < _PLENTY:
        return 1.0
    losses, steps = np.zeros(len(_CHOICES)), STEPS // _FOLDS
    with progress.bar("Cross-validating", _FOLDS * epochs * steps) as advance:
        for fold in range(_FOLDS):
            unseen = set(days[fold::_FOLDS])
            seen = [patch for patch in patches if patch[0].days[patch[1]] not in unseen]
            net, task = method.network(), Episodes(method, seen, weather, lambda *_: None, steps)
            training.fit(
                net,
                task,
                epochs=epochs,
                device=device,
                recipe=method.recipe,
                on_step=advance,
                checkpoint=kept.slot(fold),
                rng=weather.rng,
            )
            trials = Validation(method, sites, weather, days=unseen.__contains__)
            for number, credit in enumerate(_CHOICES):
                method.set_credit(net, credit)
                # In logs, so that the large errors of a snowfall do not decide alone.
                losses[number] += np.log(trials.squares(net, device)[:, 0] + 1e-12).sum()
    return _CHOICES[losses.argmin()]
