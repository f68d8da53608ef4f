"""Prefect flows: one for a pipeline file, and one for each kind of step, to compose in your own."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from prefect import Flow, flow, get_run_logger, task
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas.objects import State
from prefect.runtime import deployment, flow_run
from prefect.task_runners import ThreadPoolTaskRunner

import swath
from swath import scores
from swath.export.files import Exported
from swath.jobs import BatchError, Failure, Report
from swath.store import threads
from swath.workspace import Workspace
from swath_catalog import failures
from swath_catalog.errors import SwathError, TransientError, explain
from swath_flows import artifacts
from swath_flows.pipeline import Pipeline, Settings, load, present
from swath_flows.steps import STEPS, Export, Ingest, Step, model_for
from swath_flows.tasks import Tasks

Result = Report | Exported
_Say = Callable[[str], None]


def _run_name() -> str:
    return f"{deployment.name or 'pipeline'} {flow_run.scheduled_start_time:%F %T}"


@flow(name="swath", flow_run_name=_run_name, persist_result=False)
def pipeline(path: str, workspace: str | None = None) -> None:
    """Run a pipeline file, which is read anew each time."""
    try:
        loaded = load(Path(path))
        _Run(loaded.name, loaded.open(workspace), loaded.settings).all(loaded.steps)
    except SwathError as error:  # for the terminal of `swath schedule`
        print(f"{_run_name()} failed: {error}", file=sys.stderr)
        raise


def run_here(loaded: Pipeline, workspace: Workspace, say: _Say) -> None:
    def steps() -> None:
        _Run(loaded.name, workspace, loaded.settings, say).all(loaded.steps)

    flow(name=loaded.label, persist_result=False)(steps)()


def _step_flow(kind: str) -> Flow[..., Any]:
    def run(workspace: str | None = None, **keys: Any) -> Result:
        settings = Settings.of(**{key: keys.pop(key, None) for key in Settings.model_fields})
        step = model_for(kind, keys).of(**keys)
        return _Run(step.title, swath.open(workspace), settings).all([step])[0]

    run.__doc__ = f"The step '{kind}', with its keys. It also takes `cluster` and `retries`."
    return flow(name=f"swath {kind}", persist_result=False, validate_parameters=False)(run)


ingest, terrain, train, predict, evaluate, parcels, zonal, export = map(_step_flow, STEPS)


@dataclass(frozen=True, slots=True)
class _Run:
    name: str
    workspace: Workspace
    settings: Settings
    say: _Say = lambda line: None

    def all(self, steps: Sequence[Step]) -> list[Result]:
        """In order. Bad files and scenes do not stop the rest, but the run then ends failed."""
        results: list[Result] = []
        failed: list[tuple[Step, Failure]] = []
        watching = any(isinstance(step, Ingest) and step.watch for step in steps)
        for step in steps:
            try:
                if watching and (lacking := set(step.reads.values()) - present(self.workspace)):
                    self._tell(f"{step.title}: waiting for '{min(lacking)}'")
                    continue
                results.append(result := self._retried(step))
            except (SwathError, OSError) as error:
                transient = isinstance(error, TransientError)
                failed.append((step, Failure(step.title, explain(error), transient)))
                with suppress(SwathError, OSError):  # the storage may be what has failed
                    self._record(failed)
                raise SwathError("\n".join(str(it) for _, it in failed)) from None
            failed += [(step, it) for it in getattr(result, "failed", ())]
            for line in _describe(step, result):
                self._tell(line)
        self._record(failed)
        if failed:
            raise BatchError(Report(failed=[it for _, it in failed]))
        return results

    def _retried(self, step: Step) -> Result:
        """A step is a task, tried again after a fault that may pass. What it has done stays."""
        total = Report()

        def attempt() -> Result:
            total.failed.clear()
            total.notes.clear()
            try:
                result = self._once(step)
            except BatchError as error:
                result = error.report
            if isinstance(result, Exported):
                return result
            total.add(result)
            artifacts.publish(step.title, result, self.workspace.root)
            if total.failed:
                raise BatchError(total)
            return total

        delay = self.settings.retry_delay.total_seconds()
        retried = task(
            name=step.title,
            task_run_name=step.title,
            cache_policy=NO_CACHE,
            persist_result=False,
            retries=self.settings.retries,
            retry_delay_seconds=[delay * 2**n for n in range(self.settings.retries)] or None,
            retry_condition_fn=self._may_pass,
        )
        try:
            return retried(attempt)()
        except BatchError:
            return total

    def _once(self, step: Step) -> Result:
        if isinstance(step, Export):  # its files belong on this machine
            return step.run(self.workspace)
        with ExitStack() as stack:
            pool: Any = stack.enter_context(ThreadPoolTaskRunner(max_workers=threads.CORES))
            workers = None
            if address := self.settings.cluster:
                from swath_flows import cluster

                workers = stack.enter_context(cluster.connected(address, self.workspace.root))
            return step.run(self.workspace.running_on(Tasks(step.title, pool, workers)))

    def _may_pass(self, _task: object, run: Any, state: State[Any]) -> bool:
        error = state.data
        faults: list[object] = [error] if isinstance(error, TransientError) else []
        if isinstance(error, BatchError):
            faults += [it for it in error.report.failed if it.transient]
        if faults and run.run_count <= self.settings.retries:
            self._tell(f"{run.name}: trying again, after: {faults[0]}")
        return bool(faults)

    def _record(self, failed: Sequence[tuple[Step, Failure]]) -> None:
        rows = [{"step": step.title, **asdict(failure)} for step, failure in failed]
        failures.record(self.workspace.root, self.name, rows)

    def _tell(self, line: str) -> None:
        get_run_logger().info("%s", line)
        self.say(line)


def _describe(step: Step, result: Result) -> list[str]:
    if isinstance(result, Exported):
        counts = f"{len(result.written)} written, {len(result.unchanged)} unchanged"
        counts += f", {len(result.removed)} removed" * bool(result.removed)
        return [*result.notes, f"{step.title}: {counts}, in {result.paths[0].parent}"]
    line = f"{step.title}: {result}"
    for item in result.without_indexed().items:
        if "swath:metrics" in item.properties:
            line += f"; {scores.headline(item.properties)}"
    return [*result.notes, line]
