"""How well clouds of other sites are segmented, on Lidar HD. See docs/benchmarks.md."""

import time

import swath
from swath import scores
from tests.benchmarks import trials
from tests.benchmarks.withheld import DATA

LABELLED = DATA / "lidar" / "labelled"
SHORT = {loss: {"loss": loss} for loss in ("ce", "ce-weighted", "focal", "focal-weighted")} | {
    "scenes": {"sampling": "scenes", "loss": "focal-weighted"},
}


def trial(root, name, settings):
    ws, start = swath.open(root), time.perf_counter()
    ws.train("points", "train", name=name, classes=LABELLED / "classes.yaml", **settings)
    minutes = (time.perf_counter() - start) / 60
    ws.predict(name, "test", to=name)
    found = scores.summary(ws.evaluate(name, truth="test").items[0].properties)
    overall = {"minutes": minutes, "accuracy": found["overall_accuracy"], "mIoU": found["mean_iou"]}
    return {"run": name} | overall | {entry["name"]: entry["iou"] for entry in found["classes"]}


def ingest(ws):
    for split in ("train", "test"):
        ws.ingest(LABELLED / split, split, assume_crs="EPSG:2154")


if __name__ == "__main__":
    trials.main(ingest, trial, {name: {"epochs": 3} | it for name, it in SHORT.items()})
