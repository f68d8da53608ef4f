"""Which steps are running, so that `gc` leaves alone what they write and read.

A lease is two empty files: one that is written as the step starts, and one that is written again
every minute. Their times come from the storage, as do those of the files that they guard.
"""

from __future__ import annotations

import secrets
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from swath_catalog import places
from swath_catalog.errors import SwathError, TransientError
from swath_catalog.places import Place

FOLDER = "running"
SILENCE = 15 * 60  # seconds without a beat, after which a step counts as dead
_BEAT = 60


@dataclass(frozen=True, slots=True)
class Lease:
    folder: Place
    token: str

    @property
    def names(self) -> tuple[str, str]:
        return f"{self.token}.start", f"{self.token}.beat"

    def renew(self) -> None:
        """It beats and then looks at `start`, and `gc` does the reverse, so one sees the other."""
        start, beat = (self.folder / name for name in self.names)
        places.put(beat, b"")
        if not start.exists():
            raise TransientError(
                f"This step stood still for over {SILENCE // 60} minutes, and `swath gc` may have "
                "removed what it wrote. Run it again."
            )

    def times(self, *, clear: bool) -> tuple[float, float]:
        """When this step began, and the oldest living one. `clear` ends the leases of the dead."""
        found = places.below(self.folder)
        now, begun = found[self.names[0]].modified, []
        for token in {name.partition(".")[0] for name in found} - {""}:
            start, beat = names = Lease(self.folder, token).names
            times = [found[name].modified for name in names if name in found]
            alive = max(times, default=0) >= now - SILENCE
            if clear and not alive:
                places.remove(self.folder, [start])
                woken = places.state(self.folder / beat)
                if not (alive := woken is not None and woken.modified >= now - SILENCE):
                    places.remove(self.folder, [beat])
            begun += times if alive else []
        return now, min(begun)


@contextmanager
def held(root: Place) -> Iterator[Lease]:
    lease, done = Lease(root / FOLDER, secrets.token_hex(8)), threading.Event()

    def beat() -> None:
        while not done.wait(_BEAT):
            with suppress(SwathError, OSError):  # the step finds out when it commits
                lease.renew()

    thread = threading.Thread(target=beat, daemon=True)
    places.put(lease.folder / lease.names[0], b"")
    thread.start()
    try:
        yield lease
    finally:
        done.set()
        thread.join()
        with suppress(SwathError, OSError):  # it expires
            places.remove(lease.folder, lease.names)
