import json
import shutil

import numpy as np
import pystac.validation
import pytest
import rasterio
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

import swath
from swath import SwathError
from swath.stages.restore import fusing, screening
from swath.stages.restore.cover import cover
from swath.store.checkpoints import Slot
from swath_flows import pipeline
from tests import make, make_restore
from tests.catalog.test_stac import schema, validate
from tests.make_restore import BANDS, archive, day, truth

SHAPE = 64, 80
PATCH, EVERYWHERE = np.s_[20:40, 30:60], np.s_[:, :]
SPECIAL = {3: {"cloud": PATCH}, 6: {"cloud": EVERYWHERE}}
MODEL = {"sar": "s1", "name": "m", "epochs": 3, "filters": 16, "patch": 32}
QUICK = {"epochs": 1, "filters": 8, "patch": 16}


@pytest.fixture(scope="module")
def _trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("restore")
    ws = archive(swath.open(folder / "workspace"), folder, special=SPECIAL)
    ws.train("restore", "s2", **MODEL)
    ws.predict("m", "s2", sar="s1", to="restored")
    return folder


@pytest.fixture
def trained(_trained, tmp_path):
    return swath.open(shutil.copytree(_trained, tmp_path / "copy") / "workspace")


def arrays(ws, collection, step):
    (item,) = ws.search(collection, datetime=str(day(step)))
    return {name: make.pixels(layer) for name, layer in make.stored(ws, item).items()}


def error(found, step, where=EVERYWHERE):
    """In reflectance."""
    picture = np.stack([found[band] for band in BANDS])
    return np.sqrt(np.mean((picture - truth(step, picture.shape[1:]))[:, *where] ** 2)) / 1e4


def other(ws, tmp_path, steps, shape=SHAPE, special=None, **place):
    """Another archive in the same workspace, as `b2` and `b1`."""
    for step in steps:
        keywords = (special or {}).get(step, {})
        make_restore.optical(tmp_path / "b2", step, shape, **keywords, **place)
        make_restore.sar(tmp_path / "b1", step, shape, **place)
    ws.ingest(tmp_path / "b2", "b2", scale=0.0001)
    ws.ingest(tmp_path / "b1", "b1")


def restore(ws, step, to="out", **settings):
    ws.predict("m", "b2", to=to, datetime=str(day(step)), **{"sar": "b1"} | settings)
    return arrays(ws, to, step)


def test_the_model_beats_both_baselines_by_reading_the_mowing_from_sar(trained):
    query = "select model, value from metrics where metric = 'filled_rmse' and name is null"
    scores = dict(trained.sql(query).fetchall())
    assert scores["m"] < 0.6 * min(scores["linear interpolation"], scores["last clear value"])
    assert error(arrays(trained, "restored", 6), 6) < 0.6 * scores["linear interpolation"]


def test_clear_pixels_come_through_and_the_rest_is_marked(trained):
    source, found = arrays(trained, "s2", 3), arrays(trained, "restored", 3)
    filled = found["filled"] == 1
    assert (filled == ndimage.binary_dilation(source["cloud"], np.ones((7, 7)))).all()
    for band in BANDS:
        assert found[band].dtype == source[band].dtype
        assert (found[band][~filled] == source[band][~filled]).all()
    assert (found["source_cloud"] == source["cloud"]).all() and "cloud" not in found
    assert ((found["fill_error"] > 0) == filled).all()
    expected = np.sqrt(np.mean(found["fill_error"][PATCH] ** 2.0)) / 1e4
    assert expected / 2 < error(found, 3, PATCH) < 2 * expected
    assert not arrays(trained, "restored", 0)["filled"].any()


def test_the_cog_has_the_scenes_grid_and_scale(trained):
    (item,) = trained.search("restored", datetime=str(day(3)))
    with rasterio.open(trained.root / item.assets["cog"]["href"]) as file:
        assert (file.transform, file.crs, file.nodata) == (make.grid(), make.CRS, 0)
        assert (file.descriptions, file.scales) == (tuple(BANDS), (0.0001,) * 3)
        assert (file.read(3) == arrays(trained, "restored", 3)["nir"]).all()


def test_restored_scenes_have_no_gaps_and_feed_the_crop_stage(trained, tmp_path):
    assert trained.cube("s2").nir.isnull().any()
    cube = trained.cube("restored")
    assert cube.sizes["time"] == 10 and not cube.nir.isnull().any()
    trained.ingest(make.labels(tmp_path / "labels.tif", shape=SHAPE), "labels", kind="labels")
    (model,) = trained.train("crops", "restored", labels="labels", name="c", epochs=1).items
    assert sorted(model.bands) == sorted(BANDS)
    assert trained.predict("c", "restored", to="maps").written


def test_filled_pixels_are_neither_references_nor_truth(trained):
    trained.predict("m", "restored", sar="s1", to="again", datetime=f"{day(3)}/{day(6)}")
    assert (arrays(trained, "again", 6)["nir"] == arrays(trained, "restored", 6)["nir"]).all()
    with pytest.raises(SwathError, match="No filled pixel of the selection is clear"):
        trained.evaluate("again", truth="restored", datetime=str(day(6)))


def test_a_cloud_that_the_mask_missed_is_no_reference_and_is_filled(trained, tmp_path):
    special = {3: {"missed": EVERYWHERE}, 4: {"cloud": EVERYWHERE}}
    other(trained, tmp_path, range(8), special=special)
    assert restore(trained, 4)["blue"].max() < 800
    assert restore(trained, 3)["blue"].max() < 800
    (item,) = trained.search("out", datetime=str(day(3)))
    assert item.properties["swath:missed"] == item.properties["swath:filled"] == 100
    assert (restore(trained, 3, "trusting", trust_mask=True)["blue"] == 6000).all()


def test_the_gaps_in_broken_cloud_are_doubted_and_a_broad_shadow_is_found():
    blue, infrared = np.full((2, 5, 60, 60), [[[[0.04]]], [[[0.4]]]], "f4")
    blue[2, :10:2] = infrared[2, :10:2] = np.nan
    infrared[2, 40:] *= 0.7
    score = screening.Screening(blue, infrared, range(0, 50, 10))[2].score
    assert score[1].min() > 128 and not score[20:30].any() and score[50:].min() == 255


def test_ice_cloud_is_not_taken_for_snow():
    ice, sharper = np.full((64, 64), 0.62, "f4"), np.ones((64, 64), bool)
    swir, snow = ice / 6, ice.copy()
    snow[::32] = 0.3  # hedges
    assert not screening.snowy(ice, swir, sharper, lenient=True).any()
    assert screening.snowy(snow, swir, sharper, lenient=True)[snow == ice].all()


def test_the_unflagged_shadow_of_a_cloud_is_filled(trained, tmp_path):
    shadow = np.s_[36:56, 40:70]

    def darken(bands):
        bands[:, *shadow] *= 0.25

    other(trained, tmp_path, range(8), special={4: {"cloud": np.s_[4:24, 4:30], "edit": darken}})
    found = restore(trained, 4)
    assert found["filled"][shadow].mean() > 0.95 and error(found, 4, shadow) < 0.04


@pytest.mark.parametrize("steps", [[4], range(4, 8)], ids=["snow", "harvest"])
def test_ground_that_turns_bright_is_not_taken_for_cloud(trained, tmp_path, steps):
    def snow(bands):
        bands += np.random.default_rng(0).uniform(500, 5000, SHAPE)

    def harvest(bands):
        bands[:2] += 900

    edit = harvest if steps[1:] else snow
    other(trained, tmp_path, range(8), special={step: {"edit": edit} for step in steps})
    assert not restore(trained, 4)["filled"].any()


@pytest.mark.parametrize(
    ("steps", "sar", "lacking", "most"),
    [
        (range(5), "b1", ["later scene"], 0.04),
        ([4], "b1", ["earlier scene", "later scene"], 0.04),
        (range(8), None, ["SAR"], 0.07),
    ],
)
def test_it_works_with_less_and_says_so(trained, tmp_path, steps, sar, lacking, most):
    other(trained, tmp_path, steps, special={4: {"cloud": EVERYWHERE}})
    assert error(restore(trained, 4, sar=sar), 4) < most
    assert trained.search("out")[0].properties["swath:lacking"] == lacking


def test_the_scenes_own_clear_pixels_leave_no_step_at_a_clouds_edge(trained, tmp_path):
    def haze(bands):
        bands[2] += 500

    other(trained, tmp_path, range(8), special={4: {"cloud": np.s_[:, 40:], "edit": haze}})
    excess = restore(trained, 4)["nir"] - truth(4, SHAPE)[2]
    assert excess[:, 36].mean() == pytest.approx(500, abs=1)
    assert excess[:, 37].mean() == pytest.approx(500, abs=90)
    assert abs(np.diff(excess[:, 36:46].mean(axis=0))).max() < 100


def test_blocks_and_shards_leave_no_seams_and_clear_ones_are_not_computed(
    trained, tmp_path, monkeypatch
):
    shape, cloud = (72, 2400), np.s_[10:60, 1500:2300]
    special = {4: {"cloud": cloud}, 3: {"cloud": np.s_[:30, 1900:2100]}}
    other(trained, tmp_path, range(2, 7), shape, special)
    windows, inputs = [], fusing.Fusing.inputs
    monkeypatch.setattr(
        fusing.Fusing,
        "inputs",
        lambda self, case: windows.append(case.window) or inputs(self, case),
    )
    whole = restore(trained, 4)
    assert len(windows) == 2 and min(window.col for window in windows) > 1300
    box = (make.LEFT + 17_770, make.TOP - 500, make.LEFT + 22_010, make.TOP - 130)
    part = restore(trained, 4, "part", bbox=box, bbox_crs=make.CRS)
    assert len(windows) == 3 and part["nir"].shape == (37, 424)
    for band in (*BANDS, "filled"):
        np.testing.assert_allclose(part[band], whole[band][13:50, 1777:2201], atol=1)


def test_a_large_scene_and_training_resume_to_the_same_result(trained, tmp_path, monkeypatch):
    other(trained, tmp_path, range(3), (16, 2100), {1: {"cloud": np.s_[4:12, 2000:2080]}})
    monkeypatch.setattr("swath.stages.restore.credit._PLENTY", 0)

    def run(name):
        return [
            lambda: trained.predict("m", "b2", sar="b1", to=name, datetime=str(day(1))),
            lambda: trained.train("restore", "s2", **MODEL | QUICK | {"name": name, "epochs": 2}),
        ]

    for whole, cut in zip(run("whole"), run("cut"), strict=True):
        (expected,) = whole().items
        make.interrupt(monkeypatch, Slot, "write", after=1)
        with pytest.raises(KeyboardInterrupt):
            cut()
        assert len(list(trained.root.glob("checkpoints/*/*/*"))) == 1
        (found,) = cut().items
        assert make.stored_files(trained, found) == make.stored_files(trained, expected)
        assert found.properties.get("swath:filled") == expected.properties.get("swath:filled")


def test_what_lies_outside_the_picture_stays_empty(trained, tmp_path):
    def edge(bands):
        bands[:, :, :10] = 0
        bands[:, 30:40, 20:30] = 0  # a cloud that its provider has blanked

    other(trained, tmp_path, range(8), special={4: {"cloud": np.s_[20:50, 10:40], "edit": edge}})
    found = restore(trained, 4)
    assert not found["nir"][:, :10].any() and not found["filled"][:, :10].any()
    assert found["nir"][:, 10:].all()


def test_coarser_bands_are_restored_on_their_own_grid(ws, tmp_path):
    archive(ws, tmp_path, range(6), special={3: {"cloud": np.s_[21:40, 31:60]}}, swir=True)
    ws.train("restore", "s2", name="m", **QUICK)
    (item,) = ws.predict("m", "s2", to="out", datetime=str(day(3))).items
    source, found = arrays(ws, "s2", 3), arrays(ws, "out", 3)
    changed = source["swir16"] != found["swir16"]
    assert found["swir16"].shape == (32, 40) and found["swir16"].max() < 2500
    assert found["filled"][np.kron(changed, np.ones((2, 2))) == 1].all()
    assert {"cog", "cog_2"} <= set(item.assets)


def test_only_the_scenes_that_a_new_one_bears_on_are_redone(trained, tmp_path):
    assert not trained.predict("m", "s2", sar="s1", to="restored").written
    assert not trained.train(
        "restore", "s2", sar="s1", name="m", epochs=3, filters=16, patch=32
    ).written
    assert not any(item.stale for item in trained.search("restored"))
    trained.ingest(make_restore.optical(tmp_path / "late", 16), "s2", scale=0.0001)
    assert [item.stale for item in trained.search("restored")] == [False] * 8 + [True] * 2
    assert len(trained.predict("m", "s2", sar="s1", to="restored").written) == 3 + 1
    wide = {"shape": (90, 200), "transform": make.grid(make.LEFT - 700, make.TOP + 100)}
    trained.ingest(make_restore.sar(tmp_path / "pass", 22, **wide), "s1")
    assert [item.stale for item in trained.search("restored")] == [False] * 10 + [True]
    assert len(trained.predict("m", "s2", sar="s1", to="restored").written) == 1


def test_evaluation_scores_the_filled_pixels_and_draws_them(trained, tmp_path, command):
    for step in (3, 6):
        make_restore.optical(tmp_path / "truth", step)
    trained.ingest(tmp_path / "truth", "truth", scale=0.0001)
    done = command(
        "-w", trained.root, *["evaluate", "restored", "--truth", "truth", "--format", "json"]
    )
    scores = json.loads(done.stdout)
    found = np.stack([[arrays(trained, "restored", s)[b] for b in BANDS] for s in (3, 6)])
    filled = np.stack([arrays(trained, "restored", step)["filled"] for step in (3, 6)]) == 1
    squares = ((found - np.stack([truth(s, SHAPE).astype(int) for s in (3, 6)])) / 1e4) ** 2
    assert (scores["split"], scores["filled_samples"]) == ("test", filled.sum())
    assert scores["rmse"] == pytest.approx(squares.mean() ** 0.5, 1e-4)
    nir = scores["bands"]["nir"]["filled_rmse"]
    assert nir == pytest.approx(squares[:, 2][filled].mean() ** 0.5, 1e-4)
    (item,) = trained.search("evaluations")
    assert all((trained.root / item.assets[n]["href"]).is_file() for n in ("examples", "scatter"))
    trained.ingest(tmp_path / "truth", "counts")
    with pytest.raises(SwathError, match="Ingest both with --scale"):
        trained.evaluate("restored", truth="counts")


def test_the_model_and_the_scenes_are_valid_stac(trained):
    model, scene = (trained.show(str(trained.search(c)[0].key)) for c in ("models", "restored"))
    for document in (model, scene):
        json.dumps(document, allow_nan=False)
        assert pystac.validation.validate_dict(document, extensions=[])
    validate(model, schema("mlm/v1.4.0"))


def test_a_pipeline_does_what_the_methods_do(trained, tmp_path):
    steps = [
        {"train": {"stage": "restore", "collection": "s2", **MODEL}},
        {"predict": {"model": "m", "collection": "s2", "sar": "s1", "to": "restored"}},
    ]
    (path := tmp_path / "p.yaml").write_text(json.dumps({"steps": steps}))
    (loaded := pipeline.load(path)).check_against(trained)
    assert [len(step.run(trained).unchanged) for step in loaded.steps] == [1, 10]
    path.write_text(json.dumps({"steps": steps}).replace('"s1"', '"radar"'))
    with pytest.raises(SwathError, match=r"train.sar: No earlier step writes 'radar'"):
        pipeline.load(path).check_against(trained)


@pytest.mark.parametrize("arch", ["pix2pix", "cyclegan", "mtcgan"])
def test_the_gans_train_and_leave_masked_what_they_have_no_sar_for(trained, tmp_path, arch):
    (model,) = trained.train(
        "restore", "s2", sar="s1", sar_bands="VH", name="m", arch=arch, **QUICK
    ).items
    assert model.bands == [*BANDS, "vh"]
    make_restore.optical(tmp_path / "late", 10, cloud=PATCH)
    trained.ingest(tmp_path / "late", "s2", scale=0.0001)
    report = trained.predict("m", "s2", sar="s1", to="out", datetime=f"{day(6)}/..")
    found, late = arrays(trained, "out", 6), arrays(trained, "out", 10)
    assert found["filled"].all() and not found["cloud"].any()
    assert error(found, 6) < (0.1 if arch == "cyclegan" else 0.05)
    assert late["cloud"][PATCH].all() and not late["filled"].any()
    assert "still have cloud" in report.notes[-1]
    with pytest.raises(SwathError, match="cannot work without SAR"):
        trained.predict("m", "s2", to="out")


def test_mtcgan_takes_the_nearest_earlier_pair_or_else_a_later_one(trained, tmp_path):
    trained.train("restore", "s2", sar="s1", name="m", arch="mtcgan", **QUICK | {"filters": 2})
    special = {0: {"cloud": EVERYWHERE}, 2: {"cloud": EVERYWHERE}}
    other(trained, tmp_path, range(4), special=special)
    items = trained.predict("m", "b2", sar="b1", to="out").items
    assert [items[n].properties["swath:with_earlier"] for n in (0, 2)] == [0, 100]
    assert [items[n].properties["swath:with_later"] for n in (0, 2)] == [100, 0]


def test_what_cannot_be_learnt_from_is_refused_before_training(ws, tmp_path, monkeypatch):
    monkeypatch.setattr("swath.nets.training.fit", None)
    archive(ws, tmp_path, range(3))
    ws.ingest(list(tmp_path.glob("s2/S2_*")), "bare")
    ws.ingest(make_restore.sar(tmp_path / "far", 0, transform=make.grid(600_000)), "far")
    ws.ingest(make_restore.sar(tmp_path / "late", 9), "late")
    ws.ingest(make_restore.optical(tmp_path / "grey", 0, cloud=EVERYWHERE), "grey")
    ws.ingest(make_restore.optical(tmp_path / "once", 0), "once")
    for collection, settings, message in [
        ("s2", {"sar": "s1", "bands": "red,swir16"}, "no band 'swir16'. It has blue, red, nir"),
        ("s2", {"sar": "s1", "sar_bands": "hh"}, "no band 'hh'. It has vv, vh"),
        ("s1", {"sar": "s2"}, "are SAR, and this needs optical"),
        ("s2", {"sar": "s2"}, "'s2' holds no SAR"),
        ("s2", {"sar": "far"}, "does not overlap .* on the ground"),
        ("s2", {"sar": "late"}, "does not overlap .* in time"),
        ("bare", {"sar": "s1"}, "no cloud mask.*--assume-clear"),
        ("grey", {"sar": "s1"}, "nothing clear to learn from"),
        ("once", {}, "No place is clear on two dates"),
        ("once", {"sar": "s1", "arch": "mtcgan"}, "another such date"),
        ("s2", {"arch": "pix2pix"}, "pix2pix needs SAR"),
    ]:
        with pytest.raises(SwathError, match=message):
            ws.train("restore", collection, name="m", **settings)


def test_what_cannot_be_restored_is_refused(trained):
    source = trained.root.parent / "s2"
    trained.ingest(source, "counts")
    trained.ingest(list(source.glob("S2_*")), "bare", scale=0.0001)
    trained.ingest(source, "few", scale=0.0001, bands="red,nir")
    for collection, to, message in [
        ("counts", "out", "in the model's units"),
        ("bare", "out", "no cloud mask"),
        ("few", "out", "needs the band 'blue'"),
        ("s2", "s2", "not for restored scenes"),
        ("counts", "restored", "not for restored scenes of 'counts'"),
    ]:
        with pytest.raises(SwathError, match=message):
            trained.predict("m", collection, sar="s1", to=to)
    with pytest.raises(SwathError, match="is for outputs"):
        trained.ingest(source, "restored")


@given(st.integers(1, 90), st.integers(1, 90), st.integers(0, 20), st.integers(0, 99))
def test_a_cover_holds_each_set_pixel_once(height, width, points, seed):
    rng, mask = np.random.default_rng(seed), np.zeros((height, width), bool)
    mask[rng.integers(height, size=points), rng.integers(width, size=points)] = True
    counts = np.zeros(mask.shape, int)
    for window in cover(mask, step=8, overhead=6, largest=32):
        counts[window.slices] += 1
        assert mask[window.slices].any() and max(window.shape) <= 32
        assert window.row % 8 == window.col % 8 == 0
    assert counts.max() <= 1 and counts[mask].all()
