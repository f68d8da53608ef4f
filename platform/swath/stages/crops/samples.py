"""Training patches: a bounded sample of the labelled pixels."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from swath import options, progress
from swath.stages.crops import features, splits
from swath.stages.crops.spec import Spec
from swath.stages.tiles import Tile
from swath.store import grids, threads
from swath.store.geozarr import CHUNK, SHARD
from swath.store.grids import Array, Window
from swath.store.labels import Labels, Legend

FEWEST = 3  # samples, below which a class is left out

_MOST = 60_000
_MOST_BYTES = 768 << 20
_PARCEL = [("centre", "i4", 2), ("size", "i4")]
_PICK = np.dtype([("tile", "i4"), ("pixel", "i4", 2), ("code", "u2"), ("lot", "f8"), *_PARCEL])

Labelled = Sequence[tuple[Tile, Sequence[Labels]]]


@dataclass(frozen=True, slots=True)
class Samples:
    inputs: list[Array]  # as those of a block, with a row for each patch
    codes: Array
    blocks: Array  # those with one number stay together in validation
    counts: Array  # by code, before the rarest classes were left out
    borrowing: set[Tile]  # the tiles that read their neighbours


def draw(labelled: Labelled, legend: Legend, spec: Spec, settings: options.TrainCrops) -> Samples:
    """Imagery is read only in the chunks that hold a drawn patch."""
    size = 2 * spec.halo + 1
    depths = np.max([features.depths(tile, spec) for tile, _ in labelled], axis=0)
    limit = min(_MOST, _MOST_BYTES // (4 * int(depths.prod(axis=1).sum()) * size**2))
    picks, totals = _pick(labelled, legend, settings, limit)
    inputs: list[Array] = []
    for dates, bands in depths:
        inputs.append(np.full((len(picks), dates, bands, size, size), np.nan, np.float32))
        inputs += [] if spec.fixed else [np.empty((len(picks), dates), np.float32)]
    seen, borrowing = np.zeros(len(picks), bool), set()
    sides = np.array([min(features.block_size(tile, spec), CHUNK) for tile, _ in labelled])
    chunks = splits.numbered(picks["tile"], *picks["pixel"].T // sides[picks["tile"]])

    def cut(chunk: int) -> None:
        members = np.flatnonzero(chunks == chunk)
        tile, _ = labelled[picks["tile"][members[0]]]
        window = Window.holding(*picks["pixel"][members].T)
        found = features.read(tile, spec, window)
        rows, cols = (picks["pixel"][members] - window[:2]).T
        for target, source in zip(inputs, found.inputs, strict=True):
            if source.ndim == 1:
                target[members] = np.pad(source, (0, target.shape[1] - len(source)), mode="edge")
            else:
                views = sliding_window_view(source, (size, size), axis=(2, 3))
                target[members, : len(source)] = np.moveaxis(views[:, :, rows, cols], 2, 0)
        seen[members] = found.seen[rows, cols]
        if found.borrowed:
            borrowing.add(tile)
        advance(1)

    numbers = np.unique(chunks).tolist()
    with progress.bar("Reading patches", len(numbers)) as advance:
        threads.each(cut, numbers)
    counts = np.bincount(picks["code"][seen], minlength=len(totals))
    if not (kept := seen & (counts[picks["code"]] >= FEWEST)).all():
        picks, inputs = picks[kept], [part[kept] for part in inputs]
    places = np.unique([grids.grid_place(it.grid) for it, _ in labelled], return_inverse=True)[1]
    blocks = splits.blocks(picks, places[picks["tile"]], totals, size) if kept.any() else kept
    return Samples(inputs, picks["code"], blocks, counts, borrowing)


def _pick(
    labelled: Labelled, legend: Legend, settings: options.TrainCrops, limit: int
) -> tuple[Array, Array]:
    """Every labelled pixel draws a lot, and the lowest of each class are kept. Also counts all."""
    kept = np.empty(0, _PICK)
    totals = np.zeros(1 << 16, np.int64)
    for number, (tile, labels) in enumerate(labelled):
        for window in tile.window.split(SHARD):
            grid = grids.subgrid(tile.grid, window)
            codes = legend.burn(labels, grid, tile.season.has, settings.ignore)
            codes[~grids.burn(tile.owned, window)] = 0
            if not len(flat := np.flatnonzero(codes)):
                continue
            rng = np.random.default_rng([settings.seed, number, window.row, window.col])
            lots, own = rng.random(len(flat)), codes.ravel()[flat]
            totals += np.bincount(own, minlength=len(totals))
            chosen = _lowest(own, lots, np.minimum(totals, limit))
            new = np.empty(np.count_nonzero(chosen), _PICK)
            new["tile"], new["code"], new["lot"] = number, own[chosen], lots[chosen]
            pixels = np.divmod(flat[chosen], window.width)
            centres, new["size"] = splits.parcels(codes, *pixels)
            new["pixel"], new["centre"] = np.transpose(pixels) + window[:2], centres + window[:2]
            kept = np.concatenate([kept, new])
            kept = kept[_lowest(kept["code"], kept["lot"], np.minimum(totals, limit))]
    # Classes keep their proportions, but a rare one is not thinned to nothing.
    total = max(int(totals.sum()), 1)
    wanted = min(limit, settings.fraction * total)
    floor = max(wanted / 10 / max(int(np.count_nonzero(totals)), 1), FEWEST)
    quota = np.maximum(totals * (wanted / total), floor).round().astype(int)
    return kept[_lowest(kept["code"], kept["lot"], quota)], totals


def _lowest(codes: Array, lots: Array, quota: Array) -> Array:
    keep = np.ones(len(codes), bool)
    for code in np.flatnonzero(np.bincount(codes, minlength=len(quota)) > quota):
        members = np.flatnonzero(codes == code)
        keep[members[np.argpartition(lots[members], quota[code])[quota[code] :]]] = False
    return keep
