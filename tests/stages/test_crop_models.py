"""Other dates, half seasons, SAR and fine-tuning."""

from datetime import date, timedelta

import numpy as np
import pytest

from swath import SwathError
from swath.stages import models
from tests import make

QUICK = {"labels": "labels", "epochs": 4, "fraction": 0.25}


def accuracy(ws, collection, truth=None):
    found = ws.cube(collection, raw=True)["class"].values
    return (found == (make.cover() if truth is None else truth)).mean()


def test_the_default_maps_another_year_on_other_days_and_half_a_season(farm, tmp_path):
    rng, classes = np.random.default_rng(0), make.cover()
    for day in (3, 21, 26, 70, 84, 118, 143):
        green = np.exp(-((day / 30 - (2.0 * classes - 1.5)) ** 2) / 2)
        bands = np.stack([1500 - 1000 * green, 2000 + 2500 * green]) + rng.normal(
            0, 60, (2, 60, 70)
        )
        path = tmp_path / "new" / f"S2_{date(2022, 4, 1) + timedelta(day)}.tif"
        make.raster(path, bands.astype("u2"), names="red,nir")
    farm.ingest(tmp_path / "new", "new", scale=0.0001)
    assert not farm.predict("cnn", "new", to="whole").notes
    report = farm.predict("cnn", "new", to="half", datetime="2022-04/2022-06")
    assert "provisional: its scenes span 54%" in report.notes[0]
    assert min(accuracy(farm, "whole"), accuracy(farm, "half")) > 0.93
    farm.train("crops", "scenes", name="fixed", arch="cnn2d", **QUICK)
    with pytest.raises(SwathError, match="under two thirds.*default architecture"):
        farm.predict("fixed", "new", to="out", datetime="2022-04/2022-06")


def passes(folder, days):
    """At 20 m. Only the western half is rough."""
    for day in days:
        decibels = np.random.default_rng(day).normal(-16, 1, (2, 30, 35)) + 6 * (np.arange(35) < 18)
        path = folder / f"S1_{date(2020, 4, 1) + timedelta(day)}.tif"
        make.raster(path, decibels.astype("f4"), names="vv,vh", transform=make.grid(size=20))
    return folder


@pytest.mark.parametrize("arch", ["attention", "svm"])
def test_sar_tells_apart_what_looks_alike(farm, tmp_path, arch):
    truth = make.cover() + np.uint8(3) * (np.arange(70) < 36)
    farm.ingest(make.raster(tmp_path / "six.tif", truth), "six", kind="labels")
    farm.ingest(passes(tmp_path / "s1", range(5, 150, 24)), "s1")
    farm.train(
        "crops", "scenes", sar="s1", name="m", arch=arch, **QUICK | {"labels": "six", "epochs": 8}
    )
    (item,) = farm.predict("m", "scenes", sar="s1", to="out").items
    assert accuracy(farm, "out", truth) > 0.9
    assert sum(read.role == "sar" for read in item.inputs) == 7
    farm.ingest(passes(tmp_path / "late", [140]), "s1")
    assert farm.search("out")[0].stale and farm.predict("m", "scenes", sar="s1", to="out").written
    if arch == "svm":
        with pytest.raises(SwathError, match="cannot work without SAR"):
            farm.predict("m", "scenes", to="bare")
    else:
        assert "does better with SAR" in farm.predict("m", "scenes", to="bare").notes[0]
        assert (farm.cube("bare")["class"] % 3 == truth % 3).mean() > 0.9


def test_fine_tuning_starts_from_the_model_and_takes_new_classes(farm, tmp_path, monkeypatch):
    def flood(bands):
        bands[:, :15] = 300

    place = {"transform": make.grid(600_000)}
    truth = np.choose(make.cover(**place), [0, 7, 6, 5]).astype("u1")
    truth[:15] = 1
    farm.ingest(make.season(tmp_path / "far", edit=flood, **place), "far", scale=0.0001)
    names = {1: "water", 7: "Wheat", 6: "옥수수", 5: "=grass"}
    farm.ingest(
        make.raster(tmp_path / "l.tif", truth, **place), "l", kind="labels", class_names=names
    )
    settings = QUICK | {"labels": "l", "from_model": "cnn"}
    (model,) = farm.train("crops", "far", name="tuned", **settings).items
    assert ("models", "cnn", "base") in {(*read[:2], read.role) for read in model.inputs}
    farm.predict("tuned", "far", to="out")
    assert accuracy(farm, "out", truth) > 0.93
    monkeypatch.setattr("swath.stages.models.FINE_TUNING", 1e-9)
    (still,) = farm.train("crops", "far", name="still", **settings | {"epochs": 1}).items
    old, new = (models.weights(farm.root, it) for it in (models.find(farm.catalog, "cnn"), still))
    np.testing.assert_allclose(new["head.weight"][1:], old["head.weight"].flip(0), atol=1e-6)
    farm.predict("tuned", "scenes", to="home")
    assert farm.evaluate("home", truth="labels").items[0].properties["swath:split"] != "test"


def test_the_settings_of_the_study_train(farm):
    study = {"optimiser": "sgd", "balance": 0, "augment": False, "depth": 10, "kernel": 5}
    (model,) = farm.train("crops", "scenes", name="m", arch="cnn3d", **QUICK | study).items
    assert model.properties["swath:metrics"][0]["value"] > 0.85
    (machine,) = farm.train("crops", "scenes", name="s", arch="svm", **QUICK).items
    searched = np.array(machine.properties["swath:search"])
    assert set(searched[:, 0]) == set(searched[:, 1]) == {0.01, 0.1, 1, 10, 100, 1000, 10_000}
    assert searched[:, 2].min() < 0.6 and searched[:, 2].max() > 0.95


@pytest.mark.parametrize("arch", ["attention", "cnn3d"])
def test_one_flight_in_eight_bits_is_enough(ws, tmp_path, arch):
    truth, place = make.cover(), {"transform": make.grid(size=0.5), "names": "red,green,blue"}
    colours = (np.eye(3)[:, truth - 1] * 100 + make.noise((3, 60, 70)) / 2).astype("u1")
    for name, day in (("flight", "2020-10-20"), ("next", "2021-11-24")):
        ws.ingest(make.raster(tmp_path / f"{day}.tif", colours, **place), name)
    ws.ingest(
        make.raster(tmp_path / "l.tif", truth, transform=place["transform"]),
        "labels",
        kind="labels",
    )
    ws.train("crops", "flight", name="m", arch=arch, **QUICK)
    ws.predict("m", "next", to="out")
    assert accuracy(ws, "out") > 0.9
