"""A provider's items as catalog items that point at the provider's files."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Sequence
from functools import lru_cache, partial
from itertools import zip_longest
from pathlib import Path
from typing import Any

import orjson
from blake3 import blake3
from pydantic_core import from_json, to_json

from swath.jobs import Failure, Job, Plan, SourceError
from swath.sources import web
from swath.sources.stac.entries import Entry, find_footprints
from swath_catalog.commit import Change
from swath_catalog.item import Item, Json, safe_id

_BATCH = 50_000  # items to a job, which has nothing to do but hand them over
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


def items(entries: Sequence[Entry], collection: str, failed: list[Failure]) -> list[Item]:
    find_footprints(entries)
    found = []
    for entry in entries:
        try:
            with entry.reading():
                found.append(_item(entry, collection))
        except SourceError as error:
            failed.append(error.failure)
    return found


def _item(entry: Entry, collection: str) -> Item:
    own, fields = properties(entry), entry.item["properties"]
    shared = {key: fields[key] for key in _SHARED if key in fields}
    assets = {
        key: _asset(entry, key, asset, shared)
        for key, asset in entry.item["assets"].items()
        # A tile service is nothing without its query.
        if "?" not in asset["href"]
        or Path(asset["href"].partition("?")[0]).suffix not in (".json", ".png", "")
    }
    where = entry.item.get("geometry") or entry.item.get("bbox")
    content = [own, assets, entry.dating.start, entry.dating.end, where]
    digest = blake3(orjson.dumps(content, option=orjson.OPT_SORT_KEYS)).hexdigest()
    return Item(
        collection=collection,
        id=safe_id(str(entry.item["id"])),
        kind="remote",
        fingerprint=digest[:32],
        geometry=entry.footprint,
        datetime=entry.dating.start,
        end_datetime=entry.dating.end,
        properties=own | {"swath:dated_by": "metadata", "swath:sources": []},
        assets=assets,
    )


def plan(found: Sequence[Item], current: Sequence[Item]) -> Plan:
    """An item whose pixels are stored stays as it is."""
    stored = {item.id: item for item in current}
    changed, result = [], Plan()
    for new in {item.id: item for item in found}.values():
        old = stored.get(new.id)
        if old and (old.kind != "remote" or old.fingerprint == new.fingerprint):
            result.unchanged.append(old)
        else:
            changed.append(new)
    for start in range(0, len(changed), _BATCH):
        batch = changed[start : start + _BATCH]
        expect = {old.key: old.fingerprint for new in batch if (old := stored.get(new.id))}
        result.jobs.append(Job(batch[0].id, partial(Change, batch, (), expect)))
    return result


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


def _asset(entry: Entry, key: str, asset: Json, shared: Json) -> Json:
    href = asset["href"]
    if not (isinstance(entry.base, Path) and href.startswith(("https://", "s3://"))):
        place = entry.resolve(href)
        href = str(place.resolve() if isinstance(place, Path) else place)
    elif " " in href:
        href = str(web.Url(href))
    return _described(to_json([key, asset | {"href": ""}, shared])) | {"href": web.scrub(href)}


@lru_cache(maxsize=4096)
def _described(packed: bytes) -> Json:
    """A provider says much the same of an asset in every item, but for where it is."""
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
    found = {key: value for key, value in fields.items() if key not in ("eo:bands", "raster:bands")}
    if "proj:epsg" in found:
        found["proj:code"] = f"EPSG:{code}" if (code := found.pop("proj:epsg")) else None
    return _harmless(found)


def _harmless(value: Any) -> Any:
    """With no credential, and nothing that JSON cannot hold."""
    if isinstance(value, dict):
        return {
            key: _harmless(inner.partition("?")[0] if key == "href" else inner)
            for key, inner in value.items()
            if not _is_secret(key)
        }
    if isinstance(value, list | tuple):
        return [_harmless(inner) for inner in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else str(value)
    return value if value is None or isinstance(value, int) else web.scrub(str(value))
