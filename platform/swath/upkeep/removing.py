"""Retiring items."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Sequence

from swath.jobs import Plan
from swath_catalog.catalog import Catalog
from swath_catalog.item import Item

_READERS = """
select distinct collection, id from (select collection, id, unnest(inputs) as i from _current)
where i.collection = $collection and i.id in (select unnest($ids::json::varchar[]))
"""


def plan(catalog: Catalog, items: Sequence[Item]) -> Plan:
    collection, ids = items[0].collection, [item.id for item in items]
    gone = {item.key for item in items}
    rows = catalog.rows(_READERS, {"collection": collection, "ids": json.dumps(ids)})
    readers = Counter(it["collection"] for it in rows if (it["collection"], it["id"]) not in gone)
    listed = ", ".join(f"{count} in {name}" for name, count in sorted(readers.items()))
    notes = [f"Items that were made from it stay, and are stale: {listed}."] if readers else []
    return Plan(retire=catalog.current(collection, ids), notes=notes)
