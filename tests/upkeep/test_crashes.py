"""Kills, a full disk and an outage. SWATH_KILLS sets how many kills; `make soak` does 200."""

import os
import random
import resource
import shutil
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from functools import partial

import pytest

import swath
from swath import SwathError
from swath.store import leases
from swath_catalog import places
from swath_catalog.errors import TransientError
from tests import make, services, victims

KILLS = int(os.environ.get("SWATH_KILLS", 12))
STEPS = [victims.ingest, victims.predict, victims.compaction, victims.gc]


@pytest.fixture
def used(farm):
    """With superseded versions, and sources that are new or changed."""
    folder = farm.root.parent
    for seed in (1, 2, 3):
        farm.ingest(make.season(folder / "spare", seed=seed), "spare")
    farm.remove("spare")
    make.season(make.season(folder / "more", seed=4), year=2021)
    return farm


def run(work, root, folder, seconds=None):
    """Gives how long it ran, or None if it was killed."""
    begun = victims.CONTEXT.Event()
    (child := victims.CONTEXT.Process(target=victims.do, args=(work, root, folder, begun))).start()
    assert begun.wait(120)
    start = time.monotonic()
    child.join(seconds)
    child.kill()
    child.join()
    assert child.exitcode in (0, -signal.SIGKILL)
    return None if child.exitcode else time.monotonic() - start


def check_recovery(ws, work, before, after):
    assert not ws.verify().faults
    for key, found in make.digest(ws).items():
        assert found in (before.get(key), after.get(key))
    assert before.keys() <= make.digest(ws).keys()
    work(ws)
    assert make.digest(ws) == after
    assert not ws.verify().faults


@pytest.mark.parametrize("work", STEPS)
def test_a_kill_at_any_moment_loses_nothing(used, tmp_path, work, monkeypatch):
    folder, before = used.root.parent, make.digest(used)
    whole = shutil.copytree(used.root, tmp_path / "whole")
    seconds, after = run(work, whole, folder), make.digest(swath.open(whole))
    rng, kills = random.Random(0), 0
    monkeypatch.setattr(leases, "SILENCE", 0)
    while kills < KILLS // len(STEPS):
        ws = swath.open(shutil.copytree(used.root, tmp_path / "killed"))
        if took := run(work, ws.root, folder, rng.uniform(0, seconds)):
            seconds = took
        kills += not took
        check_recovery(ws, partial(work, folder=folder), before, after)
        ws.gc(keep="0")
        found = ws.verify()
        assert (found.faults, found.stray, make.digest(ws)) == ([], [], after)
        shutil.rmtree(ws.root)


@contextmanager
def no_file_over(size):
    """Writes fail part of the way, as on a full disk, for every library in this process."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.parametrize("work", STEPS[:3])
def test_writes_that_fail_part_of_the_way_lose_nothing(used, tmp_path, work):
    work, before = partial(work, folder=used.root.parent), make.digest(used)
    work(whole := swath.open(shutil.copytree(used.root, tmp_path / "whole")))
    for size in (0, 700, 3000, 6000):
        ws = swath.open(shutil.copytree(used.root, tmp_path / str(size)))
        with pytest.raises((SwathError, OSError)), no_file_over(size):
            work(ws)
        check_recovery(ws, work, before, make.digest(whole))


FILLING = """
import pathlib, shutil, subprocess, sys, swath
from tests import make, victims
from tests.upkeep.test_crashes import check_recovery
source, disk = map(pathlib.Path, sys.argv[1:])
subprocess.run(["mount", "-t", "tmpfs", "-o", "size=32m", "tmpfs", disk], check=True)
def work(ws):
    victims.predict(ws, source.parent)
    victims.ingest(ws, source.parent)
work(whole := swath.open(shutil.copytree(source, source.with_name("whole"))))
failures = 0
for room in map(int, input().split()):
    ws = swath.open(shutil.copytree(source, disk / "ws"))
    before = make.digest(ws)
    (disk / "ballast").write_bytes(bytes(shutil.disk_usage(disk).free - room))
    try:
        work(ws)
    except (swath.SwathError, OSError):
        failures += 1
    (disk / "ballast").unlink()
    check_recovery(ws, work, before, make.digest(whole))
    shutil.rmtree(ws.root)
print(failures)
"""


def test_a_full_disk_loses_nothing(used, tmp_path):
    private = ["unshare", "--map-root-user", "--mount"]
    if not shutil.which("unshare") or subprocess.run([*private, "true"]).returncode:
        pytest.skip("needs a mount namespace, for a small disk of its own")
    (disk := tmp_path / "disk").mkdir()
    rooms = [4096 * pages for pages in random.Random(0).sample(range(200), KILLS // 3)]
    line = [*private, sys.executable, "-c", FILLING, used.root, disk]
    done = subprocess.run(line, input=" ".join(map(str, rooms)), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert int(done.stdout) == len(rooms)


@pytest.mark.parametrize("uploads", [3, 40])
def test_an_outage_of_the_storage_loses_nothing(ws, s3, tmp_path, monkeypatch, uploads):
    scenes = make.season(tmp_path / "in")
    ws.ingest(scenes, "s2")
    (remote := swath.open(s3.url())).ingest(sorted(scenes.glob("*04-01*")), "s2")
    before, upload, left = make.digest(remote), places.upload, iter(range(uploads, -999, -1))

    def failing(path, blob):
        if not next(left):
            services.stop(s3.process)
        upload(path, blob)

    with monkeypatch.context() as patch:
        patch.setattr(places, "upload", failing)
        with pytest.raises(TransientError, match="s3://bucket cannot be used just now"):
            remote.ingest(scenes, "s2")
    with pytest.raises(TransientError):
        remote.search()
    s3.__enter__()
    check_recovery(remote, lambda it: it.ingest(scenes, "s2"), before, make.digest(ws))


@pytest.mark.parametrize("where", ["folder", "bucket"])
def test_eight_writers_of_overlapping_files_with_queries_and_gc_beside_them(
    tmp_path, request, where
):
    root = tmp_path / "ws" if where == "folder" else request.getfixturevalue("s3").url()
    paths = [
        make.raster(tmp_path / f"t_2020-01-{day:02}.tif", make.noise((20, 20), seed=day))
        for day in range(1, 25)
    ]
    (ws := swath.open(root)).ingest(paths[0], "tiles")
    rng, done = random.Random(0), victims.CONTEXT.Event()
    shares = [[paths[n::8] + rng.sample(paths, 3), rng.sample(paths, 8)] for n in range(8)]
    start = partial(victims.start, dict(os.environ))
    others = [start(victims.keep_busy, root, done, collecting) for collecting in (False, True)]
    writers = [start(victims.ingest_each, root, batches) for batches in shares]
    for process in writers:
        process.join()
    done.set()
    for process in others:
        process.join()
    assert {process.exitcode for process in writers + others} == {0}
    assert ws.sql("select count(*), max(version) from history").fetchall() == [(24, 1)]
    found = ws.verify()
    assert (found.items, found.faults, found.stray) == (24, [], [])
