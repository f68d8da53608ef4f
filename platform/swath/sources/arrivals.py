"""Files that are still being copied, which wait for a later run."""

from __future__ import annotations

import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from swath.jobs import first_few
from swath.sources import files
from swath.sources.sorting import Sorted

_PAUSE = 5.0  # seconds: up to this long, waiting now beats waiting for the next run


def unsettled(paths: Iterable[Path], seconds: float) -> list[Path]:
    """Those that have changed within so many seconds, after a pause if that is short."""
    young = _changed(paths, seconds)
    if young and seconds <= _PAUSE:
        time.sleep(min(max(young.values()) + seconds - time.time(), seconds) + 0.01)
        return [path for path, at in _changed(young, float("inf")).items() if at != young[path]]
    return list(young)


def _changed(paths: Iterable[Path], seconds: float) -> dict[Path, float]:
    found, since = {}, time.time() - seconds
    for path in paths:
        with suppress(OSError):
            # A copy may be given its original's modification time, but never its change time.
            if (changed := path.stat().st_ctime) > since:
                found[path] = changed
    return found


def hold_back(found: Sorted, young: Sequence[Path]) -> list[str]:
    """With each goes the file whose sidecar it is, or the rest of its product. Gives notes."""
    if not young:
        return []
    batch, texts, sidecars, held = found.batch, list(map(str, young)), files.Sidecars(), set(young)
    held |= {p for p in found.listed if not held.isdisjoint(sidecars.of(p))}
    products = {part.product for part in batch.parts if part.where in held}
    products |= {p for p in {it.product for it in batch.parts} if any(p.id in t for t in texts)}
    batch.leave_out(held)
    batch.parts = [part for part in batch.parts if part.product not in products]
    batch.passed = [path for path in batch.passed if path not in held]
    batch.failed = [it for it in batch.failed if Path(it.source) not in held]
    for named in (found.archives, found.documents):
        for path in held & named.keys():
            del named[path]
    return [f"Still being written, and left for the next run: {first_few([p.name for p in young])}"]
