"""An item's report as an HTML file."""

from __future__ import annotations

import re
from pathlib import Path

from swath.export.seals import MARK
from swath_catalog.item import Item
from swath_catalog.places import Place


def write(root: Place, item: Item, path: Path, mark: str) -> None:
    content = (root / item.assets["report"]["href"]).read_bytes()
    path.write_bytes(content + f"\n<!-- {MARK} {mark} -->\n".encode())


def mark_of(path: Path) -> str | None:
    """What `write` marked a file with, or None if it is not Swath's."""
    found = re.search(rf"<!-- {MARK} (\w+) -->\s*\Z".encode(), path.read_bytes()[-200:])
    return found[1].decode() if found else None
