import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

from swath.stages import models
from swath.stages.crops import features, samples
from swath.stages.crops.spec import Spec
from swath.store.raster import Layer
from swath_catalog.errors import SwathError
from tests import make

NORTH = {"bbox": (500_000, 4_999_700, 500_700, 5_000_000), "bbox_crs": make.CRS}
SOUTH = {"bbox": (500_000, 4_999_400, 500_700, 4_999_650), "bbox_crs": make.CRS}


def classes(ws, collection="maps"):
    return ws.cube(collection, raw=True)["class"].values


@given(st.integers(1, 9), st.floats(0, 1), st.integers(0, 99))
def test_interpolation_is_that_of_numpy_over_clear_dates(dates, gaps, seed):
    rng = np.random.default_rng(seed)
    times, calendar = np.cumsum(rng.integers(1, 30, dates)).astype("f4"), np.linspace(-9, 200, 12)
    series = np.where(rng.random((dates, 40)) < gaps, np.nan, rng.random((dates, 40))).astype("f4")
    found, counts = features.interpolate(series.copy(), times, calendar)
    for column, values, count in zip(series.T, found.T, counts, strict=True):
        clear = ~np.isnan(column)
        wanted = np.interp(calendar, times[clear], column[clear]) if clear.any() else np.nan
        np.testing.assert_allclose(values, wanted, atol=1e-5)
        assert count == clear.sum()


@pytest.mark.parametrize("shape", [(61, 47), (9, 2100)], ids=["blocks", "shards"])
def test_chunked_prediction_equals_patch_by_patch_at_edges_too(farm, tmp_path, monkeypatch, shape):
    def roughen(bands):  # so that a wrong neighbour changes the answer
        bands += make.noise(bands.shape) * 8

    farm.ingest(make.season(tmp_path / "new", shape=shape, edit=roughen), "new", scale=0.0001)
    monkeypatch.setattr(features, "block_size", lambda *_: 16 if shape[1] < 100 else 512)
    farm.predict("cnn", "new", to="out")
    model = models.find(farm.catalog, "cnn")
    spec, cube = Spec.of(model), farm.cube("new")
    net = spec.network(model.properties["mlm:hyperparameters"], 3).eval()
    models.load(farm.root, model, net)
    days = (cube.time.values - np.datetime64(spec.cycle.start)) / np.timedelta64(1, "D")

    def on_calendar(series):
        return np.interp(spec.calendar, days[~np.isnan(series)], series[~np.isnan(series)])

    stack = np.apply_along_axis(on_calendar, 0, np.stack([cube[b] for b in spec.bands], axis=1))
    stack = (stack - np.reshape(spec.mean, (-1, 1, 1))) / np.reshape(spec.deviation, (-1, 1, 1))
    padded = np.pad(stack.reshape(-1, *shape), [(0, 0), (2, 2), (2, 2)], mode="edge")
    patches = np.stack([padded[:, r : r + 5, c : c + 5] for r, c in np.ndindex(shape)])
    with torch.no_grad():
        odds = net(torch.tensor(patches, dtype=torch.float32)).flatten(1).softmax(1).numpy()
    np.testing.assert_array_equal(classes(farm, "out").ravel(), odds.argmax(1) + 1)
    np.testing.assert_allclose(farm.cube("out").confidence.values.ravel(), odds.max(1), atol=0.0051)


def test_a_box_maps_just_what_the_whole_map_shows_there(farm):
    farm.predict("cnn", "scenes", to="part", **SOUTH)
    assert farm.cube("part").confidence.equals(farm.cube("maps").confidence[:, 35:])


def test_scores_are_those_of_the_pixels_in_the_box(farm):
    farm.train("crops", "scenes", labels="labels", name="north", epochs=4, **NORTH)
    assert models.find(farm.catalog, "north").properties["swath:samples"] == 30 * 70
    farm.predict("north", "scenes", to="out")
    (item,) = farm.evaluate("out", truth="labels", ignore=[3], **SOUTH).items
    truth, predicted = make.cover()[35:], classes(farm, "out")[0, 35:]
    truth, predicted = truth[truth != 3], predicted[truth != 3]
    assert item.properties["swath:confusion"]["matrix"] == (
        metrics.confusion_matrix(truth, predicted, labels=[1, 2, 3]).tolist()
    )
    query = "select value from metrics where model = 'north' and split = 'test' and metric = '{}'"
    assert farm.sql(query.format("overall_accuracy")).fetchall() == [((truth == predicted).mean(),)]
    assert (truth == predicted).mean() > 0.9
    (everywhere,) = farm.evaluate("out", truth="labels").items
    assert everywhere.properties["swath:split"] == "includes training"


def test_pixels_that_were_never_seen_are_not_mapped(farm, tmp_path):
    def blank(bands):
        bands[:, :10, :20] = 0

    farm.ingest(make.season(tmp_path / "new", edit=blank), "new", scale=0.0001)
    farm.predict("cnn", "new", to="out")
    assert (classes(farm, "out") == 0).sum() == 200
    query = "select sum(hectares) from class_stats where collection = 'out'"
    assert farm.sql(query).fetchall()[0] == pytest.approx((40,))


def test_validation_takes_whole_blocks_and_samples_are_bounded(farm, monkeypatch):
    seen, hold_out = [], samples._hold_out
    monkeypatch.setattr(samples, "_MOST", 1000)
    monkeypatch.setattr(
        samples, "_hold_out", lambda p, *a: seen.extend([p, hold_out(p, *a)]) or seen[1]
    )
    farm.train("crops", "scenes", labels="labels", name="few", epochs=1)
    picks, held = seen
    blocks = picks["row"] // 10 * 100 + picks["col"] // 10
    assert 990 < len(picks) <= 1000
    assert 0.1 < held.mean() < 0.3
    assert not set(blocks[held]) & set(blocks[~held])


def test_training_reads_only_where_there_are_labels(ws, tmp_path, monkeypatch):
    ws.ingest(make.season(tmp_path / "in", shape=(600, 1100), dates=2), "scenes")
    ws.ingest(make.labels(tmp_path / "labels.tif"), "labels", kind="labels")
    windows, read = [], Layer.read
    monkeypatch.setattr(Layer, "read", lambda it, w: windows.append(w) or read(it, w))
    ws.train("crops", "scenes", labels="labels", name="m", epochs=1)
    assert max(window.height * window.width for window in windows) <= 62 * 72


def test_labels_are_used_in_their_season_and_each_season_gets_a_map(farm, tmp_path):
    farm.ingest(make.season(tmp_path / "next", year=2021, seed=1), "scenes", scale=0.0001)
    farm.ingest(make.labels(tmp_path / "crops_2021.tif"), "dated", kind="labels")
    (model,) = farm.train(
        "crops", "scenes", labels="dated", name="m", season_start="11-01", epochs=4
    ).items
    assert {read.id[:4] for read in model.inputs if read.role == "imagery"} == {"2021"}
    for name, seasons in (("m", ["2019-2020", "2020-2021"]), ("cnn", ["2020", "2021"])):
        maps = farm.predict(name, "scenes", to=f"by-{name}").items
        assert [item.properties["swath:season"]["name"] for item in maps] == seasons
        assert (classes(farm, f"by-{name}") == make.cover()).mean() > 0.9
        (scores,) = farm.evaluate(f"by-{name}", truth="dated").items
        assert [read.id for read in scores.inputs if read.role == "output"] == [maps[1].id]


@pytest.mark.parametrize(
    ("season", "ingest", "message"),
    [
        ({}, {}, "trained on 'nir' from 0.* these scenes have it from 1.*--scale"),
        ({}, {"scale": 0.0001, "bands": "red"}, "needs the band 'nir'"),
        ({"transform": make.grid(size=100)}, {"scale": 0.0001}, "10 m pixels.* has 100 m"),
        ({"dates": 2}, {"scale": 0.0001}, "under a third"),
    ],
)
def test_imagery_that_does_not_suit_the_model_is_refused(farm, tmp_path, season, ingest, message):
    farm.ingest(make.season(tmp_path / "new", **season), "new", **ingest)
    before = make.contents(farm.root)
    with pytest.raises(SwathError, match=message):
        farm.predict("cnn", "new", to="out")
    assert make.contents(farm.root) == before


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"bbox": (0, 0, 1, 1)}, "No labels of 'labels' lie on"),
        ({"ignore": "1,2"}, "only the class 3"),
        ({"labels": "scenes"}, "--kind labels"),
        ({"arch": "resnet"}, "arch: .*cnn2d"),
        ({"patch": 4}, "odd"),
        ({"patch": 15}, "cannot see a patch"),
        ({"bands": "blue"}, "no band 'blue'"),
        ({"name": "../m"}, "cannot name a model"),
    ],
)
def test_training_that_cannot_work_says_why(farm, keywords, message):
    with pytest.raises(SwathError, match=message):
        farm.train("crops", "scenes", **{"labels": "labels", "name": "m"} | keywords)


def test_a_map_cannot_be_written_among_scenes(farm):
    with pytest.raises(SwathError, match="not for maps"):
        farm.predict("cnn", "scenes", to="scenes")
