"""The one pool for chunk work, so that concurrent scenes share the cores and the memory."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _start() -> None:
    global _pool
    _pool = ThreadPoolExecutor(CORES, thread_name_prefix="swath")


_pool: ThreadPoolExecutor
_start()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_start)


def each(work: Callable[[T], R], tasks: Sequence[T]) -> list[R]:
    """Map in parallel; `work` must not call `each`. Nothing is still running after a failure."""
    if len(tasks) == 1:
        return [work(tasks[0])]
    futures = [_pool.submit(work, task) for task in tasks]
    try:
        return [future.result() for future in futures]
    finally:
        wait([future for future in futures if not future.cancel()])
