"""The default restoration network: it weighs each pixel's references, and corrects their mean."""

from __future__ import annotations

import torch
from torch import nn
from torch.nn import functional

SIDE_SLOTS = 2  # references on each side in time: the earlier ones first, the nearest first
SLOTS = 2 * SIDE_SLOTS
CELL = 4  # pixels a side, over which SAR is compared between dates
SCALES = 3  # at which the scene's own clear pixels are averaged
FEW = 0.03  # a share of clear pixels, whose mean counts by half
REACH = 20  # pixels, beyond which no input bears on an output
PIECE = 288  # pixels a side whose activations fit in a CPU's cache

_TINY = 1e-6


def interpolation(trust: torch.Tensor, gaps: torch.Tensor) -> torch.Tensor:
    """Weights (n, slot, h, w) of a linear interpolation in time, all 0 with no reference.

    A second reference takes over as trust in the first fades, so the edges of clouds leave no step.
    """
    first, second = trust[:, 0::2], trust[:, 1::2]
    weights = torch.stack([first, second * (1 - 0.95 * first)], 2).flatten(1, 2) / (gaps + 1)
    return weights / (weights.sum(1, keepdim=True) + _TINY * _TINY)


class Fusion(nn.Module):
    """All references pass through the same layers, which work at half the resolution.

    They give a weight to each reference and a correction to the weighted mean. The fine detail is
    the references' own. Optical values are standardised; sides are multiples of `CELL`.
    """

    credit: torch.Tensor  # the share of what it has learnt that it applies, given a reference

    def __init__(self, bands: int, polarisations: int, *, filters: int) -> None:
        super().__init__()
        self.register_buffer("credit", torch.ones(()))
        narrow, context = max(filters // 2, 1), SCALES * (bands + 1)
        self.scene = nn.Conv2d(2 * bands + context + 2 * polarisations + 5, filters, 1)
        self.reference = nn.Conv2d(bands + 2 * polarisations + 6, narrow, 1, bias=False)
        self.tell, self.ask = (nn.Conv2d(filters, narrow, 1) for _ in range(2))
        self.mix = nn.Conv2d(narrow, narrow, 1)
        self.gather = nn.Conv2d(2 * narrow, filters, 1)
        self.trunk = nn.ModuleList(nn.Conv2d(filters, filters, 3, padding=1) for _ in range(3))
        self.weigh = nn.Conv2d(narrow, 1, 1)
        self.hidden = nn.Conv2d(filters + narrow, filters, 1)
        self.head = nn.Conv2d(filters, 4 * bands + SCALES + 1, 1)
        for layer in (self.weigh, self.head):  # it starts as the interpolation
            nn.init.zeros_(layer.weight)
            nn.init.zeros_(layer.bias)  # type: ignore[arg-type]

    def forward(
        self,
        references: torch.Tensor,  # (n, slot, band, h, w)
        trust: torch.Tensor,  # (n, slot, h, w), 0 for an empty slot
        gaps: torch.Tensor,  # (n, slot, h, w), in days
        nearby: torch.Tensor,  # (n, scale x (band + 1), h / 2, w / 2): how the clear pixels depart
        sar: torch.Tensor,  # (n, 2 x polarisation + 1, h / 2, w / 2)
        changes: torch.Tensor,  # the same for each slot: in SAR, since that reference
        season: torch.Tensor,  # (n, 2)
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """The bands (n, band, h, w), and the log of their expected squared error (n, 1, h, w)."""
        count, _, bands = references.shape[:3]
        prior = interpolation(trust, gaps)
        shares, faith, days = _halve(prior), _halve(trust), gaps[..., ::2, ::2]
        small = _halve(references)
        base = _weighted(small, shares)
        detail = base - _double(_halve(base))
        dated = season[:, :, None, None].expand(-1, -1, *base.shape[2:])
        sides = faith[:, ::SIDE_SLOTS].sign()
        scene = self.scene(
            _packed([_soft(base), _soft(3 * detail), _soft(nearby), sar, sides, dated])
        )

        later = (torch.arange(SLOTS, device=days.device) >= SIDE_SLOTS)[:, None, None] * 2.0 - 1
        days = days / 45
        timing = [later * torch.exp(days * -2.25), later * days, days - 0.5, faith, shares]
        described = [_soft(2 * (small - base[:, None])), changes, *(t[:, :, None] for t in timing)]
        each = self.reference(_packed([part.flatten(0, 1) for part in described]))
        each = self.mix(_plus(each, self.tell(scene.relu())).relu_()).relu_()
        slots = each.unflatten(0, (count, SLOTS))

        halves = (slice(0, SIDE_SLOTS), slice(SIDE_SLOTS, SLOTS))
        x = scene + self.gather(_packed([_weighted(slots[:, s], shares[:, s]) for s in halves]))
        x = functional.dropout2d(x, 0.15, self.training)
        wide = functional.avg_pool2d(x, 2)
        for layer in self.trunk:
            wide = layer(wide.relu()).add_(wide)
        x = _double(wide).add_(x)
        logits = self.weigh(_plus(each, self.ask(x)).relu_()).float().reshape(shares.shape)
        odds = _bounded(logits, 2).exp()
        chosen = _weighted(slots, _reweighed(shares, odds))
        head = self.head(self.hidden(_packed([x.relu(), chosen])).relu_()).float().contiguous()
        offset, gain, contrast, trend, gates, spread = head.split([*[bands] * 4, SCALES, 1], 1)

        both = faith[:, :1] * faith[:, SIDE_SLOTS : SIDE_SLOTS + 1]
        # Bounds keep an unfamiliar season from turning into a wild picture, such as made-up snow.
        offset = _bounded(offset, 3).addcmul_(contrast.tanh(), detail)
        offset.addcmul_(_bounded(trend, 0.7) * both, small[:, SIDE_SLOTS] - small[:, 0])
        credit = 1 + (self.credit - 1) * faith.amax(1, keepdim=True)
        offset, gain, gates = offset * credit, gain * credit, gates * credit
        scales = nearby.split(bands + 1, 1)
        for gate, found in zip(gates.split(1, 1), scales, strict=True):
            offset.addcmul_(gate + 1 / SCALES, found[:, :-1])
        odds = odds * self.credit + (shares * odds).sum(1, keepdim=True) * (1 - self.credit) + _TINY
        mean = _weighted(references, _reweighed(prior, _double(odds)))
        halved = _halve(mean)
        departure, nearness = _edge(*scales[:2])
        offset = offset.lerp(departure + base - halved, nearness)
        # The gain acts on the detail within each pair of pixels alone.
        offset = _double(offset - gain * halved)
        return offset.addcmul_(_double(gain + 1), mean), _double(spread)


def _edge(near: torch.Tensor, far: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """How the closest clear pixels depart, and a weight from 1 beside them to 0 a few pixels off.

    The fill takes on their departure there, whatever it has learnt, so a cloud leaves no outline.
    """
    fading = far[:, -1:]
    departure = near[:, :-1] + (1 - near[:, -1:]) * far[:, :-1] / (fading + _TINY)
    return departure, (3 * FEW * fading / (1 - fading)).clamp(max=1).square()


def _bounded(x: torch.Tensor, most: float) -> torch.Tensor:
    return most * torch.tanh(x / most)


def _soft(x: torch.Tensor) -> torch.Tensor:
    """Much the same up to 2, and then ever slower: snow is 20 standard deviations bright."""
    return x * (1 + x.abs() / 3).rsqrt()


def _halve(x: torch.Tensor) -> torch.Tensor:
    rows = x[..., 0::2, :] + x[..., 1::2, :]
    return (rows[..., 0::2] + rows[..., 1::2]) / 4


def _double(x: torch.Tensor) -> torch.Tensor:
    return functional.interpolate(x, scale_factor=2, mode="bilinear")


def _packed(parts: list[torch.Tensor]) -> torch.Tensor:
    return torch.cat(parts, 1).contiguous(memory_format=torch.channels_last)


def _plus(each: torch.Tensor, shared: torch.Tensor) -> torch.Tensor:
    return (each.unflatten(0, (-1, SLOTS)) + shared[:, None]).flatten(0, 1)


def _weighted(slots: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
    total = slots[:, 0] * weights[:, :1]
    for slot in range(1, slots.shape[1]):
        total = total.addcmul_(slots[:, slot], weights[:, slot : slot + 1])
    return total


def _reweighed(weights: torch.Tensor, odds: torch.Tensor) -> torch.Tensor:
    weights = weights * odds
    return weights / (weights.sum(1, keepdim=True) + _TINY)
