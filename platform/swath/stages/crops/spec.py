"""All that a crop model needs besides its weights."""

from __future__ import annotations

from dataclasses import dataclass

from swath.stages.seasons import Cycle
from swath_catalog.item import Item, Json


@dataclass(frozen=True, slots=True, kw_only=True)
class Spec:
    shape: Json  # `arch`, and the settings that build its network
    bands: tuple[str, ...]
    sar_bands: tuple[str, ...]
    cycle: Cycle
    calendar: tuple[float, ...]  # evenly spaced days of the season, about as dense as the scenes
    ranges: Json  # per band: units, minimum, maximum, magnitude
    resolution: float  # metres
    mean: tuple[float, ...] = ()  # per band, and then per polarisation
    deviation: tuple[float, ...] = ()

    @property
    def fixed(self) -> bool:
        """Whether the network takes the calendar's days, and not those of the scenes."""
        return self.shape["arch"] != "attention"

    @property
    def halo(self) -> int:
        return self.shape.get("patch", 1) // 2

    @property
    def all_bands(self) -> tuple[str, ...]:
        return self.bands + self.sar_bands

    def mlm_input(self) -> Json:
        return {
            "name": "time stack",
            "bands": list(self.all_bands),
            "input": {
                "shape": [
                    -1,
                    len(self.calendar) if self.fixed else -1,
                    len(self.all_bands),
                    -1,
                    -1,
                ],
                "dim_order": ["batch", "time", "bands", "height", "width"],
                "data_type": "float32",
            },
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
            "swath:network": self.shape,
            "swath:sar_bands": list(self.sar_bands),
            "swath:seasons": self.cycle.to_json(),
            "swath:calendar": list(self.calendar),
            "swath:ranges": self.ranges,
        }

    @classmethod
    def of(cls, model: Item) -> Spec:
        fields = model.properties
        (source,), sar_bands = fields["mlm:input"], tuple(fields["swath:sar_bands"])
        return cls(
            shape=fields["swath:network"],
            bands=tuple(source["bands"][: len(source["bands"]) - len(sar_bands)]),
            sar_bands=sar_bands,
            cycle=Cycle.from_json(fields["swath:seasons"]),
            calendar=tuple(fields["swath:calendar"]),
            ranges=fields["swath:ranges"],
            resolution=fields["gsd"],
            mean=tuple(scaling["mean"] for scaling in source["value_scaling"]),
            deviation=tuple(scaling["stddev"] for scaling in source["value_scaling"]),
        )
