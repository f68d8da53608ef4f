"""A static STAC catalog that holds all its files, and so can be moved or put on a web server."""

from __future__ import annotations

import json
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import quote, unquote

from swath import progress
from swath.export import seals, twins
from swath.store import assets
from swath_catalog import places, stac
from swath_catalog.errors import SwathError
from swath_catalog.item import Item, Json, fingerprint
from swath_catalog.places import Place

_ID = "swath"
_SEAL = "swath:export"  # a checksum of the rest of a document
_GEOJSON = "application/geo+json"


@dataclass(frozen=True, slots=True)
class Update:
    """What brings a collection of the catalog at `path` up to date."""

    path: Path
    items: list[Item]
    documents: dict[Path, Json]
    removed: list[Path]  # the folders of retired items
    kept: list[Path]  # those of them that have been edited

    def write(self, root: Place) -> None:
        with progress.bar("Exporting", len(self.items)) as advance:
            for item in self.items:
                _write_item(root, item, self.path.parent / item.collection, quote(self.path.name))
                advance(1)
        for path, document in self.documents.items():
            _write(path, document)
        for folder in self.removed:
            shutil.rmtree(folder)


def mark_of(path: Path) -> str | None:
    return _read(path).get(_SEAL)


def plan(
    items: Sequence[Item], collection: Json, path: Path, *, whole: bool, overwrite: bool
) -> Update:
    """If the items are the `whole` collection, any others that were exported earlier go."""
    folder, top = path.parent / collection["id"], quote(path.name)
    listing = folder / "collection.json"
    earlier = {_name(it) for it in _links(listing, "item")}
    names = {item.id for item in items} | (set() if whole else earlier)
    links = [
        *(_link(rel, f"../{top}") for rel in ("root", "parent")),
        *(_link("item", f"./{name}/{name}.json", _GEOJSON) for name in sorted(names)),
    ]
    children = {it["href"] for it in _links(path, "child")}
    children.add(f"./{quote(folder.name)}/{listing.name}")
    catalog = {
        "type": "Catalog",
        "stac_version": stac.VERSION,
        "id": _ID,
        "description": "Collections of a Swath workspace",
        "links": [_link("root", f"./{top}"), *(_link("child", it) for it in sorted(children))],
    }
    documents = {listing: collection | {"links": links}, path: catalog}
    documents = {at: it for at, it in documents.items() if overwrite or mark_of(at) != _seal(it)}
    due = []
    for item in items:
        own = _read(_document(folder / item.id)).get("properties", {})
        if (folder / item.id).exists() and "swath:fingerprint" not in own:
            raise seals.foreign(folder / item.id, "Choose another folder.")
        if overwrite or own.get("swath:fingerprint") != item.fingerprint:
            due.append(item)
    for at in () if overwrite else (*documents, *(_document(folder / it.id) for it in due)):
        if at.is_file() and at.stat().st_size and not _is_intact(at):
            raise seals.edited(at) if mark_of(at) else seals.foreign(at)
    gone = [folder / name for name in sorted(earlier - names) if mark_of(_document(folder / name))]
    removed = [it for it in gone if overwrite or _is_intact(_document(it))]
    return Update(path, due, documents, removed, [it for it in gone if it not in removed])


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
        _write(draft / f"{item.id}.json", document)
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


def _document(folder: Path) -> Path:
    return folder / f"{folder.name}.json"


def _links(path: Path, rel: str) -> list[Json]:
    """Only of a document that Swath wrote."""
    document = _read(path)
    return [it for it in document.get("links", ()) if _SEAL in document and it["rel"] == rel]


def _name(link: Json) -> str:
    return unquote(Path(link["href"]).stem)


def _link(rel: str, href: str, media_type: str = "application/json") -> Json:
    return {"rel": rel, "href": href, "type": media_type}


def _read(path: Path) -> Json:
    try:
        return dict(json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError):
        return {}


def _write(path: Path, document: Json) -> None:
    sealed = document | {_SEAL: _seal(document)}
    places.put(path, json.dumps(sealed, ensure_ascii=False, indent=1).encode())


def _seal(document: Json) -> str:
    return fingerprint("export", 0, {key: it for key, it in document.items() if key != _SEAL})


def _is_intact(path: Path) -> bool:
    return (document := _read(path)).get(_SEAL) == _seal(document)
