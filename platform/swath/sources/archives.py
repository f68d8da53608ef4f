"""Unpacking ZIP and tar archives, within limits and within one folder."""

from __future__ import annotations

import lzma
import os
import re
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO, NamedTuple

from swath_catalog.errors import SwathError

MOST_FILES = 200_000
MOST_GROWTH = 200  # times the size of the archive
SMALL = 256 << 20  # bytes, up to which any growth passes

_SUFFIX = re.compile(r"\.(zip|tar|tgz|tar\.(gz|bz2|xz))$", re.IGNORECASE)
_DAMAGED = zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError, EOFError


class _Member(NamedTuple):
    name: str
    size: int
    modified: float
    open: Callable[[], IO[bytes] | None]


def is_archive(path: Path) -> bool:
    return bool(_SUFFIX.search(path.name))


def unpack(archive: Path, parent: Path) -> Path:
    """Gives a new folder named after the archive. Links and devices are left out."""
    folder = parent / (_SUFFIX.sub("", archive.name).strip(".") or "archive")
    folder.mkdir()
    try:
        if archive.suffix.lower() == ".zip":
            with zipfile.ZipFile(archive) as zipped:
                _write(list(_checked(_of_zip(zipped), archive, folder)), folder)
        else:
            with tarfile.open(archive) as tar:
                _write(_checked(_of_tar(tar), archive, folder), folder)
    except _DAMAGED as error:
        cause = str(error).splitlines()[0].rstrip(":")
        raise SwathError(f"It is truncated or damaged ({cause}). Download it again.") from None
    except RuntimeError:  # also NotImplementedError
        raise SwathError(
            "It has a password, or a compression that Python lacks. Unpack it yourself."
        ) from None
    return folder


def _of_zip(archive: zipfile.ZipFile) -> Iterator[_Member]:
    for entry in archive.infolist():
        modified = 0.0
        with suppress(ValueError):
            modified = datetime(*entry.date_time, tzinfo=UTC).timestamp()
        if not entry.is_dir():
            yield _Member(entry.filename, entry.file_size, modified, partial(archive.open, entry))


def _of_tar(archive: tarfile.TarFile) -> Iterator[_Member]:
    for entry in archive:
        if entry.isfile():
            yield _Member(entry.name, entry.size, entry.mtime, partial(archive.extractfile, entry))
    # tarfile takes a file that is cut between two members for a whole one.
    assert archive.fileobj is not None
    archive.fileobj.seek(archive.offset)
    if archive.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
        raise EOFError("its end is missing")


def _checked(members: Iterator[_Member], archive: Path, folder: Path) -> Iterator[_Member]:
    """Neither library gives more bytes than a member declares, so the declared sizes count."""
    most = max(MOST_GROWTH * archive.stat().st_size, SMALL)
    free = shutil.disk_usage(folder).free
    total = 0
    for number, member in enumerate(members):
        name = PurePosixPath(member.name.replace("\\", "/"))
        if name.is_absolute() or ".." in name.parts or ":" in name.as_posix()[:2]:
            raise SwathError(
                f"Its entry {member.name[:80]!r} points outside the archive. Ask for a sound copy."
            )
        total += member.size
        if total > most or number >= MOST_FILES:
            raise SwathError(
                f"It expands past the limit of {MOST_GROWTH} times its size or {MOST_FILES:,} "
                "files. If you trust it, unpack it yourself."
            )
        if total > free:
            raise SwathError(
                f"Unpacking it needs over the {free >> 20} MiB that are free for temporary files. "
                "Set TMPDIR to a larger disk."
            )
        yield member._replace(name=name.as_posix())


def _write(members: Sequence[_Member] | Iterator[_Member], folder: Path) -> None:
    for member in members:
        path = folder / member.name
        path.parent.mkdir(parents=True, exist_ok=True)
        source = member.open()
        assert source is not None
        with source, path.open("wb") as target:
            shutil.copyfileobj(source, target, 1 << 20)
        if 0 < member.modified < 1 << 32:
            os.utime(path, (member.modified, member.modified))
