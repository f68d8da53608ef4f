"""Exports that the user has worked on since."""

import json
import sqlite3
from contextlib import closing
from dataclasses import replace

import pytest
import rasterio
import zarr

from swath import SwathError
from swath.export import files, seals
from swath_flows import flows, steps
from tests import make
from tests.make_vectors import square, vector
from tests.sources.test_photos import photo


def replace_text(path):
    path.write_bytes(path.read_bytes().replace(b"0.jpg", b"mine"))


def paint(path):
    with rasterio.open(path, "r+", IGNORE_COG_LAYOUT_BREAK="YES") as file:
        file.write(file.read() + 1)


def delete_row(path):
    with closing(sqlite3.connect(path)) as file, file:
        file.execute("delete from labels where fid = 1")


def flip_byte(path):
    (content := bytearray(path.read_bytes()))[len(content) // 2] ^= 1
    path.write_bytes(content)


def set_pixel(path):
    zarr.open_array(path / "red")[0, 0, 0] = 7


def add_title(path):
    path.write_text(json.dumps(json.loads(path.read_text()) | {"title": "Mine"}))


def ingest(ws, tmp_path, kind, version):
    source = {
        "photos": lambda: photo(tmp_path / f"{version}.jpg", seed=version),
        "raster": lambda: make.band(tmp_path / "a_2020-01-01.tif", value=version + 1),
        "points": lambda: make.cloud(tmp_path / "a.laz", seed=version),
        "labels": lambda: vector(tmp_path / "a.geojson", [square()], {"crop": [version + 1]}),
    }[kind]()
    assert len(ws.ingest(source, "c", kind=kind).written) == 1


@pytest.mark.parametrize(
    ("kind", "name", "edit"),
    [
        ("photos", "a.csv", replace_text),
        ("raster", "a.tif", paint),
        ("raster", "a.zarr", set_pixel),
        ("raster", "catalog.json", lambda path: add_title(*path.parent.glob("c/2020*/2020*.json"))),
        ("labels", "a.gpkg", delete_row),
        ("points", "a.las", flip_byte),
        ("points", "a.copc.laz", flip_byte),
    ],
)
def test_an_outdated_export_is_replaced_unless_it_has_been_edited(ws, tmp_path, kind, name, edit):
    path = tmp_path / "out" / name
    for version in range(2):
        ingest(ws, tmp_path, kind, version)
        assert ws.export("c", path).written == [path]
    edit(path)
    before = make.contents(path.parent)
    assert ws.export("c", path).unchanged == [path]
    ingest(ws, tmp_path, kind, 2)
    with pytest.raises(SwathError, match="has been edited"):
        ws.export("c", path)
    assert make.contents(path.parent) == before
    assert ws.export("c", path, overwrite=True).written == [path]


@pytest.mark.parametrize(("name", "output"), [("evaluations", "a.html"), ("maps", "a.parquet")])
def test_reports_and_parquet_are_sealed_too(farm, tmp_path, name, output):
    (path,) = farm.export(name, tmp_path / output).written
    found = files.check_format(path)[1](path)
    assert seals.is_intact(path, found)
    path.write_bytes(b" " + path.read_bytes()[1:])
    assert not seals.is_intact(path, found)


@pytest.mark.parametrize("before", range(0, 200, 13))
def test_a_mark_is_sealed_wherever_it_lies(tmp_path, monkeypatch, before):
    monkeypatch.setattr(seals, "_STEP", 70)
    (path := tmp_path / "a").write_text("-" * before + f"mark{seals.BLANK}" + "-" * 99)
    seals.seal(path, "mark")
    assert seals.is_intact(path, path.read_text().strip("-"))


def test_a_geopackage_that_was_only_opened_is_not_edited(ws, tmp_path):
    ingest(ws, tmp_path, "labels", 0)
    (path,) = ws.export("c", tmp_path / "a.gpkg").written
    with closing(sqlite3.connect(path)) as file:
        file.executescript("pragma journal_mode = wal; pragma journal_mode = delete")
    ingest(ws, tmp_path, "labels", 1)
    assert ws.export("c", path).written


def test_the_edited_export_of_a_retired_item_stays_and_a_pipeline_names_both(farm, tmp_path):
    farm.export("scenes", path := tmp_path / "s.tif", bands="red")
    gone, edited = (tmp_path / f"s_{it.id}.tif" for it in farm.search("scenes")[:2])
    paint(edited)
    for item in farm.search("scenes")[:2]:
        farm.remove(str(item.key))
    step = steps.Export.of(collection="scenes", output=str(path), bands="red")
    assert flows._describe(step, step.run(farm))[:2] == [
        f"Removed {gone}: its item is retired.",
        f"Kept {edited}, which has been edited, though its item is retired.",
    ]
    assert edited.exists() and not gone.exists()


@pytest.mark.parametrize("settings", [{}, {"resolution": 20}], ids=["items", "days"])
def test_no_outdated_export_stays_when_one_item_becomes_several_or_back(ws, tmp_path, settings):
    def export(day, value):
        ws.ingest(make.band(tmp_path / f"2020-01-0{day}.tif", value=value), "c")
        return ws.export("c", path, **settings)

    path = tmp_path / "out/a.tif"
    export(1, 1)
    several = export(2, 1)
    assert several.removed == [path] and sorted(path.parent.iterdir()) == several.paths
    assert not ws.export("c", path, datetime="2020-01-01", **settings).removed
    paint(path)
    assert ws.export("c", path, **settings).kept == [path]
    path.unlink()
    ws.remove(str(ws.search("c")[1].key))
    assert several.paths[0] in export(1, 2).removed


def test_a_second_evaluation_takes_away_the_report_without_an_id(farm, tmp_path):
    farm.export("evaluations", path := tmp_path / "report.html")
    farm.evaluate("maps", truth="labels", ignore=[1])
    result = farm.export("evaluations", path)
    assert result.notes == [f"Removed {path}: the export now has other names."]
    assert len(result.written) == 2 and not path.exists()


def test_a_dry_run_lists_a_static_catalog_only_if_it_is_due(farm, tmp_path):
    dry, path = replace(farm, dry=True), tmp_path / "site/catalog.json"
    assert dry.export("scenes", path).written and not path.parent.exists()
    farm.export("scenes", path)
    assert dry.export("scenes", path).unchanged
    farm.remove(str((gone := farm.search("scenes")[0]).key))
    assert dry.export("scenes", path).removed == [folder := path.parent / "scenes" / gone.id]
    assert folder.exists()


@pytest.mark.parametrize("name", ["a.tif", "catalog.json"])
def test_an_unwritable_path_is_a_swath_error(farm, tmp_path, name):
    (tmp_path / "file").touch()
    with pytest.raises(SwathError, match=r"Cannot export to .*file"):
        farm.export("maps", tmp_path / "file" / name)
