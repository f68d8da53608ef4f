import os
import shutil
import threading
import time
from datetime import UTC, datetime

import pytest
from deltalake.exceptions import CommitFailedError

import swath
from swath import SwathError
from swath.jobs import BatchError
from swath.sources.rasters import scene_writer
from swath.store import assets, leases
from swath_catalog import commit
from swath_catalog.errors import TransientError
from tests import make


def folder(ws, item):
    return ws.root / assets.folder_of(item.assets["preview"]["href"])


def scene(ws, tmp_path, seed, name="a_2020-01-01.tif"):
    path = make.raster(tmp_path / name, make.noise((30, 30), seed=seed))
    return ws.ingest(path, "s2").items[0]


def test_verify_names_what_is_damaged_missing_or_stray(farm, command):
    assert command("-w", farm.root, "verify").stderr.startswith("Sound: 11 items")
    one, two, three = (folder(farm, it) for it in farm.search("scenes")[:3])
    content = bytearray((shard := one / "data.zarr/red/c.0.0").read_bytes())
    content[20] ^= 1
    shard.write_bytes(content)
    (two / "data.zarr/nir/c.0.0").unlink()
    shutil.copytree(three, three.with_suffix(".00000000"))
    found = farm.verify()
    assert [(farm.root / it.path, it.problem) for it in sorted(found.faults, key=str)] == [
        (shard, "damaged"),
        (two / "data.zarr/nir/c.0.0", "missing"),
    ]
    assert [farm.root / it for it in found.stray] == [three.with_suffix(".00000000")]
    assert len(farm.verify(quick=True).faults) == 1
    assert not farm.verify("maps").faults
    done = command("-w", farm.root, "verify")
    assert done.returncode == 1 and "2 of 11 items" in done.stderr
    assert len(done.stdout.splitlines()) == 5


def test_a_lost_shard_is_never_read_as_blank(farm):
    (folder(farm, farm.search("scenes")[0]) / "data.zarr/red/c.0.0").unlink()
    with pytest.raises(SwathError, match="red/c.0.0 is missing"):
        farm.cube("scenes").load()
    (folder(farm, farm.search("lidar")[0]) / "points.zarr/Z/c.0").unlink()
    with pytest.raises(SwathError, match="Z/c.0 is missing"):
        farm.points("lidar").read_all()


def test_a_damaged_item_is_mended_by_removing_it_and_running_again(farm):
    before, item = make.digest(farm), farm.search("scenes")[0]
    shutil.rmtree(folder(farm, item))
    assert "stale: 1 in maps, 1 in models" in farm.remove(str(item.key)).notes[0]
    assert farm.search("maps")[0].stale
    farm.ingest(farm.root.parent / "scenes", "scenes", scale=0.0001)
    assert make.digest(farm) == before and not farm.verify().faults
    assert not farm.search("maps")[0].stale


def test_gc_keeps_thirty_days_and_what_current_items_were_made_from(farm, tmp_path):
    read = farm.search("scenes")[0]
    farm.ingest(make.season(tmp_path / "new", dates=1, seed=5), "scenes", scale=0.0001)
    old, _ = scene(farm, tmp_path, 1), scene(farm, tmp_path, 2)
    (notes := farm.root / "assets/s2/mine/notes.txt").parent.mkdir()
    notes.write_text("not Swath's")
    assert not farm.gc().removed
    before = make.contents(farm.root)
    planned = farm.gc(keep="0", dry_run=True)
    assert make.contents(farm.root) == before
    assert [farm.root / it.path for it in planned.removed] == [folder(farm, old)]
    assert farm.gc(keep="0") == planned
    assert not folder(farm, old).exists() and folder(farm, read).exists() and notes.exists()
    assert not farm.verify().faults


def test_an_empty_item_name_removes_nothing(farm):
    with pytest.raises(SwathError, match="lacks its item"):
        farm.remove("scenes/")
    assert len(farm.search("scenes", datetime="../9999-12-31")) == 6


def test_gc_deletes_nothing_when_the_catalog_is_lost(farm):
    shutil.rmtree(farm.root / "catalog.delta")
    with pytest.raises(SwathError, match="no workspace"):
        farm.gc(keep="0")


@pytest.mark.parametrize("asleep", [False, True])
def test_gc_spares_a_running_step_and_one_it_took_for_dead_commits_nothing(
    ws, tmp_path, monkeypatch, asleep
):
    old, write, removed = scene(ws, tmp_path, 1), scene_writer.write, []

    def interrupted(*arguments):
        change = write(*arguments)
        monkeypatch.setattr(scene_writer, "write", write)
        scene(ws, tmp_path, 2)  # which the running step may still be reading
        for path in (ws.root / leases.FOLDER).iterdir() if asleep else ():
            os.utime(path, (0, time.time() - 2 * leases.SILENCE))
        time.sleep(0.02)
        removed.extend(it.reason for it in ws.gc(keep="0").removed)
        return change

    monkeypatch.setattr(scene_writer, "write", interrupted)
    if asleep:
        with pytest.raises(TransientError, match="stood still"):
            scene(ws, tmp_path, 3, "b_2021-01-01.tif")
    else:
        scene(ws, tmp_path, 3, "b_2021-01-01.tif")
    assert removed == ["superseded", "orphaned"] * asleep
    assert (len(ws.search()), ws.verify().faults) == (2 - asleep, [])
    assert folder(ws, old).exists() != asleep


def test_a_lease_beats(ws, monkeypatch):
    monkeypatch.setattr(leases, "_BEAT", 0.01)
    beaten = threading.Event()
    monkeypatch.setattr(leases.Lease, "renew", lambda _: beaten.set())
    with leases.held(ws.root):
        assert beaten.wait(30)


def test_a_commit_whose_answer_is_lost_keeps_its_assets(ws, tmp_path, monkeypatch):
    write = commit.write_deltalake

    def unanswered(*arguments, **keywords):
        write(*arguments, **keywords)
        raise CommitFailedError

    monkeypatch.setattr(commit, "write_deltalake", unanswered)
    assert scene(ws, tmp_path, 1).version == 1
    assert not ws.verify().faults


def test_search_and_sql_as_of_an_earlier_time(ws, tmp_path, command):
    start = datetime.now(UTC)
    first, second = scene(ws, tmp_path, 1), scene(ws, tmp_path, 2)
    ws.remove("s2")
    ws.gc(keep="0")
    for item in (first, second):
        assert [it.fingerprint for it in ws.search(as_of=item.committed)] == [item.fingerprint]
    assert ws.search() == ws.search(as_of=start) == []
    line = "sql", "select version from items", "--format", "csv", "--as-of", first.committed
    assert command("-w", ws.root, *line).stdout == "version\n1\n"
    with pytest.raises(SwathError, match="no collection 's2' at 2001-12-31"):
        ws.search("s2", as_of="2001")
    with pytest.raises(SwathError, match="one date or time"):
        ws.sql("from items", as_of="2001/2002")


@pytest.mark.parametrize("keep", ["30", "-1d", "1 month", "5ms", "9" * 30 + "d"])
def test_an_unclear_length_of_time_is_refused(farm, keep):
    with pytest.raises(SwathError, match="is not a length of time"):
        farm.gc(keep=keep)


def test_one_damaged_scene_stops_no_other_map(farm, tmp_path):
    farm.ingest(make.season(tmp_path / "next", year=2021), "scenes", scale=0.0001)
    seasonal = {"labels": "labels", "epochs": 1, "season_start": "01-01", "datetime": "2020"}
    farm.train("crops", "scenes", name="yearly", **seasonal)
    (folder(farm, farm.search("scenes")[0]) / "data.zarr/red/c.0.0").write_bytes(b"")
    with pytest.raises(BatchError, match=r"^2020_\w+: .*c.0.0 is damaged") as caught:
        farm.predict("yearly", "scenes", to="both")
    assert [item.datetime.year for item in caught.value.report.written] == [2021]


def test_a_rebuilt_workspace_is_not_taken_for_the_old_one(ws, tmp_path):
    scene(ws, tmp_path, 1)
    ws.search()
    shutil.rmtree(ws.root)
    item = scene(swath.open(ws.root), tmp_path, 2)
    assert [it.fingerprint for it in ws.search()] == [item.fingerprint]
