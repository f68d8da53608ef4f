"""The default restoration network: it weighs each pixel's references, and corrects their mean."""

from __future__ import annotations

import torch
from torch import nn
from torch.nn import functional

SIDE_SLOTS = 2  # references on each side in time: the earlier ones first, the nearest first
SLOTS = 2 * SIDE_SLOTS
CELL = 4  # pixels a side, over which SAR is compared between dates
REACH = 44  # pixels, beyond which no input bears on an output

_RADII = (1, 4, 13)  # in pairs of pixels, over which the scene's own clear pixels are averaged
_TINY = 1e-6


def interpolation(trust: torch.Tensor, gaps: torch.Tensor) -> torch.Tensor:
    """Weights (n, slot, h, w) of a linear interpolation in time, all 0 with no reference.

    A second reference takes over as trust in the first fades, so the edges of clouds leave no step.
    """
    first, second = trust[:, 0::2], trust[:, 1::2]
    weights = torch.stack([first, second * (1 - 0.9 * first)], 2).flatten(1, 2) / (gaps + 1)
    return weights / (weights.sum(1, keepdim=True) + _TINY * _TINY)


class Fusion(nn.Module):
    """All references pass through the same layers, which work at half the resolution.

    They give a weight to each reference and a correction to the weighted mean. The fine detail is
    the references' own. Optical values are standardised; sides are multiples of `CELL`.
    """

    def __init__(self, bands: int, polarisations: int, *, filters: int) -> None:
        super().__init__()
        scene = bands + len(_RADII) * (bands + 1) + 2 * polarisations + 5
        self.scene = nn.Conv2d(scene, filters, 1)
        self.reference = nn.Conv2d(bands + 2 * polarisations + 6, filters, 1, bias=False)
        self.mix = nn.Conv2d(filters, filters, 1)
        self.trunk = nn.ModuleList(
            nn.Conv2d(filters, filters, 3, padding=step, dilation=step) for step in (1, 2, 2)
        )
        self.ask = nn.Conv2d(filters, filters, 1)
        self.weigh = nn.Conv2d(filters, 1, 1)
        self.hidden = nn.Conv2d(filters, filters, 1)
        self.head = nn.Conv2d(filters, 2 * bands + len(_RADII) + 1, 1)
        for layer in (self.weigh, self.head):  # it starts as the interpolation
            nn.init.zeros_(layer.weight)
            nn.init.zeros_(layer.bias)  # type: ignore[arg-type]

    def forward(
        self,
        own: torch.Tensor,  # (n, band + 1, h, w): the scene's pixels, then the trust in them
        references: torch.Tensor,  # (n, slot, band, h, w)
        trust: torch.Tensor,  # (n, slot, h, w), 0 for an empty slot
        gaps: torch.Tensor,  # (n, slot, h, w), in days
        sar: torch.Tensor,  # (n, polarisation + 1, h / 2, w / 2), the last 1 where there is some
        changes: torch.Tensor,  # (n, slot, polarisation + 1, h / 2, w / 2): since each reference
        season: torch.Tensor,  # (n, 2)
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """The bands (n, band, h, w), and the log of their expected squared error (n, 1, h, w)."""
        count, _, bands = references.shape[:3]
        prior = interpolation(trust, gaps)
        shares, faith, days = _halve(prior), _halve(trust), gaps[..., ::2, ::2]
        small = _halve(references.flatten(1, 2)).unflatten(1, (SLOTS, bands))
        base = _weighted(references, prior)
        seen = own[:, -1:]
        residual = _halve(torch.cat([(own[:, :-1] - base) * seen, seen], 1))
        base = _halve(base)
        nearby = [_normalised(_box(residual, radius)) for radius in _RADII]
        dated = season[:, :, None, None].expand(-1, -1, *base.shape[2:])
        sides = (faith[:, ::SIDE_SLOTS] > 0).to(base.dtype)
        smooth = _box(sar, 1)[:, :-1]
        scene = self.scene(_packed([base, *nearby, sar, smooth, sides, dated]))

        later = (torch.arange(SLOTS, device=days.device) >= SIDE_SLOTS)[:, None, None] * 2.0 - 1
        timing = [later * torch.exp(days / -20), later * days / 45, days / 45 - 0.5, faith, shares]
        broad = _box(changes[:, :, :-1].flatten(1, 2), 3).unflatten(1, (SLOTS, -1))
        described = [2 * (small - base[:, None]), changes, broad, torch.stack(timing, 2)]
        each = self.reference(_packed([part.flatten(0, 1) for part in described]))
        each = self.mix(_plus(each, scene, count).relu_()).relu_()

        x = scene + _weighted(each.unflatten(0, (count, SLOTS)), shares)
        for layer in self.trunk:
            x = x + layer(x.relu())
        logits = self.weigh(_plus(each, self.ask(x), count).relu_()).view_as(shares)
        odds = (4 * torch.tanh(logits / 4)).exp()
        chosen = _weighted(each.unflatten(0, (count, SLOTS)), _reweighed(shares, odds))
        head = self.head(self.hidden((x + chosen).relu_()).relu_()).contiguous()
        offset, gain, gates, spread = head.split([bands, bands, len(_RADII), 1], 1)

        mean = _weighted(references, _reweighed(prior, _double(odds)))
        coarse = _halve(mean)
        for gate, found in zip(gates.split(1, 1), nearby, strict=True):
            offset = offset + (gate + 1 / len(_RADII)) * found[:, :-1]
        # The gain acts on the detail within each pair of pixels alone.
        offset, gain = _double(offset - gain * coarse), _double(gain)
        return torch.addcmul(mean + offset, gain, mean), _double(spread)


def _halve(x: torch.Tensor) -> torch.Tensor:
    rows = x[..., 0::2, :] + x[..., 1::2, :]
    return (rows[..., 0::2] + rows[..., 1::2]) / 4


def _double(x: torch.Tensor) -> torch.Tensor:
    return functional.interpolate(x, scale_factor=2, mode="bilinear")


def _box(x: torch.Tensor, radius: int) -> torch.Tensor:
    """The mean of a square, of as much of it as lies in the image."""
    side = 2 * radius + 1
    x = x.contiguous(memory_format=torch.channels_last)
    for size, padding in (((side, 1), (radius, 0)), ((1, side), (0, radius))):
        x = functional.avg_pool2d(x, size, 1, padding, count_include_pad=False)
    return x


def _normalised(sums: torch.Tensor) -> torch.Tensor:
    """Means of the clear pixels, which fade to 0 as those run out, and then their share."""
    share = sums[:, -1:]
    return torch.cat([sums[:, :-1] / (share + 0.02), share / (share + 0.1)], 1)


def _packed(parts: list[torch.Tensor]) -> torch.Tensor:
    return torch.cat(parts, 1).contiguous(memory_format=torch.channels_last)


def _plus(each: torch.Tensor, shared: torch.Tensor, count: int) -> torch.Tensor:
    return (each.unflatten(0, (count, SLOTS)) + shared[:, None]).flatten(0, 1)


def _weighted(slots: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
    total = slots[:, 0] * weights[:, :1]
    for slot in range(1, SLOTS):
        total = total.addcmul_(slots[:, slot], weights[:, slot : slot + 1])
    return total


def _reweighed(weights: torch.Tensor, odds: torch.Tensor) -> torch.Tensor:
    weights = weights * odds
    return weights / (weights.sum(1, keepdim=True) + _TINY)
