"""Pipeline files as Prefect deployments: served by this process, or by a work pool."""

from __future__ import annotations

import os
import signal
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any

from swath.sources.web import scrub
from swath_catalog.errors import SwathError
from swath_flows import server
from swath_flows.pipeline import Pipeline, Where, load

if TYPE_CHECKING:
    from prefect.deployments.runner import RunnerDeployment

_POLL = 2  # seconds
_ANCHOR = datetime(2020, 1, 1, tzinfo=UTC)  # so that a restart does not shift an interval


def serve(
    paths: Sequence[Path],
    workspace: Where,
    *,
    port: int,
    pool: str | None,
    report: Callable[[str], None],
) -> None:
    loaded = [load(path) for path in paths]
    for path, pipeline in zip(paths, loaded, strict=True):
        if not pipeline.schedule:
            raise SwathError(
                f"{path} has no schedule. Add one, such as `schedule: 10m` or "
                "`schedule: {cron: '0 2 * * *', timezone: Europe/Paris}`."
            )
        if sum(it.label == pipeline.label for it in loaded) > 1:
            raise SwathError(f"Two pipelines are named '{pipeline.label}'. Give each its own name.")
    roots = [str(pipeline.open(workspace).root) for pipeline in loaded]
    own = "PREFECT_API_URL" not in os.environ
    if pool and own:
        raise SwathError("A work pool belongs to a Prefect server. Name it in PREFECT_API_URL.")
    with suppress(KeyboardInterrupt), server.connected(port) as url:
        deployments = [_deployment(*pair, pool) for pair in zip(loaded, roots, strict=True)]
        if pool:
            _apply(deployments, pool)
        for pipeline in loaded:
            report(
                f"{pipeline.label} runs {pipeline.schedule}" + f", in the pool {pool}" * bool(pool)
            )
        if pool:
            return
        login = f" (its login is in {server.lasting_home(port) / server.LOGIN})" * own
        report(f"Runs are at {scrub(url).removesuffix('/api')}{login}. Ctrl-C stops.")
        from prefect import serve

        _spare_children()
        serve(*deployments, print_starting_message=False, query_seconds=_POLL, prefetch_seconds=0)


def _spare_children() -> None:
    """A terminal sends Ctrl-C to the runs too, wherever they are. They are to be cancelled instead.

    They inherit that it is blocked, and a thread from before that takes it for this process.
    """
    threading.Thread(target=threading.Event().wait, daemon=True).start()
    signal.signal(signal.SIGINT, lambda *_: signal.raise_signal(signal.SIGTERM))
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])


def _deployment(pipeline: Pipeline, root: str, pool: str | None) -> RunnerDeployment:
    from prefect.client.schemas.objects import ConcurrencyLimitConfig, ConcurrencyLimitStrategy
    from prefect.schedules import Cron, Interval
    from prefect.types.entrypoint import EntrypointType

    from swath_flows import flows

    when = pipeline.schedule
    assert when
    return flows.pipeline.to_deployment(  # type: ignore[return-value]
        pipeline.label,
        schedule=Cron(when.cron, timezone=when.timezone)
        if when.cron
        else Interval(when.interval or timedelta(), anchor_date=_ANCHOR, timezone=when.timezone),
        parameters={"path": str(pipeline.document.path.resolve()), "workspace": root},
        # Runs may overlap safely, but one that finds another under way has nothing to add.
        concurrency_limit=ConcurrencyLimitConfig(
            limit=1, collision_strategy=ConcurrencyLimitStrategy.CANCEL_NEW
        ),
        entrypoint_type=EntrypointType.MODULE_PATH,
        work_pool_name=pool,
    )


def _apply(deployments: Sequence[Any], pool: str) -> None:
    from prefect.client.orchestration import get_client
    from prefect.exceptions import ObjectNotFound

    try:
        with get_client(sync_client=True) as client:
            client.read_work_pool(pool)
    except ObjectNotFound:
        raise SwathError(
            f"There is no work pool '{pool}'. Make it with `prefect work-pool create`."
        ) from None
    for deployment in deployments:
        deployment.apply()
