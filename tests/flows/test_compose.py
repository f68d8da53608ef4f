"""infra/compose.yaml, validated and then run as plain processes on loopback. No image is built."""

import json
import os
import re
import secrets
import shutil
import subprocess
from contextlib import ExitStack
from pathlib import Path

import httpx
import pytest

from tests import make, services
from tests.services import PROGRAMS, until

ROOT = Path(__file__).parents[2]
SECRETS = "S3_SECRET", "PREFECT_PASSWORD", "POSTGRES_PASSWORD", "SWATH_TOKEN"
PIPELINE = """\
schedule: 0 2 1 1 *
cluster: ${SWATH_CLUSTER}
steps:
  - ingest: {sources: in, collection: s2, settle: 0}
"""


def configured(**values):
    line = [services.program("docker-compose"), "-f", ROOT / "infra/compose.yaml", "config"]
    values |= {"PIPELINES": "/a", "EXPORTS": "/b"}
    return subprocess.run([*line, "--format", "json"], env=values, capture_output=True, text=True)


@pytest.mark.parametrize("lacking", SECRETS)
def test_no_secret_has_a_default(lacking):
    done = configured(**{name: "x" for name in SECRETS if name != lacking})
    assert done.returncode and lacking in done.stderr


def test_ports_are_on_loopback_and_the_image_copies_what_exists():
    found = json.loads(configured(**dict.fromkeys(SECRETS, "x")).stdout)["services"]
    assert {port["host_ip"] for it in found.values() for port in it.get("ports", ())} == {
        "127.0.0.1"
    }
    copied = re.findall(r"^COPY \S+ (.*) \S+$", (ROOT / "infra/Dockerfile").read_text(), re.M)
    names = " ".join(copied).split()
    allowed = (ROOT / "infra/Dockerfile.dockerignore").read_text().split()
    assert names and all((ROOT / it).exists() and f"!{it}" in allowed for it in names)


def test_the_services_run_a_deployment_and_serve_its_result(tmp_path, command):
    make.season(tmp_path / "in", dates=2)
    (tmp_path / "p.yaml").write_text(PIPELINE)
    (tmp_path / "data/swath").mkdir(parents=True)
    values = {name: secrets.token_hex(16) for name in SECRETS}
    with ExitStack() as stack:
        database = stack.enter_context(services.postgres(services.program("postgres").parent))
        values["POSTGRES_PASSWORD"], port = re.search(r":(\w+)@[\d.]+:(\d+)", database).groups()
        ports = {old: services.free_port() for old in ("9000", "4200", "8786", "8000")} | {
            "5432": port
        }
        text = re.sub(
            r"(?<=[/@])(s3|prefect|dask|postgres)(?=:\d)|0\.0\.0\.0",
            "127.0.0.1",
            configured(**values).stdout,
        )
        text = re.sub(rf'(?<=[:"])({"|".join(ports)})(?=["/])', lambda it: str(ports[it[1]]), text)
        found = json.loads(text)["services"]
        found["dask-worker"]["command"] += [
            "--host",
            "127.0.0.1",
            "--dashboard-address",
            "127.0.0.1:0",
        ]
        paths = f"{PROGRAMS}:{services.program('minio').parent}:{os.environ['PATH']}"
        own = {"PATH": paths, "HOME": str(tmp_path), "DO_NOT_TRACK": "1"}

        def environment(name):
            return os.environ | own | found[name].get("environment", {})

        def start(name):
            program, *rest = found[name]["command"]
            line, log = [shutil.which(program, path=paths), *rest], tmp_path / f"{name}.log"
            stack.enter_context(services.running(line, log, cwd=tmp_path, env=environment(name)))

        for name in ("s3", "prefect", "dask", "dask-worker"):
            start(name)
        prefect = services.Prefect(settings := environment("worker"))
        until(lambda: services.answers(f"{settings['PREFECT_API_URL']}/health"))
        start("worker")
        until(lambda: prefect.ask("work_pools"))
        done = command("schedule", tmp_path / "p.yaml", "--pool", "swath", env=settings)
        assert done.returncode == 0, done.stderr
        prefect.post(f"deployments/{prefect.ask('deployments')[0]['id']}/create_flow_run")
        ended = {"state": {"type": {"any_": ["COMPLETED", "FAILED", "CRASHED"]}}}
        (run,) = until(lambda: prefect.ask("flow_runs", flow_runs=ended), 240)
        assert run["state_type"] == "COMPLETED", (tmp_path / "worker.log").read_text()
        assert (tmp_path / "dask-worker.log").read_text().count("ingest s2: 2020") >= 2

        start("serve")
        until(lambda: "STAC API" in (tmp_path / "serve.log").read_text())
        url, login = f"http://127.0.0.1:{ports['8000']}/search", ("", values["SWATH_TOKEN"])
        assert httpx.get(url, auth=login, trust_env=False, timeout=60).json()["numberReturned"] == 2
        assert httpx.get(url, trust_env=False).status_code == 401
