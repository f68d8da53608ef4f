"""How well laboratory photos of tomato leaves are diagnosed. See docs/benchmarks.md."""

import time

import swath
from swath import scores
from tests.benchmarks import trials
from tests.benchmarks.withheld import DATA

SHORT = {
    **{
        name: {"augmentation": name, "size": 128, "epochs": 4}
        for name in ("basic", "autoaugment", "filtered", "field")
    },
    **{
        f"inception-{weights}": {"arch": "inception_v3", "weights": weights}
        | {"augmentation": "basic", "size": 128, "epochs": 4}
        for weights in ("random", "pretrained")
    },
}


def ingest(ws):
    ws.ingest(DATA / "leaves" / "plantvillage_tomato", "leaves", kind="labels")
    ws.ingest(DATA / "uav" / "photos", "aerial")


def trial(root, name, settings):
    ws, start = swath.open(root), time.perf_counter()
    (model,) = ws.train("leaves", "leaves", name=name, **settings).items
    minutes = (time.perf_counter() - start) / 60
    ws.predict(name, "leaves", to=name)
    (item,) = ws.evaluate(name, truth="leaves").items
    found, tested = scores.summary(item.properties), {read.id for read in item.inputs}
    said = [it.properties for it in ws.search(name) if it.id in tested]
    aerial = [it.properties for it in ws.predict(name, "aerial", to=f"{name}-aerial").items]
    return {
        "run": name,
        "minutes": minutes,
        **{key: found[f"macro_{key}"] for key in ("precision", "recall", "f1")},
        "validation f1": scores.summary(model.properties)["macro_f1"],
        "mean confidence": sum(it["swath:confidence"] for it in said) / len(said),
        "uncertain": sum(it["swath:uncertain"] for it in said),
        "aerial uncertain": f"{sum(it['swath:uncertain'] for it in aerial)} of {len(aerial)}",
        "variants": model.properties["swath:variants"],
    }


if __name__ == "__main__":
    trials.main(ingest, trial, SHORT)
