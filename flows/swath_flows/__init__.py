"""Prefect flows and the pipeline file. Tasks pass names and paths, never arrays."""

from __future__ import annotations

from collections.abc import Callable
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from swath_catalog.item import Item

__all__ = ["run_pipeline", "run_study"]


def run_pipeline(
    path: str | PathLike[str],
    workspace: str | PathLike[str] | None = None,
    *,
    report: Callable[[str], None] = lambda line: None,
) -> None:
    """Check a pipeline file and run it as a flow, giving `report` a line on each step.

    The flow runs against PREFECT_API_URL, or else a private server that lives as long as the run.
    """
    import swath
    from swath_flows import pipeline, server

    loaded = pipeline.load(Path(path))
    opened = swath.open(workspace or loaded.workspace)
    loaded.check_against(opened)
    with server.connected():
        from swath_flows import flow  # imports Prefect, which reads its settings then

        flow.run(loaded, opened, report)


def run_study(
    path: str | PathLike[str],
    workspace: str | PathLike[str] | None = None,
    *,
    report: Callable[[str], None] = lambda line: None,
) -> Item:
    """Run what a study file has not done yet, giving `report` a line on each run.

    The result is an item with the scores and a report.
    """
    import swath
    from swath_flows import study

    loaded = study.load(Path(path))
    return loaded.run(swath.open(workspace or loaded.workspace), report)
