"""A static STAC catalog that holds all its files, and so can be moved or put on a web server."""

from __future__ import annotations

import json
import shutil
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import quote, unquote

from swath import progress
from swath.export import twins
from swath.store import assets
from swath_catalog import places, stac
from swath_catalog.errors import SwathError
from swath_catalog.item import Item, Json
from swath_catalog.places import Place

_ID = "swath"
_GEOJSON = "application/geo+json"


def is_own(path: Path) -> bool:
    return _read(path).get("id") == _ID


def write(root: Place, items: Sequence[Item], collection: Json, path: Path, *, whole: bool) -> bool:
    """Add a collection to the catalog at `path`, or bring it up to date. Tells if that changed it.

    If the items are the `whole` collection, any others that were exported earlier go.
    """
    folder, top = path.parent / collection["id"], quote(path.name)
    listing = folder / "collection.json"
    earlier = {_name(it) for it in _read(listing).get("links", ()) if it["rel"] == "item"}
    changed = False
    with progress.bar("Exporting", len(items)) as advance:
        for item in items:
            own = _read(folder / item.id / f"{item.id}.json").get("properties", {})
            if (folder / item.id).exists() and "swath:fingerprint" not in own:
                raise SwathError(f"{folder / item.id} exists, and Swath did not write it.")
            if own.get("swath:fingerprint") != item.fingerprint:
                _write_item(root, item, folder, top)
                changed = True
            advance(1)
    names = {item.id for item in items} | (set() if whole else earlier)
    links = [
        *(_link(rel, f"../{top}") for rel in ("root", "parent")),
        *(_link("item", f"./{name}/{name}.json", _GEOJSON) for name in sorted(names)),
    ]
    changed |= _update(listing, collection | {"links": links})
    children = {it["href"] for it in _read(path).get("links", ()) if it["rel"] == "child"}
    children = (children if is_own(path) else set()) | {f"./{quote(folder.name)}/{listing.name}"}
    catalog = {
        "type": "Catalog",
        "stac_version": stac.VERSION,
        "id": _ID,
        "description": "Collections of a Swath workspace",
        "links": [_link("root", f"./{top}"), *(_link("child", it) for it in sorted(children))],
    }
    changed |= _update(path, catalog)
    for name in earlier - names:
        if "swath:fingerprint" in _read(folder / name / f"{name}.json").get("properties", {}):
            shutil.rmtree(folder / name)
    return changed


def _write_item(root: Place, item: Item, parent: Path, top: str) -> None:
    parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=parent, prefix=".") as scratch:
        (draft := Path(scratch, "draft")).mkdir()
        document = stac.item_document(item, root)
        if item.kind != "remote":
            document["assets"] = _copy_assets(root, item, draft)
        # Its inputs may not be in the catalog, and a link that leads nowhere breaks readers.
        document["links"] = [
            _link("root", f"../../{top}"),
            *(_link(rel, "../collection.json") for rel in ("parent", "collection")),
        ]
        if item.inputs:
            document["properties"]["swath:inputs"] = [it._asdict() for it in item.inputs]
        _update(draft / f"{item.id}.json", document)
        if (parent / item.id).exists():
            (parent / item.id).rename(Path(scratch, "earlier"))
        draft.rename(parent / item.id)


def _copy_assets(root: Place, item: Item, folder: Path) -> Json:
    for stored in {assets.folder_of(it["href"]) for it in item.assets.values()}:
        for name in assets.manifest(root / stored):
            if not (folder / name).resolve().is_relative_to(folder.resolve()):
                raise SwathError(f"{root / stored / assets.MANIFEST} is damaged.")
            places.copy(root / stored / name, folder / name)
    found = {key: it | {"href": it["href"].split("/", 3)[3]} for key, it in item.assets.items()}
    for key, twin in twins.of(root, item, singly=False).items():
        twin.write(folder / (name := Path(twin.asset["href"]).name), item.fingerprint)
        found[key] = twin.asset | {"href": name}
    return {key: asset | {"href": f"./{asset['href']}"} for key, asset in found.items()}


def _name(link: Json) -> str:
    return unquote(Path(link["href"]).stem)


def _link(rel: str, href: str, media_type: str = "application/json") -> Json:
    return {"rel": rel, "href": href, "type": media_type}


def _read(path: Path) -> Json:
    try:
        return dict(json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError):
        return {}


def _update(path: Path, document: Json) -> bool:
    if differs := _read(path) != document:
        places.put(path, json.dumps(document, ensure_ascii=False, indent=1).encode())
    return differs
