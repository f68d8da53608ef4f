"""Files that are made on first request, and kept outside the workspace."""

from __future__ import annotations

import hashlib
import os
import shutil
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from weakref import WeakValueDictionary

from swath_catalog import places
from swath_catalog.places import Place

_IN_USE = 600  # seconds after its last use in which nothing goes, however full the cache is


class Cache:
    def __init__(self, root: Place, limit: int) -> None:
        self._root, self._limit = root, limit
        self._folder = places.cache() / "served"
        self._locks = WeakValueDictionary[str, threading.Lock]()
        self._lock, self._room = threading.Lock(), threading.Semaphore(2)

    def folder(self, name: str, make: Callable[[Path], None]) -> Path:
        """`name` stands for content that never changes. `make` fills an empty folder."""
        path = self._folder / hashlib.sha256(f"{self._root} {name}".encode()).hexdigest()[:32]
        with self._lock:
            own = self._locks.setdefault(name, threading.Lock())
        with own:
            if not path.is_dir():
                self._folder.mkdir(exist_ok=True)
                with self._room, tempfile.TemporaryDirectory(dir=self._folder) as parent:
                    (draft := Path(parent, "draft")).mkdir()
                    make(draft)
                    with suppress(OSError):  # another server has made it meanwhile
                        draft.rename(path)
                self._trim()
            os.utime(path)
        return path

    def _trim(self) -> None:
        """The least recently used go first."""
        entries = []
        for path in self._folder.iterdir():
            states = [*places.below(path).values(), *filter(None, [places.state(path)])]
            used = max((it.modified for it in states), default=0)
            entries.append((used, sum(it.size for it in states), path))
        total = 0
        for used, size, path in sorted(entries, reverse=True):
            if (total := total + size) > self._limit and used < time.time() - _IN_USE:
                shutil.rmtree(path, ignore_errors=True)
