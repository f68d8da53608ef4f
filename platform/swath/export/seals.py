"""Telling an export that is as Swath wrote it from one that the user has edited since.

An export's mark is its fingerprint and then a seal: a checksum of all else in it. No list of
exports is kept, so they can be moved, and need no writing to the workspace.
"""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from swath.store import assets
from swath_catalog.errors import SwathError

MARK = "SWATH_EXPORT"  # the key under which a file has it
BLANK = "0" * 32
_REMEDY = "Choose another name, or use --overwrite."
_STEP = 4 << 20  # bytes
_SQLITE_HEADER = 100  # bytes, which a GIS changes just by opening a GeoPackage


def seal(path: Path, mark: str) -> None:
    """Fill in the seal of a file or a store that was written with `mark + BLANK`."""
    blank = (mark + BLANK).encode()
    sealed = (mark + _checksum(path, mark + BLANK)).encode()
    with (path / "zarr.json" if path.is_dir() else path).open("r+b") as file:
        for _, first, window in _windows(file, 0, len(blank)):
            if blank in window:
                file.seek(first)
                file.write(window.replace(blank, sealed))


def is_intact(path: Path, found: str) -> bool:
    """Of an export in which this mark was `found`."""
    log = Path(f"{path}-wal")  # has the edits of a GeoPackage that is still open
    pending = log.is_file() and log.stat().st_size > 0
    return not pending and found.endswith(_checksum(path, found))


def foreign(path: Path, remedy: str = _REMEDY) -> SwathError:
    return SwathError(f"{path} exists, and Swath did not write it. {remedy}")


def edited(path: Path) -> SwathError:
    return SwathError(f"{path} is outdated, but has been edited since Swath wrote it. {_REMEDY}")


def _checksum(path: Path, mark: str) -> str:
    word, skip = mark.encode(), _SQLITE_HEADER * (path.suffix.lower() == ".gpkg")
    files = sorted(filter(Path.is_file, path.rglob("[!.]*"))) if path.is_dir() else [path]

    def pieces() -> Iterator[bytes]:
        for each in files:
            with each.open("rb") as file:
                for start, first, window in _windows(file, skip, len(word)):
                    yield window.replace(word, bytes(len(word)))[start - first :][:_STEP]

    return assets.multihash(pieces())[-len(BLANK) :]


def _windows(file: BinaryIO, skip: int, margin: int) -> Iterator[tuple[int, int, bytes]]:
    """Where each step starts, where its margin does, and its bytes with a margin on both sides."""
    for start in range(skip, file.seek(0, 2), _STEP):
        first = file.seek(max(start - margin, 0))
        yield start, first, file.read(_STEP + 2 * margin)
