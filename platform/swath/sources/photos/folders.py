"""The class and the subset that a labelled photo's folders give it."""

from __future__ import annotations

import os
from collections.abc import Container, Sequence
from pathlib import Path
from typing import NamedTuple

from swath.store.classes import class_key

_SUBSETS = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["val", "valid", "validation"], "val"),
    **dict.fromkeys(["test", "testing"], "test"),
}


class Label(NamedTuple):
    name: str
    subset: str | None  # train, val or test


def labels(paths: Sequence[Path], known: Container[str]) -> tuple[str, list[Label | None]]:
    """Folders that all the photos share only wrap them. The next one down is the class.

    None is for a photo in no class folder. The last shared folder is itself the class if all lie
    in it, or if the keys of the `known` classes have its name and none of those below it. Also
    gives the name of the folder that holds the classes.
    """
    folders = [Path(os.path.abspath(path)).parent for path in paths]  # noqa: PTH100
    shared = Path(os.path.commonpath(folders))
    below = {
        class_key(part) for folder in set(folders) for part in folder.relative_to(shared).parts
    }
    if not below or (class_key(shared.name) in known and not any(it in known for it in below)):
        shared = shared.parent
    found = [_label(shared.name, folder.relative_to(shared).parts, known) for folder in folders]
    return _text(shared.name), found


def _label(above: str, parts: Sequence[str], known: Container[str]) -> Label | None:
    subsets = [_SUBSETS.get(part.strip().casefold()) for part in (above, *parts)]
    last = max((number for number, subset in enumerate(subsets) if subset), default=0)
    # The class is below the subset, or failing that above it. A known one comes before either.
    names = [part for part in (*parts[last:], *parts) if part.strip().casefold() not in _SUBSETS]
    names = [part for part in parts[:1] if class_key(part) in known] + names
    return Label(_text(names[0]), subsets[last]) if names else None


def _text(name: str) -> str:
    return os.fsencode(name).decode(errors="replace").strip()
