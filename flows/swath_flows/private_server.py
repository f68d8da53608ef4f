"""The process of a private Prefect server. It ends with its parent, however that ends."""

from __future__ import annotations

import os
import socket
import sys
import threading


def _end_with_parent() -> None:
    sys.stdin.read()  # returns when the parent's end of the pipe closes
    os._exit(0)


def main(descriptor: int, *, lasting: bool) -> None:
    threading.Thread(target=_end_with_parent, daemon=True).start()
    import uvicorn
    from prefect.server.api.server import create_app

    settings = uvicorn.Config(create_app(ephemeral=not lasting), log_level="error")
    uvicorn.Server(settings).run([socket.socket(fileno=descriptor)])


if __name__ == "__main__":
    main(int(sys.argv[1]), lasting="lasting" in sys.argv)
