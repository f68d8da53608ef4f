"""The one pool for chunk work, so that concurrent scenes share the cores and the memory."""

from __future__ import annotations

import os
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1

_NAME = "swath-chunks"
_filters = threading.RLock()


def _start() -> None:
    global _pool
    _pool = ThreadPoolExecutor(CORES, thread_name_prefix=_NAME)


_pool: ThreadPoolExecutor
_start()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_start)


@contextmanager
def quietly() -> Iterator[None]:
    """For calls that give or catch warnings, whose filters belong to the whole process."""
    with _filters, warnings.catch_warnings(action="ignore"):
        yield


def each(work: Callable[[T], R], tasks: Sequence[T]) -> list[R]:
    """Map in parallel, or in turn if called by such work. Nothing still runs after a failure."""
    if len(tasks) == 1 or threading.current_thread().name.startswith(_NAME):
        return [work(task) for task in tasks]
    futures = [_pool.submit(work, task) for task in tasks]
    try:
        return [future.result() for future in futures]
    finally:
        wait([future for future in futures if not future.cancel()])
