"""The class and the subset that a labelled photo's folders give it."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

_SUBSETS = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["val", "valid", "validation"], "val"),
    **dict.fromkeys(["test", "testing"], "test"),
}


class Label(NamedTuple):
    name: str
    subset: str | None  # train, val or test


def labels(paths: Sequence[Path]) -> list[Label | None]:
    """Folders that all the photos share only wrap them. The next one down is the class.

    None is for a photo in no class folder. If all lie in one folder, that is taken for the class.
    """
    folders = [Path(os.path.abspath(path)).parent for path in paths]  # noqa: PTH100
    shared = Path(os.path.commonpath(folders)) if len(set(folders)) > 1 else folders[0].parent
    return [_label(shared.name, folder.relative_to(shared).parts) for folder in folders]


def _label(above: str, parts: Sequence[str]) -> Label | None:
    subsets = [_SUBSETS.get(part.strip().casefold()) for part in (above, *parts)]
    last = max((number for number, subset in enumerate(subsets) if subset), default=0)
    # The class is below the subset, or failing that above it.
    names = [part for part in (*parts[last:], *parts) if part.strip().casefold() not in _SUBSETS]
    if not names:
        return None
    return Label(os.fsencode(names[0]).decode(errors="replace").strip(), subsets[last])
