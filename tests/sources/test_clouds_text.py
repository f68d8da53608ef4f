import laspy
import numpy as np
import pyproj
import pytest

from swath import options
from swath.jobs import BatchError
from swath.sources import clouds as reader
from tests import make
from tests.clouds import assert_holds, needs_pdal, stored

POINTS = {"x": [500_000.125, 500_001.5], "y": [5_000_000.25, 5_000_002.0], "z": [-1.5, 30.0]}
ROWS = "500000.125,5000000.25,-1.5\n500001.5,5000002,30\n"
SPELLINGS = {
    "plain": "x,y,z\n" + ROWS,
    "no header": ROWS,
    "blanks": "  " + ROWS.replace(",", "   "),
    "tabs": "X\tY\tZ\n" + ROWS.replace(",", "\t"),
    "decimal commas": "X;Y;Z\n" + ROWS.replace(",", ";").replace(".", ","),
    "decimal commas and blanks": ROWS.replace(",", " ").replace(".", ","),
    "quoted commas": 'x,y,z\n"500000,125","5000000,25","-1,5"\n"500001,5",5000002,30\n',
    "titles": "Survey of 2024 06 20\n\nX Y Z\nm m m\n" + ROWS.replace(",", " "),
    "title only": "# Exported points of the yard\n" + ROWS,
    "spreadsheet": "\ufeff" + ("Yard,,,,\nX,Y,Z,,\n,,,,\n" + ROWS.replace("\n", ",,\r\n") + ",,,,"),
    "cloudcompare": "//X Y Z\n2\n" + ROWS.replace(",", " "),
    "units": "X (m) Y (m) Z (m)\n" + ROWS.replace(",", " "),
    "survey": "Name,Elev,Northing,Easting\nA,-1.5,5000000.25,500000.125\nB,30,5000002,500001.5",
    "no returns": "x,y,z\nnan,nan,nan\n" + ROWS,
}
MISTAKES = {
    "word": ("x,y,z\n" + ROWS * 5 + "1,two,3\n", "'two'"),
    "cut": ("x,y,z\n" + ROWS + "500001.5,50", "Line 4 lacks a coordinate"),
    "short first row": ("x,y,z\n500001.5,,3\n" + ROWS, "Line 2 lacks a coordinate"),
    "bad first x": ("x,y,z\n#REF!,2,3\n" + ROWS * 2, "'#REF!'"),
    "long row": ("x,y,z\n" + ROWS + "1,2,3,4\n", "line 4 has more columns"),
    "unknown names": ("a,b,c\n" + ROWS, r"header \(a, b, c\) does not name"),
    "numbered": ("1,5000000.25,500000.1,3.5\n2,5000001.25,500001.1,3.6\n", "x or a point number"),
    "thousands": ('x,y,z,a,b\n"500,000.1",2.5,3.5,4.5,5.5\n', "thousands"),
    "x in feet": ("X (ft),y,z\n" + ROWS, "X as the foot.*--assume-crs"),
    "units below": ("x,y,z\nmm,mm,mm\n" + ROWS, "X as the millimetre"),
    "headed as degrees": ("lon,lat,z\n15.1,45.1,3\n", "longitude and latitude.*Leave out"),
    "degrees": ("15.1,45.1,3\n15.101,45.102,4\n", "are degrees.*EPSG:4326"),
    "time first": ("400000000.5,500000.1,5000000.1\n", "off the Earth.*order"),
    "empty": ("x,y,z\n", "holds no points"),
}
POSE = "0 0 0\n1 0 0\n0 1 0\n0 0 1\n0 1 0 0\n-1 0 0 0\n0 0 1 0\n{} 20 30 1\n"
SCAN = "2\n1\n" + POSE + "1 2 3 0.25\n0 0 0 0.5\n"


def ingest(ws, path, text, **settings):
    path.write_bytes(text.encode())
    return ws.ingest(path, "c", **{"assume_crs": make.CRS, "kind": "points"} | settings)


def ply(path, points, count=None):
    lines = ["ply", "format binary_little_endian 1.0", f"element vertex {count or len(points)}"]
    lines += [f"property {points.dtype[name]} {name}" for name in points.dtype.names]
    path.write_bytes("\n".join([*lines, "end_header\n"]).encode() + points.tobytes())
    return path


@pytest.mark.parametrize("text", SPELLINGS.values(), ids=SPELLINGS)
def test_every_spelling_of_a_table_gives_the_same_points(ws, tmp_path, text):
    ingest(ws, tmp_path / "a.csv", text)
    assert_holds(stored(ws), POINTS, 0)


@pytest.mark.parametrize(("text", "message"), MISTAKES.values(), ids=MISTAKES)
def test_a_broken_or_ambiguous_table_is_refused_with_the_cause(ws, tmp_path, text, message):
    with pytest.raises(BatchError, match=message):
        ingest(ws, tmp_path / "a.csv", text)


def test_columns_become_standard_dimensions_only_where_they_fit(ws, tmp_path):
    text = "R,G,B,x,y,z,Class,Intensity,NDVI\n1,2,3,0,0,0,71,-0.5,\n4,5,6,1,1,1,2,9,0.25\n"
    ingest(ws, tmp_path / "a.txt", text)
    expected = {"red": [1, 4], "blue": [3, 6], "classification": [71, 2], "NDVI": [np.nan, 0.25]}
    assert_holds(stored(ws), expected | {"source_intensity": [-0.5, 9], "return_number": 1})


@pytest.mark.parametrize(
    ("rest", "other"), [("90 100 110 2", "column_7"), ("2 90 100 110", "column_4")]
)
def test_colours_are_found_without_a_header(ws, tmp_path, rest, other):
    report = ingest(ws, tmp_path / "a.xyz", f"0.5 1.5 2.5 {rest}\n", label_field=other)
    assert_holds(stored(ws), {"red": 90, "green": 100, "blue": 110, "classification": 2})
    assert "read as X, Y, Z" in report.notes[0]


def test_coordinates_finer_than_las_can_hold_are_stored_exactly(ws, tmp_path):
    x = [400_000.123456789, 600_000.987654321]
    ingest(ws, tmp_path / "a.xyz", "".join(f"{it!r} 5000000.1234567 1.25\n" for it in x))
    assert stored(ws)["x"].tolist() == x
    for name in ("out.laz", "out.copc.laz"):
        out = laspy.read(*ws.export("c", tmp_path / name).written)
        assert_holds(out, {"x": x}, 5e-5)
        assert_holds(out, {"y": 5000000.1234567, "z": 1.25})


def test_a_text_cloud_is_skipped_superseded_and_told_from_another(ws, tmp_path):
    path, elsewhere = tmp_path / "a.xyz", ROWS.replace("5000", "5100")
    reports = [ingest(ws, path, text) for text in (ROWS, ROWS, ROWS + ROWS, elsewhere)]
    assert list(map(str, reports)) == ["1 new", "1 unchanged", "1 replaced", "1 new"]
    assert "a.xyz had other points" in reports[-1].notes[-1]


def test_correcting_the_order_of_x_and_y_supersedes(ws, tmp_path):
    ingest(ws, tmp_path / "a.csv", "y,x,z\n" + ROWS)
    assert str(ingest(ws, tmp_path / "a.csv", "x,y,z\n" + ROWS)) == "1 replaced"
    assert_holds(stored(ws), POINTS)


def test_longitude_and_latitude_need_no_crs(ws, tmp_path):
    text = "Longitude,Latitude,Z\n15.1,45.1,3\n"
    (item,) = ingest(ws, tmp_path / "a.csv", text, assume_crs=None).items
    assert item.geometry.centroid.coords[0] == pytest.approx((15.1, 45.1))


def test_a_small_scan_near_the_origin_may_be_put_in_any_map_crs(ws, tmp_path):
    assert ingest(ws, tmp_path / "a.xyz", "12.5 40.5 0.5\n12.8 40.7 2.5\n").written


@pytest.mark.parametrize(
    ("header", "crs", "units"),
    [
        ("x,y,Z (ft)", make.CRS, ("metre", "foot")),
        ("X (ft),Y (ft),Z (m)", "EPSG:2903", ("US survey foot", "metre")),
        ("X [mm],Y [mm],Z [mm]", "local", ("millimetre", "millimetre")),
    ],
)
def test_units_in_the_header_hold(ws, tmp_path, header, crs, units):
    (item,) = ingest(ws, tmp_path / "a.csv", f"{header}\n{ROWS}", assume_crs=crs).items
    assert tuple(item.properties[f"swath:{it}_unit"] for it in ("horizontal", "vertical")) == units
    assert_holds(stored(ws), POINTS)


@pytest.mark.parametrize("name", ["a.prj", "a.PRJ"])
def test_a_prj_file_beside_it_declares_the_crs(ws, tmp_path, name):
    (tmp_path / name).write_text(pyproj.CRS(make.CRS).to_wkt("WKT1_ESRI"))
    (item,) = ingest(ws, tmp_path / "a.xyz", ROWS, assume_crs=None).items
    assert item.properties["proj:code"] == make.CRS


def test_every_scan_of_pts_is_read_and_counted(ws, tmp_path):
    text = "1\n1 2 3 -2048 4 5 6\n2\n7 8 9 0 1 1 1\n8 8 9 2047 1 1 1\n"
    ingest(ws, tmp_path / "a.pts", text)
    assert_holds(stored(ws), {"x": [1, 7, 8], "intensity": [0, 2048, 4095], "red": [4, 1, 1]})
    with pytest.raises(BatchError, match="3 of 4 points"):
        ingest(ws, tmp_path / "a.pts", text.replace("\n2\n", "\n3\n"))


def test_each_scan_of_ptx_is_put_in_its_pose_without_its_empty_directions(ws, tmp_path):
    text = SCAN.format(10) + SCAN.format(50)
    ingest(ws, tmp_path / "a.ptx", text, assume_crs="local")
    assert_holds(stored(ws), {"x": [8, 48], "y": 21, "z": 33, "intensity": 1024})
    with pytest.raises(BatchError, match="cut short"):
        ingest(ws, tmp_path / "a.ptx", text.removesuffix("0 0 0 0.5\n"))


def test_scans_of_ptx_may_differ_in_having_colour(ws, tmp_path):
    plain, coloured = SCAN.format(10), SCAN.format(50).replace("0.25", "0.25 7 8 9")
    ingest(ws, tmp_path / "a.ptx", plain, assume_crs="local")
    assert "red" not in stored(ws)
    ingest(ws, tmp_path / "a.ptx", plain + coloured, assume_crs="local")
    assert_holds(stored(ws), {"x": [8, 48], "red": [0, 7], "blue": [0, 9]})


@pytest.mark.parametrize(
    ("name", "text", "cloud"),
    [
        ("a.csv", "Easting,Northing,Elevation\n" + ROWS * 20, True),
        ("a.csv", "POINT_X,POINT_Y,POINT_Z\n" + ROWS * 20, True),
        ("a.csv", "X,Y,Elev,Intensity\n" + "1.5,2.5,3.5,4\n" * 20, True),
        ("geotags.csv", "label,lat,lon,alt\n" + "DJI_1.JPG,45.1,15.1,90\n" * 20, False),
        ("eo.txt", "id X Y Z Omega Phi Kappa\n" + "1 5.5 6.5 7.5 0 0 90\n" * 20, False),
        ("a_calibrated_camera_parameters.txt", ROWS * 20, False),
        ("odm_georeferencing/coords.txt", ROWS * 20, False),
        ("odm_georeferencing/odm_georeferenced_model.laz", "", True),
        ("odm_filterpoints/point_cloud.ply", "", False),
        ("opensfm/undistorted/openmvs/scene_dense.ply", "", False),
        ("entwine_pointcloud/ept-data/0-0-0-0.laz", "", False),
        ("a.TXT", ROWS * 20, True),
        ("a.csv", "Z,Y,X\n" + ROWS * 20, True),
        ("README.txt", "Tiles 1 2 3 were flown in\n2019 2020 2021\nand so on\n" * 9, False),
        ("MTL.txt", "GROUP = L1\n" + "  CORNER_UL_LAT = 45.1\n" * 50, False),
        (
            "ANG.txt",
            "GROUP = A\n" + " TIME = (0.0, 1.0, 2.0, 3.0,\n 4.0, 5.0, 6.0)\n N = 3\n" * 9,
            False,
        ),
        ("gcp_list.txt", "EPSG:32633\n" + "5.5 6.5 7.5 10 20 DJI_1.JPG\n" * 20, False),
        ("yield.csv", "year,plot,tonnes\n" + "2019,4,7.5\n" * 20, False),
        ("dem.asc", "ncols 4\nnrows 20\ncellsize 1\n" + "1.5 2.5 3.5 4.5\n" * 20, False),
        ("binary.txt", "\0\1\2" * 50_000, False),
    ],
    ids=lambda value: str(value)[:12],
)
@pytest.mark.parametrize("crs", [None, make.CRS])
def test_only_tables_of_points_are_recognised(tmp_path, name, text, cloud, crs):
    (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / name).write_text(text)
    assert reader.recognises(tmp_path / name, options.Ingest.of(assume_crs=crs)) == cloud


def test_ply_may_have_any_names_and_rows_with_no_return(ws, tmp_path):
    names = "".join(f"property float {it}\n" for it in (*"xyz", "scalar_Scalar_field_#2"))
    rows = "nan nan nan nan\n" + ROWS.replace(",", " ").replace("\n", " 3\n")
    text = f"ply\nformat ascii 1.0\nelement vertex 3\n{names}element face 0\nend_header\n{rows}"
    ingest(ws, tmp_path / "a.ply", text.replace("\n", "\r\n"), label_field="Scalar field #2")
    assert_holds(stored(ws), POINTS | {"classification": 3}, 0)


def test_big_endian_ply_gets_the_offset_that_pix4d_puts_beside_it(ws, tmp_path):
    points = np.rec.fromarrays(np.array([[1], [2], [3], [4]], "f4"), names="x,y,z,red")
    path = ply(tmp_path / "farm.ply", points.byteswap())
    path.write_bytes(path.read_bytes().replace(b"little", b"big"))
    (tmp_path / "other_offset.xyz").write_text("7 7 7")
    for up in (100, 200):
        (tmp_path / "farm_ply_offset.xyz").write_text(f"500000.125 5000000.000 {up}\n")
        ws.ingest(tmp_path, "c", assume_crs=make.CRS)
        assert_holds(stored(ws), {"x": [500_001.125], "y": 5_000_002, "z": up + 3, "red": 4})


def test_ply_keeps_its_doubles_and_gives_labels_from_a_scalar_field(ws, tmp_path):
    x, y, z = np.sort(np.random.default_rng(0).uniform(0, 1e5, (3, 300_000)))
    label = np.float32(x // 500)
    path = ply(tmp_path / "a.ply", np.rec.fromarrays([x, y, z, label], names="x,y,z,scalar_Label"))
    ws.ingest(path, "c", assume_crs="local", label_field="label")
    table = ws.points("c").read_all().sort_by("x")
    assert (np.array([table[n] for n in (*"xyz", "classification")]) == [x, y, z, label]).all()


@pytest.mark.parametrize(
    ("count", "message"), [(12, "truncated"), (10**9, "cannot hold"), (10**11, "limit")]
)
def test_ply_with_fewer_points_than_it_declares_is_refused(ws, tmp_path, count, message):
    path = ply(tmp_path / "a.ply", np.rec.fromarrays(np.ones((3, 10)), names="x,y,z"), count)
    with pytest.raises(BatchError, match=message):
        ws.ingest(path, "c", assume_crs="local")


@needs_pdal
def test_e57_is_read_and_a_cut_one_refused(ws, tmp_path, program):
    (tmp_path / "a.csv").write_text("X,Y,Z\n1.5,2.25,3\n4,5,6.125\n")
    program("pdal", "translate", tmp_path / "a.csv", path := tmp_path / "a.e57")
    ws.ingest(path, "c", assume_crs="local")
    assert_holds(stored(ws), {"x": [1.5, 4], "y": [2.25, 5], "z": [3, 6.125]})
    path.write_bytes(path.read_bytes()[:1500])
    with pytest.raises(BatchError, match="truncated"):
        ws.ingest(path, "c", assume_crs="local")


def test_without_pdal_the_message_says_how_to_get_it(ws, tmp_path, monkeypatch):
    monkeypatch.setattr("swath.sources.clouds.pdal_process.find_spec", lambda name: None)
    (tmp_path / "a.e57").touch()
    with pytest.raises(BatchError, match="needs PDAL.*conda"):
        ws.ingest(tmp_path / "a.e57", "c", assume_crs="local")
