"""What a search asks for, as SQL conditions on the catalog's rows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from swath_catalog.item import Json
from swath_catalog.times import Period

if TYPE_CHECKING:
    import shapely

    from swath_catalog.cql import Filter


@dataclass(frozen=True, slots=True, kw_only=True)
class Query:
    collections: Sequence[str] = ()
    ids: Sequence[str] = ()
    shape: shapely.Geometry | None = None  # in degrees, split at the antimeridian
    period: Period = field(default_factory=Period)
    filter: Filter | None = None

    def conditions(self, ends: str = "coalesce(end_datetime, datetime)") -> tuple[str, Json]:
        """They test the shape's box. Whoever uses them then tests the shape."""
        values: Json = {}

        def bound(value: object) -> str:
            values[name := f"q{len(values)}"] = value
            return f"${name}"

        where = ["true"]
        for column, names in (("collection", self.collections), ("id", self.ids)):
            where += [f"{column} in ({', '.join(map(bound, names))})"] if names else []
        if start := self.period.start:
            where.append(f"{ends} >= {bound(start)}")
        if end := self.period.end:
            where.append(f"datetime <= {bound(end)}")
        if self.shape is not None:
            from swath_catalog.geometry import bounds

            box = bounds(self.shape)
            west, south, east, north = map(bound, box)
            join = "and" if box[0] <= box[2] else "or"
            where.append(f"north >= {south} and south <= {north}")
            # Items across the antimeridian (west > east) all pass.
            where.append(f"(west > east or (east >= {west} {join} west <= {east}))")
        if self.filter:
            where.append(self.filter.sql)
            values |= self.filter.parameters
        return " and ".join(where), values
