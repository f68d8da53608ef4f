"""Every real sample of a format, against laspy or PDAL."""

import json
import subprocess
import sys
from importlib.util import find_spec

import laspy
import numpy as np
import pyproj
import pytest
import shapely

from swath.jobs import BatchError
from tests import clouds

REFUSED = {
    "las12_empty.las": "no points. Check the export",
    "las12_old_laszip.laz": "LASzip 1.*Convert it",
    "las14_damaged.laz": "damaged.*Copy or export it again",
}
ASSUMED = {
    **dict.fromkeys(["las11_no_crs.las", "las14_extra_byte_arrays.las"], "EPSG:2994"),
    **dict.fromkeys(["text_leica.pts", "text_leica.ptx", "text_shuffled_columns.txt"], "EPSG:2994"),
    **dict.fromkeys(["derived_no_header.xyz", "derived_scalar_field.ply"], "EPSG:2154"),
    **dict.fromkeys(["e57_pump.e57", "e57_two_scans.e57", "ply_ascii_extra.ply"], "local"),
    **dict.fromkeys(["las12_empty_geotiff_vlrs.las", "las12_rgb16_no_crs.las"], "local"),
    **dict.fromkeys(["las13_pf1.las", "las13_pf4_wrong_bounds.las"], "local"),
    "copc_lone_star.copc.laz": "EPSG:32612",
    "las11_many_vlrs.las": "EPSG:2236",
    "las12_odd_wkt.las": "EPSG:2180",
    "text_quoted_header.txt": "EPSG:2991+6360",
}
MISREAD_BY_LASPY = {"las12_unit_override.las": "EPSG:2255"}
HEIGHTS_IN_FEET = ("feet", "ftus", "compound", "override", "evlr", "wkt_and_geotiff", "many_vlrs")
_DUMP = (
    "import pdal, numpy, sys; pipeline = pdal.Pipeline(sys.argv[1]); pipeline.execute(); "
    "numpy.save(sys.argv[2], pipeline.arrays[0])"
)


def by_pdal(path, scratch):
    reader = {"filename": str(path)}
    if path.suffix == ".xyz":
        reader |= {"type": "readers.text", "header": "X Y Z Red Green Blue column_7"}
    subprocess.run([sys.executable, "-c", _DUMP, json.dumps([reader]), scratch], check=True)
    points = np.load(scratch)
    return {name: points[name] for name in points.dtype.names if name != "Omit"}


def assert_as_pdal_reads_it(found, expected):
    names = {name.replace("_", "").lower(): name for name in found}
    names |= {"scanchannel": "scanner_channel", "scananglerank": "scan_angle"}
    found["scan_angle"] = found["scan_angle"] * 0.006
    expected = {names[name.replace("_", "").lower()]: it for name, it in expected.items()}
    assert_same_rows(found, expected)


def assert_same_rows(found, expected):
    """In any order, even where points coincide."""

    def rows(columns):
        table = np.column_stack([columns[name] for name in expected]).astype(float)
        return table[np.lexsort(table.T[::-1].clip(-1e18, 1e18).round(6))]

    np.testing.assert_allclose(rows(found), rows(expected), rtol=1e-15, atol=1e-12)


def test_every_sample_is_read_right_or_refused_with_cause_and_remedy(ws, data, tmp_path, subtests):
    paths = sorted((data / "lidar/formats").iterdir())
    assert {*REFUSED, *ASSUMED} < {path.name for path in paths}
    for path in paths:
        with subtests.test(path.name):
            check(ws, path, tmp_path)


def check(ws, path, tmp_path):
    name, is_las = path.name, path.suffix in (".las", ".laz")
    if not is_las and not find_spec("pdal"):
        pytest.skip("needs PDAL from conda-forge")
    if name in REFUSED or name in ASSUMED:
        with pytest.raises(BatchError, match=REFUSED.get(name, "no usable CRS.*--assume-crs")):
            ws.ingest(path, name)
    if name in REFUSED:
        return
    (item,) = ws.ingest(path, name, assume_crs=ASSUMED.get(name)).written
    found = clouds.stored(ws, name)
    if is_las:
        assert_same_rows(found, clouds.read(path))
    else:
        assert_as_pdal_reads_it(found, by_pdal(path, tmp_path / "points.npy"))
    crs = ASSUMED.get(name) or MISREAD_BY_LASPY.get(name) or laspy.read(path).header.parse_crs()
    if crs == "local":
        assert item.geometry.is_empty
        return
    place = pyproj.Transformer.from_crs(crs, 4326, always_xy=True).transform(found["x"], found["y"])
    around = shapely.multipoints(np.column_stack(place)).convex_hull
    assert item.geometry.buffer(2e-5).covers(around)
    assert item.geometry.area < 2 * around.buffer(2e-5).envelope.area
    feet = any(word in name for word in HEIGHTS_IN_FEET) or crs in ("EPSG:2994", "EPSG:2991+6360")
    assert ("foot" in item.properties["swath:vertical_unit"]) == feet


def test_all_three_extra_bytes_records_of_a_real_tile_are_named(ws, data):
    path = data / "lidar/labelled/test/suburb.laz"
    ws.ingest(path, "c", assume_crs=2154)
    table = ws.points("c").read_all()
    assert table.schema.names[-5:] == ["Deviation", "confidence", "Distance", "Group", "Normal"]
    raw = laspy.read(path)["ExtraBytes"]
    assert (np.sort(table["confidence"]) == np.sort(raw[:, 0])).all()


@pytest.mark.parametrize(
    ("name", "field"),
    [
        ("derived_label_in_extra_field.laz", "label"),
        pytest.param("derived_scalar_field.ply", "scalar_Classification", marks=clouds.needs_pdal),
        ("derived_no_header.xyz", "column_7"),
    ],
)
def test_labels_of_each_export_are_those_of_the_original(ws, data, name, field):
    ws.ingest(data / "lidar/formats" / name, "c", assume_crs=2154, label_field=field)
    original = clouds.read(data / "lidar/formats/derived_pf9.las")
    assert_same_rows(clouds.stored(ws), {it: original[it] for it in (*"xyz", "classification")})
