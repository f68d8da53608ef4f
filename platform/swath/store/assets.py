"""Where a step writes: a fresh folder that nothing refers to until its item is committed."""

from __future__ import annotations

import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from importlib.metadata import version
from pathlib import Path

from blake3 import blake3

from swath_catalog.item import Item, Json, Key

SOFTWARE = {"processing:software": {"swath": version("swath")}}
_PREFIX = "1e20"  # of a multihash: BLAKE3, 32 bytes
_PIECE = 4 << 20  # bytes that are hashed at a time, on every core
HTML = "text/html"
COPC = "application/vnd.laszip+copc"
COG = "image/tiff; application=geotiff; profile=cloud-optimized"


@contextmanager
def fresh_folder(root: Path, key: Key) -> Iterator[Path]:
    """A new folder for one version of an item, removed again if the step fails."""
    folder = root / "assets" / key.collection / f"{key.id}.{secrets.token_hex(4)}"
    while not folder.is_dir():
        with suppress(FileNotFoundError):  # a failed step has just removed an empty parent
            folder.mkdir(parents=True)
    try:
        yield folder
    except BaseException:
        _remove(folder)
        raise


def discard(root: Path, item: Item) -> None:
    """Remove the assets of an item that was never committed."""
    hrefs = [] if item.kind == "remote" else [asset["href"] for asset in item.assets.values()]
    for folder in {Path(*Path(href).parts[:3]) for href in hrefs}:
        _remove(root / folder)


def _remove(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    with suppress(OSError):  # stops at the first parent that holds anything else
        for parent in folder.parents[:2]:
            parent.rmdir()


def checksum(path: Path) -> str:
    """BLAKE3 as a multihash. It is over three times as fast as SHA-256."""
    with path.open("rb", buffering=0) as file:
        size = min(path.stat().st_size + 1, _PIECE)
        digest, buffer = blake3(max_threads=blake3.AUTO if size == _PIECE else 1), bytearray(size)
        while count := file.readinto(buffer):
            digest.update(memoryview(buffer)[:count])
    return _PREFIX + digest.hexdigest()


def multihash(pieces: Iterable[bytes]) -> str:
    digest = blake3()
    for piece in pieces:
        digest.update(piece)
    return _PREFIX + digest.hexdigest()


def file_asset(root: Path, path: Path, media_type: str, *roles: str) -> Json:
    return {
        "href": path.relative_to(root).as_posix(),
        "type": media_type,
        "roles": list(roles),
        "file:size": path.stat().st_size,
        "file:checksum": checksum(path),
    }


def preview_asset(root: Path, path: Path) -> Json:
    return {"preview": file_asset(root, path, "image/png", "thumbnail")}
