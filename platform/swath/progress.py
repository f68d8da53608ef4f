"""Progress bars on stderr, drawn only on a terminal."""

from __future__ import annotations

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.progress import Progress

_DELAY = 0.5  # seconds before a bar appears, so that quick work does not flicker
_lock = threading.Lock()


@contextmanager
def bar(description: str, total: int | None) -> Iterator[Callable[[int], None]]:
    """Yield a function that advances a bar. Bars of several threads share one display."""
    if not sys.stderr.isatty():
        yield lambda steps: None
        return
    with _lock:
        display = _display()
        task = display.add_task(description, total=total, visible=total is None)
        display.start()
    due = time.monotonic() + _DELAY
    try:
        yield lambda steps: display.update(task, advance=steps, visible=time.monotonic() > due)
    finally:
        with _lock:
            display.remove_task(task)
            if not display.tasks:
                display.stop()


@cache
def _display() -> Progress:
    from rich.console import Console
    from rich.progress import Progress, TextColumn

    _, *columns = Progress.get_default_columns()
    label = TextColumn("{task.description}", markup=False)
    console = Console(stderr=True)
    return Progress(label, *columns, console=console, transient=True, redirect_stdout=False)
