from datetime import date

import numpy as np
import pytest
import rasterio
import shapely
from affine import Affine
from odc.geo.geobox import GeoBox
from rasterio.features import rasterize
from rasterio.warp import transform_geom

from swath.stages import models
from swath.stages.seasons import Cycle
from swath.store import classes
from swath.store.bands import Category
from swath.store.labels import Legend, Validity, open_labels
from swath_catalog.errors import SwathError
from tests import make
from tests.make_vectors import NAMES, fields, moved, square, text, vector
from tests.stages.test_change import split

GRID = GeoBox((60, 70), make.grid(), make.CRS)


def burn(ws, grid=GRID, collection="l"):
    labels = open_labels(ws.catalog, collection)
    return Legend.of(labels).burn(labels, grid)


def matrix(report):
    return report.items[0].properties["swath:confusion"]["matrix"]


@pytest.mark.parametrize("crs", [make.CRS, "EPSG:4326", "EPSG:3035"])
def test_features_take_the_pixels_that_gdal_gives_them(ws, tmp_path, crs):
    ring = square(100, 100, 3).buffer(90) - square(100, 100, 3).buffer(40)
    shapes = [
        ring,
        square(603, 497, 400),
        square(333, 47, 1).centroid,
        square(-50).centroid.buffer(1),
    ]
    shapes = moved([*shapes, square(-5, 300, 1).centroid], crs)
    ws.ingest(vector(tmp_path / "a.gpkg", shapes, {"class": [1, 2, 300, 4, 5]}, crs=crs), "l")
    pairs = zip(transform_geom(crs, make.CRS, list(shapes)), [1, 2, 300, 4, 5], strict=True)
    wanted = rasterize(pairs, GRID.shape, transform=GRID.affine, dtype="uint16")
    np.testing.assert_array_equal(burn(ws), wanted)
    assert {1, 2, 300} <= set(wanted.ravel())


@pytest.mark.parametrize("left", [179.9, -180.1])
def test_features_are_found_on_both_sides_of_the_antimeridian(ws, tmp_path, left):
    shapes = [shapely.Polygon([(179.95, 0), (-179.95, 0), (-179.95, 0.05), (179.95, 0.05)])]
    shapes.append(shapely.Point(-179.915, 0.085))
    ws.ingest(vector(tmp_path / "a.geojson", shapes, {"class": [1, 2]}, crs="EPSG:4326"), "l")
    wanted = np.zeros((10, 20))
    wanted[5:, 5:15], wanted[1, 18] = 1, 2
    grid = GeoBox(wanted.shape, Affine(0.01, 0, left, 0, -0.01, 0.1), "EPSG:4326")
    np.testing.assert_array_equal(burn(ws, grid), wanted)


def test_a_polygon_far_larger_than_the_zone_covers_the_grid(ws, tmp_path):
    shapes = [shapely.box(-180, -60, 180, 80)]
    ws.ingest(vector(tmp_path / "a.gpkg", shapes, {"class": [1]}, crs="EPSG:4326"), "l")
    assert burn(ws).all()


@pytest.mark.parametrize("files", [1, 7])
def test_a_pixel_that_different_classes_claim_has_none(ws, tmp_path, files):
    points = [square(*at, 2).centroid for at in ((10, 10), (300, 300), (304, 304), (20, 20))]
    shapes, codes = [square(), square(50), square(0, 50), *points], [1, 2, 1, 2, 1, 2, 1]
    for n in range(files):
        vector(tmp_path / f"in/{n}.gpkg", shapes[n::files], {"class": codes[n::files]})
    ws.ingest(tmp_path / "in", "l")
    wanted = np.zeros(GRID.shape)
    wanted[:15, :10], wanted[:10, 10:15], wanted[:10, 5:10], wanted[1, 1] = 1, 2, 0, 0
    np.testing.assert_array_equal(burn(ws), wanted)


def test_polygons_train_and_score_exactly_as_their_raster_does(farm, tmp_path):
    shapes, codes = fields()
    farm.ingest(vector(tmp_path / "a.shp", shapes, {"class": codes}), "l")
    (model,) = farm.train("crops", "scenes", labels="l", name="m", epochs=4).items
    by_raster = models.find(farm.catalog, "cnn")
    assert model.properties["swath:history"] == by_raster.properties["swath:history"]
    assert matrix(farm.evaluate("maps", truth="l")) == matrix(farm.evaluate("maps", truth="labels"))


def test_classes_are_matched_by_name_between_training_and_truth(farm, tmp_path):
    shapes, codes = fields()
    names = [NAMES[code].upper() for code in codes]
    farm.ingest(vector(tmp_path / "a.gpkg", shapes, {"crop": names}), "l")
    assert matrix(farm.evaluate("maps", truth="l")) == matrix(farm.evaluate("maps", truth="labels"))
    farm.train("crops", "scenes", labels="l", name="m", epochs=4)
    farm.predict("m", "scenes", to="out")
    scores = np.array(matrix(farm.evaluate("out", truth="labels", ignore=[3])))
    assert scores.shape == (3, 3) and np.trace(scores) > 0.9 * (make.cover() != 3).sum()
    assert scores.sum() == (make.cover() != 3).sum()
    farm.ingest(make.labels(tmp_path / "bare.tif"), "bare", kind="labels")
    with pytest.raises(SwathError, match="'bare' has 1, 2, 3.*--class-names"):
        farm.evaluate("out", truth="bare")


def test_different_names_that_got_one_code_stay_apart():
    code = classes.code_for("rice", ())
    united, (first, second) = classes.unite([[Category(code, n, "")] for n in ("rice", "taro")])
    assert {c.value: c.name for c in united} == {first[code]: "rice", second[code]: "taro"}


def test_each_feature_counts_only_in_its_own_season(farm, tmp_path):
    farm.ingest(make.season(tmp_path / "next", year=2021, seed=1), "scenes", scale=0.0001)
    rows = [
        f"{shape.centroid.x + shift},{shape.centroid.y},{NAMES[code]},{period}"
        for shape, code in zip(*fields(), strict=True)
        for shift, period in ((1, "2019-11-01,2020-11-01"), (11, "2020-11-01,"))
    ]
    rows += [
        row.replace("2020-11-01,", "2015-11-01,2016-11-01").replace("wheat", "rye")
        for row in rows[1::2]
    ]
    farm.ingest(text(tmp_path / "a.csv", "x,y,label,from,to", *rows), "l", assume_crs=make.CRS)
    (model,) = farm.train("crops", "scenes", labels="l", name="m", epochs=4).items
    assert {category.name for category in models.classes_of(model)} == set(NAMES.values())
    maps = farm.predict("m", "scenes", to="out").items
    assert [item.properties["swath:season"]["first"] for item in maps] == [
        "2019-11-01",
        "2020-11-01",
    ]
    seen = sum(
        square(0, 0, 700).contains(it.centroid) for it in fields()[0] if it.centroid.y > 4_999_400
    )
    assert model.properties["swath:samples"] == 2 * seen
    assert np.sum(matrix(farm.evaluate("out", truth="l", datetime="2021"))) == seen
    # Points between those that it learnt from are a test, for as long as those are known.
    between = [shapely.Point(it.centroid.x + 41, it.centroid.y) for it in fields()[0]]
    farm.ingest(vector(tmp_path / "b.gpkg", between, {"crop": ["wheat"] * len(between)}), "between")
    farm.remove("l")
    assert [split(farm, "out", it) for it in ("between", "labels")] == ["test", "includes training"]
    farm.remove("models/m"), farm.remove("evaluations"), farm.gc(keep="0")
    assert split(farm, "out", "between") == "includes training"


def test_seasons_begin_where_they_cut_the_labels_least():
    periods = {
        Validity(date(2019, 5, 1), date(2019, 10, 1)): 90,
        Validity(date(2020, 3, 1), date(2020, 7, 1)): 10,
        Validity(year=2018): 500,
    }
    assert Cycle.through(periods).start == date(2001, 3, 1)


def test_the_slovenian_register_burns_to_its_published_raster(ws, data):
    ws.ingest(data / "crops/slovenia/land_cover.gpkg", "l")
    with rasterio.open(data / "crops/slovenia/land_cover.tif") as file:
        grid, wanted = GeoBox(file.shape, file.transform, "EPSG:32633"), file.read(1)
    np.testing.assert_array_equal(burn(ws, grid), wanted)
    assert Legend.of(open_labels(ws.catalog, "l")).classes[1].name == "forest"


def test_mato_grosso_is_learnt_from_its_points(ws, data):
    ws.ingest(str(data / "crops/mato_grosso/*.tif"), "modis", bands="ndvi,nir")
    ws.ingest(data / "crops/mato_grosso/samples.csv", "l")
    (model,) = ws.train("crops", "modis", labels="l", name="m", epochs=10).items
    assert model.properties["swath:samples"] == 603
    assert model.properties["swath:seasons"]["start"].endswith("09-01")
    assert model.properties["swath:metrics"][0]["value"] > 0.85
