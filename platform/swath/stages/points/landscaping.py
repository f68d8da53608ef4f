"""Synthetic water, bridges, fields and streets, made out of real training samples.

A survey seldom has more than a few rivers or bridges. From those alone a network learns the
texture of one site, and then floods every flat field. Here the land around them changes every
time, and only what makes them water or a bridge stays the same.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from swath.stages.points.reading import ABSENT, MM, UNLABELLED, Points
from swath.stages.points.traits import COLUMNS, INTENSITY, MORE_RETURNS
from swath.store.grids import Array

_CHANCES = {"lake": 0.15, "valley": 0.2, "field": 0.1, "streets": 0.15, "nothing": 0.4}


@dataclass(frozen=True, slots=True)
class Roles:
    """The classes, by index, that are each of these. The first is the one to make."""

    ground: list[int]
    water: list[int]
    bridge: list[int]
    building: list[int]


def dig(points: Points, ground: Array, roles: Roles, rng: np.random.Generator) -> bool:
    """Perhaps change a sample around the origin, in place. Points that go are labelled absent.

    Tells whether the `ground`, which is a height for each point, has been levelled.
    """
    work = rng.choice(list(_CHANCES), p=list(_CHANCES.values()))
    if not roles.ground or np.isin(points.labels, roles.water + roles.bridge).any():
        return False
    if work == "field" and roles.water:  # which is as bare as a lake, and not quite as level
        x, y, z = points.xyz
        pave(points, np.ones(len(z), bool), roles.ground[0])
        z[:] = x * rng.normal(0, 0.02) + _meander(y, rng) * rng.uniform(0, 100)
        z += rng.normal(0, rng.uniform(5, 60), len(z))
        return True
    if work == "streets":  # which cut large buildings into houses, and woods into hedges
        spacing, width = rng.uniform([[12], [4]], [[24], [9]], (2, 2))[:, :, None] * MM
        paved = pave(points, (points.xyz[:2] % spacing < width).any(axis=0), roles.ground[0])
        points.xyz[2] -= ground
        points.xyz[2, paved] = rng.normal(50, rng.uniform(5, 40), paved.sum())
        return True
    if work == "lake" and roles.water:
        x, y, z = points.xyz
        inland = x / MM + rng.uniform(-8, 12) + _meander(y, rng)
        if rng.random() < 0.4:  # a river
            inland = np.maximum(inland, -inland - rng.uniform(5, 30))
        z += _bank(inland, rng.uniform(0.4, 5), rng) - ground
        _flood(points, inland, roles.water[0], rng)
        return True
    if work == "valley" and roles.bridge:
        points.xyz[2] -= ground
        _span(points, roles, rng)
        return True
    return False


def _span(points: Points, roles: Roles, rng: np.random.Generator) -> None:
    """A valley, and a road that crosses it."""
    (x, y, z), labels = points.xyz, points.labels
    length, depth, width = np.exp(rng.uniform(np.log([6, 2, 4]), np.log([60, 9, 16])))
    inward = length / 2 - abs(x / MM + rng.uniform(-7, 7) + _meander(y, rng) / 2)
    aside = abs((y + x * rng.normal(0, 0.3)) / MM + rng.uniform(-7, 7)) - width / 2
    road = (aside < 0) & (inward > -rng.uniform(2, 30))
    # Things in the valley would be torn by its sides, unless they are small.
    labels[(inward > 0) & (z > rng.uniform(0, 15) * MM)] = ABSENT
    z -= _bank(inward, depth, rng, widest=length / 4)
    paved = pave(points, road, roles.ground[0])
    z[paved] = rng.normal(0, rng.uniform(3, 25), paved.sum())
    labels[deck := paved & (inward > 0)] = roles.bridge[0]
    railing = deck & (aside > -0.4) & (rng.random(len(z)) < rng.uniform(-0.3, 0.8))
    z[railing] += rng.uniform(0.2, 1.2, railing.sum()) * MM
    labels[railing] = UNLABELLED
    if roles.water and rng.random() < 0.4:
        z += depth * MM
        _flood(points, np.where(road, 1, length / 4 - inward), roles.water[0], rng)


def _flood(points: Points, inland: Array, water: int, rng: np.random.Generator) -> None:
    """Water at a height of 0, where the metres `inland` are negative."""
    (x, y, z), own = points.xyz, points.traits
    overhang = (inland > -rng.uniform(0, 4)) & (z > 2 * MM) & (own[:, MORE_RETURNS] > 0)
    surface = pave(points, (inland < 0) & ~overhang, water)
    # Water returns only some pulses, and often none far from the scanner's track.
    returned = rng.uniform(0.1, 1.2) * np.exp(np.minimum(inland, 0) / rng.uniform(3, 60))
    points.labels[surface & (rng.random(len(z)) > returned)] = ABSENT
    east, north = rng.normal(0, 1 / MM, 2)
    waves = max(rng.uniform(-100, 150), 0) * np.sin(x[surface] * east + y[surface] * north)
    z[surface] = waves + rng.normal(0, rng.uniform(5, 40), len(waves))
    echoes = rng.normal(rng.uniform(-1.2, 0.3), rng.uniform(0.05, 0.6), len(waves)).clip(-1, 1)
    own[surface, INTENSITY] = echoes * own[surface, COLUMNS["intensity"].start]


def pave(points: Points, where: Array, label: int) -> Array:
    """Leave one lone return of each pulse there, with this label. Tells which points those are."""
    own, returns = points.traits, COLUMNS["returns"]
    last = where & (own[:, MORE_RETURNS] == 0)
    points.labels[where], points.labels[last] = ABSENT, label
    own[:, COLUMNS["colour"]] = own[last, returns.start + 1 : returns.stop] = 0
    return last


def _bank(inland: Array, height: float, rng: np.random.Generator, widest: float = 12) -> Array:
    """Millimetres of a slope that begins where the metres `inland` are 0."""
    width = np.exp(rng.uniform(np.log(0.5), np.log(widest)))
    return (np.clip(inland / width, 0, 1) * height * MM).astype(np.float32)


def _meander(along: Array, rng: np.random.Generator) -> Array:
    """In metres."""
    found = np.zeros_like(along)
    for length in rng.uniform([1, 4], [4, 15]).tolist():
        found += rng.uniform(0, 0.5) * length * np.sin(along / (length * MM) + rng.uniform(0, 7))
    return found
