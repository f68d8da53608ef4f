"""Moving a leaf onto another photo's background."""

from __future__ import annotations

import cv2
import numpy as np

from swath.store.grids import Array


def moved(leaf: Array, other: Array) -> Array:
    """The photos of a class often share a background, which would give the class away.

    Where green reaches all around, as in a field, nothing changes.
    """
    (own, theirs), rim = map(_outline, (leaf, other)), np.ones((9, 9), np.uint8)
    if own.mean() < 0.05 or theirs.mean() > 0.8:
        return leaf
    side, theirs = len(leaf) // 5, cv2.dilate(theirs, rim)
    corners = [
        np.s_[a, b]
        for a in (slice(side), slice(-side, None))
        for b in (slice(side), slice(-side, None))
    ]
    patch = other[min(corners, key=lambda corner: theirs[corner].sum())]
    ground = cv2.copyMakeBorder(patch, 0, len(leaf) - side, 0, len(leaf) - side, cv2.BORDER_REFLECT)
    share = cv2.blur(cv2.dilate(own, rim).astype(np.float32), (7, 7))
    return cv2.blendLinear(leaf, ground, share, 1 - share)


def _outline(pixels: Array) -> Array:
    """The hull of all that is green, yellow or brown, and so has little blue."""
    red, green, blue = cv2.split(cv2.blur(pixels, (5, 5)).astype(np.float32))
    plant = (blue < 0.8 * green - 3) | ((red < 0.85 * green - 3) & (blue < green))
    found = cv2.morphologyEx(plant.astype(np.uint8), cv2.MORPH_OPEN, np.ones((5, 5), np.uint8))
    return (
        cv2.fillConvexPoly(found, cv2.convexHull(cv2.findNonZero(found)), 1)
        if found.any()
        else found
    )
