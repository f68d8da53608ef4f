"""Pipelines on a real Dask cluster of two processes, and on a real S3 server."""

import os
import subprocess
from contextlib import ExitStack

import numpy as np
import pytest
from distributed import Client

import swath
from swath_catalog import places
from swath_flows import demo
from tests import make, services
from tests.services import PROGRAMS, until

pytestmark = pytest.mark.xdist_group("cluster")


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, _s3):
    """One worker declares a GPU. Each has a nanny, which starts it again if it is killed."""
    folder, address = tmp_path_factory.mktemp("dask"), f"tcp://127.0.0.1:{services.free_port()}"
    place = {"env": os.environ | _s3.settings, "cwd": folder}
    own = "--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"
    lines = [
        ("scheduler", "--port", address.rpartition(":")[2], *own),
        ("worker", address, "--name", "plain", "--nthreads", 2, *own),
        ("worker", address, "--name", "gpu", "--nthreads", 2, "--resources", "GPU=1", *own),
    ]
    with ExitStack() as stack:
        for line in lines:
            stack.enter_context(
                services.running([PROGRAMS / "dask", *line], folder / "log", **place)
            )
        client = stack.enter_context(Client(address, timeout=120, set_as_default=False))
        client.wait_for_workers(2, timeout=120)
        yield client


def by_name(client, function):
    workers = client.scheduler_info()["workers"]
    return {workers[key]["name"]: value for key, value in client.run(function).items()}


def test_the_demo_gives_the_same_here_and_in_a_bucket_on_a_cluster_that_loses_a_worker(
    cluster, s3, prefect, command, tmp_path
):
    path, remote = demo.prepare(tmp_path), swath.open(s3.url())
    text = path.read_text().replace("epochs: 8", "epochs: 2")
    path.write_text(f"cluster: ${{CLUSTER:-}}\n{text}")
    environment = os.environ | prefect.settings | {"OMP_NUM_THREADS": "1"}
    assert command("-w", tmp_path / "ws", "run", path, env=environment).returncode == 0
    exported = {it.name: it.read_bytes() for it in (tmp_path / "out").iterdir()}
    (tmp_path / "out").rename(tmp_path / "first")

    line = [PROGRAMS / "swath", "-w", str(remote.root), "run", path]
    environment["CLUSTER"] = cluster.scheduler.address
    pids = by_name(cluster, os.getpid)
    with subprocess.Popen(line, env=environment, stderr=subprocess.PIPE, text=True) as run:
        until(lambda: places.below(remote.root / "checkpoints") or run.poll() is not None)
        os.kill(pids["gpu"], 9)  # which is training
        try:
            said = run.communicate(timeout=150)[1]
        finally:
            run.kill()
    assert run.returncode == 0 and len(said.splitlines()) == 8, said
    assert by_name(cluster, os.getpid)["gpu"] != pids["gpu"]
    assert make.digest(remote) == make.digest(swath.open(tmp_path / "ws"))
    assert {it.name: it.read_bytes() for it in (tmp_path / "out").iterdir()} == exported
    assert not remote.verify().faults
    named = {"name": {"like_": "predict farm-crops: 2024"}}
    until(lambda: len(prefect.ask("task_runs", task_runs=named)) == 2, 30)


def test_the_shards_of_a_scene_spread_over_workers_which_load_the_model_once(
    cluster, farm, prefect, command, tmp_path
):
    def watch():
        from swath.stages import models
        from swath.stages.crops.mapping import Mapping

        models.seen, weights, classify = [], models.weights, Mapping._classify
        models.weights = lambda *a: models.seen.append("load") or weights(*a)

        def _classify(self, shards, writer=None):
            models.seen.append("whole" if writer else "part")
            return classify(self, shards, writer)

        Mapping._classify = _classify

    def seen():
        from swath.stages import models

        return models.seen

    async def declare(dask_worker):
        await dask_worker.set_resources(GPU=1)

    def run(to):
        step = f"predict: {{model: cnn, collection: wide, to: {to}}}"
        (path := tmp_path / "p.yaml").write_text(
            f"cluster: {cluster.scheduler.address}\nsteps:\n  - {step}"
        )
        done = command("-w", farm.root, "run", path, env=os.environ | prefect.settings)
        assert done.returncode == 0, done.stderr
        return farm.cube(to, raw=True)["class"].values

    farm.ingest(make.season(tmp_path / "wide", shape=(20, 7000)), "wide", scale=0.0001)
    farm.predict("cnn", "wide", to="here")
    cluster.run(watch)
    assert np.array_equal(run("first"), farm.cube("here", raw=True)["class"].values)
    assert by_name(cluster, seen) == {"plain": [], "gpu": ["part", "load", *["part"] * 3, "whole"]}
    cluster.run(declare)
    run("second")
    found = by_name(cluster, seen)
    assert [it.count("load") for it in found.values()] == [1, 1]
    assert sum(it.count("part") for it in found.values()) == 8
    assert not (farm.root / "checkpoints").exists()
