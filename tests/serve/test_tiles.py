import io
import json
import math

import numpy as np
import pytest
import rasterio
import shapely
from affine import Affine
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from rasterio.warp import reproject

import swath
from swath.serve import styles, tiles
from swath.serve.tiles import Tile
from swath.store.raster import Raster
from tests import make
from tests.make_vectors import fields, vector


def tile_at(lon, lat, z):
    down = (1 - math.asinh(math.tan(math.radians(lat))) / math.pi) / 2
    return Tile(z, int((lon + 180) / 360 * 2**z), int(down * 2**z))


def over(item, z):
    return tile_at(*item.geometry.representative_point().coords[0], z)


def pixels(content):
    return np.asarray(Image.open(io.BytesIO(content)).convert("RGBA"))


def fetch(api, path, tile, **terms):
    answer = api.get("/collections/{}/tiles/{}/{}/{}.png".format(path, *tile), params=terms)
    return pixels(answer.raise_for_status().content)


def colours(picture):
    return {bytes(it[:3]).hex().upper() for it in np.unique(picture[picture[..., 3] > 0], axis=0)}


PLACES = {
    "utm": (make.CRS, make.grid()),
    "turned": (make.CRS, make.grid() @ Affine.rotation(30)),
    "antimeridian": ("EPSG:32660", make.grid(830_000, 200_000, 20)),
    "degrees to 360": ("EPSG:4326", make.grid(170, 40, 0.05)),
    "polar": ("EPSG:3413", make.grid(400_000, -900_000, 100)),
}


@pytest.fixture(scope="module")
def blocks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tiles")
    ws = swath.open(folder / "ws")
    data = make.noise((3, 10, 10), "uint8").repeat(48, 1).repeat(48, 2)
    for name, (crs, grid) in PLACES.items():
        path = make.raster(
            folder / f"{name}.tif", data, names="red,green,blue", crs=crs, transform=grid
        )
        ws.ingest(path, name.replace(" ", "-"), datetime="2020-01-01")
    return ws


@pytest.mark.parametrize("name", PLACES)
@settings(max_examples=8)
@given(st.integers(-2, 2), st.integers(0, 99))
def test_a_tile_is_what_gdal_warps(blocks, name, closer, corner):
    (item,) = blocks.search(name.replace(" ", "-"))
    layers, points = make.stored(blocks, item), shapely_points(item)
    zoom = tiles.finest_zoom(layers.values(), item.geometry) + closer
    canvas = tiles.Canvas(tile := tile_at(*points[corner % len(points)], zoom))
    canvas.draw(item.geometry, layers, styles.of(Raster(item, layers))["true"], alone=True)
    found = pixels(canvas.png())
    with rasterio.open(blocks.root.parent / f"{name}.tif") as file:
        expected = np.zeros((256, 256), np.uint8)
        where = {"dst_transform": tile.grid.affine, "dst_crs": "EPSG:3857"}
        reproject(rasterio.band(file, 1), expected, **where)
    assert expected.any()
    assert (found[..., 0] * (found[..., 3] > 0) != expected).sum() < 0.04 * (
        expected > 0
    ).sum() + 20


def shapely_points(item):
    parts = shapely.get_parts(item.geometry)
    return shapely.get_coordinates(shapely.buffer(parts, -0.1 * shapely.area(parts) ** 0.5))


def test_default_styles_and_legends(farm, serving):
    api = serving(farm)

    def legends(name):
        return {
            it["name"]: it
            for it in api.get(f"/collections/{name}/tilejson.json").json()["swath:styles"]
        }

    assert list(legends("scenes")) == ["ndvi", "red", "nir", "cloud"]
    assert list(legends("lidar")) == ["class", "height"]
    for name in ("maps", "labels"):
        classes = next(iter(legends(name).values()))["classes"]
        assert [it["name"] for it in classes] == ["wheat", "옥수수", "=grass"]
        assert colours(fetch(api, name, over(farm.search(name)[0], 13))) == {
            it["colour"][1:] for it in classes
        }
    cloud = fetch(api, "lidar", over(farm.search("lidar")[0], 17), style="height")
    assert len(colours(cloud)) > 30
    assert not fetch(api, "scenes", (13, 0, 0))[..., 3].any()
    for path, status in {
        "maps/tiles/1/2/0": 404,
        "models/tiles/0/0/0": 404,
        "x/tiles/0/0/0": 404,
    }.items():
        assert api.get(f"/collections/{path}.png").status_code == status
    assert "Use class, confidence" in api.get("/collections/maps/tiles/0/0/0.png?style=x").text


def test_parcels_are_drawn_in_their_mapped_classes(farm, serving, tmp_path):
    shapes, _ = fields()
    farm.ingest(vector(tmp_path / "a.gpkg", shapes, {"crop": [9] * len(shapes)}), "outlines")
    (item,) = farm.parcels("maps", parcels="outlines", to="results").items
    wanted = {it["color_hint"] for it in item.assets["features"]["classification:classes"]}
    picture = np.array(Image.open(farm.root / item.assets["preview"]["href"]))
    assert colours(picture) == colours(fetch(serving(farm), "results", over(item, 13))) == wanted


def test_a_mosaic_shows_the_newest_clear_pixel_of_the_selection(ws, serving, tmp_path):
    for day, value in enumerate((50, 100, 200), 1):
        make.band(tmp_path / f"in/a_2020-01-0{day}.tif", "red,green,blue", value, (20, 20), "uint8")
        cloud = np.zeros((20, 20), np.uint8)
        cloud[: 5 * day] = 1
        make.raster(tmp_path / f"in/CLM_2020-01-0{day}.tif", cloud)
    item = ws.ingest(tmp_path / "in", "s2").items[-1]
    api, tile = serving(ws), over(item, 12)
    column = fetch(api, "s2", tile)[..., 0].max(axis=1)
    assert [n for n, above in zip(column[1:], column, strict=False) if n not in (0, above)] == [
        200,
        50,
        100,
        200,
    ]
    assert colours(fetch(api, "s2", tile, filter="eo:cloud_cover < 30")) == {"323232"}
    assert colours(fetch(api, "s2", tile, datetime="2020-01-02")) == {"646464"}
    assert colours(fetch(api, f"s2/items/{item.id}", tile)) == {"C8C8C8"}


def test_gdal_reads_the_wmts(farm, serving, program, tmp_path):
    api = serving(farm)
    listed = json.loads(program("gdalinfo", "-json", f"WMTS:{api.url}/WMTSCapabilities.xml"))
    names = [it for key, it in listed["metadata"]["SUBDATASETS"].items() if key.endswith("NAME")]
    (name,) = (it for it in names if "maps_class" in it)
    lon, lat = farm.search("maps")[0].geometry.centroid.coords[0]
    settings = "--config", "GDAL_ENABLE_WMS_CACHE", "NO"
    colour = program("gdallocationinfo", *settings, "-valonly", "-wgs84", name, lon, lat).split()
    series = api.get("/collections/maps/series", params={"lon": lon, "lat": lat}).json()["series"]
    classes = api.get("/collections/maps/tilejson.json").json()["swath:styles"][0]["classes"]
    shown = {
        "name": series[0]["values"]["class"],
        "colour": f"#{bytes(map(int, colour[:3])).hex().upper()}",
    }
    assert shown in classes


def test_a_pixels_series_is_the_cubes(farm, serving):
    api, cube = serving(farm), farm.cube("scenes").load()
    row, col = np.argwhere(np.isnan(cube.red.values).any(axis=0))[0]
    x, y = cube.x.item(col), cube.y.item(row)
    lon, lat, *_ = make.lonlat_box(x, y, x, y)
    series = api.get("/collections/scenes/series", params={"lon": lon, "lat": lat}).json()["series"]
    expected = ((cube.nir - cube.red) / (cube.nir + cube.red)).values[:, row, col]
    np.testing.assert_allclose(
        np.array([it["values"]["ndvi"] for it in series], float), expected, 1e-5
    )
    assert [it["cloudy"] for it in series] == np.isnan(expected).tolist()
