import json
import subprocess
import sys
from pathlib import Path

import pytest

import swath
from swath_catalog.commit import Change, commit
from swath_catalog.errors import ConflictError, SwathError
from swath_catalog.item import Key
from swath_catalog.table import Rows
from tests import make

COUNTER = """
import sys, swath
from swath_catalog.commit import Change, commit
from tests import make
catalog = swath.open(sys.argv[1]).catalog
for n in range(10):
    while True:
        seen = catalog.current("c", ["counter"])
        count = int(seen[0].fingerprint) if seen else 0
        pair = [make.item("counter", mark=str(count + 1)), make.item(f"{sys.argv[2]}-{n}")]
        change = Change(pair, expect={item.key: item.fingerprint for item in seen})
        if isinstance(commit(catalog, [change])[0], list):
            break
"""


def test_a_new_version_supersedes_the_old_which_stays_in_history(ws):
    commit(ws.catalog, [Change([make.item("x")])])
    commit(ws.catalog, [Change([make.item("x", mark="b")], expect={Key("c", "x"): "a"})])
    assert ws.sql("select fingerprint, version from items").fetchall() == [("b", 2)]
    assert ws.sql("select fingerprint from history order by version").fetchall() == [("a",), ("b",)]


def test_a_change_planned_on_an_old_state_is_kept_out_whole_and_others_land(ws):
    commit(ws.catalog, [Change([make.item("x")])])
    late = Change([make.item("y"), make.item("x", mark="b")])
    refused, landed = commit(ws.catalog, [late, Change([make.item("z")])])
    assert isinstance(refused, ConflictError)
    assert [item.id for item in landed] == ["z"]
    assert [(item.id, item.fingerprint) for item in ws.search()] == [("x", "a"), ("z", "a")]


def test_rows_are_compared_and_swapped_as_items_are(ws):
    commit(ws.catalog, [Change([make.item("x")])])
    rows = Rows.of([make.item("y"), make.item("x", mark="b")])
    changes = [Change(rows=rows), Change(rows=rows, expect={Key("c", "x"): "a"})]
    refused, landed = commit(ws.catalog, changes)
    assert isinstance(refused, ConflictError)
    assert [(item.id, item.version) for item in landed.read()] == [("y", 1), ("x", 2)]


def test_a_retired_item_can_come_back(ws):
    (written,) = commit(ws.catalog, [Change([make.item("x"), make.item("y")])])
    commit(ws.catalog, [Change(retire=written[:1])])
    assert [item.id for item in ws.search()] == ["y"]
    commit(ws.catalog, [Change([make.item("x")])])
    assert [(item.id, item.version) for item in ws.search()] == [("x", 3), ("y", 1)]


def test_processes_that_race_to_create_and_update_lose_nothing(ws):
    line = [sys.executable, "-c", COUNTER, ws.root]
    writers = [subprocess.Popen([*line, str(n)], cwd=Path(__file__).parents[2]) for n in range(4)]
    while any(writer.poll() is None for writer in writers):
        if ws.catalog.collections():  # a reader sees both halves of a commit or neither
            query = "select max(version), count(*) - 1 from items"
            counter, others = ws.sql(query).fetchall()[0]
            assert counter == others
    assert [writer.returncode for writer in writers] == [0] * 4
    counter = ws.catalog.get(Key("c", "counter"))
    assert (counter.fingerprint, counter.version, len(ws.search())) == ("40", 40, 41)


def test_many_commits_are_merged_into_few_files(ws):
    for n in range(60):
        commit(ws.catalog, [Change([make.item(str(n))])])
    assert len(ws.catalog.files()) <= 9
    assert len(ws.search()) == 60


@pytest.mark.parametrize("name", ["it's", "a b", "{x}*", "100%", "a%20b", "a#b?", "작업"])
def test_an_odd_folder_name_can_be_a_workspace(tmp_path, name):
    ws = swath.open(tmp_path / name)
    ws.ingest(make.band(tmp_path / "a_2020-01-01.tif", value=7), "c")
    assert ws.sql("select count(*) from items").fetchall()[0] == (1,)
    assert ws.cube("c").red.mean() == 7
    assert {path.name for path in tmp_path.iterdir()} == {name, "a_2020-01-01.tif"}


def test_a_folder_name_that_delta_cannot_write_is_refused(tmp_path):
    with pytest.raises(SwathError, match="Put the workspace elsewhere"):
        swath.open(tmp_path / "[x]").ingest(make.band(tmp_path / "2020-01-01.tif"), "c")


def test_a_workspace_of_a_later_format_is_refused(ws):
    commit(ws.catalog, [Change([make.item("x")])])
    assert json.loads((ws.root / "swath.json").read_text()) == {"format": 1}
    (ws.root / "swath.json").write_text('{"format": 2}')
    with pytest.raises(SwathError, match="format 2.*Upgrade"):
        swath.open(ws.root)


def test_reading_does_not_create_a_workspace(ws):
    for read in (ws.search, ws.show, lambda: ws.sql("select 1"), lambda: ws.cube("c")):
        with pytest.raises(SwathError, match="no workspace"):
            read()
    assert not ws.root.exists()
