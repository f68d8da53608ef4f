"""How fast clouds are segmented, beside the machine's matrix rate. See docs/benchmarks.md.

An argument sets the millions of points of the large survey. Default: 50.
"""

import os
import sys
import tempfile
import time
from itertools import count
from unittest.mock import patch

import laspy
import numpy as np
import torch

import swath
from swath.cli.output import print_rows
from swath.nets import device, ptv3, voxels
from tests.benchmarks import inputs
from tests.benchmarks.point_accuracy import LABELLED
from tests.benchmarks.timing import best, call, peak_megabytes


def matrix_rate():
    """GFLOP/s in float32."""
    square = torch.randn(2048, 2048)
    return 2 * 2048**3 / best(lambda: square @ square, 8) / 1e9


def standard(precision):
    """From coordinates to logits, with serialising and finding neighbours."""
    xyz = laspy.read(LABELLED / "train" / "city_77055_627755.laz").xyz
    grid = torch.from_numpy(np.unique((xyz - xyz.min(axis=0)) // 0.1, axis=0))
    where, features = device.pick(), torch.randn(len(grid), 6)
    net = ptv3.PointTransformer(ptv3.SIZES["standard"], 6, 10).to(where).eval()

    def run():
        with torch.inference_mode(), device.mixed(where):
            net(features.to(where), voxels.z_order(grid.to(where))).cpu()

    with patch.dict(os.environ, SWATH_PRECISION=precision):
        return f"standard, {precision}, in memory", len(grid), best(run), ""


def store_to_store(ws, collection, title, repeats=2):
    points = sum(item.properties["pc:count"] for item in ws.search(collection))
    names = (f"{collection}-{number}" for number in count())
    yield (
        title,
        points,
        best(lambda: ws.predict("default", collection, to=next(names)), repeats),
        "",
    )
    line = "-w", ws.root, "predict", "default", "-c", collection, "--to"
    yield (
        "the same by the command line",
        points,
        best(lambda: call("swath", *line, next(names)), 1),
        "",
    )


def large(ws, millions):
    ws.ingest(inputs.cloud("large.laz", millions * 10**6), "large")
    start = time.perf_counter()
    peak = peak_megabytes("-w", ws.root, "predict", "default", "-c", "large", "--to", "large-0")
    return (
        "one synthetic survey, by the command line",
        millions * 10**6,
        time.perf_counter() - start,
        peak,
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        rate, rows = matrix_rate(), [standard("mixed"), standard("float32")]
        ws = swath.open("workspace")
        ws.ingest(LABELLED / "train", "dense")
        ws.ingest(LABELLED / "thinned", "sparse")
        ws.train("points", "dense", name="default", classes=LABELLED / "classes.yaml", epochs=1)
        rows += store_to_store(ws, "dense", "default, 11 tiles of Lidar HD")
        rows += store_to_store(ws, "sparse", "default, 3 tiles thinned to 0.3 points per m²", 1)
        if millions := int(next(iter(sys.argv[1:]), 50)):
            rows.append(large(ws, millions))
        print(f"float32 matrix product: {rate:.0f} GFLOP/s before, {matrix_rate():.0f} after")
        print_rows(
            ["work", "voxels or points", "s", "per second", "per 175 GFLOP/s", "peak MB"],
            [
                (w, n, round(s, 2), round(n / s), round(n / s * 175 / rate), mb)
                for w, n, s, mb in rows
            ],
        )
