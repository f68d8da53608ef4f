"""Pix2Pix (Isola et al., 2017) and CycleGAN (Zhu et al., 2017), for values from -1 to 1."""

from __future__ import annotations

from itertools import pairwise

import torch
from torch import nn
from torch.func import functional_call

_SLOPE = 0.2


class UNet(nn.Module):
    """The generator. It halves a patch down to one pixel, so sides are multiples of `patch`."""

    def __init__(self, channels: int, outputs: int, *, patch: int, filters: int) -> None:
        super().__init__()
        widths = [filters * min(2**level, 8) for level in range(patch.bit_length() - 1)]
        innermost = len(widths) - 1
        self.down, self.up = nn.ModuleList(), nn.ModuleList()
        for level, (wide, narrow) in enumerate(pairwise([channels, *widths])):
            plain = level in (0, innermost)
            down: list[nn.Module] = [nn.LeakyReLU(_SLOPE)] if level else []
            down.append(nn.Conv2d(wide, narrow, 4, 2, 1, bias=plain))
            self.down.append(nn.Sequential(*down, *([] if plain else [nn.BatchNorm2d(narrow)])))
            joined = narrow if level == innermost else 2 * narrow
            up = nn.ConvTranspose2d(joined, wide if level else outputs, 4, 2, 1, bias=not level)
            after: list[nn.Module] = [nn.BatchNorm2d(wide) if level else nn.Tanh()]
            if 4 <= level < innermost:
                after.append(nn.Dropout(0.5))
            self.up.append(nn.Sequential(nn.ReLU(inplace=True), up, *after))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        skips = []
        for down in self.down:
            skips.append(x := down(x))
        skips.pop()
        for up in reversed(self.up):
            x = torch.cat([up(x), skips.pop()], 1) if skips else up(x)
        return x


class PatchGan(nn.Sequential):
    """The discriminator: a logit for each 70 x 70 patch, or a smaller one in small images."""

    def __init__(self, channels: int, *, patch: int, filters: int) -> None:
        layers: list[nn.Module] = [nn.Conv2d(channels, filters, 4, 2, 1), nn.LeakyReLU(_SLOPE)]
        for stride in (2, 2, 1) if patch >= 32 else (2, 1):
            layers += [
                nn.Conv2d(filters, filters := 2 * filters, 4, stride, 1, bias=False),
                nn.BatchNorm2d(filters),
                nn.LeakyReLU(_SLOPE, inplace=True),
            ]
        super().__init__(*layers, nn.Conv2d(filters, 1, 4, 1, 1))


class Pix2Pix(nn.Module):
    """A generator, and a discriminator that sees the input beside the real or generated image."""

    weight = 100

    def __init__(self, channels: int, outputs: int, *, patch: int, filters: int) -> None:
        super().__init__()
        self.generator = UNet(channels, outputs, patch=patch, filters=filters)
        self.critic = PatchGan(channels + outputs, patch=patch, filters=filters)
        self.apply(_initialise)

    def loss(self, x: torch.Tensor, y: torch.Tensor, known: torch.Tensor) -> torch.Tensor:
        """BCE + weight x L1, and the discriminator's BCE. `known` is 0 where `y` is not."""
        fake, y = self.generator(x) * known, y * known
        contest = _contest(self.critic, torch.cat([x, y], 1), torch.cat([x, fake], 1))
        return contest + self.weight * nn.functional.l1_loss(fake, y)


class CycleGan(nn.Module):
    """A generator and a discriminator for each direction."""

    weight = 10

    def __init__(self, channels: int, outputs: int, *, patch: int, filters: int) -> None:
        super().__init__()
        self.generator = UNet(channels, outputs, patch=patch, filters=filters)
        self.inverse = UNet(outputs, channels, patch=patch, filters=filters)
        self.critic = PatchGan(outputs, patch=patch, filters=filters)
        self.inverse_critic = PatchGan(channels, patch=patch, filters=filters)
        self.apply(_initialise)

    def loss(self, x: torch.Tensor, y: torch.Tensor, known: torch.Tensor) -> torch.Tensor:
        """Both BCEs + weight x the L1 of both round trips, and the discriminators' BCEs."""
        x, y = x * known, y * known
        fake_y, fake_x = self.generator(x) * known, self.inverse(y) * known
        cycle = nn.functional.l1_loss(self.inverse(fake_y) * known, x)
        cycle = cycle + nn.functional.l1_loss(self.generator(fake_x) * known, y)
        contests = _contest(self.critic, y, fake_y) + _contest(self.inverse_critic, x, fake_x)
        return contests + self.weight * cycle


def _contest(critic: nn.Module, real: torch.Tensor, fake: torch.Tensor) -> torch.Tensor:
    """The losses of both players as one sum, in which each reaches only its own weights."""

    def bce(logits: torch.Tensor, label: float) -> torch.Tensor:
        labels = torch.full_like(logits, label)
        return nn.functional.binary_cross_entropy_with_logits(logits, labels)

    frozen = {name: weights.detach() for name, weights in critic.named_parameters()}
    fooling = bce(functional_call(critic, frozen, fake), 1)
    return fooling + (bce(critic(real), 1) + bce(critic(fake.detach()), 0)) / 2


def _initialise(layer: nn.Module) -> None:
    if isinstance(layer, nn.Conv2d | nn.ConvTranspose2d):
        nn.init.normal_(layer.weight, 0, 0.02)
