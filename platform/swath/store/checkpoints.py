"""What unfinished work keeps in the workspace, for a later run or another worker to go on from."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load, save

from swath.store.grids import Array
from swath_catalog import places
from swath_catalog.item import Key
from swath_catalog.places import Place

FOLDER = "checkpoints"


@dataclass(frozen=True, slots=True)
class Slot:
    """One file, which is there whole or not at all."""

    place: Place

    def read(self) -> bytes | None:
        return places.read(self.place)

    def write(self, content: bytes) -> None:
        places.put(self.place, content)

    def load(self) -> dict[str, Array] | None:
        try:
            return load(self.read() or b"")
        except SafetensorError:
            return None

    def save(self, arrays: Mapping[str, Array]) -> None:
        self.write(save({name: np.ascontiguousarray(it) for name, it in arrays.items()}))


@dataclass(frozen=True, slots=True)
class Checkpoints:
    """Of the version of an item that has the fingerprint `mark`."""

    root: Place
    key: Key
    mark: str

    def slot(self, *words: object) -> Slot:
        return Slot(self.root / f"{FOLDER}/{self.key}" / ".".join(map(str, (self.mark, *words))))

    def clear(self) -> None:
        """Also those of the item's other settings and inputs."""
        names = places.below(self.root / f"{FOLDER}/{self.key}")
        # A hidden file is one that another run is writing.
        places.remove(self.root / FOLDER, [f"{self.key}/{it}" for it in names if it[0] != "."])
