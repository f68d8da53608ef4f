"""An item's report as an HTML file."""

from __future__ import annotations

import re
from pathlib import Path

from swath_catalog.item import Item
from swath_catalog.places import Place


def write(root: Place, item: Item, path: Path, mark: str) -> None:
    content = (root / item.assets["report"]["href"]).read_bytes()
    path.write_bytes(content + f"\n<!-- SWATH_EXPORT {mark} -->\n".encode())


def mark_of(path: Path) -> str | None:
    """What `write` marked a file with, or None if it is not Swath's."""
    found = re.search(rb"<!-- SWATH_EXPORT (\w+) -->\s*\Z", path.read_bytes()[-100:])
    return found[1].decode() if found else None
