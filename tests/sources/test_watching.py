"""Ingesting a folder again and again."""

import random
import shutil
import threading
import time

import pytest

import swath
from swath.jobs import BatchError
from swath.sources import batch, ledger
from tests import make


@pytest.fixture
def opened(monkeypatch):
    """The names of the files that are looked into."""
    names, probe = [], batch._probe
    monkeypatch.setattr(ledger, "WORTH", 1)
    monkeypatch.setattr(batch, "_probe", lambda t, *a: names.append(t[0].name) or probe(t, *a))
    return names


def test_only_new_and_changed_files_are_read(ws, tmp_path, opened):
    make.cloud(make.season(folder := tmp_path / "in") / "c.laz")

    def run(**settings):
        opened.clear()
        return str(ws.ingest(folder, "s2", **settings)), sorted(set(opened))

    assert run()[0] == "7 new"
    before = make.contents(ws.root)
    assert (run(), make.contents(ws.root)) == (("7 unchanged", []), before)
    make.band(folder / "red_2021-01-01.tif")
    assert run() == ("1 new, 7 unchanged", ["red_2021-01-01.tif"])
    (folder / "S2_2020-05-01.tif").touch()
    assert run() == ("8 unchanged", ["S2_2020-05-01.tif"])
    assert run() == ("8 unchanged", [])
    (folder / "c.prj").write_text("")
    assert run() == ("8 unchanged", ["c.laz"])
    ws.remove(str(ws.search(datetime="2021")[0].key))
    assert run() == ("1 replaced, 7 unchanged", ["red_2021-01-01.tif"])
    assert len(run(scale=0.5)[1]) == 14


def test_a_folder_named_by_a_relative_path_is_not_read_again(ws, tmp_path, opened, monkeypatch):
    monkeypatch.chdir(make.season(tmp_path / "in").parent)
    ws.ingest("in", "s2")
    opened.clear()
    assert (str(ws.ingest("in", "s2")), opened) == ("6 unchanged", [])


@pytest.mark.parametrize("seed", range(6))
def test_the_ledger_changes_no_outcome(tmp_path, monkeypatch, seed):
    """Files come, change and go, rivals and broken ones among them."""
    rng, folder = random.Random(seed), tmp_path / "in"
    settings = {"bands": "red"} if seed % 3 == 2 else {}
    make.band(folder / "first_2019-01-01.tif")
    spaces = {worth: swath.open(tmp_path / str(worth)) for worth in (1, 10**9)}
    for step in range(14):
        name, day, tile = (
            rng.choice(["red", "nir", "cloud"]),
            rng.choice([1, 2]),
            rng.choice([0, 1]),
        )
        path = folder / f"{rng.choice('aab')}{tile}_{name}_2020-01-0{day}.tif"
        existing = rng.choice(sorted(folder.iterdir()))
        if (lot := rng.random()) < 0.7:
            where = make.grid(left=make.LEFT + 200 * tile)
            make.raster(path, make.noise((20, 20), "uint8", step), names=name, transform=where)
        elif lot < 0.8:
            shutil.copyfile(existing, folder / f"copy{step}_{existing.name}")
        elif "first" not in existing.name:
            existing.write_bytes(b"II*\0") if lot < 0.9 else existing.unlink()
        outcomes = []
        for worth, ws in spaces.items():
            monkeypatch.setattr(ledger, "WORTH", worth)
            failed = set()
            try:
                ws.ingest(folder, "s2", **settings)
            except BatchError as error:
                failed = {it.source for it in error.report.failed}
            outcomes.append((failed, {it.id: (it.version, it.fingerprint) for it in ws.search()}))
        assert outcomes[0] == outcomes[1]


def test_a_file_that_still_grows_waits_for_the_next_run(ws, tmp_path):
    make.season(folder := tmp_path / "in", dates=1)
    whole = make.raster(tmp_path / "big.tif", make.noise((300, 300))).read_bytes()
    (path := folder / "big_2021-01-01.tif").write_bytes(whole[:100])
    done = threading.Event()

    def copy():
        with path.open("ab", buffering=0) as file:
            while not done.wait(0.01):
                file.write(whole[file.tell() :][:1])
            file.write(whole[file.tell() :])

    (copying := threading.Thread(target=copy)).start()
    try:
        report = ws.ingest(folder, "s2", settle="1s")
    finally:
        done.set()
        copying.join()
    assert (str(report), report.notes[0].endswith(path.name)) == ("1 new", True)
    assert str(ws.ingest(folder, "s2", watch=True)) == "nothing to do"
    time.sleep(0.1)
    assert str(ws.ingest(folder, "s2", watch=True, settle="0.1s")) == "1 new, 1 unchanged"


def test_many_tiles_of_one_day_are_each_compared_with_few(ws, tmp_path, monkeypatch):
    from swath.sources.rasters import scenes

    calls, same = [], scenes._same_extent
    monkeypatch.setattr(scenes, "_same_extent", lambda *pair: calls.append(1) or same(*pair))
    for n in range(60):
        where = make.grid(left=make.LEFT + 80 * n)
        make.raster(tmp_path / f"in/{n}_2020-01-01.tif", make.noise((8, 8)), transform=where)
    assert str(ws.ingest(tmp_path / "in", "tiles")) == "60 new"
    assert len(calls) < 200
