"""PDAL, in a process of its own: it brings a second GDAL, and can crash on a damaged file."""

from __future__ import annotations

import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from swath.sources.clouds import dimensions
from swath.store.grids import Array
from swath.store.las_records import Table
from swath_catalog.errors import SwathError
from swath_catalog.item import Json


def require(purpose: str) -> None:
    if not find_spec("pdal"):
        raise SwathError(
            f"{purpose} needs PDAL, which pip cannot install. Get it with "
            "`conda install -c conda-forge python-pdal libpdal-e57`, or build with `make env`."
        )


def run(stages: Sequence[Json], complaint: str) -> Iterator[Array]:
    """The points that leave a pipeline. `complaint` has `{}` where PDAL's own words go."""
    command = [sys.executable, "-P", str(Path(__file__).with_name("pdal_worker.py"))]
    with tempfile.TemporaryFile() as request, tempfile.TemporaryFile() as errors:
        request.write(json.dumps(stages).encode())
        request.seek(0)
        with subprocess.Popen(
            command, stdin=request, stdout=subprocess.PIPE, stderr=errors
        ) as pdal:
            assert pdal.stdout
            try:
                while (line := pdal.stdout.readline()).endswith(b"\n"):
                    fields, count = json.loads(line)
                    kind = np.dtype([tuple(field) for field in fields])
                    data = pdal.stdout.read(count * kind.itemsize)
                    yield np.frombuffer(data, kind, len(data) // kind.itemsize)
                pdal.wait()
            finally:
                pdal.kill()
        if pdal.returncode:
            errors.seek(0)
            words = " ".join(errors.read().decode(errors="replace").split())[-300:].rstrip(".")
            raise SwathError(complaint.format(words or "it crashed, or ran out of memory"))


def tables(path: Path) -> Iterator[Table]:
    """Of an E57 file."""
    reader = {"type": "readers.e57", "filename": str(path.absolute())}
    complaint = "It is truncated, damaged or not what its name says ({}). Copy or export it again."
    for points in run([reader], complaint):
        names = list(points.dtype.names or ())
        if not {*"XYZ"} <= {*names}:
            raise SwathError("It has no x, y and z. Export it with Cartesian coordinates.")
        # Scanners list the directions in which nothing came back.
        seen = np.isfinite([points[axis] for axis in "XYZ"]).all(axis=0)
        if "Omit" in names:
            seen &= points["Omit"] == 0
            names.remove("Omit")
        renamed = zip(dimensions.standardised(names), names, strict=True)
        yield {new: points[old][seen] for new, old in renamed}
