import struct
import tracemalloc

import laspy
import lazrs
import numpy as np
import pyproj
import pytest

from swath.jobs import BatchError
from swath.store.points import RUN, Cloud
from swath_catalog.errors import SwathError
from tests import clouds, make
from tests.clouds import US_FOOT, assert_holds, read, stored

FEET = [1_640_000.0, 1_640_100.0], [1_454_500.0, 1_454_600.0], [7000.0, 7100.0]  # in EPSG:2903
BOX = (make.LEFT + 10, make.TOP - 60, make.LEFT + 40, make.TOP - 20)


def patch(path, offset, form, *values):
    content = bytearray(path.read_bytes())
    struct.pack_into(form, content, offset, *values)
    path.write_bytes(content)
    return path


def inside(columns, box):
    x, y = columns["x"], columns["y"]
    kept = (x >= box[0]) & (y >= box[1]) & (x <= box[2]) & (y <= box[3])
    return {name: values[kept] for name, values in columns.items()}


def test_dimensions_of_a_second_extra_bytes_record_get_their_names(ws, tmp_path):
    path = make.cloud(tmp_path / "a.las", 50, extra=[("one", "u2"), ("two", "i1"), ("raw", "2u1")])
    expected, cloud = read(path), laspy.read(path)
    entries = cloud.header.vlrs.extract("ExtraBytesVlr")[0].extra_bytes_structs
    cloud.header.vlrs.extend(laspy.VLR("LASF_Spec", 4, "", bytes(it)) for it in entries[:2])
    with laspy.open(path, "w", header=cloud.header) as file:
        file.write_points(cloud.points)
    ws.ingest(path, "c")
    expected["ExtraBytes"] = expected.pop("raw")
    assert_holds(stored(ws), expected)
    assert_holds(read(*ws.export("c", tmp_path / "out.laz").written), expected)


def test_old_laszip_is_told_from_damage_without_a_panic(ws, tmp_path, capfd):
    path = make.cloud(tmp_path / "a.laz", point_format=3)
    patch(path, path.read_bytes().index(b"laszip encoded") + 52, "<H", 1)
    with pytest.raises(BatchError, match="LASzip 1.*laszip -i"):
        ws.ingest(path, "c")
    assert not capfd.readouterr().err


@pytest.mark.parametrize("name", ["a.las", "a.laz"])
@pytest.mark.parametrize(
    ("offset", "form", "value", "message"),
    [
        (247, "<Q", 10**12, "the limit is 20,000,000,000"),
        (247, "<Q", 10**10, "with room for"),
        (100, "<I", 2**32 - 1, "header does not fit"),
        (243, "<I", 2**32 - 1, "records are missing"),
        (131, "<d", 0, "scales"),
    ],
)
def test_nothing_is_allocated_for_false_claims(ws, tmp_path, name, offset, form, value, message):
    ws.ingest(path := make.cloud(tmp_path / name), "first")
    patch(path, offset, form, value)
    tracemalloc.start()
    with pytest.raises(BatchError, match=message):
        ws.ingest(path, "c")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5e6


@pytest.mark.parametrize(
    ("name", "point_format", "offset", "count"),
    [("a.las", 6, 247, 0), ("a.las", 1, 107, 9), ("a.laz", 1, 107, 9), ("a.laz", 6, 247, 50_005)],
)
def test_points_beyond_the_declared_count_are_not_lost(
    ws, tmp_path, name, point_format, offset, count
):
    path = make.cloud(tmp_path / name, 50_010, point_format=point_format)
    with pytest.raises(BatchError, match=f"declares {count:,} points, and it holds 50,0"):
        ws.ingest(patch(path, offset, "<I", count), "c")


def test_degrees_in_las_are_refused_under_a_projected_crs(ws, tmp_path):
    path = clouds.las(tmp_path / "a.las", [15, 15.01], [45, 45.01], [1, 9], crs=None)
    with pytest.raises(BatchError, match="are degrees.*EPSG:4326"):
        ws.ingest(path, "c", assume_crs=make.CRS)


def test_a_compound_crs_gives_heights_to_files_that_declare_only_its_map(ws, tmp_path):
    path = clouds.las(tmp_path / "a.las", *FEET, crs=2903)
    (item,) = ws.ingest(path, "c", assume_crs="EPSG:2903+5703").items
    assert item.properties["swath:vertical_unit"] == "metre"
    out = laspy.read(*ws.export("c", tmp_path / "out.laz").written)
    assert out.header.parse_crs().axis_info[2].unit_name == "metre"
    report = ws.ingest(path, "c", assume_crs="EPSG:2154+5720")
    assert "foot" in report.items[0].properties["swath:vertical_unit"]
    assert "Its own CRS holds" in report.notes[0]


def test_the_declared_no_data_of_a_label_field_is_class_0(ws, tmp_path):
    extra = [("tree", "i2", "", [0.0], [2.0], [-1])]
    cloud = laspy.read(path := make.cloud(tmp_path / "a.las", 2, extra=extra))
    cloud.points.array["tree"] = [-1, 4]
    cloud.write(path)
    ws.ingest(path, "c", label_field="tree")
    assert sorted(stored(ws)["classification"]) == [0, 8]


def test_wrong_header_bounds_neither_merge_files_nor_hide_them_from_a_box(ws, tmp_path):
    for n in range(2):
        patch(make.cloud(tmp_path / f"{n}.las", left=make.LEFT + 500 * n), 179, "<6d", *[0] * 6)
    items = ws.ingest(tmp_path / "*.las", "c").items
    assert sorted(round(it.properties["proj:bbox"][0]) for it in items) == [500_000, 500_500]
    ws.ingest(tmp_path / "*.las", "box", bbox=BOX, bbox_crs=make.CRS)
    assert_holds(stored(ws, "box"), inside(read(tmp_path / "0.las"), BOX))


@pytest.mark.parametrize(("crs", "lands"), [(None, "EPSG:32633"), ("EPSG:3035", "EPSG:3035")])
def test_a_geocentric_cloud_lands_in_a_map_crs(ws, tmp_path, crs, lands):
    lon, lat, height = [15.0, 15.001], [45.0, 45.001], [200.0, 230.0]
    xyz = pyproj.Transformer.from_crs(4979, 4978, always_xy=True).transform(lon, lat, height)
    (item,) = ws.ingest(clouds.las(tmp_path / "a.laz", *xyz, crs=4978), "c", crs=crs).items
    x, y = pyproj.Transformer.from_crs(4326, lands, always_xy=True).transform(lon, lat)
    assert item.properties["proj:code"] == lands
    assert_holds(stored(ws), {"x": x, "y": y, "z": height}, 0.002)
    ws.ingest(tmp_path / "a.laz", "box", bbox=(14.9, 44.9, 15.0005, 45.1))
    assert_holds(stored(ws, "box"), {"z": [200]}, 0.002)


@pytest.mark.parametrize("tag", [4978, 4326])
def test_a_crs_that_cannot_be_true_gives_way_to_the_assumed_one(ws, tmp_path, tag):
    path = make.cloud(tmp_path / "a.laz", crs=tag)
    with pytest.raises(BatchError, match="no usable CRS.*--assume-crs"):
        ws.ingest(path, "c")
    ws.ingest(path, "c", assume_crs=make.CRS)
    assert laspy.read(*ws.export("c", tmp_path / "out.laz").written).header.parse_crs() == make.CRS


@pytest.mark.parametrize(
    ("place", "units", "metres"),
    [
        ({"crs": 2903}, ("US survey foot",) * 2, (US_FOOT, US_FOOT)),
        ({"crs": "EPSG:2903+5703"}, ("US survey foot", "metre"), (US_FOOT, 1)),
        ({"keys": {3072: 2903, 4099: 9001}}, ("US survey foot", "metre"), (US_FOOT, 1)),
        (
            {"keys": {3072: 2903, 4096: 5703, 4099: 9002}},
            ("US survey foot", "foot"),
            (US_FOOT, 0.3048),
        ),
        ({"keys": {3072: 32113, 3076: 9003, 4096: 5103}}, ("US survey foot",) * 2, (US_FOOT,) * 2),
    ],
)
def test_each_axis_has_its_own_unit_through_reprojection_and_export(
    ws, tmp_path, place, units, metres
):
    path = clouds.las(tmp_path / "a.las", *FEET, point_format=1 if "keys" in place else 6, **place)
    (item,) = ws.ingest(path, "c").items
    assert (
        item.properties["swath:horizontal_unit"],
        item.properties["swath:vertical_unit"],
    ) == units
    assert Cloud.open(ws.root, item).metres[1:] == pytest.approx(metres)
    x, y = pyproj.Transformer.from_crs(2903, 32613, always_xy=True).transform(*FEET[:2])
    expected = {"x": x, "y": y, "z": np.multiply(FEET[2], metres[1])}
    assert_holds(stored(ws, crs=32613), expected, 1)
    for name in ("out.laz", "out.copc.laz"):
        (moved,) = ws.ingest(ws.export("c", tmp_path / name).written, name, crs="UTM").items
        assert moved.properties["proj:code"] == "EPSG:32613"
        assert_holds(stored(ws, name), expected, 1)
        assert_holds(stored(ws, name), {"z": expected["z"]}, 1e-4)


def test_a_projection_spelled_out_in_geotiff_keys_is_read(ws, tmp_path):
    keys = {1024: 1, 2048: 4326, 3072: 32767, 3074: 32767, 3075: 1, 3076: 9001}
    keys |= {3080: 15.0, 3081: 0.0, 3082: 500_000.0, 3083: 0.0, 3092: 0.9996}
    path = clouds.las(tmp_path / "a.las", [5e5], [5e6], [1], point_format=1, keys=keys)
    (item,) = ws.ingest(path, "c").items
    assert item.geometry.centroid.coords[0] == pytest.approx((15, 45.153477))


def test_heights_keep_their_datum_or_are_refused(ws, tmp_path):
    path = clouds.las(tmp_path / "a.las", *FEET, crs="EPSG:2903+6360")
    ws.ingest(path, "c", crs="EPSG:26913+5703")
    assert_holds(stored(ws), {"z": np.multiply(FEET[2], US_FOOT)}, 1e-4)
    with pytest.raises(BatchError, match="heights cannot be converted"):
        ws.ingest(path, "c", crs="EPSG:26913+5720")


@pytest.mark.parametrize("point_format", [3, 5, 8, 10])
def test_reprojection_to_degrees_and_back_changes_no_dimension(ws, tmp_path, point_format):
    extra = [("Intensity", "3u2"), ("height", "int16", "", [5.0], [0.5]), ("id", "u8")]
    path = make.cloud(tmp_path / "a.las", 300, point_format=point_format, extra=extra)
    ws.ingest(path, "degrees", crs=4326)
    ws.ingest(ws.export("degrees", tmp_path / "b.las").written, "c", crs=make.CRS)
    one, other = laspy.read(path), laspy.read(*ws.export("c", tmp_path / "c.las").written)
    assert abs(one.xyz - other.xyz).max() < 0.0011
    assert one.point_format == other.point_format
    for name in one.points.array.dtype.names[3:]:
        np.testing.assert_array_equal(one.points.array[name], other.points.array[name])


def test_a_local_cloud_is_stored_shown_cut_and_exported(ws, tmp_path):
    path = make.cloud(tmp_path / "a.laz", crs=None)
    (item,) = ws.ingest(path, "c", assume_crs="Local").items
    assert ws.show(str(item.key))["geometry"] is None
    assert_holds(stored(ws, bbox=BOX, bbox_crs="local"), inside(read(path), BOX))
    ws.ingest(path, "box", assume_crs="local", bbox=BOX, bbox_crs="local")
    assert_holds(read(*ws.export("box", tmp_path / "b.copc.laz").written), inside(read(path), BOX))
    for attempt in (
        lambda: ws.points("c", bbox=(0, 0, 1, 1)),
        lambda: ws.points("c", crs=4326),
        lambda: ws.terrain("c", to="t"),
        lambda: ws.ingest(path, "d", assume_crs="local", crs="utm"),
        lambda: ws.ingest(path, "d", assume_crs="local", bbox=(0, 0, 1, 1)),
    ):
        with pytest.raises(SwathError, match="no place on Earth"):
            attempt()


def test_labels_above_31_move_into_the_classes_of_an_old_format(ws, tmp_path):
    label = np.float32([71, np.nan])
    path = clouds.las(tmp_path / "a.laz", *FEET, point_format=3, Label=label, classification=[2, 5])
    (item,) = ws.ingest(path, "c", label_field="label", class_names="0=other,71=지붕").items
    assert [row["name"] for row in item.properties["swath:class_stats"]] == ["other", "지붕"]
    expected = {"classification": [71, 0], "source_classification": [2, 5], "Label": label}
    assert_holds(read(*ws.export("c", tmp_path / "out.laz").written), expected)
    assert str(ws.ingest(path, "c")) == "1 replaced"


@pytest.mark.parametrize(
    ("field", "value", "message"),
    [
        ("other", 1, "no dimension 'other', but label"),
        *(("label", v, "0 to 255") for v in (-1, 0.5, 256)),
    ],
)
def test_a_field_that_holds_no_classes_is_refused(ws, tmp_path, field, value, message):
    path = clouds.las(tmp_path / "a.laz", *FEET, label=np.float32([1, value]))
    with pytest.raises(BatchError, match=message):
        ws.ingest(path, "c", label_field=field)
    assert not ws.root.exists()


def test_each_box_is_an_item_and_a_file_outside_it_is_passed_over(ws, tmp_path):
    (tmp_path / "in").mkdir()
    path = make.cloud(tmp_path / "in/a.laz")
    make.cloud(tmp_path / "in/far.laz", left=600_000)
    clouds.las(tmp_path / "in/around.laz", [4.9e5, 5.1e5], [4.9e6, 5.1e6], [0, 0])
    other = (BOX[0] + 40, BOX[1], BOX[2] + 40, BOX[3])
    for box in (BOX, other):
        report = ws.ingest(tmp_path / "in", "c", bbox=box, bbox_crs=make.CRS)
        assert str(report) == "1 new"
        assert report.notes == ["Passed over, with no points in the box: around.laz, far.laz"]
        assert_holds(stored(ws, bbox=box, bbox_crs=make.CRS), inside(read(path), box))
    assert ws.points("c").read_all().num_rows < 1500
    assert str(ws.ingest(path, "c", bbox=BOX, bbox_crs=make.CRS)) == "1 unchanged"


def test_boxes_that_take_in_a_whole_file_do_not_double_it(ws, tmp_path):
    path = make.cloud(tmp_path / "a.laz")
    reports = [ws.ingest(path, "c", bbox=box) for box in (None, "14,44,16,46", "10,40,20,50")]
    assert list(map(str, reports)) == ["1 new", "1 unchanged", "1 unchanged"]


def test_a_box_keeps_the_order_of_more_than_one_run(ws, tmp_path):
    path = make.cloud(tmp_path / "a.las", RUN + 200_000, point_format=0)
    ws.ingest(path, "c", bbox=(make.LEFT + 2.005, 0, 6e5, 6e6), bbox_crs=make.CRS)
    source, out = laspy.read(path), laspy.read(*ws.export("c", tmp_path / "out.las").written)
    assert len(out) > RUN
    assert out.points.array.tobytes() == source.points.array[source.X > 200].tobytes()


def test_of_copc_only_the_nodes_in_the_box_are_decoded(ws, tmp_path, monkeypatch):
    x, y, z, _ = clouds.yard(700_000)
    ws.ingest(clouds.las(tmp_path / "a.las", x, y, z * 0), "all")
    (path,) = ws.export("all", tmp_path / "a.copc.laz").written
    decode, counts = lazrs.decompress_points_with_chunk_table, []
    monkeypatch.setattr(
        lazrs,
        "decompress_points_with_chunk_table",
        lambda *given: counts.append(given[3][0][0]) or decode(*given),
    )
    box = (make.LEFT + 2, make.TOP + 2, make.LEFT + 9, make.TOP + 9)
    ws.ingest(path, "c", bbox=box, bbox_crs=make.CRS)
    assert_holds(stored(ws), inside(read(path), box))
    assert 0 < sum(counts) < len(x) / 5


def test_options_for_rasters_are_not_ignored_silently(ws, tmp_path):
    report = ws.ingest(make.cloud(tmp_path / "a.laz"), "c", resolution=2)
    assert "Not applied to point clouds: --resolution" in report.notes
