"""Clouds, polygons and features inside a box."""

import laspy
import numpy as np
import pyarrow.parquet as pq
import pyogrio
import pytest
import shapely

from swath import SwathError
from tests import make
from tests.make_vectors import square, vector

BOX = make.LEFT + 20, make.TOP - 70, make.LEFT + 60, make.TOP - 10
INSIDE = {"bbox": BOX, "bbox_crs": make.CRS}


@pytest.mark.parametrize(
    ("name", "crs"), [("a.laz", make.CRS), ("a.las", None), ("a.copc.laz", make.CRS)]
)
def test_a_cloud_is_cut_to_the_box(ws, tmp_path, name, crs):
    source = make.cloud(tmp_path / "in.laz", 70_000, crs=crs)
    ws.ingest(source, "c", assume_crs="local")
    ws.export("c", path := tmp_path / name)
    assert ws.export("c", path, bbox=BOX, bbox_crs=crs or "local").written == [path]
    whole, cut = laspy.read(source), laspy.read(path)
    wanted = whole.points[shapely.intersects_xy(shapely.box(*BOX), whole.x, whole.y)]
    order = np.sort if "copc" in name else np.asarray
    np.testing.assert_array_equal(order(cut.gps_time), order(wanted.gps_time))
    assert (*cut.header.mins[:2], *cut.header.maxs[:2]) == pytest.approx(BOX, abs=0.02)


def test_a_box_between_the_points_is_refused(farm, tmp_path):
    speck = BOX[0] + 0.002, BOX[1], BOX[0] + 0.008, BOX[3]
    with pytest.raises(SwathError, match="No point of 'lidar' lies in the box"):
        farm.export("lidar", tmp_path / "a.laz", bbox=speck, bbox_crs=make.CRS)


def test_a_maps_polygons_have_its_hectares_and_are_cut_to_the_box(farm, tmp_path):
    def export(**box):
        return pyogrio.read_arrow(farm.export("maps", tmp_path / "a.gpkg", **box).written[0], 0)[1]

    ((total,),) = farm.sql("select sum(hectares) from class_stats").fetchall()
    assert sum(export()["hectares"].to_pylist()) == pytest.approx(total, 1e-9)
    shapes = shapely.from_wkb(export(**INSIDE)["geometry"].to_pylist())
    assert shapely.union_all(shapes).equals(shapely.box(*BOX))


@pytest.mark.parametrize("name", ["a.gpkg", "a.parquet"])
@pytest.mark.parametrize(("left", "kept"), [(0, [1]), (200, [])])
def test_features_that_meet_the_box_go_out_whole(ws, tmp_path, name, left, kept):
    shapes = [square(), square(400), square(200, 400)]
    ws.ingest(vector(tmp_path / "in.gpkg", shapes, {"crop": [1, 2, 3]}), "c")
    box = np.add(BOX, [left, 0, left, 0]).tolist()
    (path,) = ws.export("c", tmp_path / name, bbox=box, bbox_crs=make.CRS).written
    table = pq.read_table(path) if name == "a.parquet" else pyogrio.read_arrow(path, 0)[1]
    assert table["crop"].to_pylist() == kept
    assert shapely.equals(shapely.from_wkb(table["geometry"].to_pylist()), square()).all()
