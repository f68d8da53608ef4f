"""The speed and memory of mapping crops. See docs/benchmarks.md."""

import os
import tempfile
import time
from datetime import date, timedelta
from itertools import count
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch

import swath
from swath.cli.output import print_rows
from swath.nets import engine
from swath.nets.svm import Svm
from swath.stages.crops import architectures, features
from swath.stages.crops.spec import Spec
from swath.stages.tiles import Tile
from swath.store.grids import Window
from swath.store.raster import open_all
from tests.benchmarks import inputs
from tests.benchmarks.timing import best, peak_megabytes

SIDE, DATES, PART = 2048, 12, 512
MODELS = {
    "attention": {},
    "cnn2d, patch 5": {"arch": "cnn2d"},
    "cnn2d, patch 11": {"arch": "cnn2d", "patch": 11},
    "cnn2d, patch 15, depth 10": {"arch": "cnn2d", "patch": 15, "depth": 10},
    "cnn3d, patch 5": {"arch": "cnn3d"},
    "cnn3d, patch 11": {"arch": "cnn3d", "patch": 11},
    "svm": {"arch": "svm"},
}
_NAMES = (f"map{number}" for number in count())


def archive(name, side):
    ws = swath.open(name)
    for number in range(DATES):
        path = Path(f"{date(2020, 1, 1) + timedelta(30 * number)}.tif")
        ws.ingest(inputs.scene(path, side, side, number, driver="GTiff"), "s2", scale=0.0001)
        if not number:
            ws.ingest(inputs.labels(Path("labels.tif"), path), "labels", kind="labels")
        path.unlink()
    return ws


@torch.inference_mode()
def by_patch(net, x, days):
    """The seconds for a pixel at the best batch size, and the labels of the first 16 rows."""
    side, folded = 2 * net.halo + 1, net.folded()
    patches = x[0].unfold(2, side, 1).unfold(3, side, 1).permute(2, 3, 0, 1, 4, 5)[:16]

    def labels(size):
        parts = (
            it.flatten(0, 1)
            for rows in patches.split(max(size // PART, 1))
            for it in rows.split(size, 1)
        )
        found = [folded(it, *(day.expand(len(it), -1) for day in days)) for it in parts]
        return torch.cat(found).flatten(1).argmax(1)

    return min(best(lambda n=n: labels(n), 2) for n in (128, 512, 4096)) / (16 * PART), labels(512)


def compare(ws, title, settings):
    with patch.object(Svm, "of", wraps=Svm.of) as converted:
        settings = {"epochs": 1, "fraction": 0.1} | settings
        (model,) = ws.train("crops", "s2", labels="labels", name="m", **settings).items
    whole = best(lambda: ws.predict("m", "s2", to=next(_NAMES)), 1 if "3d" in title else 2)
    spec, net = Spec.of(model), architectures.load(ws.root, model)
    scenes = open_all(ws.catalog, "s2", "raster")
    tile = Tile(spec.cycle.season(scenes[0].day), scenes[0].grid, scenes)
    block = features.read(tile, spec, Window(PART, PART, PART, PART))
    features.normalise(block.inputs, spec)
    x, *days = (torch.from_numpy(part)[None] for part in block.inputs)
    classify = torch.inference_mode()(engine.Classify(net))
    dense = best(lambda: classify(x, *days), 2) * (SIDE / PART) ** 2
    if converted.called:
        machine, pixels = (
            converted.call_args.args[0],
            x.flatten(1, 2)[0, :, :16].flatten(1).T.numpy(),
        )
        seconds, labels = (
            best(lambda: machine.predict(pixels), 2) / len(pixels),
            machine.predict(pixels),
        )
        title += f", {len(net.vectors)} vectors"
    else:
        seconds, labels = by_patch(net, x, days)
    same = (classify(x, *days)[0][0, :16].flatten().numpy() == np.asarray(labels)).mean()
    peer = seconds * SIDE**2
    times = (round(it, 2) for it in (whole, dense, peer))
    return title, *times, f"{peer / whole:.1f}x", f"{peer / dense:.1f}x", f"{same:.2%}"


def whole_tile():
    ws = archive("tile", 10_980)
    ws.train("crops", "s2", labels="labels", name="m", epochs=1)
    start = time.perf_counter()
    peak = peak_megabytes("-w", "tile", "predict", "m", "-c", "s2", "--to", "map")
    print(f"10,980 x 10,980, {DATES} dates: {time.perf_counter() - start:.0f} s, {peak} MB")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        stack = archive("stack", SIDE)
        columns = [
            "store to store, s",
            "in memory, s",
            "peer, s",
            "speed",
            "in memory",
            "same labels",
        ]
        print_rows(["model", *columns], [compare(stack, *pair) for pair in MODELS.items()])
        whole_tile()
