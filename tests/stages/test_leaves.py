"""Diagnosing synthetic leaves, from folders to tables. No test here downloads weights."""

import csv
import json
import shutil

import cv2
import numpy as np
import pyarrow.parquet as pq
import pyogrio
import pytest
import torch
from PIL import Image
from safetensors.torch import save_file
from sklearn import metrics
from typer.testing import CliRunner

import swath
from swath import SwathError, scores
from swath.cli import app
from swath.jobs import BatchError
from swath.nets import training
from swath.stages import models
from swath_flows import pipeline
from tests.sources.test_photos import FIELD, NOON, photo

timm = pytest.importorskip("timm")
pytestmark = pytest.mark.xdist_group("leaves")

SPOTS = {"healthy": None, "=rust": (150, 60, 20), "잎 곰팡이": (230, 220, 90)}
SMALL = {"arch": "test_resnet", "weights": "random", "size": 48}


def leaf(name, seed):
    rng = np.random.default_rng(seed)
    pixels = np.full((64, 64, 3), rng.integers(130, 170), np.uint8)
    cv2.circle(
        pixels, rng.integers(29, 35, 2).tolist(), 26, (50, int(rng.integers(120, 150)), 40), -1
    )
    for centre in rng.integers(16, 48, (9, 2)).tolist() if SPOTS[name] else ():
        cv2.circle(pixels, centre, 4, SPOTS[name], -1)
    return Image.fromarray((pixels + rng.normal(0, 4, pixels.shape)).clip(0, 255).astype(np.uint8))


def folders(root, count, first=0):
    for number, name in enumerate(SPOTS):
        for seed in range(first + 1000 * number, first + 1000 * number + count):
            photo(root / name / f"{seed}.jpg", leaf(name, seed))
    return root


@pytest.fixture(scope="module")
def _taught(tmp_path_factory):
    folder = tmp_path_factory.mktemp("leaves")
    for subset, count, first in (("Train", 24, 0), ("valid", 6, 100), ("test", 8, 200)):
        folders(folder / "photos" / subset, count, first)
    photo(folder / "photos/test/healthy/mislabelled.jpg", leaf("=rust", 999))
    ws = swath.open(folder / "workspace")
    ws.ingest(folder / "photos", "leaves", kind="labels")
    ws.train("leaves", "leaves", name="m", epochs=40, **SMALL)
    return folder


@pytest.fixture
def ws(_taught, tmp_path):
    return swath.open(shutil.copytree(_taught, tmp_path, dirs_exist_ok=True) / "workspace")


def labels(items):
    fields = (item.properties for item in items)
    return {it["title"]: (it["swath:label"], it.get("swath:subset")) for it in fields}


@pytest.mark.parametrize(
    ("paths", "source", "expected"),
    [
        (["a/1", "b/2024/2"], ".", [("a", None), ("b", None)]),
        (["set/TRAIN/a/1", "set/Testing/b/2"], ".", [("a", "train"), ("b", "test")]),
        (["a/val/1", "b/test/2"], ".", [("a", "val"), ("b", "test")]),
        (["test/a/1", "test/b/2"], "test", [("a", "test"), ("b", "test")]),
        (["test/set/a/1", "test/set/b/2"], "test/set/*", [("a", None), ("b", None)]),
    ],
)
def test_folders_give_classes_and_subsets(tmp_path, paths, source, expected):
    for seed, path in enumerate(paths):
        photo(tmp_path / "in" / f"{path}.png", seed=seed)
    report = swath.open(tmp_path / "ws").ingest(tmp_path / "in" / source, "c", kind="labels")
    assert labels(report.items) == dict(zip(["1.png", "2.png"], expected, strict=True))


def test_doubtful_photos_are_listed_and_a_test_photos_copy_is_never_trained_on(tmp_path):
    paths = {"train/a/ok": 0, "train/a/copy": 1, "test/a/copy": 1, "train/a/x": 2, "train/b/x": 2}
    for path, seed in (paths | {"train/loose": 3}).items():
        photo(tmp_path / "in" / f"{path}.jpg", seed=seed)
    (tmp_path / "in/train/b/cut.jpg").write_bytes(b"\xff\xd8\xff")
    ws = swath.open(tmp_path / "ws")
    with pytest.raises(BatchError) as caught:
        ws.ingest(tmp_path / "in", "c", kind="labels")
    assert labels(ws.search("c")) == {"ok.jpg": ("a", "train"), "copy.jpg": ("a", "test")}
    causes = ("classes a and b", "loose.jpg: It lies in no class", "cut.jpg: It is truncated")
    assert all(cause in str(caught.value) for cause in causes)
    with pytest.raises(BatchError, match="need a subfolder for each class"):
        ws.ingest(photo(tmp_path / "flat/1.jpg").parent, "d", kind="labels")


@pytest.mark.parametrize(
    ("paths", "expected"),
    [
        (["june/1", "july/2"], [("Rust", None)] * 2),
        (["1", "more/2"], [("Rust", None)] * 2),
        (["train/1", "test/june/2"], [("Rust", "train"), ("Rust", "test")]),
    ],
)
def test_a_lone_folder_of_a_known_class_is_that_class_whatever_its_subfolders(
    tmp_path, paths, expected
):
    ws = swath.open(tmp_path / "ws")
    for seed, name in enumerate(("rust", "healthy"), 10):
        photo(tmp_path / "first" / name / "0.png", seed=seed)
    ws.ingest(tmp_path / "first", "c", kind="labels")
    for seed, path in enumerate(paths):
        photo(tmp_path / "Rust" / f"{path}.png", seed=seed)
    report = ws.ingest(tmp_path / "Rust", "c", kind="labels")
    assert labels(report.items) == dict(zip(["1.png", "2.png"], expected, strict=True))


def test_a_lone_folder_of_a_new_class_is_refused_or_named_in_the_note(tmp_path):
    ws = swath.open(tmp_path / "ws")
    loose = photo(tmp_path / "rust/1.png", seed=1)
    photo(tmp_path / "rust/june/2.png", seed=2)
    with pytest.raises(BatchError, match="need a subfolder for each class") as caught:
        ws.ingest(tmp_path / "rust", "c", kind="labels")
    assert not caught.value.report.items
    loose.unlink(), photo(tmp_path / "rust/july/3.png", seed=3)
    report = ws.ingest(tmp_path / "rust", "c", kind="labels")
    assert report.notes == ["Classes, by the folders in 'rust': july (1), june (1)."]


def test_a_moved_photo_changes_class_and_a_plain_copy_does_not(ws, tmp_path):
    moved = tmp_path / "photos/test/=rust/mislabelled.jpg"
    (tmp_path / "photos/test/healthy/mislabelled.jpg").rename(moved)
    assert (
        str(ws.ingest(tmp_path / "photos", "leaves", kind="labels")) == "1 replaced, 114 unchanged"
    )
    assert str(ws.ingest(moved, "leaves")) == "1 unchanged"
    assert labels(ws.search("leaves"))["mislabelled.jpg"] == ("=rust", "test")
    assert ws.search("models")[0].stale


def test_only_the_test_is_scored_as_scikit_learn_does(ws):
    found = labels(ws.predict("m", "leaves", to="out").items)
    truth = {name: it[0] for name, it in labels(ws.search("leaves")).items() if it[1] == "test"}
    (item,) = (report := ws.evaluate("out", truth="leaves")).items
    summary, said = scores.summary(item.properties), [found[name][0] for name in truth]
    expected = metrics.precision_recall_fscore_support(
        list(truth.values()), said, labels=list(SPOTS), average="macro"
    )
    assert [summary[f"macro_{it}"] for it in ("precision", "recall", "f1")] == pytest.approx(
        expected[:3]
    )
    assert (summary["split"], summary["samples"]) == ("test", 25)
    assert summary["macro_f1"] > 0.85
    assert report.notes == ["Not scored: 90 photos for training or validation."]
    page = (ws.root / item.assets["report"]["href"]).read_text("utf-8")
    assert all(
        it in page for it in ("most confident mistakes", "healthy, taken for =rust", "/jpeg")
    )
    assert str(ws.predict("m", "leaves", to="out")) == "115 unchanged"


def test_with_no_split_a_fifth_of_each_class_is_kept_for_the_test(ws, tmp_path):
    ws.ingest(folders(tmp_path / "plain", 10), "c", kind="labels")
    trained = (ws.train("leaves", "c", name=f"n{it}", seed=it, epochs=1, **SMALL) for it in (0, 1))
    kept = [{it.id for it in report.items[0].inputs if it.role == "test"} for report in trained]
    assert kept[0] == kept[1]
    ws.predict("n0", "c", to="out")
    (item,) = ws.evaluate("out", truth="c").items
    assert {it.id for it in item.inputs} == kept[0]
    assert [it["support"] for it in scores.summary(item.properties)["classes"]][:3] == [2, 2, 2]


@pytest.fixture
def scouted(ws, tmp_path):
    sick, folder = leaf("=rust", 500), tmp_path / "scout"
    photo(folder / "=field.jpg", sick, DateTimeOriginal=NOON, **FIELD)
    photo(folder / "turned.jpg", sick.rotate(90), Orientation=6)
    photo(folder / "rgba.png", sick.convert("RGBA"))
    photo(folder / "large.jpg", sick.resize((2048, 1536), Image.Resampling.NEAREST))
    photo(folder / "grey.jpg", sick.convert("L"))
    photo(folder / "aerial.png", seed=1)
    ws.ingest(folder, "photos")
    return ws


def test_odd_photos_get_their_class_and_strange_ones_none(scouted):
    run = CliRunner().invoke(
        app, ["-w", str(scouted.root), "predict", "m", "-c", "photos", "--to", "d"]
    )
    assert "as it has no colour: grey.jpg" in run.stderr
    assert "as it is unlike the training photos: aerial.png" in run.stderr
    assert run.stdout.split()[-4:] == ["=rust", "4", "uncertain", "2"]
    query = (
        "select title, longitude, latitude, datetime::varchar, confidence = probabilities[label]"
    )
    found = scouted.sql(f"{query} from diagnoses where geometry is not null").fetchall()
    assert found == [("=field.jpg", 127.26, 35.5, "2024-06-01 12:00:00+00", True)]
    assert scouted.sql("select max(confidence) from diagnoses where uncertain").fetchall() == [(0,)]


def test_damaged_stored_photos_do_not_stop_the_others(scouted):
    for item in scouted.search("photos", filter="title in ('rgba.png', 'turned.jpg')"):
        (scouted.root / item.assets["data"]["href"] / "pixels/c.0.0.0").write_bytes(b"cut short")
    with pytest.raises(BatchError, match="missing or damaged") as caught:
        scouted.predict("m", "photos", to="d")
    assert str(caught.value.report) == "4 new, 2 failed"


def test_diagnoses_export_as_one_table_whose_cells_stay_text(scouted, tmp_path):
    scouted.predict("m", "photos", to="d")
    for name in ("d.gpkg", "d.csv", "d.parquet"):
        assert scouted.export("d", tmp_path / name).written == [tmp_path / name]
        assert scouted.export("d", tmp_path / name).unchanged == [tmp_path / name]
    meta, table = pyogrio.read_arrow(tmp_path / "d.gpkg")
    first = table.to_pylist()[0]
    assert (meta["crs"], len(table), table["geometry"].null_count) == ("EPSG:4326", 6, 5)
    assert (first["title"], first["label"], first["p_=rust"]) == (
        "=field.jpg",
        "=rust",
        first["confidence"],
    )
    assert pq.read_table(tmp_path / "d.parquet").to_pylist() == table.to_pylist()
    text = (tmp_path / "d.csv").read_text("utf-8-sig")
    row = next(csv.DictReader(text.splitlines()))
    assert (row["title"], row["label"], row["latitude"]) == ("'=field.jpg", "'=rust", "35.5")
    assert "p_잎 곰팡이" in row


def test_variants_are_torchvisions_sub_policies_and_come_back_from_their_seeds(ws):
    from torchvision import transforms

    from swath.stages.leaves.views import POLICIES, Variant, Viewer

    item, viewer = ws.search("leaves")[0], Viewer(ws.root, 64)
    peer, plain = (
        transforms.AutoAugment(transforms.AutoAugmentPolicy.CIFAR10),
        viewer.whole(Variant(item)),
    )
    policies = list(peer.policies)
    assert len(policies) == POLICIES
    for number, policy in enumerate(policies):
        peer.policies = [policy]
        with training.seeded(0):
            possible = {peer(Image.fromarray(plain)).tobytes() for _ in range(200)}
        made = [viewer.whole(Variant(item, number, seed=number)).tobytes() for _ in range(2)]
        assert made[0] == made[1] and made[0] in possible


def test_filtering_keeps_the_variants_that_still_look_like_their_class(ws):
    settings = {"from_model": "m", "fraction": 0.2, "epochs": 3}
    found = [
        ws.train("leaves", "leaves", name=it, augmentation=it, **settings).items[0].properties
        for it in ("basic", "filtered", "autoaugment")
    ]
    assert 0 == found[0]["swath:variants"] < found[1]["swath:variants"] < found[2]["swath:variants"]
    assert found[2]["swath:variants"] == 25 * found[2]["swath:samples"]
    assert not (ws.root / "checkpoints").exists()


@pytest.mark.parametrize("arch", ["test_efficientnet", "test_vit"])
def test_a_pipeline_takes_weights_from_a_folder(ws, tmp_path, arch):
    (folder := tmp_path / "weights").mkdir()
    save_file(start := timm.create_model(arch).state_dict(), folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps({"architecture": arch}))
    step = "{stage: leaves, collection: leaves, name: n, weights: weights, size: 64, epochs: 1}"
    (tmp_path / "p.yaml").write_text(f"steps:\n  - train: {step}")
    (item,) = pipeline.load(tmp_path / "p.yaml").steps[0].run(ws).items
    first = next(iter(start))  # which is frozen
    assert torch.equal(models.weights(ws.root, item)[f"body.{first}"], start[first])
    assert item.properties["mlm:architecture"] == arch
    assert str(tmp_path) not in json.dumps(item.properties)
    with pytest.raises(SwathError, match="do not fit test_resnet"):
        ws.train("leaves", "leaves", name="o", weights=folder, arch="test_resnet")


def test_inception_v3_trains_from_random_weights(ws):
    settings = SMALL | {"arch": "inception_v3", "size": 75, "augmentation": "basic"}
    (item,) = ws.train("leaves", "leaves", name="n", fraction=0.05, epochs=1, **settings).items
    assert item.properties["mlm:total_parameters"] // 10**6 == 21


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"arch": "resnet19"}, "timm has no network 'resnet19'"),
        ({"arch": "resnet18.nope"}, "no weights called"),
        ({"arch": "hf-hub:someone/model"}, "arch: "),
        ({"weights": "model.pth"}, "neither a .safetensors file"),
        ({"arch": "inception_v3", "weights": "random", "size": 32}, "cannot take photos of 32"),
        ({"from_model": "m", "size": 99}, "--size comes from the model 'm'"),
    ],
)
def test_mistakes_are_explained(ws, settings, message):
    with pytest.raises(SwathError, match=message):
        ws.train("leaves", "leaves", name="n", **settings)
