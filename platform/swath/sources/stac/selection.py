"""Which items the settings select. Any process may judge items, and one keeps the tally."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import TYPE_CHECKING

from swath.jobs import Failure, Report, SourceError
from swath.sources.stac.entries import Entry, Place, find_footprints
from swath_catalog.item import Json
from swath_catalog.times import Period

if TYPE_CHECKING:
    import cql2
    import shapely

    from swath import options

_Name = tuple[str, str]  # the provider's collection and id


@dataclass(slots=True)
class Verdicts:
    """On a run of entries, which are told by their positions."""

    names: list[_Name | None] = field(default_factory=list)  # of each, if it has one
    chosen: list[int] = field(default_factory=list)
    failed: dict[int, Failure] = field(default_factory=dict)
    met: set[str] = field(default_factory=set)  # of the filter's properties


@dataclass(frozen=True, slots=True)
class Selection:
    area: shapely.Geometry | None
    period: Period
    narrowed: bool  # whether those two are tested
    filter: str | None
    needed: frozenset[str]  # the filter's properties

    @classmethod
    def of(cls, settings: options.Ingest) -> Selection:
        from swath.store.footprint import Region
        from swath_catalog.cql import Filter

        region = Region.parse(settings.bbox, settings.bbox_crs)
        return cls(
            region.footprint if region else None,
            Period.parse(settings.datetime),
            bool(region or settings.datetime) or not settings.index_only,
            settings.filter,
            frozenset(Filter(settings.filter).properties if settings.filter else ()),
        )

    def judge(self, entries: Sequence[Entry]) -> Verdicts:
        if self.area is not None:
            find_footprints(entries)
        verdicts = Verdicts([None] * len(entries))
        for position, entry in enumerate(entries):
            try:
                with entry.reading():
                    item = entry.item
                    verdicts.names[position] = str(item.get("collection")), str(item["id"])
                    if self.needed:
                        verdicts.met |= item["properties"].keys() & self.needed
                    if self.narrowed and not entry.matches(self.area, self.period):
                        continue
                    if self.filter is None or _passes(item, self.filter):
                        verdicts.chosen.append(position)
            except SourceError as error:
                verdicts.failed[position] = error.failure
        return verdicts


@dataclass(slots=True)
class Tally:
    """An item counts once, where it first comes. Faults go into the report."""

    selection: Selection
    report: Report
    seen: set[_Name] = field(default_factory=set)
    met: set[str] = field(default_factory=set)
    taken: bool = False

    def admit(self, verdicts: Verdicts) -> list[bool]:
        """For each of the chosen, whether it counts."""
        repeats = set()
        for position, name in enumerate(verdicts.names):
            if name in self.seen:
                repeats.add(position)
            elif name:
                self.seen.add(name)
        self.met |= verdicts.met
        self.report.failed += [it for n, it in sorted(verdicts.failed.items()) if n not in repeats]
        admitted = [position not in repeats for position in verdicts.chosen]
        self.taken |= any(admitted)
        return admitted

    def selected(self, entries: Iterable[Entry]) -> Iterator[Entry]:
        return (entry for entry in entries if any(self.admit(self.selection.judge([entry]))))

    def close(self, source: Place) -> None:
        """Say why nothing, or too little, was taken."""
        if self.seen and (lacking := self.selection.needed - self.met):
            message = f"No item has the property '{min(lacking)}'. Check --filter."
            self.report.failed.append(Failure(str(source), message))
        elif not self.taken and not self.report.failed:
            self.report.notes.append(f"No item of {source} matches the selection.")


def _passes(item: Json, expression: str) -> bool:
    """Tested here, as many servers ignore a filter."""
    try:
        return bool(_parsed(expression).matches(item))
    except Exception:  # the item lacks a property; the library raises nothing narrower
        return False


@lru_cache(maxsize=1)
def _parsed(expression: str) -> cql2.Expr:
    import cql2

    return cql2.Expr(expression)
