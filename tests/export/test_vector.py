from datetime import date

import pyogrio
import pytest
import shapely

from swath.export import vector as export
from swath_catalog.errors import SwathError
from tests import make
from tests.make_vectors import square, stats, stored, text, vector

SHAPES = [square(), shapely.MultiPolygon([square(200), square(400)]), square(600)]
COLUMNS = {
    "fid": ["a", "a", "b"],
    "bbox": [1, 2, 3],
    "crop": ["벼", "wheat", None],
    "from": [date(2019, 9, 1), None, None],
}


@pytest.fixture
def item(ws, tmp_path):
    return ws.ingest(vector(tmp_path / "a.parquet", SHAPES, COLUMNS), "labels").items[0]


@pytest.mark.parametrize("name", ["out.gpkg", "out.parquet", "final!.gpkg"])
def test_an_export_is_marked_and_ingests_as_the_same_labels(ws, item, tmp_path, name):
    (path := tmp_path / name).touch()
    export.write(ws.root, item, path, "mark")
    assert export.mark_of(path) == "mark"
    (again,) = ws.ingest(path, "again").items
    assert {it.name for it in tmp_path.iterdir()} == {"a.parquet", "workspace", name}
    assert again.properties["swath:class_stats"] == item.properties["swath:class_stats"]
    before, after = stored(ws, item), stored(ws, again)
    assert shapely.equals(shapely.from_wkb(after["geometry"]), SHAPES).all()
    assert all(after[name] == before[name] for name in before if name != "geometry")


def test_gdal_reads_a_geopackage_of_one_type(ws, item, tmp_path):
    export.write(ws.root, item, tmp_path / "out.gpkg", "mark")
    meta, table = pyogrio.read_arrow(tmp_path / "out.gpkg", layer=0)
    assert (meta["crs"], meta["geometry_type"]) == (make.CRS, "MultiPolygon")
    assert table["swath_class_name"].to_pylist() == COLUMNS["crop"]


@pytest.mark.parametrize("suffix", [".gpkg", ".parquet"])
def test_other_files_have_no_mark(tmp_path, suffix):
    assert export.mark_of(vector(tmp_path / f"a{suffix}", SHAPES, {"crop": [1, 2, 3]})) is None
    assert export.mark_of(text(tmp_path / f"b{suffix}", "notes")) is None


def edited(ws, item, path, column, cells):
    export.write(ws.root, item, path.with_stem("export"), "mark")
    table = pyogrio.read_arrow(path.with_stem("export"), layer=0)[1].drop_columns(
        ["geometry", "fid"]
    )
    return vector(path, SHAPES, dict(zip(table.column_names, table, strict=True)) | {column: cells})


@pytest.mark.parametrize(
    ("column", "cells", "message"),
    [
        ("crop", ["벼", "maize", None], "swath_class or crop"),
        ("crop", ["벼", "wheat", "maize"], "swath_class or crop"),
        ("swath_class", [7, 7, None], "swath_class or swath_class_name"),
        ("from", [date(2020, 9, 1), None, None], "dates in from differ"),
    ],
)
def test_an_export_whose_columns_now_disagree_is_asked_about(
    ws, item, tmp_path, column, cells, message
):
    with pytest.raises(SwathError, match=message):
        ws.ingest(edited(ws, item, tmp_path / "edit.gpkg", column, cells), "again")


def test_an_edit_counts_once_its_column_is_named(ws, item, tmp_path):
    path = edited(ws, item, tmp_path / "edit.gpkg", "crop", ["maize"] * 3)
    assert stats(ws.ingest(path, "again", label_field="crop").items[0]) == {"maize": 3}


@pytest.mark.parametrize(
    "settings",
    [{"label_field": "crop_name"}, {"label_field": "crop_id", "class_names": "0=water,1=a,2=b"}],
)
def test_an_unedited_export_needs_no_options(ws, tmp_path, settings):
    columns = {"crop_id": [0, 1, 2], "crop_name": ["x", "y", "z"]}
    (item,) = ws.ingest(vector(tmp_path / "a.gpkg", SHAPES, columns), "labels", **settings).items
    export.write(ws.root, item, tmp_path / "out.gpkg", "mark")
    assert stats(ws.ingest(tmp_path / "out.gpkg", "again").items[0]) == stats(item)
