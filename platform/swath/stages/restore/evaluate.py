"""The evaluate step of restoration: restored scenes against clear ones of the same day."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
from odc.geo.geobox import GeoBox

from swath import options, progress
from swath.jobs import Plan
from swath.nets.metrics import SSIM_RADIUS
from swath.stages import imagery, scoring, units
from swath.stages.report import Picture
from swath.stages.restore import scenes
from swath.stages.restore.pictures import draw
from swath.stages.restore.spec import FILLED
from swath.stages.restore.tally import EXAMPLES, Example, Tally, score_fields
from swath.store import grids, mosaic
from swath.store.footprint import Region
from swath.store.grids import Array, Window
from swath.store.raster import Raster, inputs_of, open_all
from swath_catalog.catalog import Catalog
from swath_catalog.errors import SwathError
from swath_catalog.item import MODELS, Item

_BLOCK = 1024
_SHOWN = 256  # pixels a side, of an example

Pairs = Sequence[tuple[Raster, Sequence[Raster]]]


def plan(catalog: Catalog, output: str, truth: str, settings: options.Evaluate) -> Plan:
    settings.refuse(f"'{output}' holds restored scenes", "probability_sample", "ignore")
    region = settings.region
    found = open_all(catalog, output, "raster", region=region, period=settings.period)
    finder = scenes.Finder(scenes.optical(catalog, truth))
    pairs = [(it, same) for it in found if FILLED in it.layers and (same := finder.near(it, 0))]
    if not pairs:
        raise SwathError(
            f"No scene of '{truth}' has the day and place of a restored one. "
            f"Compare `swath search -c {truth}` with `swath search -c {output}`."
        )
    restored, true = [it for it, _ in pairs], [it for _, same in pairs for it in same]
    theirs = imagery.common_bands(true, None, truth)
    if not (
        bands := [name for name in imagery.common_bands(restored, None, output) if name in theirs]
    ):
        raise SwathError(f"'{output}' has none of the bands of '{truth}': {', '.join(theirs)}.")
    for band in bands:
        units.check_alike(restored, true, band)
    work = partial(_score, catalog, pairs, bands, region)
    truths = {it.item.read_as("truth") for it in true}
    return scoring.plan(catalog, [it.item for it in restored], truths, truth, settings, work)


def _score(
    catalog: Catalog,
    pairs: Pairs,
    bands: Sequence[str],
    region: Region | None,
    item: Item,
    folder: Path,
) -> list[Picture]:
    tally = Tally.of(bands, units.white([it for it, _ in pairs], bands))
    tasks = [
        (it, same, w) for it, same in pairs for w in Window.of(it.grid_of(bands)).split(_BLOCK)
    ]
    shown: dict[Raster, tuple[int, Window]] = {}  # of each scene, where there is most to see
    with progress.bar("Scoring", len(tasks)) as advance:
        for scene, same, block in tasks:
            window = block.pad(SSIM_RADIUS)
            grid = grids.subgrid(scene.grid_of(bands), window)
            where = np.pad(np.ones(block.shape, bool), SSIM_RADIUS)
            if region:
                where &= grids.burn(region.on(scene.grid_of(bands)), window)
            if where.any():
                truth, filled = mosaic.read(same, bands, grid), _filled(scene, grid)
                tally.add(truth, mosaic.read([scene], bands, grid), where, filled)
                compared = where & filled & np.isfinite(truth[0])
                for part in block.split(_SHOWN):
                    count = int(compared[part.within(window).slices].sum())
                    shown[scene] = max(shown.get(scene, (0, part)), (count, part))
            advance(1)
    if not tally.filled.count:
        raise SwathError(
            f"No filled pixel of the selection is clear in '{pairs[0][1][0].item.collection}'. "
            "The truth must be clear scenes of days whose clouds were filled."
        )
    best = sorted(pairs, key=lambda pair: -shown.get(pair[0], (0,))[0])[:EXAMPLES]
    for scene, same in best:
        if scene in shown:
            tally.offer(_example(catalog, scene, same, bands, shown[scene][1]))
    models = sorted({it.item.properties.get("swath:model", "") for it, _ in pairs})
    split = "includes training" if _trained_on(catalog, pairs) else "test"
    item.properties.update(score_fields({None: tally}, model=", ".join(models), split=split))
    item.assets.update(draw(catalog.root, folder, tally))
    return []


def _filled(scene: Raster, grid: GeoBox) -> Array:
    return mosaic.stored([scene], FILLED, grid, 0, np.empty(tuple(grid.shape), np.uint8)) != 0


def _example(
    catalog: Catalog, scene: Raster, same: Sequence[Raster], bands: Sequence[str], window: Window
) -> Example:
    grid = grids.subgrid(scene.grid_of(bands), window)
    cloudy = [it.without("cloud") for it in inputs_of(catalog, scene.item, "scene")]
    radar = sorted(inputs_of(catalog, scene.item, "sar"), key=lambda it: abs(it.day - scene.day))
    radar = radar[:4] if scene.item.properties.get("swath:with_sar") else []
    names = [layer.band.name for it in radar for layer in it.having("data")][:1]
    panels = (mosaic.read(side, bands, grid) for side in (cloudy, [scene], same))
    return Example(scene.day.toordinal(), mosaic.read(radar, names, grid), *panels)


def _trained_on(catalog: Catalog, pairs: Pairs) -> bool:
    """Whether a model learnt from any of the true scenes, or from a copy of one."""
    names = {read.id for it, _ in pairs for read in it.item.inputs if read.role == "model"}
    taught = {read.fingerprint for m in catalog.current(MODELS, list(names)) for read in m.inputs}
    return any(it.item.fingerprint in taught for _, same in pairs for it in same)
