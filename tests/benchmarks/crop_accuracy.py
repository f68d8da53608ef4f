"""How well crops are mapped, on the sample data. See docs/benchmarks.md.

Name trials or methods as arguments to run only those, such as `slovenia attention`.
"""

import multiprocessing
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pyproj
import rasterio
import torch
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import accuracy_score, f1_score

import swath
from swath import options, scores
from swath.cli.output import print_rows
from swath.stages import models
from swath.stages.crops.features import Series
from swath.stages.crops.reference import Reference, season_of
from swath.stages.crops.spec import Spec
from swath.store.grids import Window
from swath.store.raster import inputs_of
from swath.store.threads import CORES
from tests.benchmarks.withheld import DATA

SEEDS = range(3)
ARCHITECTURES = ("attention", "cnn2d", "cnn3d", "svm")
NEITHER_MAIZE_NOR_GRASS = [1110, 1500, 1510, 2130, 5100, 7900, 8100]
# For each trial, the selections of training and of the test.
TRIALS = {
    "slovenia": [
        {"bbox": (465181.05, south, 466180.53, north), "bbox_crs": "EPSG:32633", "ignore": [1]}
        for south, north in ((5079804.75, 5080254.63), (5079244.89, 5079704.77))
    ],
    "mato_grosso": [{}, {}],
    "flanders": [{"ignore": NEITHER_MAIZE_NOR_GRASS}] * 2,
}


def ingest(trial, folder):
    """A workspace with `imagery`, and the labels `train` and `test`."""
    ws, source = swath.open(folder / trial), DATA / "crops" / trial
    if trial == "slovenia":
        ws.ingest([*source.glob("NDVI_*"), *source.glob("CLM_*")], "imagery")
        labels = [source / "land_cover.tif"] * 2
    elif trial == "flanders":
        ws.ingest(list(DATA.glob("sar_optical/flanders/*/S[2C]*")), "imagery", scale=0.0001)
        ws.ingest(list(DATA.glob("sar_optical/flanders/*/S1*")), "sar")
        labels = sorted(source.glob("*.tif"))
    else:
        ws.ingest(scenes := list(source.glob("*.tif")), "imagery")
        table = pd.read_csv(source / "samples.csv")
        with rasterio.open(scenes[0]) as file:
            project = pyproj.Transformer.from_crs(4326, file.crs, always_xy=True).transform
            rows, _ = rasterio.transform.rowcol(
                file.transform, *project(table.longitude, table.latitude)
            )
        labels = [folder / "train.csv", folder / "test.csv"]
        table[abs(rows - 19) > 4].to_csv(labels[0], index=False)
        table[abs(rows - 19) < 4].to_csv(labels[1], index=False)
    for name, path in zip(("train", "test"), labels, strict=True):
        ws.ingest(path, name, kind="labels")
    return ws


def learnt(trial, root, method, seed):
    torch.set_num_threads(max(CORES // 2, 1))
    ws, name, (train, test) = swath.open(root), f"{method.replace(' ', '-')}-{seed}", TRIALS[trial]
    arch, sar, start = method.split()[0], "sar" if "SAR" in method else None, time.perf_counter()
    ws.train("crops", "imagery", labels="train", name=name, arch=arch, sar=sar, seed=seed, **train)
    seconds = time.perf_counter() - start
    ws.predict(name, "imagery", sar=sar, to=name)
    found = scores.summary(ws.evaluate(name, truth="test", **test).items[0].properties)
    assert found["split"] == "test"
    row = trial, method, found["overall_accuracy"], found["macro_f1"], found["samples"], seconds
    print(*row, file=sys.stderr)
    return row


def forests(trial, ws, name):
    """On the gap-filled series of the same pixels, with the calendar of the model `name`."""
    spec = Spec.of(models.find(ws.catalog, name))

    def pixels(labels, selection):
        reference = Reference.open(ws.catalog, name, labels, options.Evaluate.of(**selection))
        names = np.array([category.name for category in reference.legend.classes])
        for found in reference.held:
            truth, _ = reference.read(found, Window.of(found.grid))
            scenes = inputs_of(ws.catalog, found.item, "imagery")
            values = Series.read(scenes, spec.bands, found.grid, season_of(found).first)
            yield (
                values.on(spec.calendar).reshape(-1, *truth.shape)[:, truth >= 0].T,
                names[truth[truth >= 0]],
            )

    train, (x, y) = (
        [np.concatenate(parts) for parts in zip(*pixels(*side), strict=True)]
        for side in zip(("train", "test"), TRIALS[trial], strict=True)
    )
    for seed in SEEDS:
        start = time.perf_counter()
        found = RandomForestClassifier(300, n_jobs=CORES, random_state=seed).fit(*train).predict(x)
        both = accuracy_score(y, found), f1_score(y, found, labels=np.unique(y), average="macro")
        yield trial, "random forest", *both, len(y), time.perf_counter() - start


def main(folder, names):
    spaces = {it: ingest(it, folder) for it in [it for it in TRIALS if it in names] or TRIALS}
    methods = [it for it in ARCHITECTURES if it in names] or ARCHITECTURES
    pairs = [(trial, method) for trial in spaces for method in methods]
    pairs += [("flanders", "attention with SAR")] * (("flanders", "attention") in pairs)
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        runs = [pool.submit(learnt, t, spaces[t].root, m, seed) for t, m in pairs for seed in SEEDS]
        rows = [run.result() for run in runs]
    rows += [row for trial, ws in spaces.items() for row in forests(trial, ws, f"{methods[0]}-0")]
    table = pd.DataFrame(rows, columns=["trial", "method", "accuracy", "f1", "pixels", "seconds"])
    means = table.groupby(["trial", "method"], as_index=False).agg(
        overall_accuracy=("accuracy", "mean"),
        macro_f1=("f1", "mean"),
        least_f1=("f1", "min"),
        most_f1=("f1", "max"),
        test_pixels=("pixels", "max"),
        seconds=("seconds", lambda seconds: round(seconds.max())),
    )
    print_rows(list(means), list(means.itertuples(index=False)))


if __name__ == "__main__":
    if not DATA.is_dir():
        sys.exit("This needs the sample data: set SWATH_TEST_DATA.")
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), sys.argv[1:])
