"""A pipeline as a Prefect flow, with a task for each scene, cloud, model, map and export."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Generator, Sequence
from typing import Any

from prefect import flow, get_run_logger, task
from prefect.cache_policies import NO_CACHE
from prefect.futures import PrefectFuture
from prefect.task_runners import ThreadPoolTaskRunner
from prefect.utilities.annotations import opaque

from swath import jobs, scores
from swath.export.files import Exported
from swath.jobs import BatchError, Job, Report, SourceError
from swath.store import threads
from swath.workspace import Workspace
from swath_catalog.commit import Change
from swath_catalog.errors import SwathError
from swath_flows.pipeline import Pipeline
from swath_flows.steps import Export, Step


# The catalog's fingerprints decide what runs, so Prefect neither caches nor keeps results.
@task(name="swath", cache_policy=NO_CACHE, persist_result=False, task_run_name="{name}")
def _work(name: str, work: Callable[[], Any]) -> Any:
    return work()


def as_tasks(title: str) -> jobs.Runner:
    """A runner that makes each job a task of the current flow run."""

    def run_jobs(batch: Sequence[Job]) -> Generator[Change | SourceError]:
        running: deque[PrefectFuture[Change]] = deque()
        try:
            for job in batch:
                if len(running) >= jobs.concurrency([job]):
                    yield jobs.attempt(running.popleft().result)
                running.append(_work.submit(f"{title}: {job.name}", opaque(job.work)))  # type: ignore[call-overload]
            while running:
                yield jobs.attempt(running.popleft().result)
        finally:
            for future in running:
                future.wait()

    return run_jobs


def run(pipeline: Pipeline, workspace: Workspace, report: Callable[[str], None]) -> None:
    """Steps run in order. Bad files do not stop the rest, but the run then ends failed."""

    def steps() -> None:
        failed = Report()
        for step in pipeline.steps:
            try:
                result = _run_step(step, workspace)
            except BatchError as error:
                result = error.report
                failed.failed += result.failed
            except SwathError as error:
                lines = [*map(str, failed.failed), f"{step.title}: {error}"]
                raise SwathError("\n".join(lines)) from None
            for line in _describe(step, result):
                get_run_logger().info("%s", line)
                report(line)
        if failed.failed:
            raise BatchError(failed)

    runner: Any = ThreadPoolTaskRunner(max_workers=threads.CORES)
    name = "".join(char if char.isalnum() or char in "-_. " else "-" for char in pipeline.name)
    flow(name=name, task_runner=runner, persist_result=False)(steps)()


def _run_step(step: Step, workspace: Workspace) -> Report | Exported:
    if isinstance(step, Export):
        return _work(step.title, lambda: step.run(workspace))
    return step.run(workspace.running_on(as_tasks(step.title)))


def _describe(step: Step, result: Report | Exported) -> list[str]:
    if isinstance(result, Exported):
        counts = f"{len(result.written)} written, {len(result.unchanged)} unchanged"
        return [f"{step.title}: {counts}, in {result.paths[0].parent}"]
    line = f"{step.title}: {result}"
    for item in result.items:
        if "swath:metrics" in item.properties:
            line += f"; {scores.headline(item.properties)}"
    return [*result.notes, line]
