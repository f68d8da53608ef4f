"""Which Parquet files make up the catalog now, as files on this machine."""

from __future__ import annotations

import hashlib
import os
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

from deltalake import DeltaTable
from deltalake.exceptions import CommitFailedError, DeltaError, TableNotFoundError

from swath_catalog import places
from swath_catalog.places import Place

TABLE = "catalog.delta"
_CACHED = 86_400  # seconds that the copy of a merged file stays, for queries that still read it


@dataclass(frozen=True, slots=True)
class _Known:
    version: int
    entry: places.State | None  # of that version in the log, which tells a rebuilt workspace
    files: Sequence[str]


_known: dict[Place, _Known] = {}


def storage_options(root: Place) -> dict[str, str] | None:
    if isinstance(root, Path):
        return None
    return places.options() | {"max_retries": str(places.RETRIES), "retry_timeout": "60s"}


@contextmanager
def using(root: Place) -> Iterator[None]:
    """Delta Lake's faults become Swath's errors."""
    try:
        yield
    except (CommitFailedError, TableNotFoundError):
        raise
    except (DeltaError, OSError) as error:
        raise places.fault(root, error) from None


def load(root: Place) -> DeltaTable | None:
    """The table as of now, or None before the first commit."""
    if isinstance(root, Path) and not (root / TABLE).is_dir():
        return None
    with suppress(TableNotFoundError), using(root):
        return DeltaTable(str(root / TABLE), storage_options=storage_options(root))
    return None


def latest(root: Place) -> Sequence[str]:
    """While the log has no new entry, two look-ups take the place of reading it."""
    known = _known.get(root)
    if (
        known
        and not _entry(root, known.version + 1)
        and _entry(root, known.version) == known.entry
        and (isinstance(root, Path) or all(map(os.path.exists, known.files)))
    ):
        return known.files
    if not (table := load(root)):
        return []
    _known[root] = known = _Known(table.version(), _entry(root, table.version()), of(root, table))
    return known.files


def of(root: Place, table: DeltaTable) -> list[str]:
    names = [unquote(uri.rpartition("/")[2]) for uri in table.file_uris()]
    if isinstance(root, Path):
        return [str(root / TABLE / name) for name in names]
    folder = places.cache() / hashlib.sha256(str(root).encode()).hexdigest()[:16]
    if missing := [name for name in names if not (folder / name).exists()]:
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(lambda name: places.local(root / TABLE / name, folder / name), missing))
        for path in folder.iterdir():
            with suppress(FileNotFoundError):
                if path.name in names:
                    os.utime(path)
                elif path.stat().st_mtime < time.time() - _CACHED:
                    path.unlink()
    return [str(folder / name) for name in names]


def _entry(root: Place, version: int) -> places.State | None:
    return places.state(root / f"{TABLE}/_delta_log/{version:020}.json")
