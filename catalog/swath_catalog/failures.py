"""What failed in the last run of each pipeline: a file per pipeline, and a view over them."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from swath_catalog import places
from swath_catalog.item import Json
from swath_catalog.places import Place

if TYPE_CHECKING:
    import duckdb

FOLDER = "failures"
_TEXTS = "pipeline", "step", "source", "message"
_SCHEMA = [dict.fromkeys(_TEXTS, "varchar") | {"transient": "boolean", "since": "timestamptz"}]


def record(root: Place, pipeline: str, rows: Sequence[Json]) -> None:
    """In place of the pipeline's earlier ones. A source that goes on failing keeps its `since`."""
    name = f"{hashlib.sha256(pipeline.encode()).hexdigest()[:16]}.json"
    before = json.loads(places.read(root / FOLDER / name) or "[]")
    first = {(row["step"], row["source"]): row["since"] for row in before}
    now = datetime.now(UTC).isoformat()
    after = []
    for row in rows:
        row = row | {"pipeline": pipeline}
        row |= {key: row[key].encode(errors="replace").decode() for key in _TEXTS}
        after.append(row | {"since": first.get((row["step"], row["source"]), now)})
    if before and not after:
        places.remove(root / FOLDER, [name])
    elif after != before:
        places.put(root / FOLDER / name, json.dumps(after).encode())


def create_view(connection: duckdb.DuckDBPyConnection, root: Place) -> None:
    names = (name for name in places.below(root / FOLDER) if name.endswith(".json"))
    rows = [row for name in names for row in json.loads(places.read(root / FOLDER / name) or "[]")]
    connection.execute(
        "create temp table failures as select unnest(from_json(?, ?), recursive := true)",
        [json.dumps(rows), json.dumps(_SCHEMA)],
    )
