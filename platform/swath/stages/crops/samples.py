"""Training patches: a bounded sample of the labelled pixels, split by spatial blocks."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from swath import options, progress
from swath.stages.crops import features
from swath.stages.crops.spec import Spec
from swath.stages.tiles import Tile
from swath.store import grids, threads
from swath.store.geozarr import SHARD
from swath.store.grids import Array, Window
from swath.store.labels import Labels, Legend

_MOST = 60_000
_MOST_BYTES = 768 << 20
_HELD_OUT = 0.2
_PICK = np.dtype([("tile", "i4"), ("row", "i4"), ("col", "i4"), ("code", "u2"), ("lot", "f8")])

Labelled = Sequence[tuple[Tile, Sequence[Labels]]]


@dataclass(frozen=True, slots=True)
class Samples:
    patches: Array  # (n, date, band, size, size)
    codes: Array
    held_out: Array
    borrowing: set[Tile]  # the tiles that read their neighbours


def draw(labelled: Labelled, legend: Legend, spec: Spec, settings: options.TrainCrops) -> Samples:
    """Imagery is read only in the blocks that hold a drawn pixel."""
    limit = min(_MOST, _MOST_BYTES // (4 * spec.channels * settings.patch**2))
    picks = _pick(labelled, legend, settings, limit)
    size = settings.patch
    patches = np.empty((len(picks), len(spec.calendar), len(spec.bands), size, size), np.float32)
    seen = np.zeros(len(picks), bool)
    borrowing = set()
    sides = np.array([features.block_size(tile, spec) for tile, _ in labelled])[picks["tile"]]
    blocks = _numbered(picks["tile"], picks["row"] // sides, picks["col"] // sides)

    def cut(block: int) -> None:
        members = np.flatnonzero(blocks == block)
        tile, _ = labelled[picks["tile"][members[0]]]
        rows, cols = picks["row"][members], picks["col"][members]
        window = Window.holding(rows, cols)
        found = features.read(tile, spec, window, size // 2)
        rows, cols = rows - window.row, cols - window.col
        views = sliding_window_view(found.values, (size, size), axis=(2, 3))
        patches[members] = np.moveaxis(views[:, :, rows, cols], 2, 0)
        seen[members] = found.seen[rows, cols]
        if found.borrowed:
            borrowing.add(tile)
        advance(1)

    numbers = np.unique(blocks).tolist()
    with progress.bar("Reading patches", len(numbers)) as advance:
        threads.each(cut, numbers)
    if not seen.all():
        picks, patches = picks[seen], patches[seen]
    return Samples(patches, picks["code"], _hold_out(picks, labelled, settings), borrowing)


def _pick(labelled: Labelled, legend: Legend, settings: options.TrainCrops, limit: int) -> Array:
    """Every labelled pixel draws a lot, and the lowest of each class are kept."""
    kept = np.empty(0, _PICK)
    totals = np.zeros(1 << 16, np.int64)
    for number, (tile, labels) in enumerate(labelled):
        for window in tile.window.split(SHARD):
            grid = grids.subgrid(tile.grid, window)
            codes = legend.burn(labels, grid, tile.season.has, settings.ignore)
            codes[~grids.burn(tile.owned, window)] = 0
            rows, cols = np.nonzero(codes)
            new = np.empty(len(rows), _PICK)
            new["tile"], new["row"], new["col"] = number, rows + window.row, cols + window.col
            new["code"] = codes[rows, cols]
            rng = np.random.default_rng([settings.seed, number, window.row, window.col])
            new["lot"] = rng.random(len(new))
            totals += np.bincount(new["code"], minlength=len(totals))
            kept = _lowest(np.concatenate([kept, new]), np.minimum(totals, limit))
    # Classes keep their proportions, but a rare one is not thinned to nothing.
    floor = limit // 10 // max(int(np.count_nonzero(totals)), 1)
    share = min(limit / max(int(totals.sum()), 1), 1)
    return _lowest(kept, np.maximum(totals * share, floor).astype(int))


def _lowest(picks: Array, quota: Array) -> Array:
    keep = np.ones(len(picks), bool)
    for code in np.flatnonzero(np.bincount(picks["code"], minlength=len(quota)) > quota):
        members = np.flatnonzero(picks["code"] == code)
        keep[members[np.argpartition(picks["lot"][members], quota[code])[quota[code] :]]] = False
    return picks[keep]


def _hold_out(picks: Array, labelled: Labelled, settings: options.TrainCrops) -> Array:
    """About a fifth, in whole blocks, leaving most of every class to train on.

    Neighbouring pixels are near copies, so a random split would flatter the model.
    """
    held = np.zeros(len(picks), bool)
    if not len(picks):
        return held
    extent = np.sqrt((np.ptp(picks["row"]) + 1.0) * (np.ptp(picks["col"]) + 1.0))
    side = int(np.clip(extent / 6, 2 * settings.patch, 256))
    # The seasons of one place share their blocks: a field looks much the same next year.
    places = np.unique([grids.grid_place(tile.grid) for tile, _ in labelled], return_inverse=True)[
        1
    ]
    blocks = _numbered(places[picks["tile"]], picks["row"] // side, picks["col"] // side)
    classes = _numbered(picks["code"])
    table = np.zeros((blocks.max() + 1, classes.max() + 1), int)
    np.add.at(table, (blocks, classes), 1)
    totals, taken = table.sum(axis=0), np.zeros(table.shape[1], int)
    chosen = []
    for block in np.random.default_rng(settings.seed).permutation(len(table)):
        # A block is taken when that brings the classes' shares nearer to the target.
        before, after = (
            abs(counts / totals - _HELD_OUT).sum() for counts in (taken, taken + table[block])
        )
        if after < before and (2 * (taken + table[block]) <= totals).all():
            taken += table[block]
            chosen.append(block)
    return np.isin(blocks, chosen)


def _numbered(*keys: Array) -> Array:
    """The same number, from 0, for rows that agree in every key."""
    return np.unique(np.column_stack(keys), axis=0, return_inverse=True)[1].ravel()
