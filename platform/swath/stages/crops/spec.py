"""All that a crop model needs besides its weights."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from swath.nets.cnn2d import Cnn2d
from swath.stages import models
from swath.stages.seasons import Cycle
from swath.store.grids import Array
from swath_catalog.item import Item, Json

ARCHITECTURES = {"cnn2d": Cnn2d}


@dataclass(frozen=True, slots=True)
class Spec:
    bands: tuple[str, ...]
    cycle: Cycle
    calendar: tuple[float, ...]  # the days of the season that the network's channels stand for
    ranges: Json  # per band: units, minimum, maximum, magnitude
    resolution: float  # metres
    mean: tuple[float, ...] = ()  # per band
    deviation: tuple[float, ...] = ()

    @property
    def channels(self) -> int:
        return len(self.calendar) * len(self.bands)

    def normalise(self, features: Array) -> None:
        """In place, on (..., date, band, y, x). What is missing becomes the mean."""
        features -= np.array(self.mean, np.float32)[:, None, None]
        features *= 1 / np.array(self.deviation, np.float32)[:, None, None]
        np.copyto(features, 0, where=np.isnan(features))

    def network(self, settings: Json, classes: int) -> Cnn2d:
        shape = {key: settings[key] for key in ("patch", "kernel", "filters", "depth")}
        return ARCHITECTURES[settings["arch"]](self.channels, classes, **shape)

    def mlm_input(self) -> Json:
        return {
            "name": "time stack",
            "description": "Each band on each day of the calendar, date by date.",
            "bands": list(self.bands),
            "input": models.tensor(self.channels),
            "value_scaling": [
                {"type": "z-score", "mean": mean, "stddev": deviation}
                for mean, deviation in zip(self.mean, self.deviation, strict=True)
            ],
        }

    def fields(self) -> Json:
        """What `mlm_input` has no place for."""
        return {
            "gsd": self.resolution,
            "swath:stage": "crops",
            "swath:seasons": self.cycle.to_json(),
            "swath:calendar": list(self.calendar),
            "swath:ranges": self.ranges,
        }

    @classmethod
    def of(cls, model: Item) -> Spec:
        fields = model.properties
        (source,) = fields["mlm:input"]
        return cls(
            bands=tuple(source["bands"]),
            cycle=Cycle.from_json(fields["swath:seasons"]),
            calendar=tuple(fields["swath:calendar"]),
            ranges=fields["swath:ranges"],
            resolution=fields["gsd"],
            mean=tuple(scaling["mean"] for scaling in source["value_scaling"]),
            deviation=tuple(scaling["stddev"] for scaling in source["value_scaling"]),
        )
