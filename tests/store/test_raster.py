import json
import tempfile
from pathlib import Path

import numpy as np
import pytest
import rasterio
import rioxarray  # noqa: F401
import xarray as xr
import zarr
import zarr_cm
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import swath
from tests import make


def href(ws, asset="data"):
    return ws.root / ws.search()[0].assets[asset]["href"]


@given(
    st.sampled_from(["uint8", "int8", "uint16", "int16", "int32", "uint32", "float32", "float64"]),
    st.sampled_from([None, 0, 17]),
    st.integers(1, 600),
    st.integers(1, 600),
)
def test_statistics_are_those_of_the_valid_pixels(dtype, nodata, height, width):
    data = make.noise((height, width), dtype)
    data[: height // 3] = 17
    data[-1, -1] = 5
    with tempfile.TemporaryDirectory() as folder:
        path = make.raster(Path(folder, "2020-01-01.tif"), data, nodata=nodata)
        (item,) = swath.open(Path(folder, "ws")).ingest(path, "c").written
    valid = data[data != nodata].astype(float)
    assert item.assets["data"]["bands"][0]["statistics"] == pytest.approx(
        {
            "count": valid.size,
            "valid_percent": 100 * valid.size / data.size,
            "minimum": valid.min(),
            "maximum": valid.max(),
            "mean": valid.mean(),
            "stddev": valid.std(),
        },
        rel=1e-6,
    )


@pytest.mark.parametrize("layout", [{"tiled": True}, {}], ids=["tiles", "strips"])
def test_a_scene_of_many_shards_is_stored_whole_with_its_overviews(ws, tmp_path, layout):
    data = make.noise((2, 2100, 4203))
    data[:, 2040:, 2000:2500] = 0
    ws.ingest(
        make.raster(tmp_path / "2020-01-01.tif", data, names="red,nir", nodata=0, **layout), "c"
    )
    group = zarr.open_group(href(ws), mode="r")
    assert (group["nir"].shards, group["nir"].chunks) == ((2048, 2048), (256, 256))
    assert (group["nir"][:] == data[1]).all()
    finer = data[1]
    for factor, step in ((4, 4), (8, 2), (16, 2), (32, 2)):
        height, width = (size // step for size in finer.shape)
        cells = np.ma.masked_equal(finer[: height * step, : width * step], 0)
        wanted = cells.reshape(height, step, width, step).mean(axis=(1, 3)).filled(0)
        finer = group[f"overview_{factor}/nir"][:]
        assert finer.shape == (-(-2100 // factor), -(-4203 // factor))
        assert abs(finer[:height, :width] - wanted).max() <= 0.5


def test_overviews_of_classes_invent_none_and_keep_lone_pixels(ws, tmp_path):
    data = np.zeros((600, 600), np.uint8)
    data[:300] = np.where(make.noise((300, 600)) > 60, 10, 90)
    data[500, 500] = 40
    ws.ingest(make.raster(tmp_path / "labels.tif", data), "c", kind="labels")
    assert set(np.unique(zarr.open_group(href(ws), mode="r")["overview_4/label"][:])) == {
        0,
        10,
        40,
        90,
    }


@pytest.mark.parametrize(
    ("dtype", "nodata"), [("uint16", 0), ("float32", np.nan), ("float32", -9999)]
)
def test_plain_xarray_reads_a_scene_and_missing_stays_missing(ws, tmp_path, dtype, nodata):
    data = make.noise((300, 520), dtype)
    data[:256, :256] = data[-1, -1] = nodata  # a whole chunk, which is never written, and a pixel
    ws.ingest(
        make.raster(tmp_path / "2020-01-01.tif", data, names="red", nodata=nodata), "c", scale=0.5
    )
    with zarr.config.set({"codec_pipeline.path": "zarr.core.codec_pipeline.BatchedCodecPipeline"}):
        red = xr.open_zarr(href(ws)).red.load()
    np.testing.assert_array_equal(red, np.where(data == nodata, np.nan, data * 0.5))
    assert (red.x[0], red.y[0]) == (make.LEFT + 5, make.TOP - 5)
    assert (red.rio.crs, red.rio.transform()) == (make.CRS, make.grid())


def test_gdal_reads_a_scene_with_its_place_values_and_overviews(ws, tmp_path, program):
    path = make.raster(
        tmp_path / "2020-01-01.tif", make.noise((2, 700, 1100)), names="red,nir", nodata=0
    )
    ws.ingest(path, "c", scale=0.25)
    info = json.loads(program("gdalinfo", "-json", "-checksum", f'ZARR:"{href(ws)}":/nir'))
    assert info["geoTransform"] == list(make.grid().to_gdal())
    assert rasterio.CRS.from_wkt(info["coordinateSystem"]["wkt"]) == make.CRS
    (band,) = info["bands"]
    with rasterio.open(path) as source:
        assert (band["checksum"], band["noDataValue"], band["scale"]) == (
            source.checksum(2),
            0,
            0.25,
        )
    assert [level["size"] for level in band["overviews"]] == [[275, 175], [138, 88]]


def test_groups_follow_the_geozarr_conventions(ws, tmp_path):
    ws.ingest(make.band(tmp_path / "2020-01-01.tif", shape=(300, 300)), "c")
    root = json.loads((href(ws) / "zarr.json").read_text())
    for convention in (zarr_cm.proj, zarr_cm.spatial, zarr_cm.multiscales):
        assert convention.validate_group_metadata(root)
    assert root["attributes"]["spatial:transform"] == [10, 0, make.LEFT, 0, -10, make.TOP]


def test_the_footprint_and_preview_follow_the_valid_pixels(ws, tmp_path):
    data = np.triu(make.noise((3, 100, 100)))
    ws.ingest(make.raster(tmp_path / "2020-01-01.tif", data, names="red,green,blue", nodata=0), "c")

    def found(x, y):
        left, top = make.grid() @ (x, y)
        return len(ws.search(bbox=(left, top - 10, left + 10, top), bbox_crs=make.CRS))

    assert (found(90, 10), found(50, 50), found(10, 90)) == (1, 1, 0)
    with Image.open(href(ws, "preview")) as picture:
        alpha = np.asarray(picture)[..., 3]
    assert (alpha[0, -1], alpha[-1, 0]) == (255, 0)


def test_a_wholly_clouded_scene_previews_as_white(ws, tmp_path):
    levels = np.array([9700, 9000, 8500], np.uint16)[:, None, None] + make.noise((3, 40, 40))
    path = make.raster(tmp_path / "2020-01-01.tif", levels, names="blue,green,red")
    ws.ingest(path, "c", scale=0.0001)
    with Image.open(href(ws, "preview")) as picture:
        assert np.asarray(picture).min() > 220
