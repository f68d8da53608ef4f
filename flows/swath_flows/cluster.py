"""A Dask cluster that jobs are sent to."""

from __future__ import annotations

import asyncio
import logging
import pickle
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from importlib.metadata import version
from typing import Any

import cloudpickle
from distributed import Client, Status, Worker, WorkerPlugin
from prefect.futures import PrefectFuture
from prefect_dask.task_runners import DaskTaskRunner, PrefectDaskFuture

from swath.jobs import Job
from swath.store import leases
from swath_catalog import places
from swath_catalog.errors import SwathError, TransientError
from swath_catalog.places import Place
from swath_flows.tasks import perform

GPU = "GPU"  # as workers declare it by Dask's convention
_TURN = "swath-turn"  # a worker has one, which a job that uses all its cores takes


class Resources(WorkerPlugin):
    """Runs on every worker, also on those that join or restart later."""

    name = "swath-resources"
    idempotent = True

    async def setup(self, worker: Worker) -> None:
        declared = GPU in worker.state.total_resources
        found = {GPU: 1} if not declared and await asyncio.to_thread(_has_gpu) else {}
        await worker.set_resources(**found, **{_TURN: 1})
        if worker.status == Status.running:  # only a change of status wakes the tasks that wait
            worker.status = Status.paused
            worker.status = Status.running


def _has_gpu() -> bool:
    from swath.nets import device

    return device.pick().type != "cpu"


@dataclass(frozen=True)
class Dask:
    client: Client
    root: Place

    @cached_property
    def room(self) -> int:
        return max(4 * sum(self.client.nthreads().values()), 64)

    @cached_property
    def _gpus(self) -> bool:
        workers = self.client.scheduler_info(n_workers=-1)["workers"].values()
        return any(worker["resources"].get(GPU) for worker in workers)

    def submit(self, name: str, job: Job, work: Callable[[], Any]) -> PrefectFuture[Any]:
        resources = {_TURN: 1} if job.exclusive else {}
        resources |= {GPU: 1} if job.network and self._gpus else {}
        # As bytes, so that the scheduler need not import what the job does.
        packed = partial(_unpacked, self.root, version("swath"), cloudpickle.dumps(work))
        future: Any = self.client.submit(
            perform,
            parameters={"name": name, "work": packed},
            return_type="state",
            resources=resources,
            pure=False,
        )
        return _Future(wrapped_future=future, task_run_id=future.task_run_id)


class _Future(PrefectDaskFuture[Any]):
    def result(self, timeout: float | None = None, raise_on_failure: bool = True) -> Any:
        if self.wrapped_future.cancelled():
            raise TransientError("The connection to the Dask scheduler is lost.")
        return super().result(timeout, raise_on_failure)


def _unpacked(root: Place, wanted: str, work: bytes) -> Any:
    if (own := version("swath")) != wanted:
        raise OSError(f"A worker has Swath {own}, and this run {wanted}. Install the same on all.")
    # Or it would write to a disk of its own, and the catalog would list what no one can read.
    if not places.below(root / leases.FOLDER):
        raise OSError(
            f"A worker does not see the workspace {root}. Put it in object storage, or on a file "
            "system that all workers share."
        )
    return pickle.loads(work)()


@contextmanager
def connected(address: str, root: Place) -> Iterator[Dask]:
    logging.getLogger("distributed").setLevel(logging.CRITICAL)  # its faults come back as errors
    with DaskTaskRunner(address=address) as runner:
        try:
            client = runner.client
            client.register_plugin(Resources())
        except OSError:
            raise TransientError(
                f"The Dask scheduler at {address} does not answer. Start it, or take 'cluster' out."
            ) from None
        except ImportError as error:
            raise SwathError(f"The cluster at {address} needs Swath installed: {error}") from None
        yield Dask(client, root)
