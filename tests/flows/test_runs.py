"""Pipelines through real Prefect servers on loopback."""

import json
import os
import shutil
import signal
import sqlite3
import subprocess
import sys
import time
from collections import Counter
from contextlib import closing
from pathlib import Path

import matplotlib
import pytest
import rasterio

import swath
from tests import make
from tests.services import until

PIPELINES = Path(__file__).parents[2] / "flows" / "pipelines"
INGEST = """\
name: nightly
workspace: ws
steps:
  - ingest: {sources: in, collection: s2}
  - export: {collection: s2, output: out/s2.tif, bands: red}
"""


def test_each_scene_is_a_task_and_a_bad_file_fails_the_run_but_not_the_rest(
    command, prefect, tmp_path
):
    make.band(make.season(tmp_path / "in") / "undated.tif")
    cut = make.raster(tmp_path / "in/cut_2021-01-01.tif", make.noise((600, 600)))
    cut.write_bytes(cut.read_bytes()[:300_000])
    (tmp_path / "p.yaml").write_text(INGEST)
    done = command("run", tmp_path / "p.yaml", env=os.environ | prefect.settings)
    assert done.returncode == 1
    assert "undated.tif: It has no date" in done.stderr and len(done.stderr.splitlines()) == 4
    assert len(list((tmp_path / "out").iterdir())) == 6
    (run,) = prefect.ask("flow_runs", flows={"name": {"any_": ["nightly"]}})
    assert run["state_type"] == "FAILED"
    ws = swath.open(tmp_path / "ws")
    wanted = {f"ingest s2: {item.id}" for item in ws.search()} | {"export s2"}
    until(lambda: prefect.tasks(run, "COMPLETED") == wanted)
    failed = dict(ws.sql("select source, step from failures where not transient").fetchall())
    assert failed == dict.fromkeys(map(str, [cut, tmp_path / "in/undated.tif"]), "ingest s2")
    kinds = [it["type"] for it in prefect.ask("artifacts", flow_runs={"id": {"any_": [run["id"]]}})]
    assert Counter(filter(None, kinds)) == {"table": 1, "image": 3}


def test_a_mistake_in_a_late_step_stops_the_run_before_the_first(command, tmp_path):
    make.season(tmp_path / "in")
    (tmp_path / "p.yaml").write_text(INGEST.replace("bands", "bandz"))
    done = command("run", tmp_path / "p.yaml")
    assert (done.returncode, (tmp_path / "ws").exists()) == (1, False)
    assert "steps[1].export.bandz" in done.stderr


def test_the_demo_needs_no_server_and_leaves_only_an_empty_database(command, tmp_path):
    for name in ("home", "temp"):
        (tmp_path / name).mkdir()
    places = {"HOME": str(tmp_path / "home"), "TMPDIR": str(tmp_path / "temp")}
    fonts = {"MPLCONFIGDIR": matplotlib.get_cachedir()}  # its list of them is its own affair
    done = command("demo", cwd=tmp_path, env=os.environ | places | fonts)
    assert done.returncode == 0, done.stderr
    assert len(done.stderr.splitlines()) == 9  # the landscape, and a line a step
    listed = [line.strip() for line in done.stdout.splitlines() if line.startswith("  ")]
    assert Counter(Path(name).suffix for name in listed) == {".png": 3, ".tif": 1, ".laz": 1}
    assert all((tmp_path / name).is_file() for name in listed)
    assert "wheat" in done.stdout
    (kept,) = (p for name in places.values() for p in Path(name).rglob("*") if p.is_file())
    assert kept.match(".cache/swath/prefect-*.db")
    with closing(sqlite3.connect(kept)) as empty:
        assert not empty.execute("select * from flow_run").fetchall()
    query = "select value from metrics where split = 'test' and metric = 'macro_f1'"
    assert swath.open(tmp_path / "demo/workspace").sql(query).fetchall()[0][0] > 0.9


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_the_private_server_ends_with_the_run(tmp_path, stop):
    (tmp_path / "p.yaml").write_text(INGEST)
    line = [Path(sys.executable).with_name("swath"), "run", tmp_path / "p.yaml"]
    with subprocess.Popen(line, env=os.environ | {"TMPDIR": str(tmp_path)}) as run:
        children = Path(f"/proc/{run.pid}/task/{run.pid}/children")
        while not list(tmp_path.glob("swath-prefect-*/*.db")):
            assert run.poll() is None
            time.sleep(0.05)
        (child,) = children.read_text().split()
        run.send_signal(stop)
    for _ in range(100):
        if not Path(f"/proc/{child}/cwd").exists():
            return
        time.sleep(0.1)
    pytest.fail("the server is still running")


def test_slovenia_runs_and_redoes_exactly_what_read_a_replaced_file(
    command, prefect, data, program, tmp_path
):
    for folder in ("crops/slovenia", "lidar/labelled/test"):
        shutil.copytree(data / folder, tmp_path / "data" / folder, copy_function=shutil.copyfile)
    places = {"SWATH_TEST_DATA": str(tmp_path / "data"), "SWATH_OUT": str(tmp_path / "out")}
    ws = swath.open(tmp_path / "ws")

    def run():
        before = {item.key: item.version for item in ws.search()} if ws.root.exists() else {}
        environment = os.environ | prefect.settings | places
        done = command("-w", ws.root, "run", PIPELINES / "slovenia.yaml", env=environment)
        assert done.returncode == 0, done.stderr
        return Counter(i.collection for i in ws.search() if i.version != before.get(i.key))

    outputs = {"models": 1, "land-cover-map": 1, "evaluations": 1}
    assert run() == {"ndvi": 67, "land-cover": 1, "lidar": 3, **outputs}
    scene = tmp_path / "data/crops/slovenia/NDVI_2016-05-06.tif"
    source, found = (
        json.loads(program("gdalinfo", "-json", p)) for p in (scene, tmp_path / "out/slovenia.tif")
    )
    assert all(found[key] == source[key] for key in ("size", "geoTransform", "coordinateSystem"))
    with rasterio.open(data / "crops/slovenia/land_cover.tif") as file:
        labelled, pixel = file.read(1) > 1, abs(file.transform.determinant)
    assert ws.search("models")[0].properties["swath:samples"] == labelled[:45].sum()
    scores = dict(ws.sql("select metric, value from metrics where split = 'test'").fetchall())
    assert scores["samples"] == labelled[55:].sum()
    assert scores["macro_f1"] > 0.45  # always answering "forest" scores 0.21
    area = "select sum(hectares) from class_stats where collection = 'land-cover-map'"
    assert ws.sql(area).fetchall()[0][0] == pytest.approx(labelled.size * pixel / 1e4)
    inputs = "select role, count(*) from lineage where collection = 'land-cover-map' group by 1"
    assert dict(ws.sql(inputs).fetchall()) == {"imagery": 67, "model": 1}

    before, original = make.contents(tmp_path), scene.read_bytes()
    assert (run(), make.contents(tmp_path)) == ({}, before)
    with rasterio.open(scene, "r+") as file:
        file.write(file.read() * 0.9)
    assert run() == {"ndvi": 1, **outputs}
    scene.write_bytes(original)
    assert run() == {"ndvi": 1, **outputs}
