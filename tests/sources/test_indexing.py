import json
import math
import os
import subprocess
import sys
from contextlib import ExitStack

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import shapely

import swath
from swath.jobs import BatchError, run_here
from swath.sources.stac import bulk, index, pieces
from swath.sources.stac.workers import Workers
from swath.store import threads
from swath_catalog import table
from swath_catalog.versions import Versions

SECRET = "s3cr3t"
STORED = "select * exclude (committed) from history order by id, version"


@pytest.fixture
def large(monkeypatch):
    """A few dozen items then make many pieces and batches. Lists those that this process reads."""
    monkeypatch.setattr(threads, "CORES", 2)
    monkeypatch.setattr(pieces, "_PIECE", 2000)
    monkeypatch.setattr(pieces, "_ROWS", 4)
    monkeypatch.setattr(bulk, "_ALONE", 1)
    monkeypatch.setattr(bulk, "_BATCH_ITEMS", 20)
    read, make = [], index._item
    monkeypatch.setattr(index, "_item", lambda it, name: read.append(it) or make(it, name))
    return read


def item(n, collection="sat", **fields):
    asset = {"href": f"https://127.0.0.1/{n}.tif?sig={SECRET}", "file:size": n, "proj:epsg": 32600}
    return {
        **{"type": "Feature", "stac_version": "1.0.0", "id": f"i{n}", "collection": collection},
        "geometry": shapely.geometry.mapping(shapely.box(n, 0, n + 0.5, 1)),
        "properties": {"datetime": "2020-01-01T10:00:00Z", "eo:cloud_cover": n, **fields},
        "assets": {"red": asset | {"raster:bands": [{"nodata": math.nan}]}},
    }


def lines(path, documents):
    path.write_text("\n".join(it if type(it) is str else json.dumps(it) for it in documents))
    return path


def outcome(ws, path, **settings):
    try:
        report = ws.ingest(path, "c", index_only=True, **settings)
    except BatchError as error:
        report = error.report
    ids = [it.id for it in report.written]
    return str(report), ids, report.failed, report.notes, ws.sql(STORED).fetchall()


@pytest.mark.parametrize("settings", [{}, {"bbox": "3,0,50,1", "filter": "eo:cloud_cover < 45"}])
def test_workers_give_what_one_process_gives(ws, tmp_path, request, settings):
    documents = [item(n, token=SECRET) for n in range(60)]
    del documents[10]["assets"], documents[40]["properties"]["datetime"]
    documents[25:25] = ["", "7", item(2, late=True), item(3) | {"assets": 0}]
    documents[45:45] = [{"features": [item(70), item(55, early=True)]}]
    path = lines(tmp_path / "items.ndjson", documents)
    expected = outcome(swath.open(tmp_path / "alone"), path, **settings)
    read = request.getfixturevalue("large")
    assert outcome(ws, path, **settings) == expected
    assert len(read) < 15
    assert [it.source.rpartition(" ")[2] for it in expected[2]] == ["i10", "7", "i40"]
    stored = str(expected[4])
    assert (SECRET in stored, "late" in stored, "early" in stored) == (False, False, not settings)


def test_workers_read_parquet(ws, tmp_path, request):
    rows = [
        {key: it[key] for key in ("id", "stac_version", "assets")}
        | it["properties"]
        | {"geometry": shapely.geometry.shape(it["geometry"]).wkb}
        for it in map(item, range(30))
    ]
    rows[5]["assets"] = {"nir": {"href": "https://127.0.0.1/nir.tif", "roles": ["data"]}}
    pq.write_table(pa.Table.from_pylist(rows), path := tmp_path / "items.parquet")
    expected = outcome(swath.open(tmp_path / "alone"), path)
    read = request.getfixturevalue("large")
    assert (outcome(ws, path), expected[0], len(read)) == (expected, "30 new", 4)
    assets = [ws.catalog.current("c", [name])[0].assets for name in ("i5", "i6")]
    assert (assets[0], list(assets[1])) == (rows[5]["assets"], ["red"])


def test_a_damaged_line_ends_its_file_and_spares_what_came_before(ws, tmp_path, large):
    path = lines(
        tmp_path / "a.ndjson", [*map(item, range(30)), '{"id":', *map(item, range(30, 60))]
    )
    with pytest.raises(BatchError, match="a.ndjson: It cannot be read as STAC") as caught:
        ws.ingest([path, lines(tmp_path / "b.ndjson", [item(99)])], "c", index_only=True)
    assert [it.id for it in caught.value.report.written] == [f"i{n}" for n in (*range(30), 99)]


def test_an_item_that_nests_too_deep_fails_alone(ws, tmp_path):
    deep = json.dumps(item(1, deep=None)).replace("null", "[" * 900 + "]" * 900).replace("NaN", "0")
    path = lines(tmp_path / "items.ndjson", [item(0), deep, item(2)])
    assert outcome(ws, path)[0] == "2 new, 1 failed"


def test_a_rerun_makes_no_item_and_changes_only_what_has_changed(ws, tmp_path, large, monkeypatch):
    documents = [*map(item, range(50)), item(1, "other", twin=True)]
    first = ws.ingest(path := lines(tmp_path / "items.ndjson", documents), "c", index_only=True)
    with monkeypatch.context() as patch:
        patch.setattr(table, "Item", None)
        assert str(ws.ingest(path, "c", index_only=True)) == "50 unchanged"
        documents[30:31] = item(30, mended=True), item(80)
        report = ws.ingest(lines(path, documents), "c", index_only=True)
        assert (str(report), report.count) == ("1 new, 1 replaced, 49 unchanged", 51)
    assert [(it.id, it.version) for it in report.written] == [("i30", 2), ("i80", 1)]
    assert (first.written[30].version, "mended" in first.written[30].properties) == (1, False)
    assert len(report.items) == 51


def test_what_another_writer_indexes_meanwhile_is_not_written_twice(ws, tmp_path):
    def runner(due):
        ws.ingest(lines(tmp_path / "other.ndjson", [item(1)]), "c", index_only=True)
        yield from run_here(due)

    path = lines(tmp_path / "items.ndjson", map(item, range(3)))
    assert str(ws.running_on(runner).ingest(path, "c", index_only=True)) == "2 new, 1 unchanged"
    assert len(ws.sql("from history")) == 3


def test_an_item_counts_once_in_the_report_of_several_runs(ws, tmp_path, monkeypatch):
    total = ws.ingest(lines(tmp_path / "a.ndjson", map(item, (1, 2))), "c", index_only=True)
    later = ws.ingest(lines(tmp_path / "b.ndjson", map(item, (2, 3))), "c", index_only=True)
    with monkeypatch.context() as patch:
        patch.setattr(Versions, "read", None)
        total.add(later)
        assert (str(total), str(later)) == ("3 new", "1 new, 1 unchanged")
    total.add(ws.ingest(tmp_path / "b.ndjson", "other", index_only=True))
    assert [str(it.key) for it in total.written] == ["c/i1", "c/i2", "c/i3", "other/i2", "other/i3"]


def test_assets_that_are_alike_keep_their_own_fields(ws, tmp_path):
    documents = [item(1), item(2)]
    documents[1]["assets"]["red"] |= {"proj:epsg": None, "raster:bands": [{"nodata": None}]}
    documents[1]["assets"]["red"]["alternate"] = {"href": f"a.tif?sig={SECRET}", "key": SECRET}
    report = ws.ingest(lines(tmp_path / "items.ndjson", documents), "c", index_only=True)
    assert [it.assets["red"] for it in report.written] == [
        {"href": "https://127.0.0.1/1.tif", "file:size": 1, "proj:code": "EPSG:32600"}
        | {"bands": [{"name": "red", "nodata": "nan"}]},
        {"href": "https://127.0.0.1/2.tif", "file:size": 2, "proj:code": None}
        | {"bands": [{"name": "red", "nodata": None}], "alternate": {"href": "a.tif"}},
    ]


def test_without_workers_the_items_are_read_here(ws, tmp_path, large, monkeypatch):
    monkeypatch.setattr(sys, "executable", str(tmp_path / "none"))
    report = ws.ingest(lines(tmp_path / "a.ndjson", map(item, range(30))), "c", index_only=True)
    assert (str(report), len(large)) == ("30 new", 30)
    assert "on one core" in report.notes[0]


def test_a_fault_or_a_death_in_a_worker_leaves_its_task_to_the_caller():
    with ExitStack() as stack:
        workers = Workers(2, stack)
        assert list(workers.map(int, "1x3")) == [("1", 1), ("x", None), ("3", 3)]
        assert not workers.lost
        assert (list(workers.map(os._exit, [1])), workers.lost) == ([(1, None)], True)


def test_a_script_that_indexes_is_not_run_again_by_its_workers(ws, tmp_path):
    path = lines(tmp_path / "items.ndjson", [item(n, text="x" * 200_000) for n in range(80)])
    (script := tmp_path / "script.py").write_text(
        "import sys, swath\n"
        "report = swath.open(sys.argv[1]).ingest(sys.argv[2], 'c', index_only=True)\n"
        "print(report, report.notes)"
    )
    done = subprocess.run([sys.executable, script, ws.root, path], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("80 new []\n", "")
