import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from skimage import measure
from sklearn import metrics

from swath.stages import models
from swath.stages.crops import architectures, features, samples, splits
from swath.stages.crops.interpolation import interpolate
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
    found = interpolate(series.copy(), times, calendar)
    for column, values in zip(series.T, found.T, strict=True):
        clear = ~np.isnan(column)
        wanted = np.interp(calendar, times[clear], column[clear]) if clear.any() else np.nan
        np.testing.assert_allclose(values, wanted, atol=1e-5)


@pytest.mark.parametrize(
    ("arch", "shape"),
    [*((arch, (61, 47)) for arch in ("attention", "cnn2d", "cnn3d", "svm")), ("cnn2d", (9, 2100))],
)
def test_chunked_prediction_equals_patch_by_patch_at_edges_too(
    farm, tmp_path, monkeypatch, arch, shape
):
    def roughen(bands):  # so that a wrong neighbour changes the answer
        bands += make.noise(bands.shape) * 8

    settings = {"arch": arch, "epochs": 3, "fraction": 0.1}
    (model,) = farm.train("crops", "scenes", labels="labels", name="m", **settings).items
    assert model.properties["swath:metrics"][0]["value"] > 0.85
    farm.ingest(make.season(tmp_path / "new", shape=shape, edit=roughen), "new", scale=0.0001)
    monkeypatch.setattr(features, "block_size", lambda *_: 16 if shape[1] < 100 else 512)
    farm.predict("m", "new", to="out")
    spec, cube, net = Spec.of(model), farm.cube("new"), architectures.load(farm.root, model)
    days = (cube.time.values - np.datetime64(spec.cycle.start)) / np.timedelta64(1, "D")

    def on_calendar(series):
        return np.interp(spec.calendar, days[~np.isnan(series)], series[~np.isnan(series)])

    stack = np.stack([cube[b] for b in spec.bands], axis=1)
    stack = np.apply_along_axis(on_calendar, 0, stack) if spec.fixed else stack
    stack = (stack - np.reshape(spec.mean, (-1, 1, 1))) / np.reshape(spec.deviation, (-1, 1, 1))
    padded, side = (
        np.pad(stack, [(0, 0)] * 2 + [(net.halo,) * 2] * 2, mode="edge"),
        2 * net.halo + 1,
    )
    patches = np.stack([padded[..., r : r + side, c : c + side] for r, c in np.ndindex(shape)])
    inputs = [patches] if spec.fixed else [patches, np.tile(days, (len(patches), 1))]
    with torch.no_grad():
        logits = net(*(torch.tensor(it, dtype=torch.float32) for it in inputs)).flatten(1)
    odds = (logits / net.temperature).softmax(1).numpy()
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


def drawn(ws, monkeypatch, labels, **settings):
    """The picks of a training, and which of them are held out."""
    seen, blocks, hold_out = [], splits.blocks, splits.hold_out
    monkeypatch.setattr(splits, "blocks", lambda p, *a: seen.append(p) or blocks(p, *a))
    monkeypatch.setattr(splits, "hold_out", lambda *a: seen.append(hold_out(*a)) or seen[1])
    ws.train("crops", "scenes", labels=labels, name="few", epochs=1, **settings)
    return seen


def test_validation_takes_whole_parcels_and_samples_are_bounded(farm, monkeypatch):
    monkeypatch.setattr(samples, "_MOST", 1000)
    picks, held = drawn(farm, monkeypatch, "labels")
    parcels = measure.label(make.cover(), connectivity=1)[*picks["pixel"].T]
    assert 990 < len(picks) <= 1002
    assert 0.1 < held.mean() < 0.3
    assert not set(parcels[held]) & set(parcels[~held])


def test_a_class_in_one_piece_is_split_into_blocks(farm, monkeypatch, tmp_path):
    halves = (np.indices((60, 70))[1] // 35 + 1).astype("u1")
    farm.ingest(make.raster(tmp_path / "halves.tif", halves), "halves", kind="labels")
    picks, held = drawn(farm, monkeypatch, "halves", patch=5)
    blocks = picks["pixel"] // 10 @ [100, 1]
    assert set(picks["code"][held]) == {1, 2} and not set(blocks[held]) & set(blocks[~held])


def test_a_fraction_keeps_the_proportions_of_the_classes(farm, monkeypatch):
    picks, _ = drawn(farm, monkeypatch, "labels", fraction=0.1)
    np.testing.assert_allclose(
        np.bincount(picks["code"]), np.bincount(make.cover().ravel()) / 10, atol=0.5
    )


def test_classes_with_too_few_samples_are_named(farm, tmp_path):
    codes = np.pad(make.cover(), [(0, 0), (0, 9)], constant_values=6)
    codes[0, :2], codes[9, :7] = 4, 5
    names = "4=rye,5=oats,6=hops"
    farm.ingest(make.raster(tmp_path / "a.tif", codes), "a", kind="labels", class_names=names)
    report = farm.train("crops", "scenes", labels="a", name="m", epochs=1)
    assert [it.value for it in models.classes_of(report.items[0])] == [1, 2, 3, 5]
    assert [note.split(": ")[1] for note in report.notes] == ["hops.", "rye (2).", "oats (7)."]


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
        ({"ignore": "1,2"}, "only the class =grass"),
        ({"labels": "scenes"}, "--kind labels"),
        ({"arch": "resnet"}, "arch: .*cnn2d"),
        ({"patch": 4}, "odd"),
        ({"arch": "cnn2d", "patch": 15}, "cannot see a patch"),
        ({"arch": "svm", "depth": 10}, "depth: svm has no such setting"),
        ({"sar": "scenes"}, "holds no SAR"),
        ({"from_model": "cnn", "patch": 7}, "--patch comes from the model 'cnn'"),
        ({"from_model": "cnn", "name": "cnn"}, "would replace 'cnn' itself"),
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
