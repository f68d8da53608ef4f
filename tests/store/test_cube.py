import pickle
import tracemalloc

import dask.array
import numpy as np
import pytest
import rasterio
from affine import Affine
from hypothesis import given
from hypothesis import strategies as st
from rasterio.vrt import WarpedVRT

import swath
from swath.store import lazy
from swath.store.raster import Layer
from swath_catalog.errors import SwathError
from tests import make


@pytest.fixture
def reads(monkeypatch):
    windows, read = [], Layer.read
    monkeypatch.setattr(Layer, "read", lambda it, w, *a: windows.append(w) or read(it, w, *a))
    return windows


def test_a_cube_is_lazy_physical_and_masked(ws, tmp_path):
    ws.ingest(make.season(tmp_path / "in"), "s2", scale=0.0001, offset=-0.1)
    cube = ws.cube("s2", datetime="2020-05", bands=["nir"])
    assert isinstance(cube.nir.data, dask.array.Array)
    assert (cube.nir.dims, cube.nir.dtype) == (("time", "y", "x"), np.float32)
    assert list(cube.time.dt.day) == [1, 31]
    assert (cube.rio.crs, cube.rio.transform(), cube.nir.rio.crs) == (
        make.CRS,
        make.grid(),
        make.CRS,
    )
    with rasterio.open(tmp_path / "in/S2_2020-05-01.tif") as file:
        stored = file.read(2)
    wanted = np.where(stored == 9000, np.nan, stored * 0.0001 - 0.1)
    np.testing.assert_allclose(pickle.loads(pickle.dumps(cube)).nir[0], wanted, rtol=1e-6)
    raw = ws.cube("s2", datetime="2020-05-01", raw=True)
    assert (raw.nir.dtype, raw.nir.rio.nodata, raw.nir.scale_factor) == (np.uint16, 0, 0.0001)
    assert (raw.nir[0] == stored).all()
    assert (raw.cloud[0] == (stored == 9000)).all()


def test_only_the_chunks_that_are_used_are_read(ws, tmp_path, reads):
    ws.ingest(make.band(tmp_path / "2020-01-01.tif", shape=(2100, 2100), compress="lzw"), "c")
    reads.clear()
    cube = ws.cube("c")
    assert not reads
    assert cube.red[:, 2060, 7].values == [1]
    assert cube.sel(x=cube.x[9], y=cube.y[5]).red.values == [1]
    assert cube.red[0, 100:][:2, 2047:2049].shape == (2, 2)
    assert pickle.loads(pickle.dumps(cube)).red[0, 3, 4].values == 1
    assert reads == [(2060, 7, 1, 1), (5, 9, 1, 1), (3, 4, 1, 1)]


def test_what_is_assigned_to_a_cube_shows_in_its_slices(sliceable):
    cube, data = sliceable
    red = cube[:, 1:]
    red[0, 2, 3] = -1
    assert red[0, 2, 3:5].values.tolist() == [-1, data[0, 3, 4]]


@pytest.fixture(scope="module")
def sliceable(tmp_path_factory):
    folder, data = tmp_path_factory.mktemp("slices"), make.noise((3, 20, 30))
    for day, scene in enumerate(data, 1):
        make.raster(folder / f"in/2020-01-0{day}.tif", scene, names="red")
    ws = swath.open(folder / "ws")
    ws.ingest(folder / "in", "c")
    return ws.cube("c").red, data


@given(st.tuples(*(st.slices(size) | st.integers(0, size - 1) for size in (3, 20, 30))))
def test_slices_are_those_of_the_array(sliceable, key):
    red, data = sliceable
    np.testing.assert_array_equal(red[key], data[key])


@pytest.mark.parametrize(
    ("name", "dtype", "values", "hidden"),
    [
        ("SCL", "uint8", [4, 3, 8, 9, 10, 11, 6], [0, 1, 1, 1, 1, 0, 0]),
        ("QA_PIXEL", "uint16", [21824, 22280, 23888, 21826, 21952], [0, 1, 1, 1, 0]),
        ("udm2", "uint8", [1, 0], [0, 1]),
        ("cloud", "uint8", [0, 1, 255], [0, 1, 1]),
        ("cloud_probability", "uint8", [0, 1, 49, 50, 100], [0, 0, 0, 1, 1]),
        ("cloud_probability", "float32", [0.1, 0.9], [0, 1]),
    ],
)
def test_each_kind_of_cloud_mask_is_understood(ws, tmp_path, name, dtype, values, hidden):
    make.band(tmp_path / "in/a_2020-01-01.tif", shape=(1, len(values)))
    make.raster(tmp_path / f"in/{name}_2020-01-01.tif", np.array([values], dtype))
    (item,) = ws.ingest(tmp_path / "in", "c", scale=0.5).written
    cube = ws.cube("c")
    assert list(cube.red[0, 0].isnull()) == hidden
    assert list(cube[name.lower()][0, 0].values) == pytest.approx(values)
    assert item.properties["eo:cloud_cover"] == pytest.approx(100 * np.mean(hidden))


def test_a_coarser_band_joins_the_finer_grid_and_adds_no_row(ws, tmp_path):
    coarse = make.noise((3, 4))
    make.band(tmp_path / "in/S2_2020-01-01.tif", shape=(5, 7))
    make.raster(
        tmp_path / "in/S2-20m_2020-01-01.tif", coarse, names="B11", transform=make.grid(size=20)
    )
    assert len(ws.ingest(tmp_path / "in", "c").written) == 1
    assert (ws.cube("c").swir16[0] == coarse.repeat(2, 0).repeat(2, 1)[:5, :7]).all()
    assert ws.cube("c", bands="swir16").rio.transform() == make.grid(size=20)


def test_a_coarser_cube_keeps_the_origin_and_averages_clear_pixels(ws, tmp_path):
    data, cloud, transform = make.noise((6, 9)), np.eye(6, 9, dtype="uint8"), make.grid(500_010)
    make.raster(tmp_path / "in/red_2020-01-01.tif", data, transform=transform)
    make.raster(tmp_path / "in/cloud_2020-01-01.tif", cloud, transform=transform)
    ws.ingest(tmp_path / "in", "c")
    cube = ws.cube("c", resolution=30)
    assert cube.rio.transform() == make.grid(500_010, size=30)
    wanted = np.ma.array(data, mask=cloud).reshape(2, 3, 3, 3).mean(axis=(1, 3))
    np.testing.assert_allclose(cube.red[0], wanted, rtol=1e-6)


def test_scenes_of_one_solar_day_are_mosaicked_by_validity_in_time_order(ws, tmp_path):
    def scene(time, left, red, cloud):
        place = {"crs": "EPSG:32756", "transform": make.grid(left, 6_000_000)}  # 153 degrees east
        data = np.array([[red], [cloud]], "uint16")
        make.raster(tmp_path / f"in/{time}.tif", data, names="red,cloud", nodata=99, **place)

    scene("20200102T000100", 500_010, [2, 2, 2, 2], [0, 0, 0, 0])
    scene("20200101T235900", 500_000, [1, 0, 99, 1], [0, 0, 0, 1])
    ws.ingest(tmp_path / "in", "c")
    assert ws.cube("c").red.values.tolist() == [[[1, 0, 2, 2, 2]]]
    assert ws.cube("c", raw=True).red.values.tolist() == [[[1, 0, 2, 1, 2]]]


def test_another_zone_is_warped_onto_the_commonest_as_gdal_does(ws, tmp_path):
    for day in (1, 2):
        make.band(tmp_path / f"in/2020-01-0{day}.tif", transform=make.grid(736_000))
    east = {"crs": "EPSG:32634", "transform": make.grid(263_500), "names": "red", "nodata": 0}
    path = make.raster(tmp_path / "in/2020-01-03.tif", make.noise((80, 90)), **east)
    ws.ingest(tmp_path / "in", "c")
    cube = ws.cube("c", raw=True)
    place = {"transform": cube.rio.transform(), "width": cube.rio.width, "height": cube.rio.height}
    with (
        rasterio.open(path) as file,
        WarpedVRT(file, crs=make.CRS, tolerance=1e-9, **place) as warped,
    ):
        assert (cube.red[2] == warped.read(1)).mean() > 0.999
    assert cube.rio.crs == make.CRS
    assert np.count_nonzero(cube.red[2]) == pytest.approx(80 * 90, rel=0.005)


def test_reprojected_neighbours_leave_no_gap(ws, tmp_path):
    for n in (0, 1):
        make.band(
            tmp_path / f"in/{n}/2020-01-01.tif", shape=(50, 50), transform=make.grid(6e5 + 500 * n)
        )
    ws.ingest(tmp_path / "in", "c")
    assert ws.cube("c", crs="EPSG:4326").red[0, 4:-4, 4:-4].notnull().all()


@pytest.mark.parametrize(
    "turn", [Affine.rotation(20), Affine.scale(1, -1)], ids=["rotated", "south-up"]
)
def test_a_turned_grid_is_kept(ws, tmp_path, turn):
    data, transform = make.noise((9, 12)), make.grid() @ turn
    ws.ingest(make.raster(tmp_path / "red_2020-01-01.tif", data, transform=transform), "c")
    assert (ws.cube("c").red[0] == data).all()
    assert ws.cube("c").rio.transform().almost_equals(transform)


def test_a_box_cuts_at_pixel_edges(ws, tmp_path):
    data = make.noise((20, 20))
    ws.ingest(make.raster(tmp_path / "red_2020-01-01.tif", data), "c")
    cube = ws.cube("c", bbox=(500_020, 4_999_900, 500_055, 4_999_970), bbox_crs=make.CRS)
    assert (cube.red[0] == data[3:10, 2:6]).all()
    assert cube.rio.transform() == make.grid(500_020, 4_999_970)


def test_scaled_and_unscaled_scenes_are_not_mixed(ws, tmp_path):
    ws.ingest(make.band(tmp_path / "2020-01-01.tif"), "c", scale=0.0001)
    ws.ingest(make.band(tmp_path / "2020-01-02.tif"), "c")
    with pytest.raises(SwathError, match="scale in some scenes"):
        ws.cube("c")


@pytest.mark.parametrize(
    ("collection", "keywords", "message"),
    [
        ("scenes", {"bands": ["blue"]}, "band 'blue'"),
        ("scenes", {"datetime": "1999"}, "run from 2020-04-01"),
        ("scenes", {"crs": "nonsense"}, "not a known CRS"),
        ("lidar", {}, "holds points items"),
    ],
)
def test_a_cube_of_nothing_says_why(farm, collection, keywords, message):
    with pytest.raises(SwathError, match=message):
        farm.cube(collection, **keywords)


@pytest.mark.parametrize("scheduler", ["threads", "synchronous", "processes"])
def test_a_cube_is_computed_alike_however_dask_runs_it(sliceable, scheduler, monkeypatch):
    monkeypatch.setattr(lazy, "SHARD", 16)
    red, data = sliceable[0][:, 1:].data, sliceable[1][:, 1:]
    assert red.npartitions == 12
    with dask.config.set(scheduler=scheduler, num_workers=1):
        whole, part, most = dask.compute(red, red[1, 2:], red.max(axis=0))
    for found, wanted in ((whole, data), (part, data[1, 2:]), (most, data.max(axis=0))):
        np.testing.assert_array_equal(found, wanted)


def test_loading_takes_the_memory_of_the_result_alone(ws, tmp_path, monkeypatch):
    monkeypatch.setattr(lazy, "SHARD", 128)
    ws.ingest(make.band(tmp_path / "2020-01-01.tif", shape=(1024, 1024)), "c")
    (cube := ws.cube("c")).compute()
    tracemalloc.start()
    loaded = cube.compute(num_workers=2)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 1.5 * loaded.red.nbytes


def test_each_computation_of_a_cube_is_its_own(sliceable):
    red, data = sliceable[0].data, sliceable[1]
    kept, first = red.persist(), red.compute()
    first[:] = -1
    kept.compute()[:] = -1
    for found in (red.compute(), kept.compute(), red.to_delayed()[0, 0, 0].compute()):
        np.testing.assert_array_equal(found, data)
    assert (first == -1).all()
