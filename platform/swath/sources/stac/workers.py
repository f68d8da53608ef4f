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
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import cycle
from typing import Any, TypeVar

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
    _turns: Iterator[_Worker] | None = None

    def map(self, work: Callable[[T], R], tasks: Iterable[T]) -> Iterator[tuple[T, R | None]]:
        """In order, each task with its result, or with None if it has none."""
        waiting: deque[tuple[T, Callable[[], R | None]]] = deque()

        def due(left: int) -> Iterator[tuple[T, R | None]]:
            while len(waiting) > left:
                task, answer = waiting.popleft()
                yield task, self._attempt(answer)

        try:
            for task in tasks:
                waiting.append((task, self._attempt(partial(self._ask, work, task)) or _nothing))
                yield from due(_AHEAD)
        except Exception:
            yield from due(0)  # what came before a fault in `tasks` stands
            raise
        yield from due(0)

    def _ask(self, work: Callable[[T], R], task: T) -> Callable[[], R | None]:
        self._turns = self._turns or cycle(
            [_Worker(self.stack.enter_context(_process())) for _ in range(self.count)]
        )
        return next(self._turns).ask(work, task)

    def _attempt(self, step: Callable[[], R]) -> R | None:
        try:
            return None if self.lost else step()
        except Exception:  # a broken pipe, or whatever half an answer raises
            self.lost = True
            return None


@dataclass(frozen=True, slots=True)
class _Worker:
    process: subprocess.Popen[bytes]
    unread: deque[list[Any]] = field(default_factory=deque)  # a place for each answer to come

    def ask(self, work: Callable[[T], R], task: T) -> Callable[[], R | None]:
        """Gives the wait for the answer."""
        assert self.process.stdin
        pickle.dump((work, task), self.process.stdin)
        self.process.stdin.flush()
        self.unread.append(place := list[Any]())
        return partial(self._answer, place)

    def _answer(self, place: list[Any]) -> Any:
        assert self.process.stdout
        while not place:
            self.unread.popleft().append(pickle.load(self.process.stdout))
        return place.pop()


def _nothing() -> None:
    return None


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
    sender = ThreadPoolExecutor(1)  # so that work goes on while the caller is not listening

    def send(answer: bytes) -> None:
        answers.write(answer)
        answers.flush()

    gc.disable()
    while True:
        work, task = pickle.load(sys.stdin.buffer)
        result = None
        with suppress(Exception):
            result = work(task)
        sender.submit(send, pickle.dumps(result))
        gc.collect(0)  # between calls, when little is left to look through
