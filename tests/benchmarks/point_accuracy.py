"""How well clouds of other sites are segmented, on Lidar HD. See docs/benchmarks.md.

Name `default` or `losses` to run only that. A second argument is a workspace to keep.
"""

import multiprocessing
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import torch

import swath
from swath import scores
from swath.cli.output import print_rows
from swath.store.threads import CORES
from tests.benchmarks.withheld import DATA

LABELLED = DATA / "lidar" / "labelled"
SHORT = {loss: {"loss": loss} for loss in ("ce", "ce-weighted", "focal", "focal-weighted")} | {
    "focal-3": {"loss": "focal", "gamma": 3},
    "scenes": {"sampling": "scenes", "loss": "focal-weighted"},
}
SHORT_EPOCHS = 4


def trial(root, name, settings):
    ws, start = swath.open(root), time.perf_counter()
    ws.train("points", "train", name=name, classes=LABELLED / "classes.yaml", **settings)
    minutes = (time.perf_counter() - start) / 60
    ws.predict(name, "test", to=name)
    found = scores.summary(ws.evaluate(name, truth="test").items[0].properties)
    overall = {"minutes": minutes, "accuracy": found["overall_accuracy"], "mIoU": found["mean_iou"]}
    return {"run": name} | overall | {entry["name"]: entry["iou"] for entry in found["classes"]}


def main(root, wanted):
    ws, rows = swath.open(root), []
    for split in ("train", "test"):
        ws.ingest(LABELLED / split, split, assume_crs="EPSG:2154")
    if "default" in wanted:
        rows.append(trial(root, "default", {}))
    if "losses" in wanted:  # one core each
        context, settings = multiprocessing.get_context("spawn"), SHORT.values()
        with ProcessPoolExecutor(CORES, context, torch.set_num_threads, (1,)) as pool:
            short = ({"epochs": SHORT_EPOCHS} | it for it in settings)
            rows += pool.map(partial(trial, root), SHORT, short)
    print_rows(list(rows[0]), [list(row.values()) for row in rows])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(next(iter(sys.argv[2:]), scratch), sys.argv[1:2] or ["default", "losses"])
