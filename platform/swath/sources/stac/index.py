"""A provider's items as catalog items that point at the provider's files."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import zip_longest
from pathlib import Path
from typing import Any

import orjson
from blake3 import blake3
from pydantic_core import from_json, to_json

from swath.jobs import SourceError
from swath.sources import web
from swath.sources.stac.entries import Entry, Place, find_footprints
from swath.sources.stac.pieces import Piece, is_item
from swath.sources.stac.selection import Selection, Verdicts
from swath_catalog.item import Item, Json, safe_id
from swath_catalog.table import Rows

_SECRET = re.compile(
    r"token|secret|password|credential|signature|authorization|storage_options|apikey|accesskey"
    r"|(^|[_:.-])(key|sig|sas|auth|pwd)$",
    re.IGNORECASE,
)
_SHARED = (
    "nodata",
    "unit",
    "raster:scale",
    "raster:offset",
    "eo:common_name",
    "classification:classes",
)
# The fields of an asset that differ from item to item.
_VARYING = frozenset(
    (
        *("alternate", "created", "updated", "statistics", "checksum:multihash"),
        *("file:checksum", "file:size", "file:local_path"),
        *("proj:bbox", "proj:centroid", "proj:code", "proj:epsg", "proj:geometry", "proj:shape"),
        *("proj:transform", "proj:wkt2", "proj:projjson"),
    )
)
_OWN = re.compile(r"swath:|(start_|end_)?datetime$|updated$")
# What STAC 1.0 had in `eo:bands` and `raster:bands`, and 1.1 has in `bands` with a prefix.
_PREFIXED = {
    **dict.fromkeys(
        ["common_name", "center_wavelength", "full_width_half_max", "solar_illumination"], "eo:"
    ),
    **dict.fromkeys(
        ["scale", "offset", "sampling", "bits_per_sample", "spatial_resolution", "histogram"],
        "raster:",
    ),
}


@dataclass(frozen=True, slots=True)
class Indexed:
    verdicts: Verdicts
    rows: Rows  # of the chosen


def of_piece(
    selection: Selection, collection: str, base: Place, named: bool, piece: Piece
) -> list[Indexed] | None:
    """None unless it holds items alone."""
    found = []
    for run in piece():
        entries = [Entry(document, base, named) for document in run]
        if not all(is_item(entry.item) for entry in entries):
            return None
        found.append(of_entries(selection, collection, entries))
        del entries  # so that the next run reuses their memory
    return found


def of_entries(selection: Selection, collection: str, entries: Sequence[Entry]) -> Indexed:
    verdicts, items = selection.judge(entries), {}
    find_footprints([entries[position] for position in verdicts.chosen])
    for position in verdicts.chosen:
        try:
            with entries[position].reading():
                items[position] = _item(entries[position], collection)
        except SourceError as error:
            verdicts.failed[position] = error.failure
    verdicts.chosen = list(items)
    return Indexed(verdicts, Rows.of(list(items.values())))


def _item(entry: Entry, collection: str) -> Item:
    own, assets, dating = properties(entry), _assets(entry), entry.dating
    where = entry.item.get("geometry") or entry.item.get("bbox")
    content = [own, assets, dating.start, dating.end, where]
    digest = blake3(orjson.dumps(content, option=orjson.OPT_SORT_KEYS)).hexdigest()
    return Item(
        collection=collection,
        id=safe_id(str(entry.item["id"])),
        kind="remote",
        fingerprint=digest[:32],
        geometry=entry.footprint,
        datetime=dating.start,
        end_datetime=dating.end,
        properties=own | {"swath:dated_by": "metadata", "swath:sources": []},
        assets=assets,
    )


def properties(entry: Entry) -> Json:
    fields = {k: v for k, v in entry.item["properties"].items() if not _is_own(k)}
    if (cover := fields.pop("eo:cloud_cover", None)) is not None:
        fields["eo:cloud_cover"] = float(cover)
    return _modern(fields)


def bands(asset: Json, fields: Json) -> list[Json]:
    """As STAC 1.1 lists them, each with what its asset and item say of all."""
    old: Iterable[tuple[Any, Json]] = zip_longest(
        asset.get("eo:bands") or (), asset.get("raster:bands") or (), fillvalue={}
    )
    listed = asset.get("bands") or [
        {_PREFIXED.get(key, "") + key: value for key, value in (eo | raster).items()}
        for eo, raster in old
        if isinstance(eo, dict)  # a number, before STAC 1.0
    ]
    shared = {key: value for key in _SHARED if (value := (fields | asset).get(key)) is not None}
    return [shared | band for band in listed] or [shared] * bool(shared)


def _assets(entry: Entry) -> Json:
    fields, found = entry.item["properties"], {}
    shared = {key: fields[key] for key in _SHARED if key in fields}
    in_file = isinstance(entry.base, Path)
    for key, asset in entry.item["assets"].items():
        href = asset["href"]
        if "?" in href and Path(href.partition("?")[0]).suffix in (".json", ".png", ""):
            continue  # a tile service is nothing without its query
        if not (in_file and href.startswith(("https://", "s3://"))):
            place = entry.resolve(href)
            href = str(place.resolve() if isinstance(place, Path) else place)
        elif " " in href:
            href = str(web.Url(href))
        usual, own = {**asset, "href": ""}, None
        if not _VARYING.isdisjoint(asset):
            own = {name: asset[name] for name in _VARYING.intersection(asset)}
            usual.update(dict.fromkeys(own, ""))
        found[key] = described = _described(_packed((key, usual, shared))).copy()
        if own:
            described.update(_modern(own))
        described["href"] = web.scrub(href)
    return found


def _packed(value: object) -> str:
    """As JSON. orjson is the quicker, but writes NaN as null and lacks some of Parquet's types."""
    try:
        if "null" not in (text := orjson.dumps(value).decode()):
            return text
    except TypeError:
        pass
    return to_json(value).decode()


@lru_cache(maxsize=4096)
def _described(packed: str) -> Json:
    """A provider says much the same of an asset in every item."""
    key, asset, shared = from_json(packed)
    if listed := bands(asset, shared):
        asset["bands"] = [{"name": key} | band for band in listed]
    return _modern(asset)


@lru_cache(maxsize=4096)
def _is_own(key: str) -> bool:
    return bool(_OWN.match(key))


@lru_cache(maxsize=4096)
def _is_secret(key: str) -> bool:
    return bool(_SECRET.search(key))


def _modern(fields: Json) -> Json:
    """`fields` is used up."""
    fields.pop("eo:bands", None)
    fields.pop("raster:bands", None)
    if "proj:epsg" in fields:
        fields["proj:code"] = f"EPSG:{code}" if (code := fields.pop("proj:epsg")) else None
    return _harmless(fields)


def _harmless(value: Any) -> Any:
    """With no credential, and nothing that JSON cannot hold."""
    kind = type(value)
    if kind is str:
        return web.scrub(value)
    if kind is float:
        return value if math.isfinite(value) else str(value)
    if kind is dict:
        return {
            key: _harmless(inner.partition("?")[0] if key == "href" else inner)
            for key, inner in value.items()
            if not _is_secret(key)
        }
    if kind is list or kind is tuple:
        return [inner if type(inner) is int else _harmless(inner) for inner in value]
    return value if value is None or isinstance(value, int) else web.scrub(str(value))
