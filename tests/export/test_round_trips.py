import json
import tempfile
from pathlib import Path

import laspy
import numpy as np
import pytest
import rasterio
from affine import Affine
from hypothesis import given
from hypothesis import strategies as st

import swath
from swath_catalog.errors import SwathError
from tests import make

SINUSOIDAL = "+proj=sinu +R=6371007.181 +units=m"


def assert_same_raster(source, exported):
    with rasterio.open(source) as one, rasterio.open(exported) as other:
        assert (other.crs, other.transform, other.dtypes) == (one.crs, one.transform, one.dtypes)
        np.testing.assert_equal(other.nodata, one.nodata)
        np.testing.assert_array_equal(other.read(), one.read())
        assert (other.scales, other.offsets) == (one.scales, one.offsets)
        assert other.mask_flag_enums == one.mask_flag_enums
        assert (other.read_masks(1) == one.read_masks(1)).all()
        assert other.tags(ns="IMAGE_STRUCTURE")["LAYOUT"] == "COG"


def assert_same_points(source, exported):
    one, other = laspy.read(source), laspy.read(exported)
    assert other.points.array.tobytes() == one.points.array.tobytes()
    named = [name for name in one.point_format.dimension_names if name != "ExtraBytes"]
    assert list(other.point_format.dimension_names)[: len(named)] == named
    assert [*other.header.scales, *other.header.offsets] == [
        *one.header.scales,
        *one.header.offsets,
    ]


@given(
    st.sampled_from(["uint8", "int8", "int16", "uint16", "uint32", "int64", "float32", "float64"]),
    st.sampled_from([None, 0, 100]),
    st.tuples(st.integers(1, 3), st.integers(1, 600), st.integers(1, 600)),
    st.sampled_from([make.CRS, "EPSG:3035", SINUSOIDAL]),
    st.sampled_from([Affine.identity(), Affine.rotation(33), Affine.scale(0.9994, -1.3)]),
)
def test_rasters_come_back_identical(dtype, nodata, shape, crs, turn):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        place = {"crs": crs, "transform": make.grid(465_181.0522318) @ turn, "nodata": nodata}
        source = make.raster(folder / "2020-01-01.tif", make.noise(shape, dtype), **place)
        ws = swath.open(folder / "ws")
        ws.ingest(source, "c")
        assert_same_raster(source, *ws.export("c", folder / "out.tif").written)


@pytest.mark.parametrize("kind", ["alpha", "mask"])
def test_alpha_and_masks_hide_pixels_and_come_back(ws, tmp_path, kind):
    data, shown = make.noise((4, 20, 20), "uint8"), np.tri(20, dtype="uint8") * 255
    data[3] = shown
    extra = {"alpha": "yes"} if kind == "alpha" else {}
    source = make.raster(
        tmp_path / "2020-01-01.tif", data[: 3 + len(extra)], photometric="rgb", **extra
    )
    if kind == "mask":
        with rasterio.open(source, "r+") as file:
            file.write_mask(shown)
    ws.ingest(source, "c")
    assert set(ws.cube("c")) == {"red", "green", "blue"}
    assert (ws.cube("c").green[0].notnull() == (shown > 0)).all()
    assert_same_raster(source, *ws.export("c", tmp_path / "out.tif").written)


def test_each_item_and_each_kind_of_band_gets_a_file_that_ingests_alike(farm, tmp_path):
    paths = farm.export("scenes", tmp_path / "out/s2.tif").written
    first = farm.search("scenes")[0].id
    assert [path.name for path in paths[:2]] == [f"s2_{first}.tif", f"s2_{first}_cloud.tif"]
    with rasterio.open(paths[0]) as file:
        assert (file.descriptions, file.scales) == (("red", "nir"), (0.0001, 0.0001))
    farm.ingest(tmp_path / "out", "again")
    assert farm.cube("again").equals(farm.cube("scenes"))


def test_a_map_is_a_cog_with_colours_and_names_on_the_grid_of_its_input(farm, tmp_path, program):
    (item,) = farm.search("maps")
    (exported,) = farm.export("maps", tmp_path / "map.tif").written
    for path in (exported, farm.root / item.assets["cog"]["href"]):
        info = json.loads(program("gdalinfo", "-json", path))
        assert (info["size"], info["geoTransform"]) == ([70, 60], list(make.grid().to_gdal()))
        assert info["metadata"]["IMAGE_STRUCTURE"]["LAYOUT"] == "COG"
        (band,) = info["bands"]
        assert (band["noDataValue"], band["metadata"][""]["CLASS_2"]) == (0, "옥수수")
        for entry in item.assets["data"]["bands"][0]["classification:classes"]:
            colour = band["colorTable"]["entries"][entry["value"]]
            assert bytes(colour[:3]) == bytes.fromhex(entry["color_hint"])


@pytest.mark.parametrize("point_format", range(11))
def test_points_of_every_format_come_back_identical(ws, tmp_path, point_format):
    extra = [("Intensity", "3u2"), ("height", "int16", "", [5.0], [0.5])]
    source = make.cloud(tmp_path / "a.las", 40_000, point_format=point_format, extra=extra)
    ws.ingest(source, "c")
    if point_format > 8:
        with pytest.raises(SwathError, match="LAZ would alter"):
            ws.export("c", tmp_path / "out.laz")
    (exported,) = ws.export("c", tmp_path / ("out.las" if point_format > 8 else "out.laz")).written
    assert_same_points(source, exported)
    assert laspy.read(exported).header.parse_crs() == make.CRS


@pytest.mark.parametrize("point_format", [3, 6])
def test_pdal_reads_an_export_with_its_assumed_crs(ws, tmp_path, program, point_format):
    source = make.cloud(tmp_path / "a.laz", 1, crs=None, point_format=point_format)
    ws.ingest(source, "c", assume_crs="EPSG:32610")
    ws.export("c", tmp_path / "out.laz")
    summary = json.loads(program("pdal", "info", "--summary", tmp_path / "out.laz"))["summary"]
    assert summary["num_points"] == 1
    assert rasterio.CRS.from_wkt(summary["srs"]["wkt"]).to_epsg() == 32610


@pytest.mark.parametrize(
    ("collection", "source"), [("labels", "labels.tif"), ("lidar", "cloud.laz")]
)
def test_export_spares_the_files_of_others_and_does_not_rewrite_its_own(farm, collection, source):
    path = farm.root.parent / source
    before = make.contents(path.parent)
    with pytest.raises(SwathError, match="Swath did not write it"):
        farm.export(collection, path)
    assert make.contents(path.parent) == before
    assert farm.export(collection, path, overwrite=True).written == [path]
    assert farm.export(collection, path).unchanged == [path]


@pytest.mark.parametrize(
    ("name", "output", "message"),
    [
        ("maps", "a.png", "Rasters go to .tif"),
        ("maps", "a.copc.laz", "holds map"),
        ("lidar", "a.tif", "holds points"),
        ("maps/none", "a.tif", "no 'none' in the collection"),
    ],
)
def test_an_impossible_export_says_why(farm, tmp_path, name, output, message):
    with pytest.raises(SwathError, match=message):
        farm.export(name, tmp_path / output)
    assert not (tmp_path / output).exists()


@pytest.mark.parametrize(
    "name",
    [
        "crops/slovenia/NDVI_2015-07-11.tif",
        "crops/mato_grosso/MOD13Q1_2007-09-14.tif",
        "crops/sinop/TERRA_MODIS_012010_NDVI_2013-09-14.jp2",
        "sar_optical/flanders/site_2019/S1_2018-08-02.tif",
        *(f"uav/ortho/{n}.tif" for n in ("pix4d_fields_rgba", "plot_multispectral")),
        *(f"odd_rasters/cog_{n}.tif" for n in ("dateline", "fullearth", "rgb_mask")),
        *(f"odd_rasters/{n}.tif" for n in ("cog_scale", "goes", "RGBA.uint16", "inverted_lat")),
    ],
)
def test_real_rasters_come_back_identical(ws, tmp_path, data, name):
    ws.ingest(data / name, "c", datetime="2020-01-01")
    assert_same_raster(data / name, *ws.export("c", tmp_path / "out.tif").written)


@pytest.mark.parametrize(
    "name",
    [
        *(f"labelled/test/{n}.laz" for n in ("coast", "road_bridge", "suburb")),
        *(f"formats/{n}.laz" for n in ("las14_evlr", "copc_compound_rgb8.copc", "las14_pf10_uav")),
        *(f"formats/{n}.las" for n in ("las10_bad_geotiff_keys", "las12_pf0_degrees")),
        *(f"formats/{n}.las" for n in ("las12_unit_override", "las14_extra_byte_arrays")),
    ],
)
def test_real_clouds_come_back_identical(ws, tmp_path, data, name):
    ws.ingest(data / "lidar" / name, "c", assume_crs="EPSG:2154")
    assert_same_points(data / "lidar" / name, *ws.export("c", tmp_path / "out.laz").written)
