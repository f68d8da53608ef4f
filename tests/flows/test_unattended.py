"""Schedules, retries, dry runs, interruptions, and flows of the user's own."""

import os
import signal
import subprocess
import sys

import psutil
import pytest

import swath
from swath import SwathError
from swath_flows import forecast, pipeline, server
from tests import make, services
from tests.services import PROGRAMS, until

NIGHTLY = """\
name: nightly
schedule: 4s
steps:
  - ingest: {sources: drop, collection: dropped, scale: 0.0001, settle: 1s}
  - predict: {model: yearly, collection: dropped, to: yearly-maps}
  - export: {collection: yearly-maps, output: out/map.tif}
"""


@pytest.fixture
def yearly(farm):
    farm.train("crops", "scenes", name="yearly", labels="labels", epochs=1, season_start="01-01")
    return farm


def versions(ws):
    return dict(ws.sql("select collection || id, version from items").fetchall())


def living(processes):
    return [it for it in processes if it.is_running() and it.status() != psutil.STATUS_ZOMBIE]


def test_a_schedule_picks_up_a_dropped_file_and_updates_only_what_reads_it(yearly, tmp_path):
    make.season(make.season(drop := tmp_path / "drop"), year=2021)
    yearly.ingest(drop, "dropped", scale=0.0001)
    yearly.predict("yearly", "dropped", to="yearly-maps")
    before, port = versions(yearly), services.free_port()
    (tmp_path / "p.yaml").write_text(NIGHTLY)
    line = [PROGRAMS / "swath", "-w", yearly.root, "schedule", "p.yaml", "--port", port]
    environment = os.environ | {"XDG_STATE_HOME": str(tmp_path)}
    with services.running(line, log := tmp_path / "log", cwd=tmp_path, env=environment) as serving:
        until(lambda: list(tmp_path.glob("out/map_2021*.tif")) or serving.poll())
        assert versions(yearly) == before, log.read_text()
        late = make.band(drop / "S2_2021-06-15.tif", "red,nir", 900, (60, 70), nodata=0)
        login = (tmp_path / f"swath/prefect-{port}" / server.LOGIN).read_text()
        url = f"http://127.0.0.1:{port}/api"
        own = services.Prefect({"PREFECT_API_URL": url, "PREFECT_API_AUTH_STRING": login})
        until(lambda: len(own.ask("artifacts", artifacts={"type": {"any_": ["image"]}})) == 2)
        new = {key: n for key, n in versions(yearly).items() if before.get(key) != n}
        assert sorted((key[:15], n) for key, n in new.items()) == [
            (f"dropped{late.stem[3:].replace('-', '')}", 1),
            ("yearly-maps2021", 2),
        ]
        started = psutil.Process(serving.pid).children(recursive=True)
        os.killpg(serving.pid, signal.SIGINT)
        assert serving.wait(60) == 0
        until(lambda: not living(started), 30)
    assert len(log.read_text().splitlines()) == 2, log.read_text()


def test_ctrl_c_ends_a_run_at_once_with_no_traceback(farm, prefect, tmp_path):
    step = "{stage: crops, collection: scenes, labels: labels, name: long, epochs: 900}"
    (tmp_path / "p.yaml").write_text(f"steps:\n  - train: {step}")
    line = [PROGRAMS / "swath", "-w", farm.root, "run", tmp_path / "p.yaml"]
    with services.running(line, log := tmp_path / "log", env=os.environ | prefect.settings) as run:
        until(lambda: list(farm.root.glob("checkpoints/*/*/*.first")))
        os.killpg(run.pid, signal.SIGINT)
        assert run.wait(30) == 130
    assert (log.read_text().strip(), (farm.root / "running").exists()) == ("", False)


COMPOSED = """
import sys, swath
from prefect import flow
from swath.sources.rasters import scene_writer
from swath_catalog.errors import TransientError
from swath_flows import flows

write, tries = scene_writer.write, []
def flaky(root, collection, scene, over):
    tries.append(day := scene.id[:8])
    if day == "20200101" and tries.count(day) < 3:
        raise TransientError("The storage is away.")
    if day == "20200102":
        raise ZeroDivisionError("no one foresaw it")
    return write(root, collection, scene, over)
scene_writer.write = flaky

@flow
def mine():
    report = flows.ingest("ws", sources="a_2020-01-01.tif", collection="c", retry_delay="0")
    flows.export("ws", collection="c", output="out.tif")
    try:
        flows.ingest("ws", sources="a_*.tif", collection="c", retry_delay="0")
    except swath.SwathError as error:
        print(report, error, sorted(tries), sep="\\n")
mine()
"""


def test_steps_compose_and_retry_only_what_may_pass(prefect, tmp_path):
    for day in (1, 2, 3):
        make.band(tmp_path / f"a_2020-01-0{day}.tif")
    line, environment = [sys.executable, "-c", COMPOSED], os.environ | prefect.settings
    done = subprocess.run(line, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    report, error, tries = done.stdout.splitlines()
    assert (report, tries) == ("1 new", str(["20200101"] * 3 + ["20200102", "20200103"]))
    assert error.startswith("20200102_") and error.endswith("ZeroDivisionError: no one foresaw it")
    ws = swath.open(tmp_path / "ws")
    assert (len(ws.search()), (tmp_path / "out.tif").exists()) == (2, True)
    assert ws.sql("select step, message[:4] from failures").fetchall() == [("ingest c", "Zero")]


def test_a_dry_run_says_what_would_run_and_why(yearly, tmp_path, command):
    (path := tmp_path / "p.yaml").write_text(NIGHTLY.replace("1s", "0"))
    (drop := tmp_path / "drop").mkdir()
    steps = pipeline.load(path).steps

    def rows():
        before = make.contents(tmp_path)
        found = forecast.of(steps, yearly)
        assert make.contents(tmp_path) == before
        return [(it.step.split()[0], it.would, it.what[:4], it.because) for it in found]

    assert [row[:2] for row in rows()] == [("predict", "wait"), ("export", "wait")]
    make.season(make.season(drop), year=2021)
    assert [row[1] for row in rows()] == ["write"] * 12 + ["run"] * 2
    for step in steps:
        step.run(yearly)
    assert "up to date" in command("-w", yearly.root, "run", path, "--dry-run").stderr
    make.season(drop, year=2021, dates=1, seed=1)
    scene = yearly.search("dropped", datetime="2021")[0].key
    assert rows() == [
        ("ingest", "replace", "2021", "its files or settings changed"),
        ("predict", "replace", "2021", f"{scene} would change"),
        ("export", "check", "", "'yearly-maps' would change"),
    ]
    steps[0].run(yearly)
    assert rows()[0] == ("predict", "replace", "2021", f"{scene} changed")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("schedule: 61 * * * *", "p.yaml:1: schedule.cron: '61 .* is no cron line"),
        ("schedule: often", "schedule.interval: 'often' is not a length of time"),
        ("schedule: {cron: 0 2 * * *, timezone: Mars}", "no time zone 'Mars'"),
        ("schedule: {cron: 0 2 * * *, interval: 1h}", "either 'cron' or 'interval'"),
        ("cluster: somewhere", "address of a Dask scheduler"),
    ],
)
def test_a_mistake_in_the_schedule_is_told_with_its_line(tmp_path, line, message):
    (path := tmp_path / "p.yaml").write_text(
        f"{line}\nsteps:\n  - ingest: {{sources: a, collection: b}}"
    )
    with pytest.raises(SwathError, match=message):
        pipeline.load(path)


def test_a_dry_run_lists_no_export_of_a_map_that_it_retires(farm, tmp_path):
    box = make.LEFT, make.TOP - 300, make.LEFT + 300, make.TOP
    farm.predict("cnn", "scenes", to="out", bbox=box, bbox_crs=make.CRS)
    (path := tmp_path / "p.yaml").write_text(
        "steps:\n- predict: {model: cnn, collection: scenes, to: out}\n"
        "- export: {collection: out, output: a.tif}"
    )
    rows = forecast.of(pipeline.load(path).steps, farm)
    assert [row.would for row in rows] == ["retire", "write", "check"]
