"""Areas, profiles, the report and parcels."""

import json
import re

import numpy as np
import pyarrow.parquet as pq
import pyogrio
import pyproj
import pytest
import shapely
from affine import Affine
from rasterio.features import geometry_mask

from swath import SwathError, options, scores
from swath.stages.crops.reference import Reference
from swath.store.footprint import Region
from swath.store.labels import Labels
from tests import make
from tests.stages.test_change import TILES, outline


def mapped(ws, band="class"):
    return ws.cube("maps")[band].values[0]


def test_areas_are_adjusted_by_the_reference_within_the_box(farm, tmp_path):
    truth = np.where(make.noise((60, 70)) < 12, 1, make.cover()).astype("u1")
    truth[make.noise((60, 70), seed=1) > 30] = 0
    farm.ingest(make.raster(tmp_path / "t.tif", truth), "t", kind="labels", class_names="1=wheat")
    box = {"bbox": (500_000, 4_999_500, 500_700, 5_000_000), "bbox_crs": make.CRS}
    farm.evaluate("maps", truth="t", probability_sample=True, **box)
    found, truth = mapped(farm)[:50], truth[:50]
    strata = [((found == c).sum() / 100, truth[(found == c) & (truth > 0)] == 1) for c in (1, 2, 3)]
    area = sum(size * hits.mean() for size, hits in strata)
    margin = 1.96 * sum(size**2 * hits.var(ddof=1) / len(hits) for size, hits in strata) ** 0.5
    query = "select mapped, adjusted, low, high from areas where probability_sample and class = 1"
    assert farm.sql(query).fetchall() == [
        pytest.approx((strata[0][0], area, area - margin, area + margin))
    ]


def test_hectares_are_right_in_degrees(farm, tmp_path):
    place = {"transform": Affine(0.00013, 0, 15, 0, -0.00009, 45.15), "crs": "EPSG:4326"}
    farm.ingest(make.season(tmp_path / "new", **place), "new", scale=0.0001)
    farm.predict("cnn", "new", to="out")
    farm.evaluate("out", truth="labels")
    ground = shapely.box(15, 45.15 - 60 * 0.00009, 15 + 70 * 0.00013, 45.15)
    metres, _ = pyproj.Geod(ellps="WGS84").geometry_area_perimeter(ground)
    for query in (
        "sum(hectares) from class_stats where collection",
        "sum(adjusted) from areas where output",
    ):
        assert farm.sql(f"select {query} = 'out'").fetchall()[0][0] == pytest.approx(
            metres / 1e4, 1e-5
        )


def test_three_tiles_in_two_zones_and_two_years_give_a_map_and_areas_for_each(farm, tmp_path):
    wide = {"shape": (150, 200), "transform": make.grid(735_300, 5_000_400)}
    for year, codes in ((2020, make.cover(**wide)), (2021, 4 - make.cover(**wide))):
        for seed, (name, place) in enumerate(TILES.items()):
            folder = make.season(tmp_path / "in" / f"{name}{year}", year=year, seed=seed, **place)
            if year == 2021:  # the crops have rotated, which the dates in reverse stand for
                for kind in ("S2", "CLM"):
                    paths = sorted(folder.glob(f"{kind}_*"))
                    for path, content in zip(
                        paths, [it.read_bytes() for it in paths[::-1]], strict=True
                    ):
                        path.write_bytes(content)
        make.raster(tmp_path / f"labels/crops_{year}.tif", codes, transform=wide["transform"])
    farm.ingest(tmp_path / "in", "archive", scale=0.0001)
    farm.ingest(tmp_path / "labels", "dated", kind="labels")
    farm.train("crops", "archive", labels="dated", name="m", epochs=4, fraction=0.1)
    assert len(farm.predict("m", "archive", to="out").items) == 6
    (item,) = farm.evaluate("out", truth="dated").items
    assert [season["accuracy"] > 0.93 for season in item.properties["swath:areas"]] == [True] * 2
    ground = pytest.approx(shapely.union_all(list(map(outline, TILES.values()))).area / 1e4, 0.002)
    query = "select season, sum(adjusted) from areas where output = 'out' group by 1 order by 1"
    assert farm.sql(query).fetchall() == [("2020", ground), ("2021", ground)]


def test_dissimilarities_are_those_of_the_mean_profiles(farm, tmp_path):
    truth = make.cover()
    truth[:6] = 1
    farm.ingest(make.raster(tmp_path / "t.tif", truth), "t", kind="labels")
    (item,) = farm.evaluate("maps", truth="t").items
    stack = farm.cube("scenes")[["nir", "red"]].to_dataarray().values
    stack = np.apply_along_axis(
        lambda s: np.interp(range(6), np.flatnonzero(s == s), s[s == s]), 1, stack
    )
    right = mapped(farm) == truth

    def apart(one, other, bands):
        profiles = [stack[bands][..., where].mean(axis=-1).ravel() for where in (one, other)]
        return pytest.approx(np.sqrt(2 - 2 * np.corrcoef(profiles)[0, 1]), abs=1e-4)

    query = (
        f"select other, band, value from dissimilarities where id = '{item.id}' and name = 'wheat'"
    )
    found = {row[:2]: row[2] for row in farm.sql(query).fetchall()}
    assert found["옥수수", None] == apart(truth == 1, truth == 2, [0, 1])
    assert found["=grass", "red"] == apart(truth == 1, truth == 3, [1])
    assert found[None, "nir"] == apart((truth == 1) & right, (truth == 1) & ~right, [0])


def test_the_report_stands_alone_and_names_stay_text(farm, tmp_path, command):
    name = "<script>alert($1$)</script>"
    farm.ingest(tmp_path / "farm/labels.tif", "odd", kind="labels", class_names={1: name})
    farm.train("crops", "scenes", labels="odd", name="m", epochs=1)
    farm.predict("m", "scenes", to="out")
    done = command("-w", farm.root, "evaluate", "out", "--truth", "odd", "--format", "json")
    result = json.loads(done.stdout)
    assert result["areas"][0]["classes"][0]["name"] == name
    (path,) = farm.export(result["item"], tmp_path / "report.html").written
    page = path.read_text()
    assert "<script" not in page and "&lt;script&gt;" in page
    assert re.findall(r'(?:src|href)="([^;"]*)', page) == ["data:image/png", "data:image/svg+xml"]
    assert "not declared a probability sample" in page and "scores flatter it" in page
    assert farm.export(result["item"], path).unchanged
    path.write_text("my own")
    with pytest.raises(SwathError, match="Swath did not write it"):
        farm.export(result["item"], path)


def layer(path, shapes, crs=make.CRS, **columns):
    project = pyproj.Transformer.from_crs(make.CRS, crs, always_xy=True).transform
    wkb = shapely.to_wkb(shapely.transform(shapes, project, interleaved=False))
    columns = {"name": np.array([f"p{n}" for n in range(len(shapes))], object)} | columns
    pyogrio.raw.write(
        path, wkb, list(columns.values()), list(columns), crs=crs, geometry_type="Polygon"
    )
    return path


@pytest.mark.parametrize(("crs", "shard"), [(make.CRS, 2048), ("EPSG:4326", 16)])
def test_each_parcel_gets_the_majority_of_its_pixels(farm, tmp_path, monkeypatch, crs, shard):
    monkeypatch.setattr("swath.stages.crops.parcels.SHARD", shard)
    rng = np.random.default_rng(0)
    centres = shapely.points(rng.uniform((500_020, 4_999_420), (500_680, 4_999_980), (60, 2)))
    shapes = [*shapely.buffer(centres, rng.uniform(9, 120, 60))]  # many overlap
    shapes += [
        shapely.box(500_151, 4_999_841, 500_153, 4_999_843),
        shapely.box(501_000, 5e6, 501_100, 5e6 + 9),
    ]
    farm.ingest(layer(tmp_path / "p.gpkg", shapes, crs), "outlines", label_field="none")
    assert farm.parcels("maps", parcels="outlines", to="results").written
    assert farm.parcels("maps", parcels="outlines", to="results").unchanged
    *rows, tiny, outside = pq.read_table(
        farm.export("results", tmp_path / "a.parquet").paths[0]
    ).to_pylist()
    classes, confidence = mapped(farm), mapped(farm, "confidence")
    for shape, row in zip(shapes, rows, strict=False):
        inside = geometry_mask([shape], classes.shape, make.grid(), invert=True)
        counts, won = (
            np.bincount(classes[inside].astype(int)),
            inside & (classes == row["map_class"]),
        )
        assert (row["map_pixels"], won.sum()) == (inside.sum(), counts.max())
        wanted = counts.max() / inside.sum(), confidence[won].mean()
        assert (row["map_share"], row["map_confidence"]) == pytest.approx(wanted, abs=1e-4)
    assert (tiny["map_pixels"], tiny["map_class"]) == (1, classes[15, 15])
    assert (outside["name"], outside["map_pixels"], outside["map_class"]) == ("p61", 0, None)
    _, table = pyogrio.read_arrow(farm.export("results", tmp_path / "a.gpkg").paths[0], layer=0)
    assert set(table["map_class_name"].to_pylist()) == {"wheat", "옥수수", "=grass", None}


def test_parcels_count_in_their_own_season_and_across_tiles(farm, tmp_path):
    for seed, (name, place) in enumerate(TILES.items()):
        make.season(tmp_path / "in" / name, seed=seed, **place)
    farm.ingest(tmp_path / "in", "archive", scale=0.0001)
    farm.predict("cnn", "archive", to="out")
    ground = shapely.union_all(list(map(outline, TILES.values())))
    columns = {"crop": np.array([1, 2]), "year": np.array([2020, 2019])}
    farm.ingest(layer(tmp_path / "p.gpkg", [ground.envelope] * 2, **columns), "declared")
    (item,) = farm.parcels("out", parcels="declared", to="results").items
    (row,) = pq.read_table(farm.root / item.assets["features"]["href"]).to_pylist()
    assert (row["crop"], row["map_pixels"]) == (1, pytest.approx(ground.area / 100, 0.002))
    for maps, parcels, to, message in [
        ("out", "labels", "x", "holds rasters"),
        ("maps", "declared", "x", "No parcel of 'declared' lies on"),
        ("out", "declared", "declared", "not for the parcels"),
    ]:
        with pytest.raises(SwathError, match=message):
            farm.parcels(maps, parcels=parcels, to=to)


def test_the_reference_opens_its_maps_and_places_its_box_once(farm, monkeypatch):
    box = make.LEFT, make.TOP - 300, make.LEFT + 300, make.TOP
    settings = options.Evaluate.of(bbox=box, bbox_crs=make.CRS)
    reference = Reference.open(farm.catalog, "maps", "labels", settings)
    first = reference.read(*reference.shards[0])
    monkeypatch.delattr(Labels, "open"), monkeypatch.delattr(Region, "on")
    np.testing.assert_array_equal(reference.read(*reference.shards[0]), first)


def test_kappa_is_undefined_where_all_is_one_class(farm):
    box = make.LEFT + 130, make.TOP - 130, make.LEFT + 170, make.TOP - 100
    (item,) = farm.evaluate("maps", truth="labels", bbox=box, bbox_crs=make.CRS).items
    assert "kappa undefined" in next(scores.tables(item.properties)).text
    query = f"select value from metrics where id = '{item.id}' and metric = 'kappa'"
    assert farm.sql(query).fetchall() == [(None,)]
