"""Segmenting clouds. The peers are fixed rates, scaled by the machine's rate of matrix products."""

import os
from functools import partial
from unittest.mock import patch

import laspy
import numpy as np
import torch

import swath
from swath.nets import device, ptv3, voxels
from tests.benchmarks import bare, inputs
from tests.benchmarks.point_accuracy import LABELLED
from tests.benchmarks.timing import Row, Timed, best, cli, flow, fresh_name, python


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
        return len(grid), Timed(best(run))


def rows(sizes):
    rate, ws = matrix_rate(), swath.open("workspace")
    ws.ingest(LABELLED / "train", "usual")
    ws.train("points", "usual", name="m", classes=LABELLED / "classes.yaml", epochs=1)
    for precision in ("mixed", "float32") if "usual" in sizes else ():
        count, ours = standard(precision)
        title, peer = f"{count:,} voxels, {precision}", f"Published code, at {rate:.0f} GFLOP/s"
        theirs = count / (7000 * rate / 175)
        yield Row("`standard` network in memory", title, "Python", ours, peer, theirs, 2)
    sources = {
        "small": lambda: min((LABELLED / "test").glob("*.laz")),
        "large": lambda: inputs.cloud("large.laz", 50_000_000),
        "fresh": lambda: LABELLED / "thinned",
    }
    for size in sizes:
        if size in sources:
            ws.ingest(sources[size](), size)
        count = sum(item.properties["pc:count"] for item in ws.search(size))
        kind = {"large": "synthetic", "fresh": "0.3 to the m²"}.get(size, "Lidar HD")
        title = f"{count / 1e6:.2g} million points, {kind}"
        peer = {"peer": "100,000 points a second", "theirs": count / 100_000}
        row = partial(Row, "Segment, store to store", title, **peer)
        line = "-w", ws.root, "predict", "m", "-c", size, "--to", fresh_name
        if size != "large":
            ours = python(lambda size=size: ws.predict("m", size, to=fresh_name()), 2, bare.warm)
            yield row("Python", ours, target=1)
        if size in ("usual", "large"):
            yield row("CLI", cli(*line, repeats=1), target=1)
        if size == "usual":
            step = {"predict": {"model": "m", "collection": size, "to": fresh_name}}
            yield row("Flow", flow(ws.root, step, repeats=1))
