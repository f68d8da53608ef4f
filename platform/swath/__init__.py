"""Satellite, UAV and LiDAR files into a queryable catalog, and models over it."""

from __future__ import annotations

from typing import TYPE_CHECKING

from swath_catalog.errors import SwathError

if TYPE_CHECKING:
    from os import PathLike

    from swath.workspace import Workspace

__all__ = ["SwathError", "open"]


def open(path: str | PathLike[str] | None = None) -> Workspace:
    """The workspace at `path`, else at SWATH_WORKSPACE, else ./workspace.

    The first write creates it.
    """
    from swath.workspace import Workspace  # keeps `swath --help` quick

    return Workspace.at(path)
