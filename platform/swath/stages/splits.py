"""Holding out whole blocks: neighbours are near copies, so a random split would flatter."""

from __future__ import annotations

import numpy as np

from swath.store.grids import Array


def held_out(table: Array, share: float, seed: int) -> list[int]:
    """From counts by block and class: blocks with about `share` of each, and never most of one."""
    totals, taken = table.sum(axis=0), np.zeros(table.shape[1], int)
    chosen = []
    for block in np.random.default_rng(seed).permutation(len(table)):
        # A block is taken when that brings the classes' shares nearer to the target.
        before, after = (
            abs(counts / totals - share).sum() for counts in (taken, taken + table[block])
        )
        if after < before and (2 * (taken + table[block]) <= totals).all():
            taken += table[block]
            chosen.append(block)
    return chosen
