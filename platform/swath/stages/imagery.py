"""Which scenes are SAR, and which of their bands a model takes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from swath.stages import units
from swath.store.bands import DECIBELS, UNCALIBRATED
from swath.store.raster import Raster, open_all, with_any
from swath_catalog.catalog import Catalog
from swath_catalog.errors import SwathError


def is_sar(scene: Raster) -> bool:
    return scene.item.properties["swath:family"] == "sar"


def sar(catalog: Catalog, collection: str) -> list[Raster]:
    found = open_all(catalog, collection, "raster")
    if not (scenes := [scene for scene in found if is_sar(scene) and scene.having("data")]):
        raise SwathError(
            f"'{collection}' holds no SAR: its bands are {', '.join(found[0].layers)}. Name "
            "another collection with --sar, or ingest it with --bands vv,vh or hh."
        )
    return scenes


def sar_for(
    catalog: Catalog, collection: str | None, bands: Sequence[str], model: str, *, needed: bool
) -> tuple[list[Raster], list[str]]:
    """The SAR that a model with these polarisations predicts with, and what to say of it."""
    if collection and bands:
        units.require_bands(found := sar(catalog, collection), bands, model)
        return with_any(found, bands), []
    if collection:
        return [], [f"The model '{model}' was trained without SAR, and does not read it."]
    if bands and needed:
        raise SwathError(f"The model '{model}' cannot work without SAR. Name it with --sar.")
    return [], [f"The model '{model}' does better with SAR. Name it with --sar."] * bool(bands)


def common_bands(
    scenes: Sequence[Raster], asked: Sequence[str] | None, collection: str
) -> tuple[str, ...]:
    """Those asked for, or else the measurements that at least half of the scenes have."""
    counts = Counter(
        name
        for scene in scenes
        for name, layer in scene.layers.items()
        if layer.band.continuous and (not is_sar(scene) or _is_backscatter(layer.band.unit))
    )
    if not counts:
        raise SwathError(
            f"The scenes of '{collection}' hold only masks. Ingest their pictures too."
        )
    if missing := [band for band in asked or () if band not in counts]:
        raise SwathError(f"'{collection}' has no band '{missing[0]}'. It has {', '.join(counts)}.")
    usual = (band for band, count in counts.items() if 2 * count >= max(counts.values()))
    return tuple(dict.fromkeys(asked or usual))


def _is_backscatter(unit: str | None) -> bool:
    return unit in (DECIBELS, UNCALIBRATED)
