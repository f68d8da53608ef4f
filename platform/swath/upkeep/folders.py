"""The asset folders in storage, and those that the catalog knows of."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime

from swath.store import assets
from swath_catalog import places
from swath_catalog.catalog import Catalog
from swath_catalog.item import Key
from swath_catalog.places import Place, State

# A retired version ends with the `deleted` row that follows it.
_VERSIONS = """
select collection, id, ended, json_extract_string(assets, '$.*.href') as hrefs,
       (collection, id, fingerprint) in (
           select (i.collection, i.id, i.fingerprint)
           from (select unnest(inputs) as i from _current)
       ) as read
from (
    select *, lead(committed) over (partition by collection, id order by version) as ended
    from _rows
) where not deleted and kind <> 'remote'
"""


@dataclass(frozen=True, slots=True)
class Version:
    key: Key
    ended: datetime | None  # when it was superseded or retired
    read: bool  # whether a current item was made from it


def stored(root: Place) -> dict[str, dict[str, State]]:
    """The files of each folder, by their paths in it."""
    found: dict[str, dict[str, State]] = defaultdict(dict)
    for name, state in places.below(root / assets.FOLDER).items():
        if len(parts := name.split("/", 2)) == 3:
            found[f"{assets.FOLDER}/{parts[0]}/{parts[1]}"][parts[2]] = state
    return found


def known(catalog: Catalog) -> dict[str, Version]:
    return {
        folder: Version(Key(row["collection"], row["id"]), row["ended"], bool(row["read"]))
        for row in catalog.rows(_VERSIONS)
        for folder in map(assets.folder_of, row["hrefs"])
    }
