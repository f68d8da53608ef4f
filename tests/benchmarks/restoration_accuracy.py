"""How well clouds are filled, on the sample data. See docs/benchmarks.md.

Name trials or methods as arguments to run only those, such as `finland fusion`.
"""

import multiprocessing
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from datetime import date
from pathlib import Path

import numpy as np
import rasterio
import torch

import swath
from swath.cli.output import print_rows
from swath.nets.metrics import Likeness
from swath.stages.restore import references, scenes
from swath.stages.restore.series import Stack
from swath.stages.restore.spec import Spec
from swath.store import mosaic
from swath.store.grids import Window
from swath.store.raster import Raster
from swath.store.threads import CORES
from tests.benchmarks.withheld import DATA, Trial, cloud_mask

BANDS = ["blue", "green", "red", "nir"]
TRIALS = [
    Trial("flanders", {"flanders/site_2018": None, "flanders/site_2019": "2018-10|2019-0[468]"}),
    Trial("finland", {"finland_monthly/0060c0a5": None, "finland_monthly/288afc34": "2020-06"}),
    Trial(
        "bigearthnet", {"bigearthnet/train": None, "bigearthnet/val": None, "bigearthnet/test": "."}
    ),
]
TARGETS = {"flanders": 0.045, "finland": 0.021}
# The GANs get about as long to train as the default does, which 64 filters would not allow.
METHODS = {
    "fusion": {},
    "fusion without SAR": {"sar": None},
    "pix2pix": {"arch": "pix2pix", "filters": 16, "epochs": 50},
    "cyclegan": {"arch": "cyclegan", "filters": 16, "epochs": 25},
    "mtcgan": {"arch": "mtcgan", "filters": 16, "epochs": 50},
}


def read(path):
    with rasterio.open(path) as file:
        return file.read() / 1e4


def row(trial, method, restore, seconds=None):
    """Scores over all pixels of the withheld clear dates. `restore` gives one's four bands."""
    likeness, by_date = Likeness(len(BANDS), 1.0), []
    for path in trial.truths(DATA):
        truth, restored = read(path), restore(path)
        assert np.isfinite(restored).all()
        likeness.add(truth, restored, np.ones(truth.shape[1:], bool))
        by_date.append(f"{path.stem[-10:]} {np.sqrt(np.mean((truth - restored) ** 2)):.4f}")
    if trial.name == "flanders":
        print(f"flanders, {method}, RMSE by date:", ", ".join(by_date), file=sys.stderr)
    scores = likeness.overall()
    return trial.name, method, *(scores[m] for m in ("rmse", "rrmse", "ssim", "r2", "sam")), seconds


def scene_of(path, found):
    with rasterio.open(path) as file:
        corner = file.transform
    return next(it for it in found if it.grid.affine == corner and str(it.day) in path.name)


def learnt(trial, root, method):
    torch.set_num_threads(max(CORES // 2, 1))
    ws, name = swath.open(root), method.replace(" ", "-")
    settings = {"sar": "s1", "assume_clear": trial.name == "bigearthnet"} | METHODS[method]
    start = time.perf_counter()
    ws.train("restore", "s2", name=name, **settings)
    seconds = round(time.perf_counter() - start)

    def restore(path):
        report = ws.predict(name, "s2", sar=settings["sar"], to=name, datetime=path.stem[-10:])
        scene = scene_of(path, [Raster.open(ws.root, item) for item in report.items])
        return mosaic.read([scene], BANDS, scene.grid)

    found = row(trial, method, restore, seconds)
    print(*found, file=sys.stderr)
    return found


def by_the_mask(trial, linear):
    """With the provider's mask alone, in NumPy."""

    def restore(path):
        files = [it for it, withheld in trial.files(DATA) if not withheld and "S2_" in it.name]
        files = [it for it in files if it.parent == path.parent]
        days = [
            (date.fromisoformat(it.stem[-10:]) - date.fromisoformat(path.stem[-10:])).days
            for it in files
        ]
        days, stack = np.array(days), np.stack([read(it) for it in files])
        clear = ~np.stack([cloud_mask(it) for it in files]) & stack.all(axis=1)
        out = np.empty(stack.shape[1:])
        for y, x in np.ndindex(out.shape[1:]):
            seen, values = days[clear[:, y, x]], stack[clear[:, y, x], :, y, x]
            when = 0 if linear else max(seen[seen < 0], default=0)
            out[:, y, x] = [np.interp(when, seen, band) for band in values.T]
        return out

    return restore


def screened(ws, name):
    """With the references that the default model gets."""
    spec, found = (
        Spec.of(ws.search("models", filter="id = 'fusion'")[0]),
        scenes.optical(ws.catalog, "s2"),
    )

    def restore(path):
        scene = scene_of(path, found)
        dates, window = [it for it in found if it.grid == scene.grid], Window.of(scene.grid)
        stack = Stack(spec, scene.grid, window, dates, [], spec.dilate)
        hidden = np.ones(window.shape, bool)
        case = references.Case.of(stack, dates.index(scene), window, hidden, spec.days)
        return references.baselines(case, spec)[name][[spec.bands.index(b) for b in BANDS]]

    return restore


def baselines(trial, ws):
    if trial.name not in TARGETS:
        taught = [
            read(it) for it, withheld in trial.files(DATA) if not withheld and "S2_" in it.name
        ]
        mean = np.mean(taught, axis=(0, 2, 3))[:, None, None]
        yield row(trial, "the mean colour", lambda path: mean + 0 * read(path))
        return
    for name in ("last clear value", "linear interpolation"):
        yield row(trial, name, by_the_mask(trial, "linear" in name))
        yield row(trial, f"{name}, screened", screened(ws, name))


def main(folder, names):
    trials = [trial for trial in TRIALS if trial.name in names] or TRIALS
    methods = [m for m in METHODS if m in names or m == "fusion" or not set(names) & set(METHODS)]
    spaces = {trial.name: trial.workspace(DATA, folder / trial.name) for trial in trials}
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        runs = [
            pool.submit(learnt, trial, spaces[trial.name].root, method)
            for method in methods
            for trial in trials
            if trial.name in TARGETS or method not in ("mtcgan", "fusion without SAR")
        ]
        rows = [run.result() for run in runs]
    rows += [found for trial in trials for found in baselines(trial, spaces[trial.name])]
    rows.sort(key=lambda found: (found[0], found[2]))
    print_rows(["trial", "method", "rmse", "rrmse", "ssim", "r2", "sam", "training, s"], rows)
    for trial, method, rmse, *_ in rows:
        if method == "fusion" and trial in TARGETS:
            verdict = "met" if rmse <= TARGETS[trial] else "missed"
            print(f"{trial}: RMSE {rmse:.4f}; the target of {TARGETS[trial]} is {verdict}")


if __name__ == "__main__":
    if not DATA.is_dir():
        sys.exit("This needs the sample data: set SWATH_TEST_DATA.")
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), sys.argv[1:])
