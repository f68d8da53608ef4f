"""Files in a folder or in object storage, behind the few operations that a workspace needs."""

from __future__ import annotations

import atexit
import errno
import functools
import os
import re
import secrets
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from swath_catalog.errors import SwathError, TransientError

if TYPE_CHECKING:
    from obstore.store import ObjectStore

SCHEMES = ("s3", "gs", "az")
RETRIES = 5
_REFUSAL = re.compile(r"\b(30[17]|40[0134]) [A-Z]\w+( [A-Z]\w+)?|File not found")
_URL = re.compile(rf"((?:{'|'.join(SCHEMES)})://[\w.-]+)((?:/[^?#]*)?)", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class Blob:
    """An object, or a prefix of objects. It has what Swath uses of a `Path`."""

    bucket: str  # with its scheme
    key: str

    @classmethod
    def at(cls, url: str) -> Blob:
        if not (found := _URL.fullmatch(url)) or {".", ".."} & set(found[2].split("/")):
            raise SwathError(
                "Object storage is named as s3://BUCKET/PATH, gs://BUCKET/PATH or "
                "az://CONTAINER/PATH, with its credentials in the environment."
            )
        scheme, _, name = found[1].partition("://")
        return cls(f"{scheme.lower()}://{name}", "") / found[2]

    def __truediv__(self, name: str) -> Blob:
        return replace(self, key="/".join(filter(None, f"{self.key}/{name}".split("/"))))

    def __str__(self) -> str:
        return f"{self.bucket}/{self.key}".rstrip("/")

    @contextmanager
    def using(self) -> Iterator[ObjectStore]:
        """Its bucket, whose faults become Swath's errors."""
        from obstore.exceptions import BaseError

        try:
            yield _store(self.bucket, tuple(options().items()), os.getpid())
        except FileNotFoundError:
            raise FileNotFoundError(errno.ENOENT, "No such object", str(self)) from None
        except BaseError as error:
            raise fault(self, error) from None

    def read_bytes(self) -> bytes:
        with self.using() as store:
            return store.get(self.key).bytes().to_bytes()

    def exists(self) -> bool:
        return state(self) is not None

    def signed(self) -> str | None:
        """A URL that anyone can read it by for a while, unless the bucket is public anyway."""
        from obstore import sign

        if any(os.environ.get(f"{it}_SKIP_SIGNATURE") == "true" for it in ("AWS", "GOOGLE")):
            return None
        with self.using() as store:
            return sign(store, "GET", self.key, timedelta(hours=6))  # type: ignore[call-overload]


Place = Path | Blob


class State(NamedTuple):
    size: int
    modified: float  # by the clock of the storage, in seconds
    tag: str | None = None


def at(location: str) -> Place:
    return Blob.at(location) if "://" in location else Path(location).expanduser().resolve()


def options() -> dict[str, str]:
    """What the storage libraries need besides their own environment variables."""
    endpoint = os.environ.get("AWS_ENDPOINT_URL", "")
    return {"aws_endpoint": endpoint, "allow_http": "true"} if endpoint.startswith("http:") else {}


@functools.cache
def _store(bucket: str, _settings: object, _process: int) -> ObjectStore:
    from obstore.store import from_url

    return from_url(
        bucket,
        client_options={"allow_http": True} if options() else None,
        retry_config={"max_retries": RETRIES, "retry_timeout": timedelta(minutes=1)},
    )


def fault(place: Place, error: Exception) -> SwathError:
    """What an error of a storage library means to the user."""
    text = " ".join(re.sub(r"\x1b\[[\d;]*m|↳", "", str(error)).partition("Debug source")[0].split())
    if isinstance(place, Path):
        return SwathError(f"Cannot use {place}: {text}")
    if status := _REFUSAL.search(text):
        return SwathError(
            f"{place.bucket} answers '{status[0]}'. Check the bucket, region and credentials."
        )
    return TransientError(f"{place.bucket} cannot be used just now: {text[-300:]}")


def state(place: Place) -> State | None:
    with suppress(FileNotFoundError, NotADirectoryError):
        if isinstance(place, Path):
            return _state(place)
        with place.using() as store:
            found = store.head(place.key)
        return State(found["size"], found["last_modified"].timestamp(), found["e_tag"])
    return None


def _state(path: Path) -> State:
    found = path.stat()
    return State(found.st_size, found.st_mtime, f"{found.st_ino} {found.st_ctime_ns}")


def below(place: Place) -> dict[str, State]:
    """Every file under a folder or prefix, by its path from there."""
    if isinstance(place, Blob):
        with place.using() as store:
            return {
                it["path"][len(place.key) :].lstrip("/"): State(
                    it["size"], it["last_modified"].timestamp(), it["e_tag"]
                )
                for page in store.list(place.key or None, chunk_size=1000)
                for it in page
            }
    found = {}
    for parent, _, names in os.walk(place):
        for path in (Path(parent, name) for name in names):
            with suppress(FileNotFoundError):  # another process has just removed it
                found[path.relative_to(place).as_posix()] = _state(path)
    return found


def read(place: Place) -> bytes | None:
    try:
        return place.read_bytes()
    except FileNotFoundError:
        return None


def put(place: Place, content: bytes) -> None:
    """Readers see the whole of it or nothing."""
    if isinstance(place, Blob):
        with place.using() as store:
            store.put(place.key, content)
        return
    draft = place.with_name(f".{secrets.token_hex(8)}")
    try:
        inside(place.parent, lambda: draft.write_bytes(content))
        draft.replace(place)
    finally:
        draft.unlink(missing_ok=True)


def inside(folder: Path, make: Callable[[], object]) -> None:
    """Make something in a folder, which others remove whenever they leave it empty."""
    for left in range(100, -1, -1):
        try:
            folder.mkdir(parents=True, exist_ok=True)
            make()
            return
        except (FileNotFoundError, FileExistsError):
            if not left:
                raise


def upload(path: Path, blob: Blob) -> None:
    with blob.using() as store:
        store.put(blob.key, path)


def copy(place: Place, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(place, path) if isinstance(place, Path) else local(place, path)


def remove(folder: Place, names: Iterable[str]) -> None:
    """These files below a folder, and then the folders that they leave empty, itself included."""
    if isinstance(folder, Blob):
        if keys := [(folder / name).key for name in names]:
            with suppress(FileNotFoundError), folder.using() as store:
                store.delete(keys)
        return
    parents = {Path()}
    for name in names:
        (folder / name).unlink(missing_ok=True)
        parents.update(Path(name).parents)
    for parent in sorted(parents, reverse=True):
        with suppress(OSError):
            (folder / parent).rmdir()


def local(place: Place, path: Path | None = None) -> Path:
    """A file that never changes, or else a copy of it on this machine."""
    if isinstance(place, Path):
        return place
    if not (path := path or staging(place)).exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_name(f".{secrets.token_hex(8)}")
        try:
            with place.using() as store, draft.open("wb") as file:
                file.writelines(store.get(place.key))
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
    return path


def cache() -> Path:
    """The user's own folder for what can be fetched or made again."""
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "swath")
    home.mkdir(mode=0o700, parents=True, exist_ok=True)
    return home


def staging(place: Place) -> Path:
    """Where files for this place are written: there, or else in this process's temporary folder."""
    if isinstance(place, Path):
        return place
    return _temporary(os.getpid()) / place.bucket.replace("://", "-") / place.key


@functools.cache
def _temporary(process: int) -> Path:
    folder = Path(tempfile.gettempdir(), f"swath-staging-{process}-{_TOKEN}")
    folder.mkdir(mode=0o700, exist_ok=True)
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder


_TOKEN = secrets.token_hex(8)  # threads that ask at once get the same folder
