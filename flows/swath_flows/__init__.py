"""Prefect flows and the pipeline file. Tasks pass names and paths, never arrays."""

from __future__ import annotations

from collections.abc import Callable
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from swath_catalog.item import Item
    from swath_flows.pipeline import Where

__all__ = ["run_pipeline", "run_study"]


def run_pipeline(
    path: str | PathLike[str],
    workspace: Where = None,
    *,
    report: Callable[[str], None] = lambda line: None,
) -> None:
    """Check a pipeline file and run it as a flow, giving `report` a line on each step.

    The flow runs against PREFECT_API_URL, or else a private server that lives as long as the run.
    """
    from swath_flows import pipeline, server

    loaded = pipeline.load(Path(path))
    opened = loaded.open(workspace)
    with server.connected():
        from swath_flows import flows  # imports Prefect, which reads its settings then

        flows.run_here(loaded, opened, report)


def run_study(
    path: str | PathLike[str],
    workspace: Where = None,
    *,
    report: Callable[[str], None] = lambda line: None,
) -> Item:
    """Run what a study file has not done yet, giving `report` a line on each run.

    The result is an item with the scores and a report.
    """
    from swath_flows import study

    return study.run(Path(path), workspace, report)[1]
