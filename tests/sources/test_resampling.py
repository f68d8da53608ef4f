import numpy as np
import pyproj
import pytest
import rasterio
import shapely
from affine import Affine
from hypothesis import given, settings
from hypothesis import strategies as st
from rasterio.warp import Resampling, reproject

import swath
from swath.jobs import BatchError
from swath.sources.rasters import resampling
from tests import make

NAME = "2020-01-01.tif"


def smooth(shape, dtype="float32"):
    rows, cols = np.mgrid[: shape[0], : shape[1]]
    return (2000 + 900 * np.sin(cols / 17) * np.cos(rows / 23)).astype(dtype)


def by_gdal(path, grid, how, band=1):
    with rasterio.open(path) as file:
        data = file.read(band, masked=True).astype("float64").filled(np.nan)
        place = {"src_transform": file.transform, "src_crs": file.crs, "src_nodata": np.nan}
    out = np.full(tuple(grid.shape), np.nan)
    target = {"dst_transform": grid.affine, "dst_crs": str(grid.crs), "dst_nodata": np.nan}
    exact = {"XSCALE": 1, "YSCALE": 1, "tolerance": 0} if how == "bilinear" else {}
    return reproject(data, out, **place, **target, resampling=Resampling[how], **exact)[0]


def assert_near(found, expected, tolerance, astray=0.01):
    assert (np.isnan(found) != np.isnan(expected)).mean() <= astray
    assert np.isfinite(found - expected).any()
    assert np.nanpercentile(abs(found - expected), 100 * (1 - astray)) <= tolerance


@settings(max_examples=15)
@given(st.integers(9, 70), st.integers(9, 70), st.floats(10.5, 80), st.booleans())
def test_coarsening_is_the_mean_of_the_valid_ground(
    tmp_path_factory, height, width, size, south_up
):
    folder = tmp_path_factory.mktemp("coarser")
    data = make.noise((height, width), "float32")
    data[data < 20] = -1
    transform = make.grid() @ Affine.scale(1, -1 if south_up else 1)
    path = make.raster(folder / NAME, data, nodata=-1, transform=transform)
    ws = swath.open(folder / "ws")
    ws.ingest(path, "c", resolution=size)
    layer = make.stored(ws)["band1"]
    assert (layer.grid.affine.c, layer.grid.affine.f) == (make.LEFT, make.TOP)
    assert tuple(layer.grid.shape) == tuple(np.ceil(np.array(data.shape) * 10 / size - 1e-4))
    found = np.where(make.pixels(layer) == -1, np.nan, make.pixels(layer))
    # GDAL weighs the overhang of the last row and column as if it held pixels.
    assert_near(found[:-1, :-1], by_gdal(path, layer.grid, "average")[:-1, :-1], 0.1, 0.03)


def test_an_orthomosaic_is_averaged_down_with_no_dark_fringe(ws, tmp_path):
    data = np.zeros((4, 100, 100), "uint8")
    data[:, :, 33:] = np.array([200, 100, 50, 255])[:, None, None]
    path = make.raster(
        tmp_path / NAME, data, transform=make.grid(size=0.08), photometric="rgb", alpha="yes"
    )
    ws.ingest(path, "c", resolution=0.5)
    red = ws.cube("c").red[0].values
    assert (red.shape, np.isnan(red[:, :5]).all(), (red[:, 5:] == 200).all()) == (
        (16, 16),
        True,
        True,
    )


@pytest.mark.parametrize("dtype", ["uint16", "float32", "int32"])
@pytest.mark.parametrize(
    ("crs", "size", "how", "tolerance"),
    [
        ("EPSG:32634", None, "bilinear", 2),
        ("EPSG:4326", None, "bilinear", 2),
        ("EPSG:3035", 4, "bilinear", 2),
        ("EPSG:32634", 60, "average", 12),
    ],
)
def test_reprojection_agrees_with_gdal(ws, tmp_path, dtype, crs, size, how, tolerance):
    data = smooth((300, 340), dtype)
    data[100:130, 50:200] = 0
    path = make.raster(tmp_path / NAME, data, nodata=0)
    ws.ingest(path, "c", crs=crs, resolution=size)
    layer = make.stored(ws)["band1"]
    assert (str(layer.grid.crs), layer.band.dtype) == (crs, dtype)
    found = ws.cube("c").band1[0].values
    assert_near(
        found, by_gdal(path, layer.grid, how), tolerance, 0.01 if how == "bilinear" else 0.06
    )


@pytest.mark.parametrize(
    "options", [{"resolution": 37}, {"crs": 32634}, {"crs": 32634, "resolution": 45}]
)
@pytest.mark.parametrize("tiled", [True, False])
def test_the_result_does_not_depend_on_the_pieces_it_is_read_in(
    ws, tmp_path, monkeypatch, options, tiled
):
    path = make.raster(tmp_path / NAME, smooth((400, 500)), tiled=tiled)
    ws.ingest(path, "whole", **options)
    monkeypatch.setattr(resampling, "READ_BYTES", 100_000)
    ws.ingest(path, "pieces", **options)
    assert_near(*(ws.cube(name).band1.values for name in ("whole", "pieces")), 0.1, 0.0002)


@pytest.mark.parametrize("options", [{"resolution": 35}, {"resolution": 3}, {"crs": 32634}])
def test_masks_and_labels_get_no_new_values_and_no_margin(ws, tmp_path, options):
    codes = np.array([4, 9], "uint8")[make.cover() % 2]
    ws.ingest(make.raster(tmp_path / f"SCL_{NAME}", codes), "c", **options)
    ws.ingest(make.raster(tmp_path / "labels.tif", codes), "labels", kind="labels", **options)
    for values in (ws.cube("c").scl.values, ws.cube("labels").label.values):
        assert set(np.unique(values[np.isfinite(values)])) == {4, 9}
        assert np.mean(values == 9) / np.isfinite(values).mean() == pytest.approx(
            np.mean(codes == 9), abs=0.04
        )


def test_zero_is_data_inside_a_reprojected_file_and_missing_around_it(ws, tmp_path):
    ws.ingest(make.band(tmp_path / NAME, value=0, shape=(100, 100)), "c", crs=32635)
    red = ws.cube("c").red[0].values
    assert (np.isnan(red[0, 0]), np.nanmax(red)) == (True, 0)
    assert np.isfinite(red).sum() == pytest.approx(100 * 100, rel=0.03)


def test_a_mean_that_equals_nodata_stays_data(ws, tmp_path):
    ws.ingest(
        make.raster(tmp_path / NAME, np.array([[-5, 5]] * 2, "int16"), nodata=0), "c", resolution=20
    )
    assert abs(ws.cube("c").band1.values.item()) == 1


def test_reprojected_neighbours_leave_no_gap(ws, tmp_path):
    for n in range(2):
        make.band(
            tmp_path / f"in/{n}_{NAME}", shape=(50, 50), transform=make.grid(make.LEFT + 500 * n)
        )
    assert len(ws.ingest(tmp_path / "in", "c", crs=32634).written) == 2
    seen = ws.cube("c").red[0].notnull().values
    assert (abs(np.diff(seen[15:-15].astype(int), prepend=0, append=0)).sum(axis=1) == 2).all()


def test_flights_are_aligned_to_one_grid_and_two_of_one_day_both_stay(ws, tmp_path):
    ws.ingest(make.raster(tmp_path / NAME, smooth((80, 90))), "c")
    for number, left in enumerate((-33, 407)):
        place = {"transform": make.grid(make.LEFT + left, make.TOP + 12, 4)}
        path = make.raster(tmp_path / f"{number}_2020-02-01.tif", smooth((200, 110)), **place)
        report = ws.ingest(path, "c", like="c")
        assert "is cut to it" in report.notes[0]
        layer = make.stored(ws, report.written[0])["band1"]
        assert layer.grid == make.stored(ws, ws.search()[0])["band1"].grid
        assert_near(make.pixels(layer), by_gdal(path, layer.grid, "average"), 0.1, 0.06)
        assert ws.ingest(path, "c", like="c").unchanged
    assert ws.cube("c").band1.shape == (2, 80, 90)
    assert len(ws.search()) == 3
    with pytest.raises(BatchError, match="does not meet the collection 'c'"):
        ws.ingest(make.band(tmp_path / "2020-03-01.tif", transform=make.grid(0)), "c", like="c")


def test_another_resolution_or_crs_supersedes_the_item(ws, tmp_path):
    folder = make.season(tmp_path / "in", dates=1)
    for options in ({}, {"resolution": 30}, {"crs": "utm", "resolution": 30}, {"crs": 3035}, {}):
        ws.ingest(folder, "c", **options)
    assert [(item.version, item.properties["proj:shape"]) for item in ws.search()] == [
        (4, [60, 70])
    ]


def test_a_box_takes_the_files_own_pixels_and_passes_over_files_outside_it(ws, tmp_path):
    data = make.noise((50, 60))
    make.raster(tmp_path / f"in/{NAME}", data)
    make.raster(tmp_path / f"in/far_{NAME}", data, transform=make.grid(0))
    box = make.LEFT + 105, make.TOP - 300, make.LEFT + 250, make.TOP + 500
    report = ws.ingest(tmp_path / "in", "c", bbox=box, bbox_crs=make.CRS)
    np.testing.assert_array_equal(make.pixels(make.stored(ws)["band1"]), data[:30, 10:25])
    assert report.notes == [f"Left out 1 file outside the selection: far_{NAME}"]


@pytest.mark.parametrize(
    ("crs", "transform", "target"),
    [
        ("EPSG:32660", make.grid(700_000, 5_800_000, 1000), "EPSG:4326"),  # across the antimeridian
        ("EPSG:4326", make.grid(178, 52, 0.05), "EPSG:32660"),
        ("EPSG:3413", make.grid(-400_000, 300_000, 10_000), "EPSG:4326"),  # over the pole
        ("EPSG:4326", Affine(4.5, 0, -180, 0, -3, 90), "EPSG:3413"),
        ("EPSG:4326", Affine(4.5, 0, 0, 0, -3, 90), "EPSG:3857"),
        (make.CRS, make.grid() @ Affine.rotation(30), "EPSG:32634"),
    ],
)
def test_awkward_places_keep_all_their_ground(ws, tmp_path, crs, transform, target):
    data = smooth((60, 80))
    ws.ingest(make.raster(tmp_path / NAME, data, crs=crs, transform=transform), "c", crs=target)
    layer = make.stored(ws)["band1"]
    rows, cols = np.mgrid[3:57, 3:77]
    points = transform @ (cols + 0.5, rows + 0.5)
    if target.endswith(("3413", "3857")):
        within = points[1] > 62 if target.endswith("3413") else abs(points[1]) < 80
        rows, cols, points = rows[within], cols[within], [axis[within] for axis in points]
    x, y = pyproj.Transformer.from_crs(crs, target, always_xy=True).transform(*points)
    if target == "EPSG:4326":
        x = (x - layer.grid.affine.c) % 360 + layer.grid.affine.c
    col, row = (np.floor(axis).astype(int) for axis in ~layer.grid.affine @ (x, y))
    assert min(col.min(), row.min()) >= 0
    assert np.percentile(abs(make.pixels(layer)[row, col] - data[rows, cols]), 95) < 90
    assert layer.grid.width * layer.grid.height < 200 * data.size


def test_a_resolution_in_the_wrong_unit_is_refused(ws, tmp_path):
    path = make.band(tmp_path / NAME, crs="EPSG:4326", transform=make.grid(10, 45, 1e-6))
    with pytest.raises(BatchError, match="in degrees.*--crs utm"):
        ws.ingest(path, "c", resolution=0.5)
    with pytest.raises(BatchError, match="past the limit"):
        ws.ingest(make.band(tmp_path / NAME), "c", resolution=0.0001)


def test_a_smaller_box_leaves_the_whole_scene_stored(ws, tmp_path):
    path = make.raster(tmp_path / NAME, make.noise((50, 60)))
    for width in (500, 600, 500):
        ws.ingest(path, "c", bbox=(make.LEFT, 0, make.LEFT + width, make.TOP), bbox_crs=make.CRS)
    assert sorted(item.properties["proj:shape"][1] for item in ws.search()) == [50, 60]


@pytest.mark.parametrize("crs", ["utm", "EPSG:5186"])
def test_a_box_of_the_globe_is_reprojected_whole(ws, tmp_path, crs):
    path = make.raster(
        tmp_path / NAME, smooth((180, 360)), crs="EPSG:4326", transform=make.grid(-180, 90, 1)
    )
    (item,) = ws.ingest(path, "c", crs=crs, bbox=(124, 33, 131, 39), resolution=10_000).written
    assert item.geometry.covers(shapely.box(124, 33, 131, 39))
    assert item.properties["proj:code"] == crs.replace("utm", "EPSG:32652")
