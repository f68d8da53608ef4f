"""Running a step: plan jobs, run them anywhere, commit what they wrote, plan again on conflict."""

from __future__ import annotations

import time
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TypeVar

from swath import progress
from swath.store import assets, leases, threads
from swath_catalog import places
from swath_catalog.catalog import Catalog
from swath_catalog.commit import Change, Written, check_writable, commit
from swath_catalog.errors import ConflictError, SwathError, TransientError, explain
from swath_catalog.item import Item
from swath_catalog.versions import Versions

T = TypeVar("T")

_COMMIT_EVERY = 2.0  # seconds; quick jobs share a commit
_REPLANS = 20


@dataclass(frozen=True, slots=True, eq=False)
class Job:
    """Writes one item, or a batch of small ones. It holds names and paths, never pixels."""

    name: str
    work: Callable[[], Change]
    exclusive: bool = False  # uses every core or the GPU by itself
    network: bool = False  # runs one, and so belongs on a GPU
    vital: bool = False  # its failure is the step's, and not that of one item among others
    here: bool = False  # reads files that only this machine has
    # Shares of the work that others may do first. `work` does whatever they have not.
    parts: Sequence[Callable[[], object]] = ()
    retires: Sequence[Item] = ()  # what its change retires, for a dry run to tell


@dataclass(frozen=True, slots=True)
class Failure:
    source: str
    message: str
    transient: bool = False  # whether trying again may help

    def __str__(self) -> str:
        return f"{self.source}: {self.message}"


class SourceError(SwathError):
    """One file cannot be used. The rest of its batch goes on without it."""

    def __init__(self, source: object, message: str, transient: bool = False) -> None:
        super().__init__(str(source), message, transient)
        self.failure = Failure(str(source), message, transient)

    def __str__(self) -> str:
        return str(self.failure)


class PartialError(SourceError):
    """Some of one job's sources cannot be used. The `rest` is done."""

    def __init__(self, errors: Sequence[SourceError], rest: Change) -> None:
        super().__init__(errors[0].failure.source, errors[0].failure.message)
        self.args, self.errors, self.rest = (errors, rest), errors, rest


def first_few(names: Sequence[str]) -> str:
    """For a report's notes."""
    return ", ".join(names[:3]) + (f" and {len(names) - 3} more" if names[3:] else "")


class Report:
    """What a step did. Indexed items are read back from the catalog when first asked for."""

    def __init__(
        self,
        written: Written | None = None,
        unchanged: Written | None = None,
        retired: Sequence[Item] = (),
        failed: Sequence[Failure] = (),
        notes: Sequence[str] = (),
        due: Sequence[str] = (),
    ) -> None:
        self._written, self._unchanged = written or [], unchanged or []
        self.retired, self.failed, self.notes = list(retired), list(failed), list(notes)
        self.due = list(due)  # in a dry run, the jobs that would be done

    @property
    def written(self) -> list[Item]:
        self._written = _listed(self._written)
        return self._written

    @property
    def unchanged(self) -> list[Item]:
        self._unchanged = _listed(self._unchanged)
        return self._unchanged

    @property
    def count(self) -> int:
        """Of `items`, without reading them."""
        return len(self._written) + len(self._unchanged)

    @property
    def items(self) -> list[Item]:
        """The step's current outputs, new or not."""
        return sorted(self.written + self.unchanged, key=lambda item: (item.datetime, item.id))

    def without_indexed(self) -> Report:
        """Of the items that are at hand."""
        own = (it if isinstance(it, list) else [] for it in (self._written, self._unchanged))
        return Report(next(own), next(own), self.retired, self.failed, self.notes, self.due)

    def add(self, later: Report) -> None:
        """Take in the report of a further batch. An item counts once, in its last version."""
        self._written = _joined(self._written, later._written)
        self._unchanged = _without(_joined(self._unchanged, later._unchanged), self._written)
        self.retired += later.retired
        self.failed += later.failed
        self.notes += later.notes
        self.due += later.due

    def __str__(self) -> str:
        own = self._written
        versions = own.numbers.values() if isinstance(own, Versions) else (it.version for it in own)
        replaced = sum(version > 1 for version in versions)
        counts = {
            "new": len(own) - replaced,
            "replaced": replaced,
            "unchanged": len(self._unchanged),
            "retired": len(self.retired),
            "failed": len(self.failed),
        }
        return ", ".join(f"{n} {what}" for what, n in counts.items() if n) or "nothing to do"

    def __repr__(self) -> str:
        return f"<Report: {self}>"


def _listed(items: Written) -> list[Item]:
    return items.read() if isinstance(items, Versions) else items


def _alike(one: Versions, other: Versions) -> bool:
    return (one.catalog, one.collection) == (other.catalog, other.collection)


def _joined(own: Written, later: Written) -> Written:
    """This and `_without` change `own` in place, as it may name millions."""
    if isinstance(later, Versions) and not own:
        own = replace(later, numbers={})
    if isinstance(own, Versions) and isinstance(later, Versions) and _alike(own, later):
        own.numbers.update(later.numbers)
    elif later or isinstance(own, list):
        return list({item.key: item for item in _listed(own) + _listed(later)}.values())
    return own


def _without(own: Written, others: Written) -> Written:
    if isinstance(own, Versions) and isinstance(others, Versions) and _alike(own, others):
        for name in own.numbers.keys() & others.numbers.keys():
            del own.numbers[name]
    elif own and others:
        keys = {item.key for item in _listed(others)}
        return [item for item in _listed(own) if item.key not in keys]
    return own


class BatchError(SwathError):
    """Some files failed. The others are committed, and `report` lists both."""

    def __init__(self, report: Report) -> None:
        super().__init__(report)
        self.report = report

    def __str__(self) -> str:
        return "\n".join(map(str, self.report.failed))


@dataclass(slots=True)
class Plan:
    jobs: list[Job] = field(default_factory=list)
    retire: list[Item] = field(default_factory=list)  # with the first commit
    unchanged: list[Item] = field(default_factory=list)
    kept: Versions | None = None  # in place of `unchanged`, where they are too many to hold
    failed: list[Failure] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    review: Callable[[list[Item]], list[str]] | None = None  # further notes, on the outputs


# A planner is told which sources have failed so far. A runner yields outcomes as they come, and
# gives SourceErrors back as values.
Planner = Callable[[set[str]], Plan]
Runner = Callable[[Sequence[Job]], Generator[Change | SourceError]]


def attempt(job: Job, work: Callable[[], T]) -> T | SourceError:
    """`work` is the job's, a part of it, or the wait for either."""
    try:
        return work()
    except SourceError as error:
        return error
    except (SwathError, FileNotFoundError) as error:
        if job.vital or isinstance(error, TransientError):
            raise
        return SourceError(job.name, explain(error))


def run_here(jobs: Sequence[Job]) -> Generator[Change | SourceError]:
    if len(jobs) == 1 or concurrency(jobs) == 1:
        yield from (attempt(job, job.work) for job in jobs)
        return
    pool = ThreadPoolExecutor(concurrency(jobs))
    try:
        for future in as_completed([pool.submit(attempt, job, job.work) for job in jobs]):
            yield future.result()
    finally:
        pool.shutdown(cancel_futures=True)


def concurrency(jobs: Sequence[Job]) -> int:
    return 1 if any(job.exclusive for job in jobs) else min(threads.CORES, 4)


def preview(planner: Planner) -> Report:
    """What `execute` would do."""
    plan = planner(set())
    due = [job.name for job in plan.jobs]
    retired = plan.retire + [item for job in plan.jobs for item in job.retires]
    return Report([], plan.kept or plan.unchanged, retired, plan.failed, plan.notes, due)


def execute(catalog: Catalog, planner: Planner, runner: Runner, description: str) -> Report:
    check_writable(catalog)
    new = isinstance(catalog.root, Path) and not catalog.root.exists()
    try:
        return _execute(catalog, planner, runner, description)
    finally:
        if new:
            places.remove(catalog.root, [])  # it goes only if nothing was written


def _execute(catalog: Catalog, planner: Planner, runner: Runner, description: str) -> Report:
    report = Report()
    conflicts = 0
    while True:
        plan = planner(failed := {failure.source for failure in report.failed})
        report.failed += plan.failed
        failures = len(report.failed)
        conflict = None
        due = [job for job in plan.jobs if job.name not in failed]
        # What a failed job was to take the place of stays.
        retiring = [Change(retire=plan.retire)] if plan.retire and due == plan.jobs else []
        if due:
            with leases.held(catalog.root) as lease, closing(runner(due)) as outcomes:
                for changes in _batches(outcomes, report, description, len(due)):
                    lease.renew()
                    conflict = _commit(catalog, retiring + changes, report) or conflict
                    retiring = []
        elif retiring:
            conflict = _commit(catalog, retiring, report)
        if conflict and (conflicts := conflicts + 1) > _REPLANS:
            raise conflict
        if not conflict and len(report.failed) == failures:
            break
    report.add(Report(unchanged=plan.kept or plan.unchanged, notes=plan.notes))
    if plan.review:
        report.notes += plan.review(report.items)
    if report.failed:
        raise BatchError(report)
    return report


def _batches(
    outcomes: Iterator[Change | SourceError], report: Report, description: str, total: int
) -> Iterator[list[Change]]:
    waiting: list[Change] = []
    due = time.monotonic() + _COMMIT_EVERY
    with progress.bar(description, total) as advance:
        for outcome in outcomes:
            advance(1)
            parts: list[Change | SourceError]
            parts = (
                [*outcome.errors, outcome.rest] if isinstance(outcome, PartialError) else [outcome]
            )
            for part in parts:
                if isinstance(part, Change):
                    waiting.append(part)
                elif part.failure not in report.failed:  # or planning again would never end
                    report.failed.append(part.failure)
            if waiting and time.monotonic() > due:
                yield waiting
                waiting, due = [], time.monotonic() + _COMMIT_EVERY
    if waiting:
        yield waiting


def _commit(catalog: Catalog, changes: list[Change], report: Report) -> ConflictError | None:
    conflict = None
    for change, result in zip(changes, commit(catalog, changes), strict=True):
        if isinstance(result, ConflictError):
            conflict = result
            for item in change.put:
                assets.discard(catalog.root, item)
        else:
            if isinstance(result, Versions):
                report.add(Report(result))
            else:
                report.written.extend(result)
            report.retired += change.retire
    return conflict
