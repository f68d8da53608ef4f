"""How time and peak memory grow with the input, by the command line. See docs/benchmarks.md."""

import os
import shutil
import tempfile
import time
from pathlib import Path

from swath.cli.output import print_rows
from tests.benchmarks import inputs
from tests.benchmarks.timing import OUT, peak_megabytes


def row(title, millions, *arguments):
    start = time.perf_counter()
    peak = peak_megabytes("-w", OUT, *arguments)
    seconds = time.perf_counter() - start
    return title, round(seconds, 1), round(1000 * seconds / millions, 1), peak


def orthomosaics():
    for side in (7_500, 15_000, 30_000):
        path = inputs.orthomosaic(Path("ortho_2020-01-01.tif"), side)
        for options in ("", "--resolution 0.5", "--crs EPSG:32634"):
            title = f"Ingest a {side:,} x {side:,} orthomosaic {options}"
            yield row(title, side * side / 1e6, "ingest", path, "-c", "c", *options.split())
            shutil.rmtree(OUT)


def clouds():
    for millions in (5, 25, 100):
        path, size = (
            inputs.cloud(Path("survey.laz"), millions * 10**6),
            f"{millions} million points",
        )
        yield row(f"Ingest {size}", millions, "ingest", path, "-c", "c")
        if millions < 100:
            yield row(f"Terrain of {size}", millions, "terrain", "-c", "c", "--to", "terrain")
            yield row(f"COPC of {size}", millions, "export", "c", "-o", OUT / "a.copc.laz")
        shutil.rmtree(OUT)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        print_rows(["work", "s", "ms per million", "peak MB"], [*orthomosaics(), *clouds()])
