"""Ingesting, querying, gridding and exporting point clouds, beside PDAL."""

import shutil
from functools import partial
from pathlib import Path

import numpy as np
import pdal

import swath
from swath.store.threads import CORES
from tests.benchmarks import inputs
from tests.benchmarks.timing import OUT, Row, best, cli, command, flow, fresh_name, python

POINTS = {"small": 500_000, "usual": 5_000_000, "large": 50_000_000}
BOXES = {"small": [50], "usual": [10, 50, 250], "large": [50, 800]}  # metres a side


def boxes(count, side):
    extent = (count / 10) ** 0.5
    corners = np.random.default_rng(side).uniform(0, extent - side, (3 if side > 100 else 10, 2))
    return [(x, y, x + side, y + side) for x, y in (corners + np.array([5e5, 5e6])).tolist()]


def in_boxes(ws, wanted):
    return [ws.points("c", bbox=box, bbox_crs=inputs.CRS).read_all().num_rows for box in wanted]


def pdal_in_boxes(path, wanted):
    bounds = (f"([{west},{east}],[{south},{north}])" for west, south, east, north in wanted)
    readers = (pdal.Reader.copc(str(path), bounds=it, requests=2 * CORES) for it in bounds)
    return [reader.pipeline().execute() for reader in readers]


def rows(sizes):
    for size, count in POINTS.items():
        if size not in sizes:
            continue
        path, repeats = inputs.cloud(Path("survey.laz"), count), 1 if size == "large" else 3
        title = f"{count / 1e6:g} million points"
        tiled = command("pdal", "tile", path, OUT / "#.laz", "--length", 250, repeats=repeats)
        row = partial(Row, "Ingest LAZ", title, peer="`pdal tile`", theirs=tiled.seconds)
        ours = python(lambda path=path: swath.open(OUT).ingest(path, "c"), max(repeats, 2))
        yield row("Python", ours, target=2)
        yield row("CLI", cli("-w", OUT, "ingest", path, "-c", "c", repeats=repeats), target=2)
        if size == "usual":
            step = {"ingest": {"sources": str(path), "collection": "c"}}
            yield Row("Ingest LAZ", title, "Flow", flow(OUT, step))
        (ws := swath.open(size)).ingest(path, "c")
        copc = Path("survey.copc.laz")
        ours = cli("-w", size, "export", "c", "-o", OUT / copc, repeats=1)
        (OUT / copc).replace(copc)
        gridded = cli("-w", size, "terrain", "-c", "c", "--to", fresh_name, repeats=repeats)
        if size == "large":  # PDAL holds the whole cloud for these
            yield Row("Export COPC", title, "CLI", ours)
            yield Row("Terrain, surface and canopy", title, "CLI", gridded)
        else:
            theirs = command("pdal", "translate", path, OUT / copc, repeats=1).seconds
            yield Row("Export COPC", title, "CLI", ours, "`pdal translate`", theirs, 2)
            grid = "--writers.gdal.resolution=1", "--writers.gdal.output_type=min,max"
            theirs = command("pdal", "translate", path, OUT / "a.tif", *grid, repeats=2).seconds
            yield Row("Terrain, surface and canopy", title, "CLI", gridded, "PDAL", theirs, 2)
        for side in BOXES[size]:
            wanted = boxes(count, side)
            own, peer = partial(in_boxes, ws, wanted), partial(pdal_in_boxes, copc, wanted)
            assert own() == peer()
            ours = python(own)
            ours = ours._replace(seconds=ours.seconds / len(wanted))
            theirs = best(peer, 2) / len(wanted)
            yield Row("Points in a box", f"{side} m of {title}", "Python", ours, "PDAL", theirs, 3)
        shutil.rmtree(size)
