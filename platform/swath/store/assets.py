"""Where a step writes: a fresh folder that nothing refers to until its item is committed."""

from __future__ import annotations

import json
import re
import secrets
import shutil
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import lru_cache
from importlib.metadata import version
from pathlib import Path

from blake3 import blake3

from swath_catalog import places
from swath_catalog.errors import SwathError
from swath_catalog.item import Item, Json, Key
from swath_catalog.places import Blob, Place

SOFTWARE = {"processing:software": {"swath": version("swath")}}
FOLDER = "assets"
MANIFEST = "checksums.json"  # of every other file in an item's folder, and written last
_PREFIX = "1e20"  # of a multihash: BLAKE3, 32 bytes
_PIECE = 4 << 20  # bytes that are hashed at a time, on every core
_UPLOADS = 16
_IN_FOLDER = re.compile(rf"((?:.*/)?{FOLDER}/[^/]+/[^/]+\.[0-9a-f]{{8}})/(.+)", re.DOTALL)
_unsealed: dict[Path, dict[Path, str]] = {}  # fresh folders, with the checksums known so far
HTML = "text/html"
COPC = "application/vnd.laszip+copc"
COG = "image/tiff; application=geotiff; profile=cloud-optimized"


@contextmanager
def fresh_folder(root: Place, key: Key) -> Iterator[Path]:
    """A new folder for one version of an item, removed again if the step fails.

    For object storage it lies under `places.staging(root)`, and is uploaded at the end.
    """
    target = root / f"{FOLDER}/{key.collection}/{key.id}.{secrets.token_hex(4)}"
    folder = places.staging(target)
    places.inside(folder.parent, folder.mkdir)
    _unsealed[folder] = {}
    try:
        yield folder
        _seal(folder, target)
    except BaseException:
        remove_folder(folder)
        raise
    finally:
        del _unsealed[folder]
    if isinstance(target, Blob):
        remove_folder(folder)


def write(path: Path, pieces: Sequence[bytes]) -> None:
    """In a fresh folder, it is hashed for the manifest while it is at hand."""
    path.write_bytes(content := b"".join(pieces))  # as one, it is written and hashed sooner
    if (found := _IN_FOLDER.fullmatch(path.as_posix())) and Path(found[1]) in _unsealed:
        _unsealed[Path(found[1])][path] = multihash([content])


def _seal(folder: Path, target: Place) -> None:
    sizes = {name: state.size for name, state in sorted(places.below(folder).items())}
    paths = [folder / name for name in sizes]
    sums = (_unsealed[folder].get(path) or checksum(path) for path in paths)
    listed = {name: [size, own] for (name, size), own in zip(sizes.items(), sums, strict=True)}
    if isinstance(target, Blob):
        with ThreadPoolExecutor(_UPLOADS) as pool:
            list(pool.map(places.upload, paths, [target / name for name in sizes]))
    places.put(target / MANIFEST, json.dumps(listed).encode())


def folder_of(href: str) -> str:
    return "/".join(href.split("/")[:3])


def require_blank(shard: Place) -> None:
    """A shard that is not there is blank, unless it was written once and has been lost."""
    folder, name, listed = _listing(shard)
    if name in listed:
        raise SwathError(f"{folder}/{name} is missing. Restore it from a backup.")


def require_whole(array: Place) -> None:
    """Zarr would read a lost shard as blank."""
    _, name, listed = _listing(array)
    present = {f"{name}/{it}" for it in places.below(array)}
    for lost in (it for it in listed if it.startswith(f"{name}/") and it not in present):
        require_blank(array / lost.removeprefix(f"{name}/"))


def _listing(place: Place) -> tuple[Place, str, Json]:
    """The item's folder that holds something, its path from there, and the folder's manifest."""
    text = place.key if isinstance(place, Blob) else place.as_posix()
    if not (found := _IN_FOLDER.fullmatch(text)):
        return place, "", {}
    folder = replace(place, key=found[1]) if isinstance(place, Blob) else Path(found[1])
    return folder, found[2], {} if folder in _unsealed else manifest(folder)


@lru_cache(maxsize=256)
def manifest(folder: Place) -> Json:
    if (content := places.read(folder / MANIFEST)) is None:
        raise SwathError(f"{folder} is gone. If `swath gc` has removed it, search again.")
    return json.loads(content)


def discard(root: Place, item: Item) -> None:
    """Remove the assets of an item that was never committed."""
    stored = [] if item.kind == "remote" else item.assets.values()
    for folder in {root / folder_of(asset["href"]) for asset in stored}:
        if isinstance(folder, Path):
            remove_folder(folder)
        else:
            places.remove(folder, places.below(folder))


def remove_folder(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    with suppress(OSError):  # stops at the first parent that holds anything else
        for parent in folder.parents[:2]:
            parent.rmdir()


def checksum(place: Place) -> str:
    """BLAKE3 as a multihash. It is over three times as fast as SHA-256."""
    if isinstance(place, Blob):
        with place.using() as store:
            return multihash(map(bytes, store.get(place.key)))
    with place.open("rb", buffering=0) as file:
        size = min(place.stat().st_size + 1, _PIECE)
        digest, buffer = blake3(max_threads=blake3.AUTO if size == _PIECE else 1), bytearray(size)
        while count := file.readinto(buffer):
            digest.update(memoryview(buffer)[:count])
    return _PREFIX + digest.hexdigest()


def multihash(pieces: Iterable[bytes]) -> str:
    digest = blake3()
    for piece in pieces:
        digest.update(piece)
    return _PREFIX + digest.hexdigest()


def href(root: Place, path: Place) -> str:
    """Of what has been written in a fresh folder."""
    return places.staging(path).relative_to(places.staging(root)).as_posix()


def file_asset(root: Place, path: Path, media_type: str, *roles: str) -> Json:
    return {
        "href": href(root, path),
        "type": media_type,
        "roles": list(roles),
        "file:size": path.stat().st_size,
        "file:checksum": checksum(path),
    }


def preview_asset(root: Place, path: Path) -> Json:
    return {"preview": file_asset(root, path, "image/png", "thumbnail")}
