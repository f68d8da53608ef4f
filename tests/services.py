"""Real servers on loopback."""

import os
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import closing, contextmanager, suppress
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
        return self.post(f"{what}/filter", **filters)

    def post(self, path, **filters):
        url = f"{self.settings['PREFECT_API_URL']}/{path}"
        login = tuple(self.settings["PREFECT_API_AUTH_STRING"].split(":"))
        return (
            httpx.post(url, auth=login, json=filters, trust_env=False, timeout=60)
            .raise_for_status()
            .json()
        )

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


@contextmanager
def swath(ws, token=None):
    import uvicorn

    from swath.serve import app, derived, site
    from swath_catalog.index import Index

    with socket.create_server(("127.0.0.1", 0)) as listener, closing(Index(ws.catalog)) as index:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        served = app.create(site.Site(ws.root, index, derived.Cache(ws.root, 10**9)), token)
        server = uvicorn.Server(uvicorn.Config(served, log_level="warning", ws="none"))
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        (thread := threading.Thread(target=server.run, args=[[listener]])).start()
        try:
            with httpx.Client(base_url=url, trust_env=False, timeout=120) as client:
                client.url = url
                yield client
        finally:
            server.should_exit = True
            thread.join()


@contextmanager
def postgres(programs, settings="fsync=off"):
    """Gives its URL. PostgreSQL does not run as root."""
    user = {"user": "nobody", "cwd": "/"} if os.geteuid() == 0 else {}
    password, port = secrets.token_hex(16), free_port()
    with tempfile.TemporaryDirectory() as name:
        (secret := Path(name, "password")).write_text(password)
        if user:
            shutil.chown(name, user["user"])
        data = ["-D", Path(name, "data")]
        line = [
            programs / "initdb",
            *data,
            "-U",
            "swath",
            "-A",
            "scram-sha-256",
            "--pwfile",
            secret,
        ]
        subprocess.run([*line, "-E", "UTF8", "--no-sync"], check=True, capture_output=True, **user)
        own = [f"port={port}", "listen_addresses=127.0.0.1", "unix_socket_directories="]
        line = [programs / "postgres", *data, *(f"--{it}" for it in own + settings.split())]
        with running(line, log := Path(name, "log"), **user) as process:
            until(lambda: "ready to accept" in log.read_text() or process.poll())
            try:
                yield f"postgresql://swath:{password}@127.0.0.1:{port}/postgres"
            finally:
                process.send_signal(signal.SIGQUIT)  # its children have sessions of their own
                process.wait()
