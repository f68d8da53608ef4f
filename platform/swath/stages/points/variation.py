"""Varying a training sample, so that a few sites stand for many surveys."""

from __future__ import annotations

import numpy as np

from swath.stages.points import landscaping, relief
from swath.stages.points.landscaping import Roles
from swath.stages.points.reading import Points
from swath.stages.points.traits import COLUMNS, ONE
from swath.store.grids import Array

_KEPT_HEIGHT = 2500  # millimetres, below which classes go by height and so nothing is squeezed
_BANK = 2000  # millimetres above water, from which land is reshaped in full
_LOST = {"returns": 0.2, "intensity": 0.4, "colour": 0.4}  # the chance that a sample lacks it


def turned(xyz: Array, rng: np.random.Generator) -> Array:
    """Rotated, flipped and scaled about the origin."""
    angle, flip = rng.uniform(0, 2 * np.pi), rng.choice([-1, 1])
    cos, sin = np.cos(angle), np.sin(angle)
    turn = np.array([[cos * flip, -sin, 0], [sin * flip, cos, 0], [0, 0, 1]])
    scales = rng.uniform(0.75, 1.2) * rng.uniform(0.9, 1.1, 2)
    return (np.append(scales, rng.uniform(0.9, 1.1))[:, None] * turn).astype(np.float32) @ xyz


def vary(points: Points, cell: float, roles: Roles, rng: np.random.Generator) -> None:
    """Change a sample around the origin, in place. Points that go are labelled absent."""
    xyz = points.xyz
    xyz[:] = turned(xyz, rng)
    ground = relief.ground(xyz, cell)
    above = np.maximum(xyz[2] - ground - _KEPT_HEIGHT, 0)
    above[np.isin(points.labels, roles.ground + roles.bridge)] = 0
    if rng.random() < 0.6:  # taller or lower things
        xyz[2] += above * rng.uniform(-0.8, 0.2)
    if rng.random() < 0.3:  # with gables
        span = rng.uniform(7000, 16_000)
        xyz[2] += abs(xyz[0] % span - span / 2) * rng.uniform(0.2, 1) * np.minimum(above / 1000, 1)
    if landscaping.dig(points, ground, roles, rng):
        xyz[:], ground = turned(xyz, rng), np.zeros_like(ground)
    water = xyz[2, np.isin(points.labels, roles.water)]
    _reshape(xyz, ground, float(np.median(water)) if len(water) else None, rng)
    xyz += rng.standard_normal(xyz.shape, np.float32) * rng.uniform(0, 15)
    xyz += rng.uniform(-16 * cell, 16 * cell, (3, 1)).astype(np.float32)
    _resurvey(points.traits, rng)


def _reshape(xyz: Array, ground: Array, shore: float | None, rng: np.random.Generator) -> None:
    """Other terrain. Water, whose height is the `shore`, stays level."""
    x, y, z = xyz
    if rng.random() < 0.25:  # flat land is what keeps flatness alone from meaning water
        z -= ground * min(rng.uniform(0.3, 1.3), 1 if shore is None else 0.8)
    elif rng.random() < 0.6:
        hills, steepness = np.zeros_like(z), rng.uniform(0, 0.15)
        for length in np.exp(rng.uniform(np.log(1000), np.log(12_000), 4)).tolist():
            east, north, phase = rng.normal(0, 1, 3).tolist()
            hills += steepness * length / 2 * np.sin((x * east + y * north) / length + 9 * phase)
        if shore is None:
            z += hills + x * rng.normal(0, 0.12)
        else:
            z += (hills - hills.min()) * np.clip((z - shore) / _BANK, 0, 1)


def _resurvey(own: Array, rng: np.random.Generator) -> None:
    """Traits as another sensor might give them, or not give them."""
    for name in ("intensity", "colour"):
        flag, values = np.split(own[:, COLUMNS[name]], [1], axis=1)
        shift = rng.normal(0, 0.35) + rng.normal(0, 0.04, values.shape[1])
        values[:] = (values * rng.uniform(0.6, 1.3) + flag * shift).clip(-ONE, ONE)
    for name, chance in _LOST.items():
        if rng.random() < chance:
            own[:, COLUMNS[name]] = 0
