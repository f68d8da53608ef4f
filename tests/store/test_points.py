import laspy
import numpy as np
import pyproj
import pytest
from hypothesis import given
from hypothesis import strategies as st

import swath
from swath.store import points
from swath.store.footprint import Region
from tests import make


@pytest.fixture(scope="module")
def survey(tmp_path_factory):
    """More than one run of points, in random order."""
    folder = tmp_path_factory.mktemp("survey")
    path = make.cloud(folder / "a.las", points.RUN + 70_001, point_format=0, side=1000)
    ws = swath.open(folder / "ws")
    ws.ingest(path, "c")
    return ws, laspy.read(path)


@given(st.floats(-50, 1000), st.floats(-50, 1000), st.floats(0, 80))
def test_a_box_gives_exactly_its_points(survey, east, south, side):
    ws, source = survey
    left, top = make.LEFT + east, make.TOP - south
    table = ws.points("c", bbox=(left, top - side, left + side, top), bbox_crs=make.CRS).read_all()
    x, y = np.asarray(source.x), np.asarray(source.y)
    wanted = source.points[(x >= left) & (x <= left + side) & (y >= top - side) & (y <= top)]
    columns = ("x", "y", "z", "intensity", "classification")
    found = zip(*(table[name].to_pylist() for name in columns), strict=True)
    assert sorted(found) == sorted(
        zip(*(np.array(wanted[n]).tolist() for n in columns), strict=True)
    )


def test_a_box_in_degrees_gives_its_points_from_few_tiles(survey):
    ws, source = survey
    west, south, east, north = box = 15.004, 45.147, 15.005, 45.148
    lon, lat = pyproj.Transformer.from_crs(make.CRS, 4326, always_xy=True).transform(
        source.x, source.y
    )
    inside = (lon >= west) & (lon <= east) & (lat >= south) & (lat <= north)
    assert ws.points("c", bbox=box, columns="z").read_all().num_rows == inside.sum() > 1000
    spans = points.Cloud.open(ws.root, ws.search()[0]).spans(Region(box))
    assert sum(span.stop - span.start for span in spans) < len(source) / 6


def test_export_restores_the_order_across_runs(survey, tmp_path):
    ws, source = survey
    ws.export("c", tmp_path / "out.las")
    assert laspy.read(tmp_path / "out.las").points.array.tobytes() == source.points.array.tobytes()


def test_the_curve_steps_from_cell_to_neighbouring_cell():
    rows, cols = np.divmod(np.argsort(points._hilbert_cells()), 256)
    assert (abs(np.diff(rows)) + abs(np.diff(cols)) == 1).all()


def test_clouds_of_other_formats_and_zones_stream_as_one(ws, tmp_path):
    height = ("height", "int16", "", [5.0], [0.5])
    make.cloud(tmp_path / "a.laz", 10, point_format=7, extra=[height, ("../n", "3u1")])
    make.cloud(tmp_path / "b.laz", 20, point_format=1, left=501_000)
    make.cloud(tmp_path / "c.laz", 30, crs="EPSG:32634")
    ws.ingest(tmp_path / "*.laz", "c")
    table = ws.points("c").read_all()
    assert (table.num_rows, table["red"].null_count) == (60, 50)
    assert table.schema.metadata[b"crs"].decode() == make.CRS
    assert (table["x"].to_numpy() > 900_000).sum() == 30
    first = laspy.read(tmp_path / "a.laz")
    assert sorted(table["height"].drop_null().to_pylist()) == sorted(first["height"])
    assert sorted(table["../n"].drop_null().to_pylist()) == sorted(first["../n"].tolist())
