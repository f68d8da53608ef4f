"""Putting the server together, and running it."""

from __future__ import annotations

import ipaddress
import os
import socket
from collections.abc import Callable
from contextlib import closing, suppress
from importlib.metadata import version
from pathlib import Path

import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.staticfiles import StaticFiles
from pydantic import ValidationError
from xstatic.pkg import leaflet

from swath.serve import api, details, files, maps
from swath.serve.derived import Cache
from swath.serve.guard import Guard, answer
from swath.serve.site import Site
from swath_catalog.catalog import Catalog
from swath_catalog.errors import NotFoundError, SwathError, TransientError
from swath_catalog.index import Index

SHORTEST_TOKEN = 16


def create(site: Site, token: str | None) -> Guard:
    # FastAPI's own pages of documentation would load from the internet.
    app = FastAPI(
        title="Swath", version=version("swath"), openapi_url="/api", docs_url=None, redoc_url=None
    )
    app.state.site = site
    for module in (maps, files, details):
        app.include_router(module.router)
    api.add_to(app)
    app.mount("/map/leaflet", StaticFiles(directory=leaflet.BASE_DIR))
    app.mount("/map", StaticFiles(directory=Path(__file__).with_name("page"), html=True))
    for kind in (SwathError, FileNotFoundError, RequestValidationError, ValidationError):
        app.add_exception_handler(kind, _refusal)
    return Guard(app, token)


def _refusal(request: Request, error: Exception) -> Response:
    status, text = 400, str(error)
    if isinstance(error, RequestValidationError | ValidationError):
        first = error.errors()[0]
        text = f"{'.'.join(map(str, first['loc']))}: {first['msg']}".lstrip(": ")
    elif isinstance(error, NotFoundError | FileNotFoundError):
        status, text = 404, text if isinstance(error, NotFoundError) else "There is no such file."
    elif isinstance(error, TransientError):
        status, text = 503, "The workspace's storage cannot be used just now."
    text = text.replace(str(request.app.state.site.root), "the workspace")
    return answer(status, text[:500].encode(errors="replace").decode())


def run(catalog: Catalog, host: str, port: int, cache: float, say: Callable[[str], None]) -> None:
    """Until it is interrupted. `cache` is in gigabytes."""
    token = os.environ.get("SWATH_TOKEN") or None
    if token and len(token) < SHORTEST_TOKEN:
        raise SwathError(f"SWATH_TOKEN is too easy to guess. Give it {SHORTEST_TOKEN} characters.")
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        if not token and not ipaddress.ip_address(address[0]).is_loopback:
            raise SwathError(
                f"On {host}, others could read the whole workspace. Set SWATH_TOKEN to a secret, "
                "which every request must then carry."
            )
        listener = socket.create_server(address, family=family, backlog=2048)
    except OSError as error:
        raise SwathError(
            f"Cannot listen on {host}:{port} ({error.strerror}). Choose another --port or --host."
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    with listener, closing(Index(catalog)) as index, suppress(KeyboardInterrupt):
        app = create(Site(catalog.root, index, Cache(catalog.root, int(cache * 1e9))), token)
        url = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
        say(f"The map is at {url}/map/, and the STAC API at {url}. Ctrl-C stops.")
        settings = uvicorn.Config(app, log_level="warning", server_header=False, ws="none")
        uvicorn.Server(settings).run([listener])
