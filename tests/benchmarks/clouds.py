"""Point clouds: ingest beside `pdal tile`, and how time and memory grow. The input is synthetic."""

import time
from pathlib import Path

import laspy
import numpy as np
import pyproj

_CHUNK = 2_000_000
SIZES = (5_000_000, 25_000_000, 100_000_000)


def survey(path, count, seed=0):
    """An airborne survey at 10 points per square metre, in scan-line order, a chunk at a time."""
    rng, side = np.random.default_rng(seed), (count / 10) ** 0.5
    header = laspy.LasHeader(version="1.4", point_format=6)
    header.scales, header.offsets = [0.01] * 3, [500_000, 5_000_000, 0]
    header.add_crs(pyproj.CRS(32633))
    with laspy.open(path, "w", header=header) as file:
        for start in range(0, count, _CHUNK):
            along = np.arange(start, min(start + _CHUNK, count)) / count
            size = len(along)
            points = laspy.ScaleAwarePointRecord.zeros(size, header=header)
            x = side * abs((along * side * 1.6) % 2 - 1) + rng.normal(0, 0.05, size)
            tree = rng.random(size) < 0.2
            points.x, points.y = 500_000 + x, 5_000_000 + side * along + rng.normal(0, 0.05, size)
            points.z = 100 + 5 * np.sin(x / 40) + tree * rng.uniform(0, 15, size)
            points.classification = np.where(tree, 5, 2).astype(np.uint8)
            points.intensity = rng.integers(100, 2000, size)
            points.gps_time = 1000 + 60 * along
            file.write_points(points)
    return path


def comparisons(counts=SIZES[:2]):
    """Rows of (work, Swath's seconds, peer, its seconds)."""
    from tests.benchmarks.speed import OUT, PROGRAMS, best, call

    for count in counts if (PROGRAMS / "pdal").exists() else ():
        path = _input(count)
        yield (
            f"Ingest {count / 1e6:g} million points of LAZ, by the command line",
            best(lambda path=path: call("swath", "-w", OUT, "ingest", path, "-c", "c")),
            "pdal tile",
            best(lambda path=path: call("pdal", "tile", path, OUT / "#.laz", "--length", 250), 2),
        )


def growth(counts=SIZES):
    """Rows of (command, what it takes). Terrain and COPC are left out for the largest cloud."""
    from tests.benchmarks.speed import peak_megabytes

    for count in counts:
        commands = {"Ingest": ("ingest", _input(count), "-c", "c")}
        if count < max(counts):
            commands["Terrain of"] = ("terrain", "-c", "c", "--to", "terrain")
            commands["COPC of"] = ("export", "c", "-o", f"{count}.copc.laz")
        for title, arguments in commands.items():
            start = time.perf_counter()
            peak = peak_megabytes("-w", f"points_{count}", *arguments)
            seconds = time.perf_counter() - start
            yield (
                f"{title} {count / 1e6:g} million points",
                f"{seconds:.1f} s, {seconds / count * 1e6:.2f} s per million, {peak} MB",
            )


def _input(count):
    path = Path(f"survey_{count}.laz")
    return path if path.exists() else survey(path, count)
