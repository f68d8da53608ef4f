"""The jobs of a step as Prefect tasks: on this machine's threads, or on a Dask cluster."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from functools import partial
from queue import SimpleQueue
from typing import Any, Protocol

from prefect import task
from prefect.cache_policies import NO_CACHE
from prefect.futures import PrefectFuture
from prefect.task_runners import TaskRunner
from prefect.utilities.annotations import opaque

from swath import jobs
from swath.jobs import Job, SourceError
from swath_catalog.commit import Change
from swath_catalog.errors import SwathError, explain


# The catalog's fingerprints decide what runs, so Prefect neither caches nor keeps results.
@task(name="swath", cache_policy=NO_CACHE, persist_result=False, task_run_name="{name}")
def perform(name: str, work: Callable[[], Any]) -> Any:
    return work()


class Cluster(Protocol):
    @property
    def room(self) -> int:
        """How many tasks keep it busy."""

    def submit(self, name: str, job: Job, work: Callable[[], Any]) -> PrefectFuture[Any]: ...


@dataclass(frozen=True, slots=True)
class Tasks:
    """A runner that makes each job a task of the current flow run."""

    title: str
    threads: TaskRunner[Any]
    cluster: Cluster | None

    def __call__(self, batch: Sequence[Job]) -> Generator[Change | SourceError]:
        cluster = None if any(job.here for job in batch) else self.cluster
        if not cluster and (len(batch) == 1 or jobs.concurrency(batch) == 1):
            for job in batch:  # on this thread, where Ctrl-C reaches it
                yield _outcome(job, partial(perform, self._name(job), opaque(job.work)))
            return
        # A job is due once its parts are done.
        parts = {job: len(job.parts) if cluster else 0 for job in batch}
        due = deque((job, n) for job in batch for n in range(parts[job]) or [None])
        ended: SimpleQueue[tuple[Job, int | None, PrefectFuture[Any]]] = SimpleQueue()
        running, failed = 0, set[Job]()
        while due or running:
            while due and running < (cluster.room if cluster else jobs.concurrency(batch)):
                job, part = due.popleft()
                if job not in failed:
                    future = self._submit(cluster, job, part)
                    future.add_done_callback(partial(_put, ended, (job, part, future)))
                    running += 1
            if not running:
                break
            job, part, future = ended.get()
            running -= 1
            outcome = _outcome(job, future.result)
            if part is None:
                yield outcome
            elif isinstance(outcome, SourceError):
                failed.add(job)
                yield outcome
            else:
                parts[job] -= 1
                due.extendleft([] if parts[job] else [(job, None)])

    def _submit(self, cluster: Cluster | None, job: Job, part: int | None) -> PrefectFuture[Any]:
        name, work = self._name(job), job.work
        if part is not None:
            name += f", part {part + 1} of {len(job.parts)}"
            work = partial(_quietly, job.parts[part])
        if cluster:
            return cluster.submit(name, job, work)
        return self.threads.submit(perform, {"name": name, "work": opaque(work)})

    def _name(self, job: Job) -> str:
        return f"{self.title}: {job.name}"


def _put(queue: SimpleQueue[Any], entry: object, _: object) -> None:
    queue.put(entry)


def _quietly(work: Callable[[], object]) -> Any:
    """A part leaves its result in the workspace, so none travels back."""
    work()


def _outcome(job: Job, work: Callable[[], Any]) -> Any:
    """Unattended, even a fault that no one foresaw is one scene's. Its task has the traceback."""
    try:
        return jobs.attempt(job, work)
    except (SwathError, OSError):
        raise
    except Exception as error:
        if job.vital:
            raise SwathError(explain(error)) from error
        return SourceError(job.name, explain(error))
