"""Committed items by id and version alone, for when there are too many to hold."""

from __future__ import annotations

import json
from dataclasses import dataclass

from swath_catalog import table
from swath_catalog.catalog import Catalog
from swath_catalog.item import Item

_NAMED = f"""
select {table.READ} from _rows join (
    select unnest($ids::json::varchar[]) as id, unnest($numbers::json::bigint[]) as version
) using (id, version) where collection = $collection
"""


@dataclass(frozen=True, slots=True)
class Versions:
    catalog: Catalog
    collection: str
    numbers: dict[str, int]  # id -> version

    def __len__(self) -> int:
        return len(self.numbers)

    def read(self) -> list[Item]:
        """As they were committed, whatever has replaced them since."""
        ids, numbers = json.dumps([*self.numbers]), json.dumps([*self.numbers.values()])
        named = {"collection": self.collection, "ids": ids, "numbers": numbers}
        found = {item.id: item for item in table.from_rows(self.catalog.rows(_NAMED, named))}
        return [found[name] for name in self.numbers if name in found]
