"""Reading the small files that describe a product."""

from __future__ import annotations

import fnmatch
import json
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from functools import lru_cache
from pathlib import Path
from typing import Any
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from swath.jobs import SourceError
from swath.sources.dates import Dating
from swath_catalog.times import utc

MOST_BYTES = 64 << 20


@contextmanager
def reading(path: Path) -> Iterator[bytes]:
    """Whatever is missing or wrong in what the caller then looks up is the file's fault."""
    try:
        if path.stat().st_size > MOST_BYTES:
            raise ValueError(f"it is over {MOST_BYTES >> 20} MiB")
        yield path.read_bytes()
    except (ElementTree.ParseError, ValueError, LookupError, TypeError, ArithmeticError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        message = f"This metadata is damaged ({cause}). Download the product again."
        raise SourceError(path, message) from None


@contextmanager
def xml(path: Path) -> Iterator[Element]:
    with reading(path) as content:
        yield ElementTree.fromstring(content)


@contextmanager
def document(path: Path) -> Iterator[Any]:
    with reading(path) as content:
        yield json.loads(content)


def every(root: Element, name: str) -> list[Element]:
    return root.findall(f".//{{*}}{name}")


def text(root: Element, name: str, default: str | None = None) -> str:
    if (found := root.findtext(f".//{{*}}{name}") or default) is None:
        raise KeyError(name)
    return found.strip()


def moment(written: str) -> Dating:
    return Dating(utc(datetime.fromisoformat(written)), "metadata", timed=True)


def first(folder: Path, *patterns: str) -> Path | None:
    return next((path for pattern in patterns for path in named(folder, pattern)), None)


def named(folder: Path, pattern: str) -> list[Path]:
    """The files in a folder that match, in any letter case."""
    names = _names(folder, folder.stat().st_mtime_ns) if folder.is_dir() else {}
    return [folder / names[name] for name in fnmatch.filter(names, pattern.lower())]


@lru_cache(maxsize=64)  # each of a folder's thousands of files may ask
def _names(folder: Path, _: int) -> dict[str, str]:
    return {path.name.lower(): path.name for path in sorted(folder.iterdir())}
