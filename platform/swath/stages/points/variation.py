"""Varying a training sample, so that a few sites stand for many surveys."""

from __future__ import annotations

import numpy as np

from swath.stages.points import landscaping, relief
from swath.stages.points.landscaping import Roles
from swath.stages.points.reading import ABSENT, MM, UNLABELLED, Points
from swath.stages.points.traits import COLUMNS, ONE
from swath.store.grids import Array

# Millimetres below which nothing is squeezed, since classes there may go by height.
_STOREY, _SHRUB = 2500, 1500
_SOIL = 150  # millimetres by which the ground usually lies above its estimate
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
    _resize(points, ground, roles, rng)
    if landscaping.dig(points, ground, roles, rng):
        xyz[:], ground = turned(xyz, rng), np.zeros_like(ground)
    if rng.random() < 0.45:
        _cover(points, cell, rng)
    _reshape(points, ground, roles, rng)
    if rng.random() < 0.2:
        _stray(points, rng)
    xyz += rng.standard_normal(xyz.shape, np.float32) * rng.uniform(0, 15)
    xyz += rng.uniform(-16 * cell, 16 * cell, (3, 1)).astype(np.float32)
    _resurvey(points.traits, rng)


def _resize(points: Points, ground: Array, roles: Roles, rng: np.random.Generator) -> None:
    """Taller or lower things: buildings perhaps with gables, and the rest perhaps cut back."""
    (x, _, z), built = points.xyz, np.isin(points.labels, roles.building)
    standing = ~np.isin(points.labels, roles.ground + roles.bridge)
    for chosen, kept, least in ((built, _STOREY, 0.2), (standing & ~built, _SHRUB, 0.05)):
        if rng.random() < 0.6:
            z -= chosen * (z - ground - kept).clip(0) * (1 - least * (1.2 / least) ** rng.random())
    if rng.random() < 0.3:
        span, roofs = rng.uniform(7000, 16_000), built & (z > ground + _STOREY)
        z += roofs * abs(x % span - span / 2) * rng.uniform(0.2, 1)


def _reshape(points: Points, ground: Array, roles: Roles, rng: np.random.Generator) -> None:
    """Other terrain. Water stays level, and roofs stay flat."""
    (x, y, z), kind = points.xyz, rng.random()
    water = z[np.isin(points.labels, roles.water)]
    if kind < 0.2:  # flat land is what keeps flatness alone from meaning water
        z -= ground * min(rng.uniform(0.3, 1.3), 0.8 if len(water) else 1)
    if kind < 0.45:
        return
    hills, lengths, steepness = x * rng.normal(0, 0.12), [6000, 10_000], rng.uniform(0, 0.15)
    if kind > 0.75 and roles.ground:  # rock, where no one builds
        cleared = np.isin(points.labels, roles.building) | (rng.random() < 0.4)
        cleared &= (points.labels != ABSENT) & ~np.isin(points.labels, roles.water + roles.bridge)
        raised = cleared & ~np.isin(points.labels, roles.ground)
        paved = landscaping.pave(points, raised, roles.ground[0])
        z[paved] = ground[paved] + _SOIL
        lengths, steepness = [250, 600, 1500, 3500, 8000], 0.1 * 10 ** rng.random()
        crags = sum(_wave(x, y, rng.uniform(5000, 15_000), rng) for _ in range(3))
        hills += (
            np.clip(crags * rng.uniform(0.5, 4), 0, 1) ** 0.5 * max(rng.uniform(-10, 25), 0) * MM
        )
    for length in np.multiply(lengths, rng.uniform(1, 2, len(lengths))).tolist():
        wave = _wave(x, y, length, rng)
        crests = len(lengths) > 2 and rng.random() < 0.5
        hills += steepness * rng.uniform(0, 0.7) * length * (abs(wave) if crests else wave)
    if len(water):
        hills = (hills - np.quantile(hills, 0.05)).clip(0)
        hills *= np.clip((z - np.median(water)) / _BANK, 0, 1) * ~np.isin(
            points.labels, roles.water
        )
    z += hills


def _wave(x: Array, y: Array, length: float, rng: np.random.Generator) -> Array:
    east, north, phase = rng.normal(0, 1, 3).tolist()
    return np.sin((x * east + y * north) / length + 9 * phase)


def _cover(points: Points, cell: float, rng: np.random.Generator) -> None:
    """Little but the top surface, as in full leaf or from photogrammetry."""
    xyz = points.xyz.copy()
    xyz[2, points.labels == ABSENT] = xyz[2].min()
    depth = relief.top(xyz, cell * rng.uniform(1, 2)) - xyz[2]
    hidden = depth > rng.uniform(100, 1000)
    points.labels[hidden & (rng.random(len(depth)) > rng.uniform(-0.1, 0.15))] = ABSENT
    lone = ~hidden & (rng.random(len(depth)) < rng.uniform(0.4, 1.2))
    points.traits[lone, 1 : COLUMNS["returns"].stop] = 0


def _stray(points: Points, rng: np.random.Generator) -> None:
    """Some points become noise, mostly below the ground, and thick in places."""
    (x, y, z), spread = points.xyz, rng.uniform(2000, 30_000)
    near = np.hypot(x - rng.normal(0, 8000), y - rng.normal(0, 8000)) < spread
    chosen = near & (rng.random(len(z)) < 10 ** rng.uniform(-3, -1)) & (points.labels != ABSENT)
    depth = 10 ** rng.uniform(3.3, 5)
    z[chosen] -= rng.normal(depth, depth * rng.uniform(0.02, 0.8), chosen.sum())
    points.labels[chosen] = UNLABELLED


def _resurvey(own: Array, rng: np.random.Generator) -> None:
    """Traits as another sensor might give them, or not give them."""
    for name in ("intensity", "colour"):
        flag, values = np.split(own[:, COLUMNS[name]], [1], axis=1)
        shift = rng.normal(0, 0.35) + rng.normal(0, 0.04, values.shape[1])
        values[:] = (values * rng.uniform(0.6, 1.3) + flag * shift).clip(-ONE, ONE)
    for name, chance in _LOST.items():
        if rng.random() < chance:
            own[:, COLUMNS[name]] = 0
