"""Satellite, UAV and LiDAR files into a queryable catalog, and models over it."""

from __future__ import annotations

from typing import TYPE_CHECKING

from swath_catalog.errors import SwathError

if TYPE_CHECKING:
    from os import PathLike

    from swath.workspace import Workspace
    from swath_catalog.places import Place

__all__ = ["SwathError", "open"]


def open(path: str | PathLike[str] | Place | None = None) -> Workspace:
    """The workspace at a path or URL, else at SWATH_WORKSPACE, else ./workspace.

    The first write creates it.
    """
    from swath.workspace import Workspace  # keeps `swath --help` quick

    return Workspace.at(path)
