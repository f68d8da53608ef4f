"""Finding source files, and knowing them again by their content."""

from __future__ import annotations

import glob
import hashlib
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

from swath.jobs import SourceError
from swath.store import assets
from swath_catalog.catalog import MARKER
from swath_catalog.item import Json

_SCRATCH = "swath-scratch-"
_IN_SCRATCH = re.compile(rf".*{_SCRATCH}\w+")
_SIDECARS = (
    *(".aux.xml", ".ovr", ".msk", ".tfw", ".pgw", ".jgw", ".j2w", ".wld", ".prj", ".hdr", ".rpb"),
    *("_rpc.txt", ".jpgw", ".jpegw", ".pngw", ".tifw", ".lax", ".shx", ".dbf", ".cpg", ".qix"),
    *(".sbn", ".sbx", ".shp.xml", ".qmd", ".csvt", "-wal", "-shm"),
)


@dataclass(frozen=True, slots=True)
class Source:
    """A file, with any others that hold its pixels."""

    path: Path
    parts: tuple[Path, ...]
    stamp: str  # changes whenever the content may have
    checksum: str
    section: str = ""  # of a file that holds several acquisitions or variables

    @classmethod
    def identify(cls, path: Path, parts: Sequence[Path], known: Mapping[str, str]) -> Source:
        """`known` maps stamps to checksums, and only saves hashing again."""
        mark = stamp(parts)
        if not (checksum := known.get(mark)):
            first, *others = map(assets.checksum, parts)
            pieces = map(str.encode, [first, *sorted(others)])
            checksum = assets.multihash(pieces) if others else first
        return cls(path, tuple(parts), mark, checksum)

    @property
    def label(self) -> str:
        """What messages call it."""
        return str(self.path)

    @property
    def location(self) -> str:
        """Stands for the path, which would give away the user's folders."""
        return digest([_IN_SCRATCH.sub("", str(self.path.absolute())) + self.section])

    def record(self) -> Json:
        return {
            "name": os.fsencode(self.path.name).decode(errors="replace"),
            "checksum": self.checksum,
            "location": self.location,
            "stamp": self.stamp,
        }

    def confirm(self) -> None:
        """Fail unless what has just been read is what was hashed."""
        if not all(part.exists() for part in self.parts) or stamp(self.parts) != self.stamp:
            raise SourceError(
                self.path, "It changed while it was read. Ingest it once it is whole.", True
            )


@dataclass(frozen=True, slots=True)
class Listing:
    """What a path, folder or glob stands for."""

    source: str
    files: Sequence[Path]
    named: frozenset[Path]  # those that were not just found in a folder

    @classmethod
    def of(cls, source: str, *, insist: bool = True) -> Listing:
        path = Path(source).expanduser()
        pattern = not path.exists() and glob.has_magic(source)
        matches = sorted(glob.glob(str(path), recursive=True)) if pattern else [path]  # noqa: PTH207
        found = [match for match in map(Path, matches) if match.exists() or match.is_symlink()]
        if not found and (insist or not pattern):
            why = (
                "No file matches. Check the pattern."
                if pattern
                else "No such file. Check the path."
            )
            # It may be a mistyped URL, whose query is no one's to see.
            raise SourceError(re.sub(r"\?\S*=.*|(?<=//)\S*@", "", source), why)
        files = [file for match in found for file in (walk(match) if match.is_dir() else [match])]
        return cls(source, files, frozenset(found))


@dataclass(frozen=True, slots=True)
class Sidecars:
    """Finds what lies beside files, with one listing of each folder."""

    folders: dict[str, dict[str, list[Path]]] = field(default_factory=dict)

    def of(self, path: Path) -> list[Path]:
        folder, name = os.path.split(path)
        if (bases := self.folders.get(folder)) is None:
            bases = self.folders[folder] = {}
            with suppress(OSError):
                for other in sorted(it.name for it in os.scandir(folder or ".")):
                    if (lower := other.lower()).endswith(_SIDECARS):
                        ending = next(it for it in _SIDECARS if lower.endswith(it))
                        bases.setdefault(lower.removesuffix(ending), []).append(Path(folder, other))
        return [*bases.get(name := name.lower(), ()), *bases.get(name.rpartition(".")[0], ())]


def beside(path: Path, suffix: str) -> Path | None:
    """The file with this suffix in place of its own, in lower or upper case."""
    return next(filter(Path.is_file, map(path.with_suffix, (suffix, suffix.upper()))), None)


def is_sidecar(path: Path) -> bool:
    """Whether the file is read as part of another."""
    return path.name.lower().endswith(_SIDECARS)


def walk(folder: Path) -> list[Path]:
    """Files below a folder, leaving out hidden ones and workspaces."""
    files = []
    for parent, folders, names in os.walk(folder):
        folders[:] = [] if MARKER in names else [name for name in folders if name[0] != "."]
        files += [Path(parent, name) for name in names if name[0] != "." and name != MARKER]
    return sorted(files)


@contextmanager
def scratch(origin: str) -> Iterator[Path]:
    """A folder to unpack or download into. Its files' locations depend on `origin` alone."""
    with TemporaryDirectory(prefix=_SCRATCH) as parent:
        (folder := Path(parent, digest([origin]))).mkdir()
        yield folder


def is_scratch(path: Path) -> bool:
    return _SCRATCH in str(path)


def stamp(parts: Sequence[Path]) -> str:
    # The change time and inode catch a replacement that keeps the size and modification time.
    names = [str(part.absolute()) for part in parts]
    states = [part.stat() for part in parts]
    return digest(
        [f"{s.st_size} {s.st_mtime_ns} {s.st_ctime_ns} {s.st_ino}" for s in states] + names
    )


def digest(texts: Sequence[str]) -> str:
    return hashlib.sha256(os.fsencode("\n".join(texts))).hexdigest()[:16]
