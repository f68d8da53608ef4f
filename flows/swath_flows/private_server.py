"""The process of a private Prefect server. It ends with its parent, however that ends."""

from __future__ import annotations

import asyncio
import gc
import os
import socket
import sqlite3
import sys
import threading
from contextlib import closing, suppress
from importlib.metadata import version
from pathlib import Path

from swath_catalog import places


def _end_with_parent() -> None:
    sys.stdin.read()  # returns when the parent's end of the pipe closes
    os._exit(0)


def _create_database(path: Path) -> None:
    """Prefect's migrations take longer than the rest of its start, so their result is kept."""
    from prefect.server.database import provide_database_interface

    name = f"prefect-{version('prefect')}.db"
    with suppress(OSError):
        if path.write_bytes((places.cache() / name).read_bytes()):
            return
    asyncio.run(provide_database_interface().create_db())
    with closing(sqlite3.connect(path)) as empty, suppress(OSError):
        places.put(places.cache() / name, empty.serialize())


def main(descriptor: int, *, lasting: bool) -> None:
    threading.Thread(target=_end_with_parent, daemon=True).start()
    gc.disable()  # importing makes many objects, and no garbage
    import uvicorn
    from prefect.server.api.server import create_app

    if not lasting:
        _create_database(Path("prefect.db"))
    settings = uvicorn.Config(create_app(ephemeral=not lasting), log_level="error")
    gc.freeze()
    gc.enable()
    uvicorn.Server(settings).run([socket.socket(fileno=descriptor)])


if __name__ == "__main__":
    main(int(sys.argv[1]), lasting="lasting" in sys.argv)
