"""Mapping crops, beside the bare network, the same network patch by patch, and a whole script."""

import math
import shutil
from functools import partial
from operator import call
from pathlib import Path
from unittest.mock import patch

import numpy as np
import rasterio
import torch

import swath
from swath.nets import engine
from swath.nets.svm import Svm
from swath.stages.crops import architectures
from swath.stages.crops.spec import Spec
from swath.store.threads import CORES
from tests.benchmarks import bare, crop_peers, inputs
from tests.benchmarks.stack_peers import Series
from tests.benchmarks.timing import OUT, Row, best, cli, flow, fresh_name, python, script

DATES = 12
SHAPES = {"small": (640, 640), "usual": (2048, 2048), "large": (6480, 6480), "fresh": (1500, 3100)}
MODELS = {
    "attention": {},
    "cnn2d, patch 5": {"arch": "cnn2d"},
    "cnn2d, patch 11": {"arch": "cnn2d", "patch": 11},
    "cnn3d, patch 5": {"arch": "cnn3d"},
    "cnn3d, patch 11": {"arch": "cnn3d", "patch": 11},
    "svm": {"arch": "svm"},
}


def train(ws, name, settings):
    """Gives the network, its settings and scikit-learn's own machine, if it is one."""
    with patch.object(Svm, "of", wraps=Svm.of) as converted:
        settings = {"epochs": 1, "fraction": 0.1} | settings
        (model,) = ws.train("crops", "s2", labels="labels", name=name, **settings).items
    machine = converted.call_args.args[0] if converted.called else None
    return architectures.load(ws.root, model), Spec.of(model), machine


def pixel_by_pixel(net, machine, x, days):
    """The seconds for a pixel at the best batch size, that size, and the labels of 16 rows.

    Each core has rows of its own, which is faster than sharing a batch.
    """
    rows = x[..., : 16 + 2 * net.halo, :]
    if machine:
        work = {0: partial(machine.predict, rows.flatten(1, 2)[0].flatten(1).T.numpy())}
    else:
        by_patch = partial(crop_peers.by_patch, net.folded(), rows[0], days)
        work = {size: partial(by_patch, size) for size in (128, 512, 4096)}
    seconds, size = min(
        (best(partial(engine.each, call, [it] * CORES, readers=CORES), 2), size)
        for size, it in work.items()
    )
    with torch.inference_mode():
        labels = np.asarray(work[size]()).reshape(16, -1)
    return seconds / labels.size / CORES, size, labels


def predict(ws, name):
    return ws.predict(name, "s2", to=fresh_name())


def mapped(ws, name, model, title, size, repeats):
    net, _, machine = model
    ours = python(partial(predict, ws, name), repeats, warm=bare.warm)
    row = partial(Row, "Map crops, store to store", title, "Python", ours)
    seconds, (x, *days), (found, _) = bare.network(partial(predict, ws, name))
    yield row("The bare network", seconds, 1 / 1.25)
    seconds, batch, labels = pixel_by_pixel(net, machine, x, days)
    assert (found[0, :16].numpy() == labels).mean() > 0.999
    peer = "`SVC.predict`" if machine else "That patch by patch"
    if size == "usual":
        yield row(peer, seconds * math.prod(SHAPES[size]), 10 if machine or net.halo > 2 else 2)
    return batch


def whole_job(models, name, folder):
    """The model is at hand on both sides. Its workspace is copied, which counts."""
    ws = swath.open(shutil.copytree(models, OUT / "workspace"))
    ws.ingest(folder, "new", scale=inputs.SCALE)
    ws.predict(name, "new", to="map")
    return ws.export("map", OUT / "map.tif")


def from_cogs(models, name, model, batch, folder, title, size):
    (net, spec, _), work = model, "From COGs to a crop map COG"
    ours = python(partial(whole_job, models, name, folder), 1 + (size != "large"), bare.warm)
    if size == "large":  # the peer would take minutes
        yield Row(work, title, "Python", ours)
        return
    with rasterio.open(OUT / "map.tif") as file:
        wanted, tags = file.read(1), file.tags(1)
    codes = np.array(sorted(int(tag[6:]) for tag in tags if tag.startswith("CLASS_")))
    peer = partial(crop_peers.crop_map, Series(folder), net.folded(), spec, batch, OUT / "map.tif")
    row = partial(Row, work, title, peer="odc-stac + dask + torch + rioxarray")
    yield row("Python", ours, theirs=best(peer, 1 + (size == "small")), target=10)
    with rasterio.open(OUT / "map.tif") as file:
        assert (codes[file.read(1)] == wanted).mean() > 0.999
    if size != "usual" or name != "m":
        return

    def copied():
        shutil.rmtree("copy", ignore_errors=True)
        return shutil.copytree(models, "copy")

    steps = [
        {"ingest": {"sources": str(folder), "collection": "new", "scale": inputs.SCALE}},
        {"predict": {"model": "m", "collection": "new", "to": "map"}},
        {"export": {"collection": "map", "output": str(OUT / "map.tif")}},
    ]
    lines = [
        ("ingest", folder, "-c", "new", "--scale", inputs.SCALE),
        ("predict", "m", "-c", "new", "--to", "map"),
        ("export", "map", "-o", OUT / "map.tif"),
    ]
    root = copied()
    seconds, peaks = zip(*(cli("-w", root, *line, repeats=1) for line in lines), strict=True)
    yield row("CLI", ours._make([sum(seconds), max(peaks)]), theirs=script(peer, 1))
    yield row("Flow", flow(copied, *steps), theirs=script(peer, 1, as_flow=True))


def rows(sizes):
    for size in sizes:
        (height, width), ws = SHAPES[size], swath.open(size)
        folder = inputs.series(Path(f"{size}-files"), DATES, height, width, step=30)
        ws.ingest(folder, "s2", scale=inputs.SCALE)
        ws.ingest(inputs.labels(Path("labels.tif"), max(folder.iterdir())), "labels", kind="labels")
        title = f"{DATES} dates of 4 × {height:,} × {width:,}"
        for number, (arch, settings) in enumerate(
            list(MODELS.items())[: 9 if size == "usual" else 1]
        ):
            model = train(ws, name := f"m{number or ''}", settings)
            repeats = 1 if size == "large" or "3d" in arch else 3
            batch = yield from mapped(ws, name, model, f"{title}, {arch}", size, repeats)
            if arch in ("attention", "cnn2d, patch 11"):
                models = Path(f"{size}-{name}")
                shutil.copytree(ws.root, models, ignore=shutil.ignore_patterns("s2", "c[0-9]*"))
                yield from from_cogs(models, name, model, batch, folder, f"{title}, {arch}", size)
        shutil.rmtree(size)
