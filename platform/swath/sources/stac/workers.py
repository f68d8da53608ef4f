"""Processes that do calls for this one, where Python's one thread at a time is the limit.

`multiprocessing` would run the user's script again in each, and refuses to start in a Dask worker.
"""

from __future__ import annotations

import gc
import os
import pickle
import subprocess
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from queue import SimpleQueue
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

_AHEAD = 64  # calls, which keep the processes busy while the caller deals with results
_PROGRAM = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import serve; serve()"


@dataclass(slots=True)
class Workers:
    """They only save time: the caller does whatever they have not, and so meets any fault."""

    count: int
    stack: ExitStack  # which ends them
    lost: bool = False  # whether one could not start, or has died
    _idle: SimpleQueue[subprocess.Popen[bytes]] = field(default_factory=SimpleQueue)
    _threads: ThreadPoolExecutor | None = None

    def map(self, work: Callable[[T], R], tasks: Iterable[T]) -> Iterator[tuple[T, R | None]]:
        """In order, each task with its result, or with None if it has none."""
        waiting: deque[tuple[T, Future[R | None]]] = deque()

        def due(left: int) -> Iterator[tuple[T, R | None]]:
            while len(waiting) > left:
                task, future = waiting.popleft()
                yield task, future.result()

        tasks = iter(tasks)
        while True:
            try:
                task = next(tasks)
            except StopIteration:
                break
            except Exception:
                yield from due(0)  # what came before the fault stands
                raise
            self._threads = self._threads or self._start()
            waiting.append((task, self._threads.submit(self._call, work, task)))
            yield from due(_AHEAD)
        yield from due(0)

    def _start(self) -> ThreadPoolExecutor:
        threads = ThreadPoolExecutor(self.count)
        self.stack.callback(threads.shutdown, cancel_futures=True)
        try:
            for _ in range(self.count):
                self._idle.put(self.stack.enter_context(_process()))
        except OSError:
            self.lost = True
        return threads

    def _call(self, work: Callable[[T], R], task: T) -> R | None:
        if self.lost:
            return None
        request, process = pickle.dumps((work, task)), self._idle.get()
        assert process.stdin and process.stdout
        try:
            process.stdin.write(request)
            process.stdin.flush()
            return pickle.load(process.stdout)
        except Exception:  # a broken pipe, or whatever half an answer raises
            self.lost = True
            return None
        finally:
            self._idle.put(process)


@contextmanager
def _process() -> Iterator[subprocess.Popen[bytes]]:
    process = subprocess.Popen(
        [sys.executable, "-P", "-c", _PROGRAM, *map(str, sys.path)],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env=os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"},
    )
    with suppress(BrokenPipeError), process:  # a request may lie unsent
        try:
            yield process
        finally:
            process.kill()


def serve() -> None:
    """Answer calls until the pipe closes, as it does if the caller is killed."""
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # so that nothing that is printed gets among them
    gc.disable()
    while True:
        work, task = pickle.load(sys.stdin.buffer)
        result = None
        with suppress(Exception):
            result = work(task)
        answers.write(pickle.dumps(result))
        answers.flush()
        gc.collect(0)  # between calls, when little is left to look through
