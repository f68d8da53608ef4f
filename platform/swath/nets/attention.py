"""The default crop network: attention over the clear observations, on whatever days they fall."""

from __future__ import annotations

import math
from collections.abc import Sequence

import torch
from torch import nn
from torch.nn import functional

from swath.nets.classifier import Classifier

_HIDDEN = 16
_LEARNT, _TIMELESS = 3, 4  # features of an observation that keep their time, and that do not
_MOST_HEADS = 36
_CLOSEST = 8  # days between heads
_PIECE = 1 << 15  # observations whose activations fit in a CPU's cache


class Attention(Classifier):
    """Takes values (n, date, band, h, w) with NaN for cloud and their days (n, date), by sensor."""

    def __init__(
        self,
        calendar: Sequence[float],
        bands: Sequence[int],
        classes: int,
        *,
        patch: int,
        filters: Sequence[int],
    ) -> None:
        super().__init__(patch)
        narrow, wide = filters
        self.strip //= 4
        self.sensors = nn.ModuleList(_Sensor(calendar, count, narrow) for count in bands)
        self.pixel = nn.Sequential(nn.BatchNorm2d(narrow), nn.ReLU(inplace=True))
        self.body = nn.Sequential(
            nn.Conv2d(narrow * (1 + min(self.halo, 2)), wide, 1, bias=False),
            nn.BatchNorm2d(wide),
            nn.ReLU(inplace=True),
            nn.Conv2d(wide, wide, 1, bias=False),
            nn.BatchNorm2d(wide),
            nn.ReLU(inplace=True),
        )
        self.head = nn.Conv2d(wide, classes, 1)

    def features(self, *inputs: torch.Tensor) -> torch.Tensor:
        pairs = zip(self.sensors, inputs[::2], inputs[1::2], strict=True)
        x = self.pixel(sum(sensor(values, days) for sensor, values, days in pairs))
        # The pixel itself, and the means of its neighbours and of the patch.
        rings = []
        for radius in sorted({0, min(self.halo, 1), self.halo}):
            cut = self.halo - radius
            part = x[..., cut : x.shape[2] - cut, cut : x.shape[3] - cut]
            rings.append(functional.avg_pool2d(part, 2 * radius + 1, 1) if radius else part)
        return self.body(torch.cat(rings, 1))


class _Sensor(nn.Module):
    """Each head attends to a part of the season, and there to the observations that it trusts.

    The attention is a product of the two, so that all heads of all pixels take one matrix product.
    """

    def __init__(self, calendar: Sequence[float], bands: int, width: int) -> None:
        super().__init__()
        self.first, span = calendar[0], calendar[-1] - calendar[0]
        heads = min(len(calendar), _MOST_HEADS, int(span // _CLOSEST) + 1)
        self.spacing = span / (heads - 1) if heads > 1 else math.inf  # one head takes any day
        self.shifts, self.sharpness = (nn.Parameter(torch.zeros(heads, 1)) for _ in range(2))
        self.embed = nn.Linear(bands, _HIDDEN)
        self.describe = nn.Linear(_HIDDEN, _LEARNT + _TIMELESS + 1)
        self.timed = nn.Linear(heads * (bands + _LEARNT + 1), width, bias=False)
        self.timeless = nn.Linear(_TIMELESS, width, bias=False)

    def forward(self, x: torch.Tensor, days: torch.Tensor) -> torch.Tensor:
        places = torch.arange(len(self.shifts), device=x.device)[:, None] + self.shifts
        distances = ((days[:, None] - self.first) / self.spacing - places) * self.sharpness.exp()
        # Long tails bridge the gaps.
        nearness = (1 + distances.square()) ** -2
        flat = x.flatten(3).permute(2, 0, 1, 3)
        size = max(_PIECE // x.shape[1], 1) if x.is_cpu else flat.shape[3]
        pooled = torch.cat([self._pool(part, nearness) for part in flat.split(size, 3)], 1)
        return pooled.unflatten(1, x.shape[3:]).permute(0, 3, 1, 2)

    def _pool(self, x: torch.Tensor, nearness: torch.Tensor) -> torch.Tensor:
        """From (band, n, date, pixel) to (n, pixel, feature)."""
        shape, x = x.shape[1:], x.flatten(1)
        clear = x.sum(0, keepdim=True).isfinite()
        x = x.nan_to_num(0, 0, 0)
        hidden = torch.addmm(self.embed.bias[:, None], self.embed.weight, x).relu_()
        described = torch.addmm(self.describe.bias[:, None], self.describe.weight, hidden)
        learnt, trust = described.split([_LEARNT + _TIMELESS, 1])
        trust = trust.add(1).sigmoid() * clear
        values = torch.cat([trust, x * trust, learnt * trust]).unflatten(1, shape)
        timed, timeless = values.split([len(values) - _TIMELESS, _TIMELESS])
        sums = (nearness @ timed.permute(1, 2, 0, 3).flatten(2)).unflatten(2, (len(timed), -1))
        # Far from any observation, a head's values fade to the mean, and its first tells so.
        means = (sums / (sums[:, :, :1] + 0.01)).flatten(1, 2)
        overall = timeless.sum(2) / (timed[0].sum(1) + 0.01)
        return self.timed(means.transpose(1, 2)) + self.timeless(overall.permute(1, 2, 0))
