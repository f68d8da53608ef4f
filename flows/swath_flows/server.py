"""The Prefect server that a run talks to: the user's, or a private one for this run alone."""

from __future__ import annotations

import os
import secrets
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from swath import progress
from swath_catalog.errors import SwathError

_START_LIMIT = 300  # seconds; a busy machine migrates the new database slowly
_QUIET = {
    "DO_NOT_TRACK": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "PREFECT_TELEMETRY_ENABLE_RESOURCE_METRICS": "false",
    # Swath reports each step itself. The server still gets the flow's logs.
    "PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL": "CRITICAL",
}


@contextmanager
def connected() -> Iterator[None]:
    """Inside, flows run against PREFECT_API_URL, or else against a private server."""
    for name, value in _QUIET.items():
        os.environ.setdefault(name, value)
    if url := os.environ.get("PREFECT_API_URL"):
        _require(url)
        yield
        return
    if proxies := urllib.request.getproxies():  # a proxy cannot reach this machine's loopback
        os.environ.update(no_proxy=",".join(filter(None, [proxies.get("no"), "127.0.0.1"])))
    with ExitStack() as stack:
        home = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="swath-prefect-")))
        password = f"swath:{secrets.token_hex(16)}"  # other users of the machine can reach the port
        url, process = stack.enter_context(_serving(home, password))
        with progress.bar("Starting Prefect", None):
            from prefect import settings

            stack.enter_context(
                settings.temporary_settings(
                    {
                        settings.PREFECT_HOME: home,
                        settings.PREFECT_API_URL: url,
                        settings.PREFECT_API_KEY: None,
                        settings.PREFECT_API_AUTH_STRING: password,
                    }
                )
            )
            _await(url, process, home)
        stack.callback(_flush)
        yield


@contextmanager
def _serving(home: Path, password: str) -> Iterator[tuple[str, subprocess.Popen[bytes]]]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    # None of the user's own Prefect settings apply, least of all their database.
    environment = {
        key: value for key, value in os.environ.items() if not key.startswith("PREFECT_")
    }
    environment |= _QUIET | {
        "PREFECT_HOME": str(home),
        "PREFECT_SERVER_API_AUTH_STRING": password,
        "PREFECT_SERVER_UI_ENABLED": "false",
        "PREFECT_SERVER_REGISTER_BLOCKS_ON_START": "false",
    }
    command = [sys.executable, "-m", "swath_flows.private_server", str(port)]
    with (
        (home / "server.log").open("wb") as log,
        subprocess.Popen(
            command,
            cwd=home,
            env=environment,
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            start_new_session=True,  # Ctrl-C reaches the flow, which then records its end
        ) as process,
    ):
        try:
            yield f"http://127.0.0.1:{port}/api", process
        finally:
            process.kill()  # its database is thrown away, so there is nothing to shut down


def _await(url: str, process: subprocess.Popen[bytes], home: Path) -> None:
    import httpx

    deadline = time.monotonic() + _START_LIMIT
    with httpx.Client(trust_env=False) as client:
        while process.poll() is None and time.monotonic() < deadline:
            try:
                client.get(f"{url}/health")
                return
            except httpx.TransportError:
                time.sleep(0.05)
    last = (home / "server.log").read_text(errors="replace").strip().rpartition("\n")[2]
    raise SwathError(f"The private Prefect server did not start. {last}")


def _require(url: str) -> None:
    from prefect.client.orchestration import get_client

    with get_client(sync_client=True) as client:
        if error := client.api_healthcheck():
            raise SwathError(
                f"The Prefect server at {url} does not answer ({error}). "
                "Start it, or unset PREFECT_API_URL to run without one."
            )


def _flush() -> None:
    """Send what Prefect still holds while the server is there to take it."""
    from prefect.events.worker import EventsWorker
    from prefect.logging.handlers import APILogWorker

    APILogWorker.drain_all()
    EventsWorker.drain_all()
