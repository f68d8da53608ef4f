"""A dask array over a stack of scenes, which reads no more and copies no more than it must."""

from __future__ import annotations

import math
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol, Self

import dask.array
import numpy as np
from dask.array.core import finalize, slices_from_chunks
from dask.array.slicing import normalize_index
from dask.base import tokenize
from dask.core import flatten
from dask.task_spec import DataNode, Task, TaskRef

from swath.store.geozarr import SHARD
from swath.store.grids import Array

_CHUNK_DATES = 32


class Stack(Protocol):
    """A (time, y, x) array that reads what is sliced from it."""

    @property
    def spans(self) -> tuple[range, ...]: ...

    @property
    def dtype(self) -> np.dtype[Any]: ...

    def narrowed(self, spans: tuple[range, ...]) -> Self: ...

    def read(self, key: tuple[int | slice, ...], out: Array | None = None) -> Array: ...


class LazyStack(dask.array.Array):
    """Slicing it narrows what is read. Computing it reads the chunks straight into the result.

    Whatever else is made from it is a plain dask array.
    """

    stack: Stack
    own: str  # its name, until something is assigned to it

    @classmethod
    def of(cls, stack: Stack, name: str) -> LazyStack:
        # Small chunks take several dates, so that a task is worth its overhead.
        pixels = math.prod(min(span[-1] + 1 - span[0], SHARD) for span in stack.spans[1:])
        dates = min(max(SHARD**2 // pixels, 1), _CHUNK_DATES)
        chunks = dates, *(-(-SHARD // span.step) for span in stack.spans[1:])
        meta = np.empty((0, 0, 0), stack.dtype)
        plain = dask.array.from_array(stack, chunks, name, meta=meta)
        lazy = cls(plain.dask, plain.name, plain.chunks, meta=meta)
        lazy.stack, lazy.own = stack, lazy.name
        return lazy

    def __getitem__(self, key: Any) -> Any:
        parts = key if isinstance(key, tuple) else (key,)
        if self.name != self.own or not all(type(it) in (int, slice) for it in parts):
            return super().__getitem__(key)
        parts = normalize_index(parts, self.shape)
        spans = tuple(
            span[it] if isinstance(it, slice) else span[it : it + 1]
            for span, it in zip(self.stack.spans, parts, strict=True)
        )
        if not all(span and span.step > 0 for span in spans):
            return super().__getitem__(key)
        narrow = self.of(self.stack.narrowed(spans), f"part-{tokenize(self.name, repr(spans))}")
        left = tuple(slice(None) if isinstance(it, slice) else 0 for it in parts)
        return super(LazyStack, narrow).__getitem__(left)

    def __dask_optimize__(self, graph: Mapping[Any, Any], keys: Any, **settings: Any) -> Any:
        if self.name != self.own:
            return dask.array.optimize(graph, keys, **settings)
        source, result = f"stack-{self.name}", _Result(self.shape)
        blocks = zip(flatten(self.__dask_keys__()), slices_from_chunks(self.chunks), strict=True)
        tasks = {key: Task(key, result.read, TaskRef(source), part) for key, part in blocks}
        return {**graph, **tasks, source: DataNode(source, self.stack)}

    def __dask_postcompute__(self) -> tuple[Callable[..., Array], tuple[Any, ...]]:
        return (_joined, (self.shape,)) if self.name == self.own else (finalize, ())

    def to_delayed(self, optimize_graph: bool = True) -> Any:
        """Its chunks are then wanted one at a time."""
        return self.copy().to_delayed(optimize_graph)


class _Result:
    """The whole array, of which the chunks are views. In another process, each has its own."""

    def __init__(self, shape: Sequence[int] | None) -> None:
        self._shape, self._lock = shape, threading.Lock()
        self._whole: Array | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return _Result, (None,)

    def read(self, stack: Stack, part: tuple[slice, ...]) -> Array:
        with self._lock:
            if self._shape and self._whole is None:
                self._whole = np.empty(self._shape, stack.dtype)
        return stack.read(part, None if self._whole is None else self._whole[part])


def _joined(chunks: Any, shape: Sequence[int]) -> Array:
    whole, *others = (chunk.base for chunk in flatten(chunks))
    shared = isinstance(whole, np.ndarray) and whole.shape == shape
    return whole if shared and all(it is whole for it in others) else finalize(chunks)
