import json

import laspy
import numpy as np
import pyproj
import pytest
from laspy.copc import Bounds, load_octree_for_query

from swath.export import copc
from tests import clouds, make


@pytest.fixture(autouse=True)
def _small_nodes(monkeypatch):
    monkeypatch.setattr(copc, "_LEAF", 300)
    monkeypatch.setattr(copc, "_CELLS", 8)


@pytest.mark.parametrize("point_format", range(11))
def test_every_dimension_of_every_format_survives(ws, tmp_path, point_format):
    extra = [("Intensity", "3u2"), ("height", "int16", "", [5.0], [0.5])]
    path = make.cloud(tmp_path / "a.las", point_format=point_format, extra=extra)
    ws.ingest(path, "c")
    (out,) = ws.export("c", tmp_path / "out.copc.laz").written
    found, expected = clouds.read(out), clouds.read(path)
    if point_format < 6:
        assert abs(found["scan_angle"] * 0.006 - expected.pop("scan_angle_rank")).max() <= 0.003
    clouds.assert_holds(found, expected, 0)
    with laspy.CopcReader.open(out) as reader:
        assert reader.header.point_format.id in (6, 7, 8)
        assert reader.header.global_encoding.wkt and reader.header.parse_crs() == make.CRS
        assert len(reader.query()) == reader.header.point_count == 5000


def test_each_node_holds_its_own_points_and_the_root_an_even_sample(ws, tmp_path):
    ws.ingest(path := make.cloud(tmp_path / "a.las", 20_000), "c")
    (out,) = ws.export("c", tmp_path / "out.copc.laz").written
    with laspy.CopcReader.open(out) as reader:
        nodes = load_octree_for_query(reader.source, reader.copc_info, reader.root_page)
        assert max(node.key.level for node in nodes) > 2
        for node in nodes:
            points = reader._fetch_and_decompress_points_of_nodes([node])
            xyz = np.column_stack([points.x, points.y, points.z])
            assert ((xyz >= node.bounds.mins - 1e-6) & (xyz <= node.bounds.maxs + 1e-6)).all()
        root = reader.query(level=0)
        assert (np.histogram2d(root.x, root.y, 4)[0] == 4).mean() > 0.7
        low = np.array([make.LEFT + 10.005, make.TOP - 50.005])
        xy = laspy.read(path).xyz[:, :2]
        inside = ((xy >= low) & (xy <= low + 20)).all(axis=1).sum()
        assert abs(len(reader.query(Bounds(low, low + 20))) - inside) < 3


def test_a_heap_of_equal_points_ends_the_tree(ws, tmp_path):
    ws.ingest(clouds.las(tmp_path / "a.las", *np.full((3, 1000), 5e5)), "c")
    with laspy.CopcReader.open(*ws.export("c", tmp_path / "out.copc.laz").written) as reader:
        assert len(reader.query()) == 1000


def test_pdal_reads_high_classes_extra_dimensions_and_a_compound_crs(ws, tmp_path, program):
    x, y, z, classes = clouds.yard(3000)
    more = {"classification": classes * 35, "treeID": x - make.LEFT}
    ws.ingest(clouds.las(tmp_path / "a.las", x, y, z, crs="EPSG:32633+6360", **more), "c")
    (out,) = ws.export("c", tmp_path / "out.copc.laz").written
    info = json.loads(program("pdal", "info", "--stats", "--metadata", out))
    assert info["reader"] == "readers.copc"
    assert pyproj.CRS(info["metadata"]["srs"]["compoundwkt"]) == pyproj.CRS("EPSG:32633+6360")
    stats = {row["name"]: row for row in info["stats"]["statistic"]}
    assert (stats["Classification"]["count"], stats["Classification"]["maximum"]) == (3000, 210)
    assert stats["treeID"]["average"] == pytest.approx(more["treeID"].mean())


def test_several_clouds_keep_the_double_ending_and_are_not_rewritten(ws, tmp_path):
    ws.ingest([make.cloud(tmp_path / f"{n}.laz", left=make.LEFT + 100 * n) for n in (0, 1)], "c")
    paths = ws.export("c", tmp_path / "out/x.copc.laz").written
    assert [path.name for path in paths] == [f"x_{item.id}.copc.laz" for item in ws.search()]
    assert ws.export("c", tmp_path / "out/x.copc.laz").unchanged == paths
    assert sorted((tmp_path / "out").iterdir()) == sorted(paths)
