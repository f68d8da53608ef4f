"""Segmenting synthetic villages, from files to files."""

import json
import shutil
from datetime import date

import laspy
import numpy as np
import pyproj
import pytest
import torch
from sklearn import metrics

import swath
from swath import SwathError, scores
from swath.nets import voxels
from swath.nets.ptv3 import PointTransformer
from swath.stages.points import reading, samples
from swath.stages.points.segmenting import Segmenter
from swath.store.checkpoints import Slot
from tests import clouds, make
from tests.clouds import US_FOOT, las, village

pytestmark = pytest.mark.xdist_group("points")

SCHEME = "ground: [2]\nvegetation: [5, 3, 4]\nbuilding: [6]\n"
WEST = {"bbox": (make.LEFT, make.TOP, make.LEFT + 45, make.TOP + 90), "bbox_crs": make.CRS}


@pytest.fixture(scope="module", autouse=True)
def _small_batches():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(samples, "_BATCH", 4000)
        patch.setattr(samples, "_STEPS", (12, 12))
        yield


@pytest.fixture(scope="module")
def _taught(tmp_path_factory, _small_batches):
    folder = tmp_path_factory.mktemp("points")
    (folder / "classes.yaml").write_text(SCHEME)
    ws = swath.open(folder / "workspace")
    ws.ingest(las(folder / "train.laz", **village(0, side=150)), "train")
    ws.ingest(las(folder / "new.laz", **village(1)), "new")
    ws.train("points", "train", name="m", classes=folder / "classes.yaml", epochs=5)
    ws.predict("m", "new", to="out")
    return folder


@pytest.fixture
def ws(_taught, tmp_path):
    return swath.open(shutil.copytree(_taught, tmp_path, dirs_exist_ok=True) / "workspace")


def segmented(ws, files, name="c", **settings):
    """The classes in the order of `gps_time`."""
    ws.ingest(files, name, **settings)
    ws.predict("m", name, to=f"{name}-out")
    return classes(ws, f"{name}-out")


def classes(ws, collection, column="classification"):
    table = ws.points(collection, columns=["gps_time", column]).read_all()
    return table.sort_by("gps_time")[column].to_numpy()


def merged(codes):
    return np.where(codes == 4, 5, codes)


def part(cloud, rows):
    return {name: values[rows] for name, values in cloud.items()}


def test_a_new_village_is_segmented_and_scored_as_scikit_learn_does(ws):
    truth, found = merged(village(1)["classification"]), classes(ws, "out")
    (item,) = ws.evaluate("out", truth="new").items
    summary = scores.summary(item.properties)
    assert summary["mean_iou"] > 0.9
    assert summary["mean_iou"] == pytest.approx(
        metrics.jaccard_score(truth, found, average="macro")
    )
    assert summary["confusion"]["matrix"] == metrics.confusion_matrix(truth, found).tolist()
    assert (summary["split"], summary["samples"]) == ("test", len(truth))
    page = (ws.root / item.assets["report"]["href"]).read_text()
    assert all(text in page for text in ("mIoU", "new.laz from above", "data:image/png"))
    counted = ws.sql("select class, count from class_stats where collection = 'out'").fetchall()
    assert counted == list(zip(*np.unique(found, return_counts=True), strict=True))
    sure = classes(ws, "out", "confidence")
    assert sure[found == truth].mean() > sure[found != truth].mean() + 0.1
    assert ws.search("models")[0].properties["swath:split"] == "validation"


@pytest.mark.parametrize("point_format", [1, 3, 5, 8])
def test_the_copc_file_keeps_every_dimension_and_the_former_class(ws, tmp_path, point_format):
    cloud, rng = village(1, side=30), np.random.default_rng(0)
    cloud |= {"confidence": rng.random(3600), "tree": rng.integers(0, 99, 3600, np.uint16)}
    cloud |= {"red": rng.integers(0, 255, 3600)} if point_format > 1 else {}
    ws.ingest(source := las(tmp_path / "a.las", point_format=point_format, **cloud), "c")
    report = ws.predict("m", "c", to="o")
    assert "a.las has a confidence of its own, so the model's is confidence_2." in report.notes
    path = ws.root / report.items[0].assets["copc"]["href"]
    with laspy.CopcReader.open(path) as reader:
        assert len(reader.query()) == 3600
        assert reader.header.parse_crs() == pyproj.CRS(make.CRS)
    found, expected = clouds.read(path), clouds.read(source)
    expected["source_classification"] = expected.pop("classification")
    expected.pop("scan_angle_rank", None)
    clouds.assert_holds(found, expected)
    clouds.assert_holds(found, {"classification": clouds.stored(ws, "o")["classification"]})
    assert 0.33 <= found["confidence_2"].min() <= found["confidence_2"].max() <= 1


def test_pdal_reads_the_copc_file(ws, program):
    path = ws.root / ws.search("out")[0].assets["copc"]["href"]
    summary = json.loads(program("pdal", "info", "--summary", path))["summary"]
    assert summary["num_points"] == 90 * 90 * 4
    assert "confidence" in summary["dimensions"]


def test_predictions_ignore_the_inputs_classes_and_extra_dimensions(ws, tmp_path):
    cloud = village(1)
    cloud |= {"marker": cloud["classification"].astype(float), "user_data": 7}
    cloud["classification"] = np.random.default_rng(0).integers(0, 255, len(cloud["x"]))
    assert (segmented(ws, las(tmp_path / "a.laz", **cloud)) == classes(ws, "out")).all()
    assert (classes(ws, "c-out", "confidence") == classes(ws, "out", "confidence")).all()


def test_tiles_give_what_their_whole_gives(ws, tmp_path):
    cloud = village(1) | {"intensity": np.zeros(90 * 90 * 4, int)}  # which is scaled by the file
    quarter = (cloud["x"] > make.LEFT + 37) + 2 * (cloud["y"] > make.TOP + 52)
    tiles = [las(tmp_path / f"{n}.laz", **part(cloud, quarter == n)) for n in range(4)]
    whole = segmented(ws, las(tmp_path / "whole.laz", **cloud), "whole")
    assert (segmented(ws, tiles, "tiles") != whole).sum() <= 3
    sure = [classes(ws, f"{name}-out", "confidence") for name in ("tiles", "whole")]
    assert abs(sure[0] - sure[1]).max() < 0.05


def test_feet_degrees_local_coordinates_and_other_intensities_give_the_same(ws, tmp_path):
    cloud, expected = village(1), classes(ws, "out")
    lon, lat = pyproj.Transformer.from_crs(make.CRS, 4326, always_xy=True).transform(
        cloud["x"], cloud["y"]
    )
    variants = {
        "feet": {axis: cloud[axis] / US_FOOT for axis in "xyz"} | {"crs": "EPSG:2903"},
        "heights": {"z": cloud["z"] / US_FOOT, "crs": f"{make.CRS}+6360"},
        "degrees": {"x": lon, "y": lat, "crs": "EPSG:4326", "scale": [1e-8, 1e-8, 0.001]},
        "local": {"x": cloud["x"] - make.LEFT - 50, "y": cloud["y"] - make.TOP, "crs": None},
        "loud": {"intensity": cloud["intensity"] * 50},
    }
    for name, changes in variants.items():
        path = las(tmp_path / f"{name}.laz", **cloud | changes)
        assert (segmented(ws, path, name, assume_crs="local") == expected).mean() > 0.98, name
    box = {"bbox": (-50, 0, 0, 90), "bbox_crs": "local"}
    (item,) = ws.evaluate("local-out", truth="local", **box).items
    assert scores.summary(item.properties)["samples"] == (cloud["x"] <= make.LEFT + 50).sum()


def test_a_cloud_with_only_coordinates_and_strays_is_segmented(ws, tmp_path):
    cloud = {name: village(1)[name] for name in ("x", "y", "z", "gps_time")}
    cloud["z"][:40] += np.repeat([-60, 900], 20)
    cloud["x"][40] += 20_000
    found = segmented(ws, las(tmp_path / "a.laz", **cloud))
    assert (found == merged(village(1)["classification"])).mean() > 0.97


def test_a_block_too_dense_to_hold_still_gives_every_point_a_class(ws, tmp_path, monkeypatch):
    expected = segmented(ws, las(tmp_path / "a.laz", **village(1, side=30, density=90)))
    monkeypatch.setattr(reading, "_MOST", 1000)
    ws.predict("m", "c", to="thinned")
    assert (classes(ws, "thinned") == expected).mean() > 0.95


def test_one_point_gets_a_class_and_teaches_nothing(ws, tmp_path):
    path = las(tmp_path / "a.las", [make.LEFT], [make.TOP], [5], classification=2)
    assert segmented(ws, path).tolist() == [2]
    with pytest.raises(SwathError, match="no class with 20 points or more"):
        ws.train("points", "c", name="n")


def test_a_box_keeps_its_points_and_never_replaces_more(ws):
    inside = village(1)["x"] <= make.LEFT + 45
    ws.predict("m", "new", to="west", **WEST)
    assert (classes(ws, "west") == classes(ws, "out")[inside]).all()
    (item,) = ws.evaluate("west", truth="new").items
    expected = metrics.accuracy_score(
        merged(village(1)["classification"][inside]), classes(ws, "west")
    )
    assert scores.summary(item.properties)["overall_accuracy"] == pytest.approx(expected)
    with pytest.raises(SwathError, match="already holds points of new.laz beyond this box"):
        ws.predict("m", "new", to="out", **WEST)
    with pytest.raises(SwathError, match="No point of 'new' lies in the box"):
        ws.predict("m", "new", to="none", bbox=(0, 0, 1, 1))
    assert str(ws.predict("m", "new", to="west")) == "1 replaced"


def test_truth_in_other_files_and_codes_is_matched_by_place(ws, tmp_path):
    cloud = part(village(1), np.random.default_rng(0).permutation(90 * 90 * 4))
    cloud["classification"] = np.where(cloud["classification"] == 6, 26, cloud["classification"])
    north = cloud["y"] > make.TOP + 30
    ws.ingest([las(tmp_path / f"{n}.laz", **part(cloud, north == n)) for n in (0, 1)], "truth")
    (tmp_path / "theirs.yaml").write_text(SCHEME.replace("[6]", "[6, 26]"))
    (same,) = ws.evaluate("out", truth="new").items
    (item,) = ws.evaluate("out", truth="truth", classes=tmp_path / "theirs.yaml").items
    assert item.properties["swath:confusion"] == same.properties["swath:confusion"]
    assert "no class has their code: 26 (" in ws.evaluate("out", truth="truth").notes[0]


def test_a_cloud_that_the_truth_only_touches_is_listed_as_unscored(ws, tmp_path):
    corner = village(2, side=20)
    corner["x"] += village(1)["x"].max() - corner["x"].min() - 0.05
    corner["y"] += village(1)["y"].max() - corner["y"].min() - 0.05
    ws.ingest(las(tmp_path / "corner.laz", **corner), "more")
    ws.ingest(tmp_path / "new.laz", "more")
    assert {it.properties["title"] for it in ws.search("more")} == {"corner.laz", "new.laz"}
    ws.predict("m", "more", to="both")
    for _ in range(2):
        notes = ws.evaluate("both", truth="new").notes
        assert notes == ["Not scored, with no labels in 'new': corner.laz."]


def test_a_training_cloud_in_another_format_is_no_test(ws, tmp_path):
    ws.ingest(ws.export("train", tmp_path / "copy.las").paths, "copy")
    ws.predict("m", "copy", to="o", **WEST)
    (item,) = ws.evaluate("o", truth="copy", **WEST).items
    assert item.properties["swath:split"] == "includes training"


def test_scores_on_the_training_clouds_say_so(ws):
    ws.train("points", "new", name="west", from_model="m", epochs=1, **WEST)
    ws.predict("west", "new", to="o")
    assert not any(model.stale for model in ws.search("models"))
    east = WEST | {"bbox": (make.LEFT + 46, make.TOP, make.LEFT + 90, make.TOP + 90)}
    found = [ws.evaluate("o", truth="new", **box).items[0] for box in ({}, east)]
    assert [item.properties["swath:split"] for item in found] == ["includes training", "test"]
    assert scores.summary(found[1].properties)["overall_accuracy"] > 0.95  # after 12 steps
    with pytest.raises(SwathError, match="--voxel comes from the model 'm'"):
        ws.train("points", "new", name="n", from_model="m", voxel=0.2)


def test_a_rerun_redoes_only_what_a_change_touches(ws, tmp_path):
    assert str(ws.predict("m", "new", to="out")) == "1 unchanged"
    moved = shutil.copy(tmp_path / "classes.yaml", tmp_path / "moved.yaml")
    assert str(ws.train("points", "train", name="m", classes=moved, epochs=5)) == "1 unchanged"
    cloud = village(2, side=30)
    ws.ingest(far := las(tmp_path / "far.laz", **cloud | {"x": cloud["x"] + 900}), "new")
    assert str(ws.predict("m", "new", to="out")) == "1 new, 1 unchanged"
    ws.ingest(las(tmp_path / "near.laz", **cloud | {"x": cloud["x"] + 90}), "new")
    assert str(ws.predict("m", "new", to="out")) == "1 new, 1 replaced, 1 unchanged"
    ws.ingest(far, "train")
    kept = ws.train("points", "train", name="m", classes=moved, epochs=5, retrain=False)
    assert "The inputs of the model 'm' have changed" in kept.notes[0]


def test_unlabelled_clouds_and_codes_beyond_the_scheme_are_not_learnt(ws, tmp_path):
    cloud = village(2, side=45)
    ws.ingest(
        las(tmp_path / "raw.laz", **cloud | {"classification": 1, "x": cloud["x"] + 900}), "c"
    )
    with pytest.raises(SwathError, match="are unlabelled: every point has the class 1"):
        ws.train("points", "c", name="n", classes="asprs")
    cloud["classification"][:30], cloud["classification"][30:35] = 77, 9
    ws.ingest(las(tmp_path / "done.laz", **cloud), "c")
    report = ws.train("points", "c", name="n", classes="Rural", loss="focal-weighted", epochs=1)
    assert report.notes[:2] == [
        "Left out, with no labels: raw.laz.",
        "Not learnt from, as no class has their code: 77 (30 points).",
    ]
    assert "Left out, with under 20 labelled points: Water (5)." in report.notes
    (output,) = report.items[0].properties["mlm:output"]
    names = [entry["name"] for entry in output["classification:classes"]]
    assert names == ["Land", "Vegetation", "Forest", "House"]


def test_colour_is_used_only_if_every_class_has_it(ws, tmp_path):
    cloud = village(2, side=45)
    field = part(cloud, cloud["classification"] == 2)
    field |= {"x": field["x"] + 900, "green": field["intensity"], "point_format": 7}
    ws.ingest([las(tmp_path / "a.laz", **cloud), las(tmp_path / "b.laz", **field)], "some")
    ws.ingest(las(tmp_path / "c.laz", point_format=7, green=cloud["intensity"], **cloud), "all")
    models = [ws.train("points", it, name=it, epochs=1).items[0] for it in ("some", "all")]
    assert ["colour" in it.properties["swath:network"]["inputs"] for it in models] == [False, True]


def test_interrupted_training_resumes_to_the_same_model(ws, monkeypatch):
    (whole,) = ws.train("points", "new", name="whole", epochs=2).items
    batches, epochs = samples.Samples.batches, []

    def interrupted(self):
        epochs.append(len(epochs))
        if len(epochs) == 2:
            raise KeyboardInterrupt
        return batches(self)

    monkeypatch.setattr(samples.Samples, "batches", interrupted)
    with pytest.raises(KeyboardInterrupt):
        ws.train("points", "new", name="n", epochs=2)
    (item,) = ws.train("points", "new", name="n", epochs=2).items
    assert len(epochs) == 3
    assert item.assets["weights"]["file:checksum"] == whole.assets["weights"]["file:checksum"]
    assert not (ws.root / "checkpoints").exists()


def test_a_large_cloud_resumes_from_its_finished_parts(ws, monkeypatch):
    monkeypatch.setattr("swath.stages.points.segmenting._PART", len(village(1)["x"]) // 3)
    make.interrupt(monkeypatch, Slot, "write", after=2)
    with pytest.raises(KeyboardInterrupt):
        ws.predict("m", "new", to="cut")
    parts, run = [], Segmenter.run
    monkeypatch.setattr(Segmenter, "run", lambda *a: parts.append(a[2]) or run(*a))
    ws.predict("m", "new", to="cut")
    assert parts == [(2, 4), (3, 4)]
    assert (classes(ws, "cut") == classes(ws, "out")).mean() > 0.999


def test_sampling_by_scenes_votes_on_every_point(ws, monkeypatch):
    monkeypatch.setattr("swath.stages.points.scenes._HELD", 20_000)
    monkeypatch.setattr("swath.stages.points.scenes.DRAWN", 2048)
    ws.train("points", "new", name="n", sampling="scenes", epochs=2)
    ws.predict("n", "new", to="voted")
    assert (classes(ws, "voted") == village(1)["classification"]).mean() > 0.85


def test_a_study_sweeps_gamma_with_and_without_weights(ws, tmp_path):
    from swath_flows import study

    ws.ingest(
        las(tmp_path / "small.laz", **village(3, side=30)), "small", datetime=date(2024, 5, 1)
    )
    (path := tmp_path / "sweep.yaml").write_text(
        "train: {stage: points, collection: small, classes: classes.yaml, epochs: 1}\n"
        "grid: {loss: [focal, focal-weighted], gamma: [1, 3]}\n"
        "evaluate: {truth: small}\n"
    )
    item = study.load(path).run(ws, print)
    assert "focal-weighted" in (ws.root / item.assets["by_gamma"]["href"]).read_text()
    assert len(ws.sql("from studies where metric = 'mean_iou'").fetchall()) == 4
    assert len({it.assets["weights"]["file:checksum"] for it in ws.search("models")}) == 5


def test_the_output_serves_terrain_and_export(ws, tmp_path):
    assert ws.terrain("out", to="dtm").items[0].properties["swath:ground"] == [2]
    (path,) = ws.export("out", tmp_path / "out.laz").paths
    assert (laspy.read(path).classification == classes(ws, "out")).all()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda ws: ws.predict("m", "new", to="train"), "'train' is not for segmented clouds"),
        (lambda ws: ws.predict("m", "new", to="o", sar="x"), "takes no --sar"),
        (lambda ws: ws.evaluate("new", truth="new"), "are no model's"),
        (lambda ws: ws.train("points", "new", name="n", gamma=3), "losses focal and"),
        (lambda ws: ws.train("points", "new", name="n", classes="asprz"), "no class file 'asprz'"),
        (lambda ws: ws.train("points", "new", name="n", ignore="4,5,6"), "only the class ground"),
    ],
)
def test_mistakes_are_explained(ws, call, message):
    with pytest.raises(SwathError, match=message):
        call(ws)


def test_a_gpu_short_of_memory_trains_and_segments_a_sample_at_a_time(ws, tmp_path, monkeypatch):
    sparse = part(village(2, side=400), slice(None, None, 40))
    expected = segmented(ws, las(tmp_path / "sparse.laz", **sparse))
    encode, refused = PointTransformer.encode, []

    def cramped(net, inputs, codes):
        if codes.max() >= voxels.first_code(1):
            refused.append(net.training)
            raise torch.OutOfMemoryError
        return encode(net, inputs, codes)

    monkeypatch.setattr(PointTransformer, "encode", cramped)
    ws.predict("m", "c", to="again")
    assert (classes(ws, "again") == expected).mean() > 0.99
    ws.train("points", "train", name="m", classes=tmp_path / "classes.yaml", epochs=2)
    ws.predict("m", "new", to="out")
    assert (classes(ws, "out") == merged(village(1)["classification"])).mean() > 0.8
    assert set(refused) == {False, True}
