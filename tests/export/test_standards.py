"""STAC, cubes and polygons, read back by other libraries."""

import json
import shutil

import duckdb
import numpy as np
import pyogrio
import pystac.validation
import pytest
import rasterio
import rioxarray
import rustac
import shapely
import xarray as xr
from scipy import ndimage

from swath import SwathError
from tests import make


@pytest.mark.parametrize("name", ["scenes", "models", "evaluations", "lidar"])
def test_stac_geoparquet_is_read_by_rustac_duckdb_and_swath(farm, ws, tmp_path, name):
    (path,) = farm.export(name, tmp_path / "items.parquet").written
    items = farm.search(name)
    found = rustac.read_sync(str(path))["features"]
    assert [it["id"] for it in found] == [it.id for it in items]
    for own, item in zip(found, items, strict=True):
        assert shapely.geometry.shape(own["geometry"]).equals(item.geometry)
        assert own["assets"].keys() == item.assets.keys()
        assert own["properties"]["swath:fingerprint"] == item.fingerprint
    query = "select type, typeof(datetime), bbox.xmin from read_parquet(?) limit 1"
    row = "Feature", "TIMESTAMP WITH TIME ZONE", items[0].geometry.bounds[0]
    assert duckdb.execute(query, [str(path)]).fetchall() == [row]
    assert len(ws.ingest(path, "copy", index_only=True).written) == len(items)
    assert farm.export(name, path).unchanged


def test_a_static_catalog_holds_all_its_files_and_follows_the_collection(farm, tmp_path):
    path = tmp_path / "site/catalog.json"
    for name in ("scenes", "maps", "lidar"):
        assert farm.export(name, path).written
    before = make.contents(path.parent)
    assert farm.export("maps", path).unchanged and make.contents(path.parent) == before
    gone = farm.search("scenes")[0]
    farm.remove(str(gone.key))
    farm.export("scenes", path)
    assert not list(path.parent.rglob(f"{gone.id}*"))
    expected = farm.cube("maps", raw=True)["class"].values
    shutil.rmtree(farm.root)
    moved = path.parent.rename(tmp_path / "moved")
    items = list(pystac.Catalog.from_file(moved / "catalog.json").get_items(recursive=True))
    assert len(items) == 7
    for item in items:
        assert pystac.validation.validate_dict(item.to_dict(False, False), extensions=[])
        assert {"cog", "copc"} & item.assets.keys()
        assert all((moved / it.get_absolute_href()).exists() for it in item.assets.values())
    (crops,) = (it for it in items if it.collection_id == "maps")
    with rasterio.open(crops.assets["cog"].get_absolute_href()) as file:
        assert np.array_equal(file.read(), expected)
    assert not [it for it in moved.rglob("*.json") if str(tmp_path) in it.read_text()]


def test_a_selection_goes_out_as_one_zarr_or_as_cogs(farm, tmp_path, program):
    box = make.LEFT + 100, make.TOP - 500, make.LEFT + 600, make.TOP - 100
    selection = {"bbox": box, "bbox_crs": make.CRS, "datetime": "2020-05/2020-07", "resolution": 20}
    expected = farm.cube("scenes", bands="red,nir", **selection)
    (store,) = farm.export("scenes", tmp_path / "c.zarr", bands="red,nir", **selection).written
    found = xr.open_zarr(store, decode_coords="all")
    xr.testing.assert_equal(found, expected)
    assert (found.rio.crs, found.rio.transform()) == (expected.rio.crs, expected.rio.transform())
    assert json.loads(program("gdalinfo", "-json", f'ZARR:"{store}":/red'))["size"] == [25, 20]
    assert farm.export("scenes", store, bands="red,nir", **selection).unchanged
    farm.export("scenes", store, bands="nir")
    assert list(xr.open_zarr(store)) == ["nir"]
    paths = farm.export("scenes", tmp_path / "c.tif", bands="red,nir", **selection).written
    assert [it.stem for it in paths] == ["c_20200501", "c_20200531", "c_20200630", "c_20200730"]
    with rioxarray.open_rasterio(paths[0]) as first:
        np.testing.assert_array_equal(first, expected.isel(time=0).to_dataarray())


def test_a_cube_that_would_be_nearly_empty_is_refused(farm, tmp_path):
    with pytest.raises(SwathError, match="CRS's units"):
        farm.export("scenes", tmp_path / "c.tif", crs=4326, resolution=20)
    far = make.band(tmp_path / "a_2020-01-01.tif", transform=make.grid(600_000, 5_100_000))
    farm.ingest(far, "scenes", scale=0.0001)
    with pytest.raises(SwathError, match="far apart"):
        farm.export("scenes", tmp_path / "c.zarr")
    world = make.band(
        tmp_path / "b_2020-01-01.tif", crs="EPSG:4326", transform=make.grid(100, 5, 1)
    )
    farm.ingest(world, "scenes", scale=0.0001)
    with pytest.raises(SwathError, match="does not reach"):
        farm.export("scenes", tmp_path / "c.zarr")


@pytest.mark.parametrize("name", ["mine.zarr/notes.txt", "catalog.json"])
def test_the_users_own_files_stay(farm, tmp_path, name):
    (path := tmp_path / name).parent.mkdir(exist_ok=True)
    path.write_text("mine")
    with pytest.raises(SwathError, match="did not write"):
        farm.export("scenes", tmp_path / name.partition("/")[0], overwrite="zarr" in name)
    assert path.read_text() == "mine"


def test_polygons_are_the_patches_of_a_class_map_also_across_shards(ws, tmp_path, program):
    codes = make.noise((3, 70), "uint8", seed=1).repeat(9, 0).repeat(31, 1) % 4
    names = {1: "wheat", 2: "옥수수", 3: "a <b> & c"}
    source = make.raster(tmp_path / "l.tif", codes)
    (item,) = ws.ingest(source, "labels", kind="labels", class_names=names).items
    (path,) = ws.export("labels", tmp_path / "p.gpkg").written
    _, table = pyogrio.read_arrow(path, layer="labels")
    shapes = shapely.from_wkb(table["geometry"].to_numpy())
    assert shapely.is_valid(shapes).all()
    for row in item.properties["swath:class_stats"]:
        own = table["class"].to_numpy() == row["class"]
        assert own.sum() == ndimage.label(codes == row["class"])[1]
        assert shapely.area(shapes[own]).sum() == 100 * row["count"]
        assert table["hectares"].to_numpy()[own].sum() == pytest.approx(row["hectares"], 1e-3)
    style = pyogrio.read_arrow(path, layer="layer_styles")[1]["styleQML"][0].as_py()
    assert 'label="a &lt;b&gt; &amp; c"' in style
    assert ws.export("labels", path).unchanged
    (tiff,) = ws.export("labels", tmp_path / "l2.tif").written
    rows = json.loads(program("gdalinfo", "-json", tiff))["bands"][0]["rat"]["row"]
    assert {row["f"][0]: row["f"][1] for row in rows} == names
