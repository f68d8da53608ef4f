"""Which samples may be parted between training and validation.

Neighbouring pixels are near copies, so a random split would flatter the model.
"""

from __future__ import annotations

import cv2
import numpy as np

from swath.stages.splits import held_out
from swath.store.grids import Array

_HELD_OUT = 0.2
_LARGE = 0.25  # of its class: a parcel that is cut into blocks, since it cannot be spared whole


def parcels(codes: Array, rows: Array, cols: Array) -> tuple[Array, Array]:
    """For some pixels: the centre (row, column) and the size of the patch of their class."""
    links = np.zeros(2 * np.array(codes.shape) - 1, np.uint8)
    links[::2, ::2] = known = codes != 0
    links[1::2, ::2] = (codes[1:] == codes[:-1]) & known[1:]
    links[::2, 1::2] = (codes[:, 1:] == codes[:, :-1]) & known[:, 1:]
    _, numbers, _, centres = cv2.connectedComponentsWithStats(links, connectivity=4)
    numbers = numbers[::2, ::2].astype(np.intp)
    own = numbers[rows, cols]
    return (centres[own, ::-1] / 2).astype(int), np.bincount(numbers.ravel())[own]


def blocks(picks: Array, places: Array, totals: Array, patch: int) -> Array:
    """A number for each pick. A parcel goes whole to the block that holds its centre.

    The seasons of one place share their blocks: a field looks much the same next year.
    """
    extent = np.sqrt(np.prod(np.ptp(picks["pixel"], axis=0) + 1.0))
    side = int(np.clip(extent / 8, 2 * patch, 256))
    whole = picks["size"] <= _LARGE * totals[picks["code"]]
    return numbered(places, *(np.where(whole[:, None], picks["centre"], picks["pixel"]) // side).T)


def hold_out(blocks: Array, classes: Array, seed: int) -> Array:
    """About a fifth, in whole blocks, leaving most of every class to train on."""
    table = np.zeros((blocks.max() + 1, classes.max() + 1), int)
    np.add.at(table, (blocks, classes), 1)
    return np.isin(blocks, held_out(table, _HELD_OUT, seed))


def numbered(*keys: Array) -> Array:
    """The same number, from 0, for rows that agree in every key."""
    return np.unique(np.column_stack(keys), axis=0, return_inverse=True)[1].ravel()
