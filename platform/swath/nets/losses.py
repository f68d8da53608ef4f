"""Losses for classes of very unequal size."""

from __future__ import annotations

import torch

_LIGHTEST, _HEAVIEST = 0.5, 2.0


def class_weights(counts: torch.Tensor) -> torch.Tensor:
    """Inverse frequencies, raised to the power that brings them between 0.5 and 2 if need be."""
    rarity = -counts.double().log()
    rarity -= (rarity.max() + rarity.min()) / 2
    room = torch.tensor(_HEAVIEST / _LIGHTEST).log() / 2
    return (rarity * (room / rarity.max()).clamp(max=1)).exp().float()


def focal(
    logits: torch.Tensor,
    targets: torch.Tensor,
    *,
    gamma: float = 0.0,
    weights: torch.Tensor | None = None,
    smoothing: float = 0.0,
) -> torch.Tensor:
    """Lin et al. (2017): cross-entropy times (1 - p)^gamma, so a gamma of 0 is cross-entropy.

    Each sample counts by its true class's weight, and the mean is over those weights.
    """
    logs = logits.float().log_softmax(1)
    # The floor keeps the gradient of a certain sample finite for a gamma below 1.
    terms = -logs * (1 - logs.exp()).clamp(min=1e-7) ** gamma if gamma else -logs
    losses = terms.gather(1, targets[:, None])[:, 0].lerp(terms.mean(1), smoothing)
    if weights is None:
        return losses.mean()
    own = weights.to(losses.device)[targets]
    return (losses * own).sum() / own.sum()
