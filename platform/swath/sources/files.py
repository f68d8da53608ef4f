"""Finding source files, and knowing them again by their content."""

from __future__ import annotations

import glob
import hashlib
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from swath.jobs import Failure, SourceError
from swath.store import assets
from swath_catalog.catalog import MARKER
from swath_catalog.item import Json

_SIDECARS = (".aux.xml", ".ovr", ".msk", ".tfw", ".pgw", ".jgw", ".wld", ".prj", ".hdr", ".lax")


@dataclass(frozen=True, slots=True)
class Source:
    """A file, with any others that hold its pixels."""

    path: Path
    parts: tuple[Path, ...]
    stamp: str  # changes whenever the content may have
    checksum: str

    @classmethod
    def identify(cls, path: Path, parts: Sequence[Path], known: Mapping[str, str]) -> Source:
        """`known` maps stamps to checksums, and only saves hashing again."""
        stamp = _stamp(parts)
        if not (checksum := known.get(stamp)):
            first, *others = map(assets.checksum, parts)
            pieces = map(str.encode, [first, *sorted(others)])
            checksum = assets.multihash(pieces) if others else first
        return cls(path, tuple(parts), stamp, checksum)

    @property
    def location(self) -> str:
        """Stands for the path, which would give away the user's folders."""
        return _digest([str(self.path.absolute())])[:16]

    def record(self) -> Json:
        return {
            "name": os.fsencode(self.path.name).decode(errors="replace"),
            "checksum": self.checksum,
            "location": self.location,
            "stamp": self.stamp,
        }

    def confirm(self) -> None:
        """Fail unless what has just been read is what was hashed."""
        if not all(part.exists() for part in self.parts) or _stamp(self.parts) != self.stamp:
            raise SourceError(
                self.path, "It changed while it was read. Ingest it once it is whole."
            )


def expand(
    sources: Iterable[str | os.PathLike[str]], wanted: Callable[[Path], bool]
) -> tuple[list[Path], list[Failure], list[Path]]:
    """Files from paths, folders and globs; the sources that gave none; and files passed over."""
    found: dict[Path, Path] = {}
    failed: list[Failure] = []
    passed: list[Path] = []
    for source in map(str, sources):
        path = Path(source).expanduser()
        pattern = not path.exists() and glob.has_magic(source)
        matches = sorted(glob.glob(str(path), recursive=True)) if pattern else [path]  # noqa: PTH207
        files: list[Path] = []
        for match in map(Path, matches):
            if match.is_dir():
                for inside in _walk(match):
                    (files if wanted(inside) else passed).append(inside)
            elif match.exists() or match.is_symlink():
                files.append(match)
        for file in files:
            found.setdefault(file.resolve(), file)
        if not files:
            failed.append(Failure(source, _why_nothing(source, path, pattern)))
    # A glob brings along the files that GDAL reads as part of another.
    return _mains(found.values()) or list(found.values()), failed, _mains(passed)


def _mains(files: Iterable[Path]) -> list[Path]:
    return [file for file in files if not file.name.lower().endswith(_SIDECARS)]


def _why_nothing(source: str, path: Path, pattern: bool) -> str:
    if "://" in source:
        return "Swath reads local files only. Download it first."
    if path.is_dir():
        return "The folder holds nothing that Swath reads. Check the path and --kind."
    return "No file matches. Check the pattern." if pattern else "No such file. Check the path."


def _walk(folder: Path) -> list[Path]:
    """Files below a folder, leaving out hidden ones and workspaces."""
    files = []
    for parent, folders, names in os.walk(folder):
        folders[:] = [] if MARKER in names else [name for name in folders if name[0] != "."]
        files += [Path(parent, name) for name in names if name[0] != "." and name != MARKER]
    return sorted(files)


def _stamp(parts: Sequence[Path]) -> str:
    # The change time and inode catch a replacement that keeps the size and modification time.
    names = [str(part.absolute()) for part in parts]
    states = [part.stat() for part in parts]
    return _digest(
        [f"{s.st_size} {s.st_mtime_ns} {s.st_ctime_ns} {s.st_ino}" for s in states] + names
    )[:16]


def _digest(texts: Sequence[str]) -> str:
    return hashlib.sha256(os.fsencode("\n".join(texts))).hexdigest()
