"""The item: one version of a scene, cloud, label layer, model, map or evaluation."""

from __future__ import annotations

import hashlib
import json
import re
from dataclasses import dataclass, field
from datetime import datetime as DateTime
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from swath_catalog.errors import SwathError

if TYPE_CHECKING:
    import shapely

Json = dict[str, Any]
Kind = Literal[
    "raster",
    "labels",
    "points",
    "photo",
    "diagnosis",
    "remote",
    "model",
    "map",
    "parcels",
    "table",
    "evaluation",
]

_PLAIN_ID = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,99}")

MODELS = "models"
EVALUATIONS = "evaluations"


class Key(NamedTuple):
    collection: str
    id: str

    def __str__(self) -> str:
        return f"{self.collection}/{self.id}"


class Input(NamedTuple):
    """The exact version of an item that an output read, and what it was read as."""

    collection: str
    id: str
    fingerprint: str
    role: str


class Watch(NamedTuple):
    """Where and when a newly arrived item would have been an input."""

    collection: str
    bands: list[str]  # any of them; none stands for clouds and photos
    # Any of them, or else nearly this box. With none, anything that meets the box.
    places: list[str]
    west: float
    south: float
    east: float
    north: float
    start: DateTime | None
    end: DateTime | None


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class Item:
    collection: str
    id: str
    kind: Kind
    fingerprint: str
    geometry: shapely.Geometry  # in degrees, split at the antimeridian; empty if it has no place
    datetime: DateTime
    end_datetime: DateTime | None = None  # makes `datetime` the start of a period
    properties: Json = field(default_factory=dict)
    assets: Json = field(default_factory=dict)  # hrefs are relative to the workspace
    inputs: tuple[Input, ...] = ()
    watches: tuple[Watch, ...] = ()
    # The catalog fills in the rest.
    version: int = 0
    committed: DateTime | None = None
    stale: bool = False

    @property
    def key(self) -> Key:
        return Key(self.collection, self.id)

    @property
    def bands(self) -> list[str]:
        return [band["name"] for asset in self.assets.values() for band in asset.get("bands") or ()]

    def read_as(self, role: str) -> Input:
        return Input(self.collection, self.id, self.fingerprint, role)

    def __repr__(self) -> str:
        return f"<Item {self.key}, {self.kind}, version {self.version}>"


def fingerprint(step: str, version: int, parameters: Any, inputs: Any = ()) -> str:
    """Hash a step, its version, its parameters and its inputs, all plain JSON values."""
    text = json.dumps([step, version, parameters, inputs], sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def safe_id(text: str) -> str:
    """A provider's id as a name. One that has to be changed gets a hash, and so stays its own."""
    if _PLAIN_ID.fullmatch(text):
        return text
    word = re.sub(r"[^A-Za-z0-9_.-]+", "_", text).lstrip("_.-")
    return f"{word[:90]}_{hashlib.sha256(text.encode(errors='replace')).hexdigest()[:8]}"


def check_name(name: str, what: str = "collection") -> str:
    """Names become folder names, so they can hold nothing that a path gives meaning to."""
    if not re.fullmatch(r"\w[\w.-]*", name) or len(name.encode()) > 100:
        raise SwathError(
            f"'{name}' cannot name a {what}. Use up to 100 letters, digits, '_', '-' and '.', "
            "starting with a letter or digit."
        )
    return name
