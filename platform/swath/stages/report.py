"""The one report: an item's scores and pictures, as an HTML page that needs no other file."""

from __future__ import annotations

import base64
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import resources
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from swath import scores
from swath.store import assets, threads
from swath.store.bands import Category
from swath_catalog import places
from swath_catalog.item import Item, Json
from swath_catalog.places import Place

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Picture(NamedTuple):
    title: str
    asset: Json
    legend: Sequence[Category] = ()
    gallery: str = ""  # the heading under which it is one of many small ones


@contextmanager
def figure(
    files: Json, root: Place, path: Path, title: str, size: tuple[float, float]
) -> Iterator[Figure]:
    """Add a picture to an item's assets. An SVG keeps text as text, so any script shows."""
    import matplotlib
    from matplotlib.figure import Figure

    settings: Any = {"svg.fonttype": "none", "text.parse_math": False, "font.size": 9}
    with threads.quietly(), matplotlib.rc_context(settings):
        yield (drawn := Figure(size, layout="constrained"))
        drawn.savefig(path)
    media_type = {".svg": "image/svg+xml", ".png": "image/png"}[path.suffix]
    files[path.stem] = assets.file_asset(root, path, media_type, "overview") | {"title": title}


def write(
    root: Place, folder: Path, item: Item, title: str, facts: Json, maps: Sequence[Picture] = ()
) -> None:
    """Add the asset `report`, which also shows the item's own pictures."""
    import jinja2

    def source(asset: Json) -> str:
        content = base64.b64encode(places.local(root / asset["href"]).read_bytes()).decode()
        return f"data:{asset['type']};base64,{content}"

    page = jinja2.Template(
        resources.files(__package__).joinpath("report.html").read_text("utf-8"), autoescape=True
    ).render(
        title=title,
        facts={name: value for name, value in facts.items() if value},
        maps=maps,
        tables=scores.tables(item.properties),
        pictures=[
            Picture(it["title"], it) for it in item.assets.values() if "overview" in it["roles"]
        ],
        source=source,
        version=assets.SOFTWARE["processing:software"]["swath"],
    )
    (path := folder / "report.html").write_text(page, "utf-8")
    item.assets["report"] = assets.file_asset(root, path, assets.HTML, "metadata")
