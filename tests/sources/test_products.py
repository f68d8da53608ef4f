import shutil

import numpy as np
import pytest

import swath
from swath.jobs import BatchError
from tests import make, products

LANDSAT = "L{}_{}_190028_20200601_20200610_02_T1"
PLANET = "20230601_093012_55_2475"


def clear(cube, band):
    """The one value of a band's clear pixels."""
    (value,) = np.unique(cube[band].values[np.isfinite(cube[band].values)])
    return pytest.approx(float(value), abs=1e-6)


@pytest.mark.parametrize(
    ("name", "offset", "expected"),
    [
        (products.SAFE, -1000, 0.2),
        (products.SAFE, -500, 0.25),
        (products.SAFE.replace("N0509", "N0214"), 0, 0.3),  # the same date, an older baseline
    ],
)
def test_the_sentinel2_offset_comes_from_the_metadata(ws, tmp_path, name, offset, expected):
    report = ws.ingest(products.safe(tmp_path, name, offset), "c")
    assert ([item.id for item in report.written], report.notes) == ([name], [])
    assert expected == clear(ws.cube("c"), "red")


def test_a_safe_product_has_each_band_at_its_native_size_and_its_clouds_masked(ws, tmp_path):
    (item,) = ws.ingest(products.safe(tmp_path), "c").written
    sizes = {name: layer.grid.affine.a for name, layer in make.stored(ws).items()}
    assert sizes == {"red": 10, "nir": 10, "swir16": 20, "scl": 20, "coastal": 60}
    seen = ws.cube("c").red[0, :, 0].notnull().values
    assert seen.tolist() == [False, *[True] * 9, False, False]
    assert (item.properties["eo:cloud_cover"], item.properties["platform"]) == (20, "sentinel-2b")


@pytest.mark.parametrize("form", ["zip", "tar", "gztar", "MTD_MSIL2A.xml", "**/*"])
def test_a_product_is_the_same_however_it_is_packed_or_named(ws, tmp_path, form):
    folder = products.safe(tmp_path / "in")
    ws.ingest(folder, "c")
    other = folder / form
    if form.isalpha():
        other = shutil.make_archive(tmp_path / "download", form, folder.parent)
    report = ws.ingest(other, "c")
    assert (len(report.unchanged), report.written) == (1, [])


def test_bands_are_picked_by_either_name_and_more_can_follow(ws, tmp_path):
    folder = products.safe(tmp_path)
    ws.ingest(folder, "c", bands="B04")
    assert set(make.stored(ws)) == {"red", "scl"}
    ws.ingest(folder, "c", bands="nir,cloud_probability")
    assert set(make.stored(ws)) == {"red", "nir", "scl", "cloud_probability"}
    with pytest.raises(BatchError, match="has the bands .*swir16.* asks for lwir"):
        ws.ingest(folder, "c", bands="red,lwir")


def test_two_boxes_of_one_product_are_two_items_and_a_wider_one_supersedes(ws, tmp_path):
    folder = products.safe(tmp_path)
    for left, right in ((0, 30), (80, 120), (0, 30), (0, 50)):
        box = make.LEFT + left, make.TOP - 60, make.LEFT + right, make.TOP
        ws.ingest(folder, "c", bbox=box, bbox_crs=make.CRS)
    found = [(item.version, item.properties["proj:shape"]) for item in ws.search()]
    assert found == [(2, [6, 5]), (1, [6, 4])]


@pytest.mark.parametrize(("baseline", "expected"), [("N0509", 0.2), ("N0301", 0.3)])
def test_an_aws_tile_takes_its_offset_from_its_baseline(ws, tmp_path, baseline, expected):
    tile, name = tmp_path / "tiles/33/T/WK/2023/6/1/0", products.SAFE.replace("N0509", baseline)
    products.write(tile / "tileInfo.json", {"productName": name, "timestamp": "2023-06-01T10:08Z"})
    for band, metres, value in (("B04", 10, 3000), ("B04", 20, 7), ("SCL", 20, 4)):
        products.s2_band(tile / f"R{metres}m/{band}.jp2", band, metres, value)
    assert [item.id for item in ws.ingest(tmp_path / "tiles", "c").written] == [name]
    assert expected == clear(ws.cube("c"), "red")


@pytest.mark.parametrize(
    ("applied", "value", "expected"),
    [
        (True, 3000, 0.3),
        (False, 3000, 0.2),
        (False, 300, 0.03),
        (None, 300, 0.03),
        (None, 3000, 3000),
    ],
)
def test_the_offset_of_earth_search_cogs_is_never_applied_twice(
    ws, tmp_path, applied, value, expected
):
    folder = tmp_path / "S2B_33TWK_20230601_0_L2A"
    products.s2_band(folder / "B04.tif", "B04", 10, value)
    if applied is not None:
        fields = {"datetime": "2023-06-01T10:08:00Z", "s2:processing_baseline": "05.09"}
        item = {"stac_version": "1.0.0", "id": folder.name, "assets": {}}
        item["properties"] = fields | {"earthsearch:boa_offset_applied": applied}
        products.write(folder / f"{folder.name}.json", item)
    report = ws.ingest(folder, "c")
    assert expected == clear(ws.cube("c"), "red")
    assert ("gives its units" in "".join(report.notes)) == (expected == 3000)


def test_metadata_alone_or_damaged_is_refused(ws, tmp_path):
    folder = products.safe(tmp_path)
    products.write(folder / "MTD_MSIL2A.xml", "<cut")
    with pytest.raises(BatchError, match="MTD_MSIL2A.xml: This metadata is damaged") as caught:
        ws.ingest(folder, "c")
    assert len(caught.value.report.failed) == 1
    shutil.rmtree(folder / "GRANULE")
    with pytest.raises(BatchError, match="metadata but no pixels"):
        ws.ingest(folder, "c")


@pytest.mark.parametrize(
    ("mission", "numbers"),
    [("T04", "3 4"), ("T05", "3 4"), ("E07", "3 4"), ("C08", "4 5"), ("C09", "4 5")],
)
def test_landsat_bands_are_named_by_sensor_and_masked_by_qa_pixel(ws, tmp_path, mission, numbers):
    name = LANDSAT.format(mission, "L2SP")
    for number, value in zip(numbers.split(), (10_000, 20_000), strict=True):
        make.band(tmp_path / f"in/{name}_SR_B{number}.TIF", None, value, (1, 4))
    flags = np.array([[21824, 1, 22280, 23888]], "uint16")  # clear, fill, cloud, shadow
    make.raster(tmp_path / f"in/{name}_QA_PIXEL.TIF", flags)
    assert [item.id for item in ws.ingest(tmp_path / "in", "c").written] == [name]
    cube = ws.cube("c")
    np.testing.assert_allclose(cube.red[0, 0], [0.075, np.nan, np.nan, np.nan], atol=1e-6)
    assert clear(cube, "nir") == 0.35


def test_landsat_level_1_is_reflectance_for_the_height_of_the_sun(ws, tmp_path):
    name = LANDSAT.format("C08", "L1TP")
    fields = {"DATE_ACQUIRED": "2020-06-01", "SCENE_CENTER_TIME": '"09:50:01.1234560Z"'}
    fields |= {"SENSOR_ID": '"OLI_TIRS"', "SUN_ELEVATION": 30}
    fields |= {"REFLECTANCE_MULT_BAND_4": "2.0E-05", "REFLECTANCE_ADD_BAND_4": -0.1}
    fields |= {"RADIANCE_MULT_BAND_10": 0.0004, "RADIANCE_ADD_BAND_10": 0.1}
    text = "\r\n".join(f"    {key} = {value}" for key, value in fields.items())
    for number in (4, 10):
        make.band(tmp_path / f"{name}_B{number}.TIF", None, 10_000)
    (item,) = ws.ingest(products.write(tmp_path / f"{name}_MTL.txt", text), "c").written
    assert (clear(ws.cube("c"), "red"), clear(ws.cube("c"), "lwir11")) == (0.2, 4.1)
    assert f"{item.datetime:%T}" == "09:50:01"


@pytest.mark.parametrize(
    ("suffix", "count", "red"), [("SR", 4, 3), ("SR_8b_harmonized_clip", 8, 6)]
)
def test_planetscope_bands_are_named_by_their_count_and_masked_by_udm2(
    ws, tmp_path, suffix, count, red
):
    data = np.arange(1, count + 1, dtype="uint16")[:, None, None] * np.array([[0, 100, 100]], "u2")
    make.raster(tmp_path / f"in/{PLANET}_3B_AnalyticMS_{suffix}.tif", data)
    make.raster(tmp_path / f"in/{PLANET}_3B_AnalyticMS.tif", data[:4] * 9)
    make.band(tmp_path / f"in/{PLANET}_3B_Visual.tif", ",,", dtype="uint8", shape=(1, 3))
    mask = np.zeros((8, 1, 3), "uint8")
    mask[0, 0, 1] = 1
    make.raster(tmp_path / f"in/{PLANET}_3B_udm2.tif", mask)
    (item,) = ws.ingest(tmp_path / "in", "c").written
    np.testing.assert_allclose(ws.cube("c").red[0, 0], [np.nan, red / 100, np.nan], atol=1e-6)
    assert (item.id, item.properties["eo:cloud_cover"]) == (PLANET, 50)  # the margin is no cloud


def test_a_visual_picture_never_replaces_measurements(ws, tmp_path):
    ws.ingest(make.band(tmp_path / f"{PLANET}_3B_AnalyticMS_SR.tif", ",,,"), "c")
    ws.ingest(make.band(tmp_path / f"{PLANET}_3B_Visual.tif", ",,", dtype="uint8"), "c")
    assert [(i.id, i.version) for i in ws.search()] == [(PLANET, 1), (f"{PLANET}_visual", 1)]


def test_clips_of_one_scene_in_two_folders_are_two_items(tmp_path):
    name = f"{PLANET}_3B_AnalyticMS_SR_clip.tif"
    for left in (0, 5000):
        make.band(tmp_path / f"in/{left}/{name}", ",,,", transform=make.grid(make.LEFT + left))
    ws = swath.open(tmp_path / "ws")
    assert len(ws.ingest(tmp_path / "in", "c").written) == 2
    assert len(ws.ingest(tmp_path / "in/5000", "c").unchanged) == 1


def test_a_band_of_another_day_does_not_take_the_metadata_beside_it(ws, tmp_path):
    folder = products.safe(tmp_path)
    products.s2_band(folder / "T33TWK_20210601T100029_B04_10m.jp2", "B04", 10, 400)
    assert [item.datetime.year for item in ws.ingest(folder, "c").items] == [2021, 2023]
    assert [clear(ws.cube("c", datetime=year), "red") for year in ("2021", "2023")] == [0.04, 0.2]


def test_a_product_in_lower_case_is_the_same(ws, tmp_path):
    folder = products.safe(tmp_path / "in")
    for path in sorted(folder.parent.rglob("*"), reverse=True):
        path.rename(path.with_name(path.name.lower()))
    assert [item.id for item in ws.ingest(tmp_path / "in", "c").written] == [products.SAFE]
    assert clear(ws.cube("c"), "red") == 0.2


def test_reflectance_under_a_products_name_is_not_scaled_again(ws, tmp_path):
    name = LANDSAT.format("C08", "L2SP")
    report = ws.ingest(make.band(tmp_path / f"{name}_SR_B4_clip.TIF", None, 0.2, dtype="f4"), "c")
    assert (clear(ws.cube("c"), "red"), report.notes) == (
        0.2,
        [f"{name} came without its cloud mask."],
    )


def test_the_whole_product_takes_the_place_of_cuts_that_it_has_all_the_bands_of(ws, tmp_path):
    folder = products.safe(tmp_path)
    for left, bands in ((0, "red"), (40, "red"), (80, "nir")):
        box = make.LEFT + left, make.TOP - 60, make.LEFT + left + 40, make.TOP
        ws.ingest(folder, "c", bbox=box, bbox_crs=make.CRS, bands=bands)
    ws.ingest(folder, "c", bands="red")
    assert [(i.bands[0], i.properties["proj:shape"]) for i in ws.search()] == [
        ("red", [12, 12]),
        ("nir", [6, 4]),
    ]
