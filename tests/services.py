"""Real servers on loopback."""

import os
import secrets
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import httpx
import pytest

PROGRAMS = Path(sys.executable).parent


def program(name):
    if not (path := PROGRAMS.parent / "servers" / "bin" / name).exists():
        pytest.skip(f"needs {name}: run `make servers` with a conda client on the PATH")
    return path


def until(check, seconds=120):
    deadline = time.monotonic() + seconds
    while not (found := check()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.1)
    return found


def free_port():
    """Below those that the system hands out, so that nothing takes it before its server starts."""
    while True:
        with (
            suppress(OSError),
            socket.create_server(("127.0.0.1", port := 20000 + secrets.randbelow(9999))),
        ):
            return port


def answers(url):
    with suppress(httpx.TransportError):
        return httpx.get(url, trust_env=False).is_success


def start(line, log, **keywords):
    with log.open("ab") as file:
        line = list(map(str, line))
        return subprocess.Popen(line, stdout=file, stderr=file, start_new_session=True, **keywords)


def stop(process):
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


@contextmanager
def running(line, log, **keywords):
    process = start(line, log, **keywords)
    try:
        yield process
    finally:
        stop(process)


class S3:
    """MinIO, with one private bucket."""

    def __init__(self, folder):
        self.folder, self.address = folder, f"127.0.0.1:{free_port()}"
        self.settings = {
            "AWS_ENDPOINT_URL": f"http://{self.address}",
            "AWS_ACCESS_KEY_ID": "swath",
            "AWS_SECRET_ACCESS_KEY": secrets.token_hex(16),
            "AWS_REGION": "us-east-1",
            "XDG_CACHE_HOME": str(folder / "cache"),
        }
        (folder / "data" / "bucket").mkdir(parents=True)

    def __enter__(self):
        own = {
            "MINIO_ROOT_USER": "swath",
            "MINIO_ROOT_PASSWORD": self.settings["AWS_SECRET_ACCESS_KEY"],
            "MINIO_BROWSER": "off",
            "MINIO_UPDATE": "off",
            "HOME": str(self.folder),
        }
        line = program("minio"), "server", "--address", self.address, self.folder / "data"
        self.process = start(line, self.folder / "log", env=os.environ | own)
        until(lambda: answers(f"http://{self.address}/minio/health/cluster"))
        return self

    def __exit__(self, *_):
        stop(self.process)

    def url(self):
        return f"s3://bucket/{secrets.token_hex(4)}/my data"


@dataclass
class Prefect:
    settings: dict

    def ask(self, what, **filters):
        url = f"{self.settings['PREFECT_API_URL']}/{what}/filter"
        login = tuple(self.settings["PREFECT_API_AUTH_STRING"].split(":"))
        return httpx.post(url, auth=login, json=filters, trust_env=False).raise_for_status().json()

    def tasks(self, run, state):
        found = self.ask("task_runs", flow_runs={"id": {"any_": [run["id"]]}})
        return {task["name"] for task in found if task["state_type"] == state}


@contextmanager
def prefect(home):
    from swath_flows import server

    with server._serving(home, "a:b") as (url, process):
        server._await(url, process, home)
        login = {"PREFECT_API_URL": url, "PREFECT_API_AUTH_STRING": "a:b"}
        yield Prefect(login | {"PREFECT_HOME": str(home)})
