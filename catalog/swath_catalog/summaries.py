"""What each collection holds. A collection is nothing but its current items."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime

from swath_catalog.geometry import WORLD, Box, enclosing_box
from swath_catalog.item import Json, Kind

# Longitudes are taken in strips, so that the box around them can cross the antimeridian.
_STRIPS = """
select collection, count(*) as count, list(distinct kind) as kinds, list(distinct bands) as bands,
       list(distinct properties ->> '$."proj:code"') as codes,
       min(datetime) as first, max(coalesce(end_datetime, datetime)) as last,
       [min(west), min(south), max(east), max(north)] as box
from _current where $names is null or list_contains($names::varchar[], collection)
group by collection, floor(west / 10), west > east order by collection, first
"""


@dataclass(frozen=True, slots=True)
class Summary:
    name: str
    count: int
    kinds: list[Kind]
    codes: list[str]  # of CRSs
    bands: list[str]
    box: Box
    start: datetime
    end: datetime


def read(rows: Callable[[str, Json], list[Json]], names: Sequence[str] | None) -> list[Summary]:
    strips: dict[str, list[Json]] = {}
    for row in rows(_STRIPS, {"names": names}):
        strips.setdefault(row["collection"], []).append(row)
    return [_summary(name, own) for name, own in strips.items()]


def _summary(name: str, strips: list[Json]) -> Summary:
    boxes = [tuple(it["box"]) for it in strips if it["box"][0] is not None]
    lists = sorted((bands for it in strips for bands in it["bands"]), key=lambda b: (-len(b), b))
    return Summary(
        name=name,
        count=sum(it["count"] for it in strips),
        kinds=sorted({kind for it in strips for kind in it["kinds"]}),
        codes=sorted({code for it in strips for code in it["codes"] if code}),
        bands=list(dict.fromkeys(band for bands in lists for band in bands)),
        box=enclosing_box(boxes) if boxes else WORLD,
        start=min(it["first"] for it in strips),
        end=max(it["last"] for it in strips),
    )
