"""The COG and COPC files that stand for an item where Zarr cannot be read, made when needed."""

from __future__ import annotations

import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from cachetools import LRUCache, cached

from swath.export import cog, copc
from swath.store import assets as stored
from swath.store import grids, raster
from swath.store.raster import Layer
from swath_catalog.item import Item, Json
from swath_catalog.places import Place

FOLDER = "gis"  # in the item's, as far as hrefs go


@dataclass(frozen=True, slots=True)
class Twin:
    asset: Json
    write: Callable[[Path, str], None]


def of(root: Place, item: Item, *, singly: bool = True) -> dict[str, Twin]:
    """By asset key: what the item lacks of `copc` or `cog`, and `singly` a COG of each band."""
    if "data" not in item.assets or item.kind not in ("points", *raster.KINDS):
        return {}
    folder = f"{stored.folder_of(item.assets['data']['href'])}/{FOLDER}"
    if item.kind == "points":
        asset = {"href": f"{folder}/{item.id}.copc.laz", "type": stored.COPC, "roles": ["data"]}
        return (
            {} if "copc" in item.assets else {"copc": Twin(asset, partial(copc.write, root, item))}
        )

    def twin(word: str, layers: list[Layer]) -> Twin:
        asset: Json = {
            "href": f"{folder}/{item.id}{word}.tif",
            "type": stored.COG,
            "roles": ["data"],
        }
        asset |= {"bands": [it.band.to_stac() for it in cog.bands_of(layers)]}
        return Twin(asset | grids.proj_fields(layers[0].grid), partial(cog.write, item, layers))

    layers, found = raster.layers_of(root, item.assets), {}
    for number, part in enumerate([] if "cog" in item.assets else cog.parts(layers, None), 1):
        word = f"_{number}" * (number > 1)
        found[f"cog{word}"] = twin(word, part)
    for name, layer in layers.items() if singly else ():
        if layer.band.role != "validity" and name not in {*item.assets, *found}:
            found[name] = twin(f".{name}", cog.parts(layers, [name])[0])
    return found


@cached(LRUCache(20_000), lambda root, item: (root, item.key, item.committed), threading.Lock())
def assets(root: Place, item: Item) -> Json:
    return {key: twin.asset for key, twin in of(root, item).items()}
