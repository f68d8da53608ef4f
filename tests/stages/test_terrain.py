import json

import laspy
import numpy as np
import pyproj
import pytest
import rasterio
from scipy.interpolate import LinearNDInterpolator
from scipy.stats import binned_statistic_2d
from typer.testing import CliRunner

from swath.cli import app
from swath.stages.terrain import sheet
from swath_catalog.errors import SwathError
from swath_flows import pipeline
from tests import clouds, make
from tests.clouds import US_FOOT, las, slope


def yard(path, **more):
    x, y, z, classes = clouds.yard()
    return las(path, x, y, z, **{"classification": classes} | more)


def rasters(ws, collection="t"):
    return ws.cube(collection).isel(time=0).load()


def test_terrain_runs_under_a_roof_whose_height_is_the_canopy(ws, tmp_path):
    (cloud,) = ws.ingest(yard(tmp_path / "a.laz"), "c").items
    (item,) = ws.terrain("c", to="t").written
    assert item.inputs == (cloud.read_as("points"),)
    found = rasters(ws)
    assert found.dtm.shape == (100, 100) and found.dtm.attrs["units"] == "m"
    assert abs(found.dtm - slope(found.x, found.y)).max() < 0.08
    assert found.chm.count() >= 100 * 100 - 4  # a corner with no point stays empty
    assert abs(found.chm[42:58, 42:58] - 8).max() < 0.08 > found.chm[:38].max()
    source, edges = laspy.read(tmp_path / "a.laz"), np.arange(101)
    bins = make.TOP + edges, make.LEFT + edges
    top = binned_statistic_2d(source.y, source.x, np.array(source.z), "max", bins).statistic[::-1]
    assert (abs(found.dsm.values - top) > 1e-4).sum() < 5  # of points that lie on an edge
    with rasterio.open(*ws.export("t", tmp_path / "t.tif").written) as file:
        assert (file.descriptions, file.units) == (("dtm", "dsm", "chm"), ("m",) * 3)
        np.testing.assert_array_equal(file.read(3), found.chm)


def test_tiles_and_blocks_leave_no_seam(ws, tmp_path, monkeypatch):
    x, y, z, classes = clouds.yard(15_000)
    z += np.sin(x / 7) * np.cos(y / 5)
    ws.ingest(las(tmp_path / "a.laz", x, y, z, classification=classes), "whole")
    ws.terrain("whole", to="one")
    for day, part in enumerate([x < make.LEFT + 47.3, x >= make.LEFT + 47.3], 1):  # under the roof
        path = tmp_path / f"2020-01-0{day}.laz"
        ws.ingest(las(path, x[part], y[part], z[part], classification=classes[part]), "c")
    monkeypatch.setattr(sheet, "_BLOCK", 45)
    ws.terrain("c", to="t")
    whole, halves = rasters(ws, "one"), ws.cube("t").load()
    for name in ("dtm", "dsm", "chm"):
        np.testing.assert_allclose(halves[name][0, :, :48], whole[name][:, :48], atol=2e-5)
        np.testing.assert_allclose(halves[name][1, :, 47:], whole[name][:, 47:], atol=2e-5)


def test_a_repeat_survey_is_not_mixed_in(ws, tmp_path):
    x, y, z, classes = clouds.yard()
    for month in (1, 2):
        ws.ingest(
            las(tmp_path / f"2020-0{month}-01.laz", x, y, z + month, classification=classes), "c"
        )
    ws.terrain("c", to="t", resolution=2)
    assert abs(ws.cube("t").dtm.diff("time") - 1).max() < 1e-4


def test_a_shared_file_date_joins_ground_and_vegetation_but_not_two_surveys(ws, tmp_path):
    x, y, z, classes = clouds.yard()
    for name, lift in (("spring", 0), ("autumn", 4)):
        ws.ingest(las(tmp_path / f"{name}.laz", x, y, z + lift, classification=classes), "c")
    bands = [item.assets["data"]["bands"][0] for item in ws.terrain("c", to="t").items]
    assert np.ptp([band["statistics"]["mean"] for band in bands]) == pytest.approx(4, abs=1e-3)
    for code in (2, 6):
        part = (it[classes == code] for it in (x, y, z))
        ws.ingest(las(tmp_path / f"{code}.laz", *part, classification=code), "split")
    ws.terrain("split", to="joined")
    assert float(rasters(ws, "joined").chm.max()) == pytest.approx(8, abs=0.1)


def test_classes_in_another_field_are_pointed_to(ws, tmp_path):
    ws.ingest(yard(tmp_path / "a.laz", classification=0, scalar_Classification=np.float32(2)), "c")
    with pytest.raises(SwathError, match="'scalar_Classification'.*--label-field"):
        ws.terrain("c", to="t")


@pytest.mark.parametrize("crs", ["EPSG:2903", "EPSG:32613+6360", "EPSG:4326"])
def test_pixels_and_heights_are_metres_whatever_the_units(ws, tmp_path, crs):
    x, y, z, classes = clouds.yard()
    x, y = pyproj.Transformer.from_crs(32613, crs, always_xy=True).transform(x - 1e5, y - 1.1e6)
    scale, z = (1e-8, z) if crs == "EPSG:4326" else (1e-3, z / US_FOOT)
    path = las(
        tmp_path / "a.laz", x, y, z, crs=crs, scale=[scale, scale, 1e-3], classification=classes
    )
    ws.ingest(path, "c")
    ws.terrain("c", to="t", resolution=2)
    found = rasters(ws)
    assert 50 <= found.sizes["x"] <= 52
    assert float(found.dtm.mean()) == pytest.approx(103.5, abs=0.1)
    assert float(found.chm.max()) == pytest.approx(8, abs=0.5)


def test_noise_withheld_and_ignored_points_are_left_out(ws, tmp_path):
    x, y, z, classes = clouds.yard()
    z[:5], classes[:5] = [900, 900, 900, 900, -900], [7, 18, 65, 14, 2]
    withheld = np.arange(len(x)) == 4
    ws.ingest(las(tmp_path / "a.laz", x, y, z, classification=classes, withheld=withheld), "c")
    ws.terrain("c", to="t", ignore=14)
    found = rasters(ws)
    assert 99 < found.dtm.min() < found.dsm.max() < 115


def test_only_what_a_change_touches_is_redone(ws, tmp_path):
    x, y, z, classes = clouds.yard(2000)

    def step(name, east, lift=0, **settings):
        ws.ingest(las(tmp_path / name, x + east, y, z + lift, classification=classes), "c")
        return str(ws.terrain("c", to="t", **settings))

    assert step("a.laz", 0) == "1 new"
    before = make.contents(ws.root)
    assert (str(ws.terrain("c", to="t")), make.contents(ws.root)) == ("1 unchanged", before)
    assert step("far.laz", 5000) == "1 new, 1 unchanged"
    assert step("next.laz", 100) == "1 new, 1 replaced, 1 unchanged"
    assert step("far.laz", 5000, lift=1) == "1 replaced, 2 unchanged"
    assert step("a.laz", 0, resolution=5) == "3 replaced"


def test_one_point_and_one_line_of_points_have_terrain(ws, tmp_path):
    ws.ingest(las(tmp_path / "a.laz", [5e5], [5e6], [7], classification=2), "c")
    x = 6e5 + np.arange(0.5, 20, 2)
    ws.ingest(las(tmp_path / "b.laz", x, x * 0 + 5e6, x * 0 + 9, classification=2), "c")
    bands = [item.assets["data"]["bands"][0] for item in ws.terrain("c", to="t").items]
    assert sorted(band["statistics"]["mean"] for band in bands) == [7, 9]


def test_mistakes_say_what_to_do(ws, tmp_path):
    ws.ingest(yard(tmp_path / "a.laz", classification=8), "c")
    with pytest.raises(SwathError, match="ground.*--pdal.*filters.smrf"):
        ws.terrain("c", to="t")
    with pytest.raises(SwathError, match="coarser --resolution"):
        ws.terrain("c", to="t", ground=8, resolution=1e-4)
    with pytest.raises(SwathError, match="Choose another for --to"):
        ws.terrain("c", to="c", ground=8)
    assert str(ws.terrain("c", to="t", ground=8)) == "1 new"


def test_the_command_and_the_pipeline_step_agree(ws, tmp_path):
    ws.ingest(yard(tmp_path / "a.laz"), "c")
    line = ["-w", str(ws.root), "terrain", "-c", "c", "--to", "t", "--resolution", "4"]
    assert CliRunner().invoke(app, line).output == "t: 1 new\n"
    (tmp_path / "p.yaml").write_text("steps: [terrain: {collection: c, to: t, resolution: 4}]")
    (step,) = pipeline.load(tmp_path / "p.yaml").steps
    assert str(step.run(ws)) == "1 unchanged"


def test_real_city_tiles_agree_with_pdal_and_scipy(ws, data, tmp_path, program):
    paths = sorted((data / "lidar/labelled/train").glob("city_*.laz"))
    ws.ingest(paths, "c", datetime="2021-06-01")
    assert len(ws.terrain("c", to="t").written) == 6
    found = rasters(ws)
    left, bottom, _, _ = found.rio.bounds()
    place = {"origin_x": left, "origin_y": bottom, "width": 150, "height": 100, "resolution": 1}
    writer = {"type": "writers.gdal", "filename": str(tmp_path / "dsm.tif"), "binmode": True}
    stages = [*map(str, paths), {"type": "filters.merge"}, writer | place | {"output_type": "max"}]
    (tmp_path / "p.json").write_text(json.dumps(stages))
    program("pdal", "pipeline", tmp_path / "p.json")
    with rasterio.open(tmp_path / "dsm.tif") as file:
        assert abs(file.read(1, masked=True) - found.dsm.values).max() < 1e-4
    ground = np.vstack([it.xyz[it.classification == 2] for it in map(laspy.read, paths)])
    tin = LinearNDInterpolator(ground[:, :2] - (left, bottom), ground[:, 2])
    error = abs(tin(*np.meshgrid(found.x - left, found.y - bottom)) - found.dtm.values)
    assert np.nanmedian(error) < 0.02 and np.nanpercentile(error, 99) < 0.3
