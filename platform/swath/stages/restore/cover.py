"""Windows that hold every set pixel of a mask, and few others."""

from __future__ import annotations

import cv2
import numpy as np

from swath.store.grids import Array, Window


def cover(mask: Array, *, step: int, overhead: int, largest: int | None = None) -> list[Window]:
    """Disjoint, on a lattice of `step`. Each costs as if `overhead` pixels longer a side."""
    whole = Window(0, 0, *mask.shape)
    if max(mask.shape) <= step:
        return [whole] if mask.any() else []
    tiles = np.logical_or.reduceat(
        np.stack([mask[row : row + step].any(axis=0) for row in range(0, len(mask), step)]),
        range(0, whole.width, step),
        axis=1,
    )

    def cost(windows: list[Window]) -> int:
        return sum((w.height * step + overhead) * (w.width * step + overhead) for w in windows)

    def best(part: Window) -> list[Window]:
        left, top, width, height = cv2.boundingRect(tiles[part.slices].astype(np.uint8))
        if not width:
            return []
        box = Window(part.row + top, part.col + left, height, width)
        fits = not largest or max(box.shape) * step <= largest
        if fits and tiles[box.slices].all():
            return [box]
        halves = (-(-height // 2), width) if height >= width else (height, -(-width // 2))
        split = [window for half in box.split(*halves) for window in best(half)]
        return [box] if fits and cost([box]) <= cost(split) else split

    found = best(Window(0, 0, *tiles.shape))
    return [Window(*(edge * step for edge in window)).clip(whole) for window in found]
