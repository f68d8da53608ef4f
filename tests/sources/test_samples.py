"""Every sample of imagery and STAC: stored as rasterio reads it, or refused with a remedy."""

import json
import os
import re
import shutil
import warnings
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
import rasterio
import shapely
from rasterio.warp import Resampling, reproject, transform_bounds

from swath.jobs import BatchError
from swath.store import mosaic
from swath_catalog.geometry import box_shape
from tests import make

DATA = Path(os.environ.get("SWATH_TEST_DATA", Path(__file__).parents[3] / "shared" / "data"))
PIXELS = (".tif", ".tiff", ".jp2", ".nc")
REFUSED = {
    "cint16.tif": "complex.*take the GRD or RTC",
    "metadata_only": "metadata but no pixels. Download",
    "pc_s2_l2a_collection.json": "lists no items. Search its API",
}


def samples(*folders, keep=lambda path: True):
    found = (path for folder in folders for path in sorted((DATA / folder).rglob("*")))
    return [str(path.relative_to(DATA)) for path in found if path.is_file() and keep(path)]


def refused(ws, path, **options):
    message = next((text for name, text in REFUSED.items() if name in path.parts), None)
    if message:
        with pytest.raises(BatchError, match=message):
            ws.ingest(path, "c", **options)
    return bool(message)


def ingest(ws, path):
    """With a date or a CRS only where the file turns out to need one."""
    options = {}
    while True:
        try:
            return ws.ingest(path, "c", **options).items
        except BatchError as error:
            (option,) = re.findall("--(datetime|assume-crs)", str(error))
            assert option.replace("-", "_") not in options
            given = {"datetime": "2020-01-01"} if option == "datetime" else {"assume_crs": make.CRS}
            options |= given


def opened(name):
    with warnings.catch_warnings(action="ignore"):
        return rasterio.open(name)


def assert_as_in_file(ws, item, file, layers):
    for layer in layers:
        number, band = layer.band.source[1], layer.band
        values, expected = make.pixels(layer), file.read(number)
        seen = mosaic.seen(make.stored(ws, item), layer, layer.grid)
        valid = (file.read_masks(number) != 0) & np.isfinite(expected)
        if file.nodata is None and band.nodata is not None:  # from the product's specification
            valid &= expected != band.nodata
        if band.mask == "alpha":
            valid &= file.read(4) != 0
        if band.processing == "from power":
            valid &= expected > 0
            np.testing.assert_allclose(values[valid], 10 * np.log10(expected[valid]), atol=1e-4)
        else:
            np.testing.assert_array_equal(values, expected)
        np.testing.assert_array_equal(seen, valid)
        assert layer.grid.affine == file.transform
        assert (
            rasterio.CRS.from_user_input(str(layer.grid.crs)).to_dict()
            == (file.crs or rasterio.CRS.from_string(make.CRS)).to_dict()
        )
    box = transform_bounds(file.crs or make.CRS, "EPSG:4326", *file.bounds)
    if np.isfinite(box).all():
        west, south, east, north = box
        extent = box_shape((west, min(south, north), east, max(south, north)))
        assert (item.geometry - extent).area <= 0.02 * item.geometry.area


def assert_as_warped(file, layer):
    points, crs = file.gcps
    place = {"gcps": points, "src_crs": crs, "SRC_METHOD": "GCP_TPS"}
    if not points:
        place = {"rpcs": file.rpcs, "src_crs": "EPSG:4326", "RPC_HEIGHT": file.rpcs.height_off}
    expected = np.zeros(tuple(layer.grid.shape), "float32")
    target = {"dst_transform": layer.grid.affine, "dst_crs": str(layer.grid.crs)}
    how = {"resampling": Resampling.bilinear, "src_nodata": 0, "XSCALE": 1, "YSCALE": 1}
    reproject(file.read(1), expected, **place, **target, **how)
    found = make.pixels(layer)
    both = (found != 0) & (expected != 0)
    assert both.sum() > 0.99 * ((found != 0) | (expected != 0)).sum()
    assert np.corrcoef(found[both], expected[both])[0, 1] > 0.97
    assert found[both].mean() == pytest.approx(expected[both].mean(), rel=0.002)


def assert_stored(ws, items, path):
    with opened(path) as file:
        names = file.subdatasets or [path]
    for name in names:
        with opened(name) as file:
            numbers = set()
            for item in items:
                variable = str(name).rpartition(":")[2] if names[1:] else None
                record = next(
                    r
                    for r in item.properties["swath:sources"]
                    if r["name"] == path.name and variable in (None, *r["bands"])
                )
                layers = [make.stored(ws, item)[band] for band in record["bands"]]
                numbers |= {layer.band.source[1] for layer in layers}
                layers = [layer for layer in layers if layer.band.role != "validity"]
                if file.transform.is_identity:
                    assert_as_warped(file, *layers)
                else:
                    assert_as_in_file(ws, item, file, layers)
            assert numbers >= set(file.indexes)


@pytest.mark.parametrize(
    "name",
    samples("products", "uav/ortho", "odd_rasters", keep=lambda p: p.suffix.lower() in PIXELS),
)
def test_each_raster_alone(ws, data, name):
    if not refused(ws, data / name, datetime="2020-01-01"):
        assert_stored(ws, ingest(ws, data / name), data / name)


# Each product, with what some of its bands are in physical units.
PRODUCTS = {
    "landsat/LC08_L2SP*": {
        "red": ("*SR_B4.TIF", 2.75e-5, -0.2),
        "nir": ("*SR_B5.TIF", 2.75e-5, -0.2),
    },
    "landsat/LE07_L2SP*": {
        "red": ("*SR_B3.TIF", 2.75e-5, -0.2),
        "lwir": ("*ST_B6.TIF", 0.00341802, 149),
    },
    "landsat/LC09*.tar": {"red": ("*_B4.TIF", 2e-5 / 0.810486, -0.1 / 0.810486)},
    "planetscope/2017*": {"blue": ("*AnalyticMS.tif", 1.81512636125e-05, 0)},
    "planetscope/udm2_only": {},
    "sentinel1/S1A*": {},
    "sentinel2/S2A_29RKH*": {"nir": ("B08.tif", 1e-4, 0), "swir16": ("B11.tif", 1e-4, 0)},
    "sentinel2/*.zip": {"red": ("*_B04.jp2", 1e-4, 0), "nir08": ("*_B8A.jp2", 1e-4, 0)},
    "sentinel1/metadata_only": {},
    "sentinel2/metadata_only": {},
}


def test_the_products_above_are_all_there_are(data):
    listed = {path for pattern in PRODUCTS for path in (data / "products").glob(pattern)}
    assert listed == set((data / "products").glob("*/*"))


@pytest.mark.parametrize("pattern", PRODUCTS)
def test_each_product_whole(ws, data, tmp_path, pattern):
    (path,) = (data / "products").glob(pattern)
    if refused(ws, path):
        return
    (item,) = ws.ingest(path, "c").written
    if path.is_file():
        with warnings.catch_warnings(action="ignore"):
            shutil.unpack_archive(path, tmp_path / "x")
        path = tmp_path / "x"
    for file in path.rglob("*"):
        if file.suffix.lower() in PIXELS and not re.search("TCI|PVI|Visual", file.name):
            assert_stored(ws, [item], file)
    for band, (name, scale, offset) in PRODUCTS[pattern].items():
        found = ws.cube("c", bands=band)[band][0].values
        with rasterio.open(next(path.rglob(name))) as file:
            expected = file.read(1) * scale + offset
        assert np.isfinite(found).mean() > 0.05
        assert np.nanmax(abs(found - expected)) < 1e-4


@pytest.mark.parametrize("name", samples("stac"))
def test_each_stac_file(ws, data, name):
    if refused(ws, path := data / name, index_only=True):
        return
    if path.suffix == ".parquet":
        rows = pq.read_table(path).to_pylist()
        expected = [
            row | {"shape": shapely.from_wkb(row["geometry"]), "when": row["datetime"].isoformat()}
            for row in rows
        ]
    else:
        content = json.loads(path.read_bytes())
        expected = [
            item
            | {
                "shape": shapely.geometry.shape(item["geometry"]),
                "when": item["properties"]["datetime"] or item["properties"]["start_datetime"],
            }
            for item in (
                content if isinstance(content, list) else content.get("features", [content])
            )
        ]
    found = {item.id: item for item in ws.ingest(path, "c", index_only=True).written}
    assert found.keys() == {item["id"] for item in expected}
    for item in expected:
        stored = found[item["id"]]
        assert f"{stored.datetime:%FT%T}" == item["when"][:19]
        assert (stored.geometry ^ item["shape"]).area < 1e-9
        for key, asset in item["assets"].items():
            if asset and asset["href"].startswith(("http", "s3")) and "?" not in asset["href"]:
                assert stored.assets[key]["href"] == asset["href"]
    assert len(ws.ingest(path, "c", index_only=True).unchanged) == len(expected)
