"""Synthetic water and bridges, dug into real training samples.

A survey seldom has more than a few of either. From those alone a network learns the texture of
one site, and then floods every flat field. Here the land around them changes every time, and only
what makes them water or a bridge stays the same.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from swath.stages.points.reading import ABSENT, MM, UNLABELLED, Points
from swath.stages.points.traits import COLUMNS
from swath.store.grids import Array

_LAKES, _VALLEYS = 0.15, 0.15  # shares of the samples


@dataclass(frozen=True, slots=True)
class Roles:
    """The classes, by index, that are each of these. The first is the one to make."""

    ground: list[int]
    water: list[int]
    bridge: list[int]


def dig(points: Points, ground: Array, roles: Roles, rng: np.random.Generator) -> bool:
    """Perhaps change a sample around the origin, in place. Points that go are labelled absent."""
    chance, bare = rng.random(), np.isin(points.labels, roles.ground)
    if not bare.any() or np.isin(points.labels, roles.water + roles.bridge).any():
        return False
    if chance < _LAKES and roles.water:
        x, y, z = points.xyz
        inland = x / MM + rng.uniform(-8, 14) + _meander(y, rng)
        if rng.random() < 0.4:  # a river
            inland = np.maximum(inland, -inland - rng.uniform(5, 30))
        z += _bank(inland, rng.uniform(0.4, 5), rng) - ground
        _flood(points, bare, inland, roles.water[0], rng)
        return True
    if chance > 1 - _VALLEYS and roles.bridge:
        return _span(points, ground, bare, roles, rng)
    return False


def _span(
    points: Points, ground: Array, bare: Array, roles: Roles, rng: np.random.Generator
) -> bool:
    """A valley, but for a strip of the old ground that crosses it."""
    x, y, z = points.xyz
    length, depth, width = np.exp(rng.uniform(np.log([6, 2, 3]), np.log([50, 8, 14])))
    inward = length / 2 - abs(x / MM + rng.uniform(-8, 8) + _meander(y, rng) / 2)
    aside = abs((y + x * rng.normal(0, 0.3)) / MM + rng.uniform(-8, 8)) - width / 2
    road = (aside < 0) & (inward > -rng.uniform(2, 20))
    deck = road & (inward > 0)
    if (deck & bare).sum() <= 0.6 * deck.sum():  # or it would be full of holes
        return False
    z -= ground
    z[road & bare] *= 0.2
    z[~road] -= _bank(inward, depth, rng, widest=length / 4)[~road]
    points.labels[deck & bare], points.labels[road & ~bare] = roles.bridge[0], ABSENT
    railing = deck & bare & (aside > -0.4) & (rng.random(len(z)) < rng.uniform(-0.3, 0.8))
    z[railing] += rng.uniform(0.2, 1.2, railing.sum()) * MM
    points.labels[railing] = UNLABELLED
    if roles.water and rng.random() < 0.4:
        z += depth * MM
        _flood(points, bare, np.where(road, 1, length / 4 - inward), roles.water[0], rng)
    return True


def _flood(
    points: Points, bare: Array, inland: Array, water: int, rng: np.random.Generator
) -> None:
    """Water at a height of 0, where the metres `inland` are negative."""
    (x, y, z), wet = points.xyz, inland < 0
    # Water returns only some pulses, and often none far from the scanner's track.
    returned = rng.uniform(0.1, 1.2) * np.exp(np.minimum(inland, 0) / rng.uniform(3, 60))
    surface = wet & bare & (rng.random(len(z)) < returned)
    overhang = ~bare & (inland > -rng.uniform(0, 4)) & (z > 2 * MM)
    points.labels[wet & ~overhang], points.labels[surface] = ABSENT, water
    east, north = rng.normal(0, 1 / MM, 2)
    waves = max(rng.uniform(-100, 100), 0) * np.sin(x[surface] * east + y[surface] * north)
    z[surface] = waves + rng.normal(0, rng.uniform(5, 40), len(waves))
    own = points.traits
    own[:, COLUMNS["colour"]] = own[surface, 1 : COLUMNS["returns"].stop] = 0
    flag, rank = range(*COLUMNS["intensity"].indices(own.shape[1]))
    echoes = rng.normal(rng.uniform(-1.2, 0.3), rng.uniform(0.05, 0.6), len(waves)).clip(-1, 1)
    own[surface, rank] = echoes * own[surface, flag]


def _bank(inland: Array, height: float, rng: np.random.Generator, widest: float = 12) -> Array:
    """Millimetres of a slope that begins where the metres `inland` are 0."""
    width = np.exp(rng.uniform(np.log(0.5), np.log(widest)))
    return (np.clip(inland / width, 0, 1) * height * MM).astype(np.float32)


def _meander(along: Array, rng: np.random.Generator) -> Array:
    """In metres."""
    lengths = rng.uniform([1, 4], [4, 15]).tolist()
    bends = (
        rng.uniform(0, 0.5) * it * np.sin(along / (it * MM) + rng.uniform(0, 7)) for it in lengths
    )
    return np.sum(list(bends), axis=0)
