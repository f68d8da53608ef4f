"""What is redone, and what is marked stale, when inputs change."""

import numpy as np
import pyproj
import pytest
import shapely

from swath.stages.crops.mapping import Mapping
from swath_catalog.errors import SwathError
from tests import make

# Three tiles by the border of two UTM zones. Each overlaps the two others.
TILES = {
    "a": {"transform": make.grid(735_500, 5_000_000), "crs": "EPSG:32633"},
    "b": {"transform": make.grid(735_900, 4_999_800), "crs": "EPSG:32633"},
    "c": {"transform": make.grid(264_000, 5_000_150), "crs": "EPSG:32634"},
}


def stale(ws):
    return {name for (name,) in ws.sql("select collection from items where stale").fetchall()}


def run(ws, retrain=False):
    """The collections that a run of every step writes to."""
    reports = (
        ws.ingest(ws.root.parent / "scenes", "scenes", scale=0.0001),
        ws.train("crops", "scenes", labels="labels", name="cnn", epochs=4, retrain=retrain),
        ws.predict("cnn", "scenes", to="maps"),
        ws.evaluate("maps", truth="labels"),
    )
    return [item.collection for report in reports for item in report.written]


def hectares(ws, collection):
    return ws.sql(
        f"select sum(hectares) from class_stats where collection = '{collection}'"
    ).fetchall()[0][0]


def test_a_second_run_writes_nothing(farm):
    before = make.contents(farm.root)
    assert run(farm, retrain=True) == []
    assert (make.contents(farm.root), stale(farm)) == (before, set())


@pytest.mark.parametrize("retrain", [False, True])
def test_replacing_an_input_and_putting_it_back_each_redo_what_read_it(farm, retrain):
    path = farm.root.parent / "scenes/S2_2020-05-01.tif"
    original, marks = path.read_bytes(), [item.fingerprint for item in farm.search()]
    redone = ["scenes", *["models"] * retrain, "maps", "evaluations"]
    make.band(path, "red,nir", 2000, (60, 70), nodata=0)
    assert run(farm, retrain) == redone
    assert stale(farm) == (set() if retrain else {"models"})
    path.write_bytes(original)
    assert run(farm, retrain) == redone
    assert ([item.fingerprint for item in farm.search()], stale(farm)) == (marks, set())


@pytest.mark.parametrize(
    ("name", "left", "outdated"),
    [
        ("2020-05-01", make.LEFT, True),  # corrected
        ("2020-05-09", make.LEFT, True),  # late
        ("2020-09-20", make.LEFT, True),  # after the last
        ("2020-05-09", make.LEFT + 30, True),  # cut a little differently
        ("2022-05-09", make.LEFT, False),
        ("2020-05-09", 600_000, False),
    ],
)
def test_an_output_is_stale_exactly_when_a_run_would_redo_it(farm, tmp_path, name, left, outdated):
    path = make.band(tmp_path / f"{name}.tif", "red,nir", 2000, (60, 70), transform=make.grid(left))
    farm.ingest(path, "scenes", scale=0.0001)
    assert stale(farm) == ({"models", "maps", "evaluations"} if outdated else set())
    assert farm.search("maps")[0].stale == outdated
    assert len(farm.predict("cnn", "scenes", to="maps").written) == outdated
    assert not farm.search("maps")[0].stale


def test_sar_among_the_scenes_plays_no_part_in_an_optical_map(farm, tmp_path):
    for day in range(1, 20):
        path = tmp_path / f"sar/2020-05-{day}.tif"
        make.band(path, "VV", -12, (30, 35), "float32", transform=make.grid(size=20))
    farm.ingest(tmp_path / "sar", "scenes")
    assert (stale(farm), run(farm, retrain=True)) == (set(), [])
    farm.train("crops", "scenes", labels="labels", name="both", bands="red,vv", epochs=1)
    with pytest.raises(SwathError, match="its scenes with 'vv' run from 2020-05-01 to 2020-05-19"):
        farm.predict("both", "scenes", to="out")


def test_corrected_training_labels_are_still_training_labels(farm):
    farm.ingest(
        make.raster(farm.root.parent / "labels.tif", make.cover()[::-1]), "labels", kind="labels"
    )
    (scores,) = farm.evaluate("maps", truth="labels").written
    assert scores.properties["swath:split"] == "includes training"


def test_training_labels_in_another_form_are_still_training_labels(farm, tmp_path):
    farm.ingest(farm.export("labels", tmp_path / "a.gpkg").paths, "patches", label_field="name")
    assert split(farm, "maps", "patches") == "includes training"
    farm.ingest(make.season(tmp_path / "2021", year=2021), "later", scale=0.0001)
    east = {"transform": make.grid(make.LEFT + 700)}
    farm.ingest(make.season(tmp_path / "east", **east), "east", scale=0.0001)
    farm.ingest(make.labels(tmp_path / "east.tif", **east), "beside", kind="labels")
    for scenes, truth in (("later", "patches"), ("east", "beside")):
        farm.predict("cnn", scenes, to=f"{scenes}-maps")
        assert split(farm, f"{scenes}-maps", truth) == "test"


def split(ws, maps, truth):
    return ws.evaluate(maps, truth=truth).items[0].properties["swath:split"]


def test_export_takes_away_the_file_of_a_retired_map(farm, tmp_path):
    archive(farm, tmp_path / "archive")
    farm.export("out", tmp_path / "gis/map.tif")
    late = make.band(
        tmp_path / "2020-05-09.tif", "red,nir", 2000, (60, 70), transform=make.grid(735_480)
    )
    farm.ingest(late, "archive", scale=0.0001)
    assert len(farm.predict("cnn", "archive", to="out").retired) == 1
    result = farm.export("out", tmp_path / "gis/map.tif")
    left = {it.name.removesuffix(".aux.xml") for it in (tmp_path / "gis").iterdir()}
    assert (len(result.removed), left) == (1, {it.name for it in result.paths})


def archive(ws, folder, **edits):
    for seed, (name, place) in enumerate(TILES.items()):
        make.season(folder / name, seed=seed, edit=edits.get(name), **place)
    ws.ingest(folder, "archive", scale=0.0001)
    return ws.predict("cnn", "archive", to="out").items


def outline(place):
    project = pyproj.Transformer.from_crs(place["crs"], make.CRS, always_xy=True).transform
    corners = [place["transform"] @ corner for corner in ((0, 0), (70, 0), (70, 60), (0, 60))]
    return shapely.Polygon([project(*corner) for corner in corners])


def blank_east(bands):
    bands[:, :, 45:] = 0


@pytest.mark.parametrize("edits", [{}, {"a": blank_east}], ids=["whole", "one half empty"])
def test_overlapping_tiles_in_two_zones_map_every_hectare_once(farm, tmp_path, edits):
    maps = archive(farm, tmp_path / "archive", **edits)
    a, b, c = map(outline, TILES.values())
    assert min((a & b).area, (a & c).area, (b & c).area) > 10_000
    if edits:
        a &= shapely.box(0, 0, 735_950, 1e7)
    ground = shapely.union_all([a, b, c])
    assert hectares(farm, "out") == pytest.approx(ground.area / 1e4, rel=0.002)
    assert {tuple(item.properties["proj:transform"]) for item in maps} == {
        place["transform"][:6] for place in TILES.values()
    }
    assert farm.cube("out").sizes["time"] == 1
    # How many maps claim each 10 m cell of a common grid.
    cubes = [farm.cube("out", filter=f"id = '{m.id}'", crs=make.CRS, resolution=10) for m in maps]
    mapped = [cube["class"][0].to_series().dropna() for cube in cubes]
    cells = [cell for series in mapped for cell in series.index]
    assert len(cells) - len(set(cells)) < 30  # rounding along the slanted border
    for cube in cubes:
        truth = make.cover(cube["class"].shape[1:], cube.rio.transform())
        assert (cube["class"][0] == truth).sum() / cube["class"].count() > 0.85


def test_overlaps_count_once_in_training_and_scoring(farm, tmp_path):
    archive(farm, tmp_path / "archive")
    wide = make.labels(
        tmp_path / "wide.tif", shape=(150, 200), transform=make.grid(735_300, 5_000_400)
    )
    farm.ingest(wide, "wide", kind="labels")
    (model,) = farm.train("crops", "archive", labels="wide", name="m", epochs=1).items
    (scores,) = farm.evaluate("out", truth="wide").items
    scored = np.sum(scores.properties["swath:confusion"]["matrix"])
    assert model.properties["swath:samples"] == scored == round(100 * hectares(farm, "out"))


@pytest.mark.parametrize(("edits", "redone"), [({}, 1), ({"a": blank_east}, 2)])
def test_a_changed_tile_redoes_its_own_map_and_those_that_borrowed_from_it(
    farm, tmp_path, edits, redone
):
    archive(farm, tmp_path / "archive", **edits)
    path = make.band(
        tmp_path / "archive/b/S2_2020-05-01.tif", "red,nir", 2000, (60, 70), **TILES["b"]
    )
    (scene,) = farm.ingest(path, "archive", scale=0.0001).written
    readers = farm.sql(
        f"select id from lineage where input_id = '{scene.id}' order by 1"
    ).fetchall()
    written = farm.predict("cnn", "archive", to="out").written
    assert sorted((item.id,) for item in written) == readers
    assert len(written) == redone


def test_a_tile_that_arrives_later_takes_its_share_from_the_old_map(farm, tmp_path):
    for name in "ba":
        farm.ingest(make.season(tmp_path / name, **TILES[name]), "archive", scale=0.0001)
        farm.predict("cnn", "archive", to="out")
    assert hectares(farm, "out") == pytest.approx(
        (outline(TILES["a"]) | outline(TILES["b"])).area / 1e4
    )


def test_scenes_cut_a_little_differently_each_date_make_one_map(farm, tmp_path):
    for shift in range(3):
        folder = make.season(tmp_path / str(shift), transform=make.grid(make.LEFT + 20 * shift))
        farm.ingest(sorted(folder.iterdir())[shift::3], "drift", scale=0.0001)
        report = farm.predict("cnn", "drift", to="out")
        assert (len(report.written), len(report.retired)) == (1, min(shift, 1))
    assert hectares(farm, "out") == pytest.approx(60 * 74 / 100)


def test_maps_of_boxes_may_stand_side_by_side_but_not_overlap(farm):
    def predict(west, east):
        box = (make.LEFT + west, 4_999_400, make.LEFT + east, make.TOP)
        return farm.predict("cnn", "scenes", to="out", bbox=box, bbox_crs=make.CRS)

    predict(0, 300), predict(300, 700)
    with pytest.raises(SwathError, match="count twice"):
        predict(200, 400)
    with pytest.raises(SwathError, match="count twice"):
        predict(0, 310)
    assert len(farm.predict("cnn", "scenes", to="out").retired) == 2
    assert hectares(farm, "out") == pytest.approx(42)


@pytest.mark.parametrize("cut", [False, True], ids=["by one map", "by two"])
def test_a_map_stays_until_all_that_displace_it_are_made(farm, tmp_path, monkeypatch, cut):
    def ingest(name, shift):
        folder = make.season(tmp_path / name, transform=make.grid(make.LEFT + shift))
        return farm.ingest(folder, "drift", scale=0.0001).items

    earlier = ingest("old", 0)
    (old,) = farm.predict("cnn", "drift", to="out").items
    for item in earlier:
        farm.remove(str(item.key))
    ingest("west", -300), ingest("east", 400 if cut else 5000)
    made = Mapping._make

    def failing(mapping, current):
        if mapping.grid.affine.c < make.LEFT:
            raise SwathError("A shard is missing.")
        return made(mapping, current)

    with monkeypatch.context() as patch, pytest.raises(SwathError, match="shard is missing"):
        patch.setattr(Mapping, "_make", failing)
        farm.predict("cnn", "drift", to="out")
    assert old.id in {it.id for it in farm.search("out")}
    assert hectares(farm, "out") == pytest.approx(42 if cut else 84, 1e-3)
    assert [it.id for it in farm.predict("cnn", "drift", to="out").retired] == [old.id]
    assert hectares(farm, "out") == pytest.approx(84, 1e-3)
