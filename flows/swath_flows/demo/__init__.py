"""The demo: synthetic files, and a pipeline over them."""

from __future__ import annotations

from importlib.resources import files
from pathlib import Path

from swath_catalog.errors import SwathError
from swath_flows.demo import farm

HECTARES = (
    "select name, round(sum(hectares), 1) as hectares from class_stats "
    "where collection = 'farm-crops' group by name order by hectares desc"
)


def prepare(folder: Path) -> Path:
    """Write the demo's files, unless an earlier run has. Gives the path of its pipeline."""
    pipeline, sources = folder / "farm.yaml", folder / "synthetic-farm"
    if not pipeline.exists():
        if (folder / "out").exists():
            raise SwathError(
                f"{folder} has files of its own in out/. Name another folder for the demo."
            )
        farm.generate(sources)
        pipeline.write_bytes(files(__name__).joinpath("farm.yaml").read_bytes())
    return pipeline
