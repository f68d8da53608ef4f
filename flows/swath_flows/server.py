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
from contextlib import ExitStack, contextmanager, suppress
from importlib import import_module
from pathlib import Path

from swath import progress
from swath_catalog.errors import SwathError

LOGIN = "login"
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
def connected(port: int | None = None) -> Iterator[str]:
    """Inside, flows run against PREFECT_API_URL, or else against a private server. Gives its URL.

    With a `port`, that server also schedules runs, has its pages, and keeps its database.
    """
    for name, value in _QUIET.items():
        os.environ.setdefault(name, value)
    if url := os.environ.get("PREFECT_API_URL"):
        _require(url)
        yield url
        return
    if proxies := urllib.request.getproxies():  # a proxy cannot reach this machine's loopback
        os.environ.update(no_proxy=",".join(filter(None, [proxies.get("no"), "127.0.0.1"])))
    with ExitStack() as stack:
        if port is None:
            home = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="swath-prefect-")))
        else:
            (home := lasting_home(port)).mkdir(mode=0o700, parents=True, exist_ok=True)
        if not (home / LOGIN).exists():  # other users of the machine can reach the port
            (home / LOGIN).write_text(f"swath:{secrets.token_hex(16)}")
        password = (home / LOGIN).read_text().strip()
        url, process = stack.enter_context(_serving(home, password, port))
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
            import_module("swath_flows.flows")  # while the server starts
            _await(url, process, home)
        stack.callback(_flush)
        yield url


def lasting_home(port: int) -> Path:
    state = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state")
    return state / "swath" / f"prefect-{port}"


@contextmanager
def _serving(
    home: Path, password: str, port: int | None = None
) -> Iterator[tuple[str, subprocess.Popen[bytes]]]:
    lasting = port is not None
    try:
        listener = socket.create_server(("127.0.0.1", port or 0))
    except OSError:
        raise SwathError(
            f"The port {port} cannot be used. Choose another with --port, or name the Prefect "
            "server that is on it in PREFECT_API_URL."
        ) from None
    # None of the user's own Prefect settings apply, least of all their database.
    environment = {
        key: value for key, value in os.environ.items() if not key.startswith("PREFECT_")
    }
    environment |= _QUIET | {
        "PREFECT_HOME": str(home),
        "PREFECT_SERVER_API_AUTH_STRING": password,
        "PREFECT_SERVER_UI_ENABLED": str(lasting),
        "PREFECT_SERVER_DATABASE_MIGRATE_ON_START": str(lasting),
        "PREFECT_SERVER_SERVICES_SCHEDULER_LOOP_SECONDS": "5",
        "PREFECT_SERVER_UI_API_URL": "/api",
        "PREFECT_SERVER_UI_STATIC_DIRECTORY": str(home / "ui"),
        "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
        "PREFECT_SERVER_REGISTER_BLOCKS_ON_START": "false",
    }
    command = [
        sys.executable,
        "-m",
        "swath_flows.private_server",
        str(listener.fileno()),
        *["lasting"] * lasting,
    ]
    with (
        listener,
        (home / "server.log").open("wb") as log,
        subprocess.Popen(
            command,
            cwd=home,
            env=environment,
            stdin=subprocess.PIPE,
            pass_fds=[listener.fileno()],
            stdout=log,
            stderr=log,
            start_new_session=True,  # Ctrl-C reaches the flow, which then records its end
        ) as process,
    ):
        try:
            port = listener.getsockname()[1]
            listener.close()  # the server has it now
            yield f"http://127.0.0.1:{port}/api", process
        finally:
            if lasting:  # it has the last states of tasks still to write
                process.terminate()
                with suppress(subprocess.TimeoutExpired):
                    process.wait(5)
            process.kill()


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
