import json

import laspy
import numpy as np
import pytest

from swath.store.points import Cloud
from swath_catalog.errors import SwathError
from tests import clouds, make
from tests.clouds import assert_holds, pipeline, read, stored

pytestmark = clouds.needs_pdal


def test_ground_and_heights_above_it_are_added(ws, tmp_path):
    x, y, z, classes = clouds.yard()
    stages = {"type": "filters.smrf"}, {"type": "filters.hag_nn"}
    path = clouds.las(tmp_path / "a.laz", x, y, z, point_format=1)
    ws.ingest(path, "c", pdal=pipeline(tmp_path / "p.json", *stages))
    found = read(*ws.export("c", tmp_path / "out.laz").written)
    expected = clouds.ordered({"x": x, "y": y, "z": z, "roof": classes == 6})
    roof = expected.pop("roof")
    assert_holds(found, expected)
    assert ((found["classification"] == 2) != roof).mean() > 0.99
    assert np.median(found["HeightAboveGround"][roof]) == pytest.approx(8, abs=0.3)


@pytest.mark.parametrize("point_format", [4, 10])
def test_what_pdal_cannot_read_stays_with_its_point(ws, tmp_path, point_format):
    extra = [("Intensity", "3u2"), ("my height", "int16", "", [5.0], [0.5]), ("amplitude", "u2")]
    path = make.cloud(tmp_path / "a.las", 500, point_format=point_format, extra=extra)
    stages = (
        {"type": "filters.range", "limits": "Z[0:5]"},
        {"type": "filters.sort", "dimension": "Y"},
    )
    ws.ingest(path, "c", pdal=pipeline(tmp_path / "p.json", *stages))
    source = read(path)
    assert_holds(stored(ws), {name: it[source["z"] <= 5] for name, it in source.items()})


def test_colours_come_from_a_raster_beside_the_pipeline_and_follow_its_changes(ws, tmp_path):
    path = make.cloud(tmp_path / "a.laz", 100, point_format=1)
    file = pipeline(tmp_path / "job/p.json", {"type": "filters.colorization", "raster": "o.tif"})
    reports = []
    for value in (7, 7, 9):
        make.band(tmp_path / "job/o.tif", "red,green,blue", value, (11, 11), "uint8")
        reports.append(str(ws.ingest(path, "c", pdal=file)))
        assert (stored(ws)["green"] == value).all()
    (tmp_path / "job").rename(tmp_path / "moved")
    reports.append(str(ws.ingest(path, "c", pdal=tmp_path / "moved/p.json")))
    assert reports == ["1 new", "1 unchanged", "1 replaced", "1 unchanged"]
    assert str(tmp_path) not in json.dumps(ws.search()[0].properties)


def test_a_raster_in_another_crs_is_refused_until_the_cloud_is_reprojected(ws, tmp_path):
    path = make.cloud(tmp_path / "a.laz", 100)
    place = {"crs": "EPSG:4326", "transform": make.grid(14, 46, 1)}
    make.band(tmp_path / "o.tif", "red,green,blue", 7, **place)
    file = pipeline(tmp_path / "p.json", {"type": "filters.colorization", "raster": "o.tif"})
    with pytest.raises(SwathError, match="o.tif is in WGS 84.*--crs"):
        ws.ingest(path, "c", pdal=file)
    ws.ingest(path, "c", pdal=file, crs=4326)
    assert (stored(ws)["red"] == 7).all()


def test_readers_and_writers_are_left_out_and_a_changed_filter_counts(ws, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = make.cloud(tmp_path / "a.laz", 100)
    for step in (2, 4):
        thin = {"type": "filters.decimation", "step": step, "log": "log.txt"}
        writer = {"type": "writers.text", "filename": "out.txt"}
        file = pipeline(tmp_path / "p.json", "input.las", thin, writer, "out.las")
        report = ws.ingest(path, "c", pdal=file)
        assert [item.properties["pc:count"] for item in ws.search()] == [100 // step]
    assert "input.las, 'log' of filters.decimation, writers.text, out.las" in report.notes[0]
    assert sorted(it.name for it in tmp_path.iterdir()) == ["a.laz", "p.json", "workspace"]
    assert len(list(ws.root.glob("assets/c/*/*"))) == 2 * 4


@pytest.mark.parametrize("crs", ["EPSG:2903", "EPSG:2903+6360"])
def test_heights_that_a_reprojection_filter_leaves_in_feet_are_known_to_be(ws, tmp_path, crs):
    path = clouds.las(tmp_path / "a.laz", [1_640_000], [1_454_500], [7000], crs=crs)
    stage = {"type": "filters.reprojection", "out_srs": "EPSG:32613"}
    (item,) = ws.ingest(path, "c", pdal=pipeline(tmp_path / "p.json", stage)).items
    assert item.geometry.centroid.x == pytest.approx(-106.25, abs=0.01)
    metres = stored(ws)["z"] * Cloud.open(ws.root, item).metres[2]
    assert metres == pytest.approx([7000 * clouds.US_FOOT])
    assert laspy.read(*ws.export("c", tmp_path / "out.laz").written).header.parse_crs().is_compound


@pytest.mark.parametrize(
    ("target", "stage", "metres"),
    [
        ("EPSG:32613", {"type": "filters.assign", "value": "Z = Z * 0.3048006"}, 7000 * 0.3048),
        (
            "EPSG:32613",
            {"type": "filters.transformation", "matrix": "1 0 0 0 0 1 0 0 0 0 1 2 0 0 0 1"},
            7002 * 0.3048,
        ),
        ("EPSG:32613", {"type": "filters.assign", "value": "Z = Z * 2"}, None),
        ("EPSG:32613+5703", {"type": "filters.merge"}, None),
    ],
)
def test_the_unit_of_reprojected_heights_is_measured_or_refused(
    ws, tmp_path, target, stage, metres
):
    path = clouds.las(tmp_path / "a.laz", [1_640_000], [1_454_500], [7000], crs=2903)
    file = pipeline(tmp_path / "p.json", {"type": "filters.reprojection", "out_srs": target}, stage)
    if not metres:
        with pytest.raises(SwathError, match="do not convert.*give --crs"):
            ws.ingest(path, "c", pdal=file)
        return
    (item,) = ws.ingest(path, "c", pdal=file).items
    assert stored(ws)["z"] * Cloud.open(ws.root, item).metres[2] == pytest.approx(metres, abs=0.01)


@pytest.mark.parametrize("kind", ["filters.colorization", "filters.hag_dem"])
def test_a_raster_that_misses_the_cloud_is_refused(ws, tmp_path, kind):
    make.band(tmp_path / "o.tif", "red,green,blue", 7, transform=make.grid(600_000))
    file = pipeline(tmp_path / "p.json", {"type": kind, "raster": "o.tif"})
    with pytest.raises(SwathError, match="o.tif covers none"):
        ws.ingest(make.cloud(tmp_path / "a.laz", 100), "c", pdal=file)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{", "not a PDAL pipeline"),
        ('["a.las", "b.las"]', "no filters"),
        ('["a.las", "b.las", {"type": "filters.merge"}]', "several readers"),
        ('[{"type": "filters.nothing"}] // a comment', "could not apply.*filters.nothing"),
        ('[{"type": "filters.range", "limits": "Q[1:2]"}]', "could not apply.*Q"),
        ('[{"type": "filters.range", "limits": "Z[-9:-8]"}]', "leave none"),
        ('[{"type": "filters.colorization", "raster": "none.tif"}]', "no raster 'none.tif'"),
    ],
)
def test_a_bad_pipeline_says_why_and_writes_nothing(ws, tmp_path, text, message):
    (tmp_path / "p.json").write_text(text)
    with pytest.raises(SwathError, match=message):
        ws.ingest(make.cloud(tmp_path / "a.laz", 10), "c", pdal=tmp_path / "p.json")
    assert not ws.root.exists()
