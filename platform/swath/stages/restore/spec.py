"""All that a restoration model needs besides its weights."""

from __future__ import annotations

from dataclasses import asdict, dataclass, fields

import numpy as np

from swath.store.grids import Array
from swath_catalog.item import Item, Json

FILLED, ERROR = "filled", "fill_error"  # the bands that restoration adds

_VISIBLE = ("blue", "coastal", "green", "red", "pan")
_INFRARED = ("nir", "nir08", "swir16", "red")
_DARKEST_DB = -30


@dataclass(frozen=True, slots=True, kw_only=True)
class Spec:
    arch: str
    bands: tuple[str, ...]
    sar_bands: tuple[str, ...]
    ranges: Json  # per band, SAR too: units, minimum, maximum, magnitude
    resolution: float  # metres
    white: float  # the value that stands for a reflectance of 1
    days: int  # each way, in which references are sought
    sar_days: int
    dilate: int
    assume_clear: bool
    filters: int
    patch: int = 0
    # Per band, of the clear training pixels.
    mean: tuple[float, ...] = ()
    deviation: tuple[float, ...] = ()
    low: tuple[float, ...] = ()
    high: tuple[float, ...] = ()
    credit: float = 1.0  # the share of its correction that the default network applies
    error: float = 1.0  # turns the network's estimate of its error into the one seen in validation

    @property
    def haze_band(self) -> str | None:
        """The band that cloud brightens most plainly. Indices have none."""
        numbered = [name for name in self.bands if name[-1].isdigit() and name.startswith("b")]
        return next((name for name in (*_VISIBLE, *numbered) if name in self.bands), None)

    @property
    def shade_band(self) -> str:
        """The band that shadow darkens most plainly."""
        return next((name for name in _INFRARED if name in self.bands), self.bands[-1])

    def columns(self, name: str) -> Array:
        """One of the per-band figures, to go with (band, y, x) arrays."""
        return np.array(getattr(self, name), np.float32)[:, None, None]

    def to_json(self) -> Json:
        return {k: list(v) if isinstance(v, tuple) else v for k, v in asdict(self).items()}

    @classmethod
    def of(cls, model: Item) -> Spec:
        stored = model.properties["swath:restoration"]
        values = {field.name: stored[field.name] for field in fields(cls)}
        return cls(**{k: tuple(v) if isinstance(v, list) else v for k, v in values.items()})  # type: ignore[arg-type]


def scaled_sar(decibels: Array) -> Array:
    """From -30 to 0 dB, as 0 to 1."""
    return (1 - decibels / np.float32(_DARKEST_DB)).clip(0, 1)
