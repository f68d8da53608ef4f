"""Archives and downloads, which are costly to open: knowing that one is stored already."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from swath import options
from swath.jobs import Plan, Planner, SourceError
from swath.store import assets
from swath_catalog.commit import Change
from swath_catalog.item import Item, Json, Key, fingerprint
from swath_catalog.places import Place

_PROPERTY = "swath:bundle"


@dataclass(frozen=True, slots=True)
class Bundle:
    origin: str
    mark: str | None  # stands for its content and all else that decides what it gives

    @classmethod
    def of(cls, origin: object, stamp: str | None, settings: options.Ingest) -> Bundle:
        if stamp is None or settings.like or settings.pdal:  # which depend on other things too
            return cls(str(origin), None)
        parameters = [settings.model_dump(mode="json"), assets.SOFTWARE]
        return cls(str(origin), fingerprint("bundle", 1, parameters, stamp))

    def stored(self, held: Sequence[Item]) -> list[Item]:
        """Its items, if every one of them is current."""
        marked = (it for it in held if _PROPERTY in it.properties)
        items = [it for it in marked if it.properties[_PROPERTY][0] == self.mark]
        return items if items and len(items) == items[0].properties[_PROPERTY][1] else []

    def planner(self, root: Place, planner: Planner, others: Mapping[Key, Item]) -> Planner:
        """Marks what it writes. `others` are the items that this command's other bundles gave."""

        def plan(skip: set[str]) -> Plan:
            result = planner(skip)
            whole = self.mark and not (skip or result.failed)
            count = len(result.jobs) + len(result.unchanged)
            fields = {_PROPERTY: [self.mark, count]} if whole else {}
            given = {key.id: _checksums(item) for key, item in others.items()}
            result.jobs = [
                replace(job, work=partial(self._write, root, job.work, fields, given.get(job.name)))
                for job in result.jobs
            ]
            return result

        return plan

    def _write(
        self, root: Place, work: Callable[[], Change], fields: Json, given: set[str] | None
    ) -> Change:
        change = work()
        if given and not given <= _checksums(change.put[0]):  # the two would take turns for ever
            for item in change.put:
                assets.discard(root, item)
            raise SourceError(
                self.origin,
                f"It and another source both give {change.put[0].key}, with other content. "
                "Leave one out, or use two collections.",
            )
        return replace(
            change, put=[replace(i, properties=i.properties | fields) for i in change.put]
        )


def _checksums(item: Item) -> set[str]:
    return {record["checksum"] for record in item.properties["swath:sources"]}
