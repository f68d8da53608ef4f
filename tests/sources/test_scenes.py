import os
import shutil
from itertools import permutations

import numpy as np
import pytest

import swath
from swath.jobs import BatchError
from swath_catalog.errors import SwathError
from tests import make

TIMED = {"tags": {"ACQUIRED": "2020-01-01T10:00:08Z"}}


def bands(item):
    return sorted(b["name"] for asset in item.assets.values() for b in asset.get("bands", ()))


def test_files_of_a_scene_give_one_item_in_whatever_order_they_arrive(tmp_path):
    files = [
        make.band(tmp_path / "S2_2020-01-01.tif", "red,nir", **TIMED),
        make.band(
            tmp_path / "S2-20m_2020-01-01.tif", "B8A", 2, (4, 4), transform=make.grid(size=20)
        ),
        make.band(tmp_path / "SCL_20200101.TIF", None, 4, (4, 4), transform=make.grid(size=20)),
    ]
    results = set()
    for number, batches in enumerate([[files], *permutations(files)]):
        ws = swath.open(tmp_path / str(number))
        for batch in batches:
            ws.ingest(batch, "c")
        (item,) = ws.search()
        assert (bands(item), item.version) == (["nir", "nir08", "red", "scl"], len(batches))
        assert ws.cube("c").nir08.mean() == 2
        results.add((item.id, item.fingerprint, item.datetime.hour))
    assert len(results) == 1


def test_a_rerun_writes_nothing_even_from_moved_or_touched_files(ws, tmp_path):
    make.cloud(make.season(tmp_path / "in") / "cloud.laz")
    make.labels(tmp_path / "labels.tif")
    ws.ingest(tmp_path / "in", "c")
    ws.ingest(tmp_path / "labels.tif", "labels", kind="labels")
    before = make.contents(ws.root)
    shutil.copytree(tmp_path / "in", tmp_path / "copy", copy_function=shutil.copy)
    os.utime(tmp_path / "labels.tif", (1e9, 1e9))
    assert len(ws.ingest([tmp_path / "in", tmp_path / "copy"], "c").unchanged) == 7
    assert len(ws.ingest(tmp_path / "in/CLM*", "c").unchanged) == 6
    assert len(ws.ingest(tmp_path / "labels.tif", "labels", kind="labels").unchanged) == 1
    after = make.contents(ws.root)  # only the ledger has learnt where the files are now
    assert {path: it for path, it in after.items() if "ledgers" not in path.parts} == before


def test_a_replacement_is_seen_though_size_and_time_are_the_same(ws, tmp_path):
    path = make.band(tmp_path / "2020-01-01.tif", value=1)
    marks = []
    for value in (1, 2, 1):
        os.utime(make.band(path, value=value), (1e9, 1e9))
        marks += [item.fingerprint for item in ws.ingest(path, "c").written]
        assert ws.cube("c").red.mean() == value
    assert marks[0] == marks[2] != marks[1]
    assert [item.version for item in ws.search()] == [3]


def test_a_correction_with_another_extent_supersedes_too(ws, tmp_path):
    for rows in (20, 19):
        ws.ingest(make.band(tmp_path / "2020-01-01.tif", shape=(rows, 20)), "c")
        ws.ingest(make.cloud(tmp_path / "a.laz", rows), "lidar")
    assert [item.version for item in ws.search()] == [2, 2]
    assert ws.cube("c").red.shape == (1, 19, 20)


def test_same_named_files_of_different_places_do_not_collide(ws, tmp_path):
    for n in range(3):
        ws.ingest(
            make.band(tmp_path / f"{n}/2020-01-01.tif", transform=make.grid(5e5 + 10 * n)), "c"
        )
    assert [item.version for item in ws.search()] == [1, 1, 1]


def test_sar_and_optical_never_merge(ws, tmp_path):
    make.band(tmp_path / "in/a_2020-01-01.tif", "VV,VH")
    make.band(tmp_path / "in/b_2020-01-01.tif", "red")
    make.band(tmp_path / "in/c_2020-01-01.tif", "cloud")
    assert [bands(item) for item in ws.ingest(tmp_path / "in", "c").items] == [
        ["cloud", "red"],
        ["vh", "vv"],
    ]


@pytest.mark.parametrize("late", ["cloud_20200101T100900", "blue_20200101T101000"])
def test_two_passes_are_two_items_and_a_date_alone_is_then_ambiguous(ws, tmp_path, late):
    for name in (
        "red_20200101T100000",
        "red_20200101T101000",
        late,
        "nir_20200101",
    ):
        make.band(tmp_path / f"in/{name}.tif", None)
    with pytest.raises(BatchError, match="nir_20200101.tif: It has only a date.*10:00:00 and 10:"):
        ws.ingest(tmp_path / "in", "c")
    assert [bands(item) for item in ws.search()] == [["red"], [late.split("_")[0], "red"]]
    assert len(ws.ingest(tmp_path / "in/*T1*", "c").unchanged) == 2


def test_two_files_that_claim_one_band_are_both_refused(ws, tmp_path):
    files = [make.band(tmp_path / f"{n}_2020-01-01.tif", value=n) for n in (1, 2)]
    with pytest.raises(BatchError, match="both hold the band 'red'") as caught:
        ws.ingest(files, "c")
    assert len(caught.value.report.failed) == 2
    assert not ws.root.exists()


@pytest.mark.parametrize(
    ("file", "names", "option", "stored"),
    [
        ("S2_", "B02,B4,B8", None, "blue nir red"),
        ("LC08_", "B2,B4", None, "b2 b4"),
        ("x_", "Near Infrared,Red Edge,x,../up", None, "band_x nir rededge up"),
        ("NDVI_cloud_free_", None, None, "ndvi"),
        ("cloud_tests_NDVI_", None, None, "ndvi"),
        ("ndvi_cloud_10_", None, None, "ndvi"),
        ("T31UES_20200101T105031_B02_", None, None, "blue"),
        ("x_", None, None, "band1"),
        ("x_", None, "NDVI", "ndvi"),
        ("x_", "red,green,nir,SCL", "nir,red", "nir red scl"),
        ("x_", "first,second", "red,nir", "nir red"),
    ],
)
def test_bands_get_common_names(ws, tmp_path, file, names, option, stored):
    (item,) = ws.ingest(
        make.band(tmp_path / f"{file}2020-01-01.tif", names), "c", bands=option
    ).written
    assert bands(item) == stored.split()


def test_bands_never_renames_a_band_to_another_of_its_file(ws, tmp_path):
    with pytest.raises(SwathError, match="has the bands blue, red"):
        ws.ingest(make.band(tmp_path / "2020-01-01.tif", "blue,red"), "c", bands="red,nir")


def test_a_typo_in_bands_renames_no_sar_and_stores_no_lone_mask(ws, tmp_path):
    for number, names in enumerate(("VV,VH", "red,green,nir", "SCL")):
        make.band(tmp_path / f"in/{number}_2020-01-01.tif", names)
    with pytest.raises(BatchError, match="has the bands vv, vh"):
        ws.ingest(tmp_path / "in", "c", bands="red,nri")
    assert not ws.root.exists()


def test_a_scale_for_optical_scenes_spares_the_sar_beside_them(ws, tmp_path):
    make.band(tmp_path / "in/a_2020-01-01.tif", "VV", -12, dtype="float32")
    make.band(tmp_path / "in/b_2020-01-01.tif", "red", 4)
    ws.ingest(tmp_path / "in", "c", scale=0.5)
    assert (ws.cube("c").vv.mean(), ws.cube("c").red.mean()) == (-12, 2)


def test_putting_a_file_back_takes_away_the_bands_of_its_replacement(ws, tmp_path):
    marks = [
        ws.ingest(make.band(tmp_path / "2020-01-01.tif", names), "c").written[0].fingerprint
        for names in ("red", "red,cloud", "red")
    ]
    assert (marks[0], bands(ws.search()[0])) == (marks[2], ["red"])


@pytest.mark.parametrize("corrected", ["2020-01-01T13:00:00Z", "2020-01-02T10:00:00Z"])
@pytest.mark.parametrize(("name", "left"), [("2020-01-01", 1), ("latest", 2)])
def test_a_new_time_is_a_correction_only_in_a_file_named_for_its_date(
    ws, tmp_path, name, left, corrected
):
    ws.ingest(make.band(tmp_path / f"{name}.tif", **TIMED), "c")
    ws.ingest(make.band(tmp_path / f"{name}.tif", value=2, tags={"ACQUIRED": corrected}), "c")
    assert (len(ws.search()), f"{ws.search()[-1].datetime:%FT%TZ}") == (left, corrected)


def test_a_corrected_option_leaves_no_wrong_item(ws, tmp_path):
    files = (
        make.band(tmp_path / "2020-01-01.tif", crs=None),
        make.cloud(tmp_path / "a.las", crs=None),
    )
    for crs, year in (("EPSG:32632", None), (make.CRS, "2019")):
        ws.ingest(files, "c", assume_crs=crs)
        ws.ingest(make.labels(tmp_path / "labels.tif"), "labels", kind="labels", datetime=year)
    assert [item.properties["proj:code"] for item in ws.search()] == [make.CRS] * 3


def test_the_first_extent_of_an_item_that_was_cut_anew_can_be_used_again(ws, tmp_path):
    for folder, left in (("a", 0), ("a", 10), ("b", 0)):
        ws.ingest(
            make.band(tmp_path / folder / "2020-01-01.tif", transform=make.grid(5e5 + left)), "c"
        )
    assert sorted(item.version for item in ws.search()) == [1, 2]


def test_renaming_a_band_replaces_it(ws, tmp_path):
    path = make.band(tmp_path / "2020-01-01.tif", None)
    ws.ingest(path, "c")
    assert bands(ws.ingest(path, "c", bands="ndvi").written[0]) == ["ndvi"]


def test_units_are_unknown_until_given(ws, tmp_path):
    path = make.band(tmp_path / "2020-01-01.tif", value=3000)
    (band,) = ws.ingest(path, "c").written[0].assets["data"]["bands"]
    assert (band["swath:units"], ws.cube("c").red.max()) == ("unknown", 3000)
    ws.ingest(path, "c", scale=0.0001)
    assert ws.cube("c").red.max().values == pytest.approx(0.3)


def test_assume_crs_applies_only_where_none_is_declared(ws, tmp_path):
    make.band(tmp_path / "in/2020-01-01.tif", crs=None)
    make.band(tmp_path / "in/2020-01-02.tif")
    items = ws.ingest(tmp_path / "in", "c", assume_crs=32610).items
    assert [item.properties["proj:code"] for item in items] == ["EPSG:32610", make.CRS]


def test_zero_and_nodata_are_unlabelled(ws, tmp_path):
    path = make.raster(tmp_path / "a.tif", np.array([[0, -1, 300, 300, 7]], "int16"), nodata=-1)
    (item,) = ws.ingest(path, "c", kind="labels", class_names="7=rye").written
    assert item.properties["swath:dated_by"] == "file"
    np.testing.assert_array_equal(ws.cube("c").label[0, 0], [np.nan, np.nan, 300, 300, 7])
    rows = [tuple(row.values()) for row in item.properties["swath:class_stats"]]
    assert rows == [(7, "rye", 1, 0.01), (300, "300", 2, 0.02)]


def test_labels_of_two_years_are_two_items(ws, tmp_path):
    files = [make.labels(tmp_path / f"crops_{year}.tif") for year in (2019, 2020)]
    assert [item.datetime.year for item in ws.ingest(files, "c", kind="labels").items] == [
        2019,
        2020,
    ]
