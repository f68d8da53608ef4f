"""The train step of the crop stage."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import date
from pathlib import Path

import numpy as np
import shapely
import torch

from swath import options, progress
from swath.jobs import Job, Plan
from swath.nets import device, training
from swath.nets.patches import PatchTask
from swath.stages import models, scoring, tiles, units
from swath.stages.crops import features, samples
from swath.stages.crops.samples import Labelled
from swath.stages.crops.spec import Spec
from swath.stages.seasons import Cycle
from swath.stages.tiles import Tile
from swath.store import assets, grids
from swath.store.footprint import Region, grid_footprint
from swath.store.labels import Labels, Legend, Validity, open_labels
from swath.store.raster import Raster, open_all, with_any
from swath_catalog.catalog import Catalog
from swath_catalog.commit import Change
from swath_catalog.errors import SwathError
from swath_catalog.item import MODELS, Input, Item, Json, Key, check_name, fingerprint
from swath_catalog.times import Period

_VERSION = 1
_MOST_DATES = 72  # in the calendar


def plan(
    catalog: Catalog,
    collection: str,
    name: str,
    settings: options.TrainCrops,
    *,
    retrain: bool,
) -> Plan:
    key, labels = Key(MODELS, check_name(name, "model")), settings.labels
    parameters = settings.model_dump(mode="json") | {"collection": collection}
    current = next(iter(catalog.current(MODELS, [name])), None)
    if not retrain and (kept := models.kept(catalog, current, parameters)):
        return kept
    scenes = open_all(catalog, collection, "raster", period=Period.parse(settings.datetime))
    truth = open_labels(catalog, labels)
    bands = _bands(scenes, settings.bands, collection)
    scenes = with_any(scenes, bands)
    cycle = _cycle(scenes, truth, settings)
    labelled = []
    region = Region.parse(settings.bbox, settings.bbox_crs)
    for tile in tiles.assign(tiles.group(scenes, bands, cycle), region):
        ground = grid_footprint(tile.grid, tile.owned)
        near = (it for it in truth if (it.item.geometry & ground).area)
        if held := tile.season.holding(near):
            labelled.append((tile, held))
    if not labelled:
        raise SwathError(
            f"No labels of '{labels}' lie on the selected scenes of '{collection}' in a season "
            f"that they hold for. Compare `swath show {labels}` with `swath show {collection}`, "
            "--bbox and --datetime. Labels of a year hold for the season that ends in that year."
        )
    run = _Run(
        catalog.root, key, _spec(labelled, bands, cycle), labelled, settings, parameters, current
    )
    if current and current.fingerprint == run.fingerprint(
        run.inputs(_borrowers(current, labelled))
    ):
        return Plan(unchanged=[current])
    return Plan([Job(name, run.train, exclusive=True)])


def _bands(
    scenes: Sequence[Raster], asked: Sequence[str] | None, collection: str
) -> tuple[str, ...]:
    optical = [s for s in scenes if s.item.properties["swath:family"] != "sar" and s.having("data")]
    scenes = scenes if asked else optical or scenes
    counts = Counter(layer.band.name for scene in scenes for layer in scene.having("data"))
    if not counts:
        raise SwathError(
            f"The scenes of '{collection}' hold only masks. Ingest their pictures too."
        )
    if missing := [band for band in asked or () if band not in counts]:
        raise SwathError(f"'{collection}' has no band '{missing[0]}'. It has {', '.join(counts)}.")
    return tuple(asked or sorted(b for b, n in counts.items() if 2 * n >= max(counts.values())))


def _cycle(
    scenes: Sequence[Raster], truth: Sequence[Labels], settings: options.TrainCrops
) -> Cycle:
    if settings.season_start:
        return Cycle(date.fromisoformat(f"2001-{settings.season_start}"), days=settings.season_days)
    validities = sum((it.validities for it in truth), Counter[Validity]())
    if set(validities) == {Validity()}:
        return Cycle.around(scenes[0].item.datetime.date(), scenes[-1].item.datetime.date())
    return Cycle.through(validities)


def _spec(labelled: Labelled, bands: tuple[str, ...], cycle: Cycle) -> Spec:
    """The calendar is evenly spaced, and about as dense as the scenes."""
    used = [tile for tile, _ in labelled]
    days = [(day - tile.season.first).days for tile in used for day in tile.days]
    count = min(int(np.median([len(tile.days) for tile in used])), _MOST_DATES)
    calendar = tuple(np.linspace(min(days), max(days), count).round(2).tolist())
    scenes = [scene for tile in used for scene in tile.scenes]
    ranges = {band: units.describe(scenes, band) for band in bands}
    resolution = float(np.median([grids.ground_size(tile.grid) for tile in used]))
    return Spec(bands, cycle, calendar, ranges, resolution)


def _borrowers(model: Item, labelled: Labelled) -> set[Tile]:
    """The tiles that read their neighbours last time, as they would again on the same scenes."""
    return {tile for tile, _ in labelled if tile.name in model.properties["swath:borrowing"]}


@dataclass(frozen=True, slots=True)
class _Run:
    root: Path
    key: Key
    spec: Spec
    labelled: Labelled
    settings: options.TrainCrops
    parameters: Json
    current: Item | None

    def inputs(self, borrowing: set[Tile]) -> tuple[Input, ...]:
        found = set()
        for tile, held in self.labelled:
            scenes = tile.scenes + (features.lenders(tile) if tile in borrowing else [])
            found |= {scene.item.read_as("imagery") for scene in scenes}
            found |= {it.item.read_as("labels") for it in held}
        return tuple(sorted(found))

    def fingerprint(self, inputs: Sequence[Input]) -> str:
        layout = [self.spec.cycle.to_json(), [tile.layout for tile, _ in self.labelled]]
        return fingerprint("train-crops", _VERSION, [self.parameters, layout], inputs)

    def train(self) -> Change:
        legend = Legend.of(it for _, held in self.labelled for it in held)
        drawn = samples.draw(self.labelled, legend, self.spec, self.settings)
        codes, targets = np.unique(drawn.codes, return_inverse=True)
        if len(codes) < 2:
            found = f"only the class {codes[0]}" if len(codes) else "no labelled pixel"
            raise SwathError(
                f"The clear imagery of the selection has {found}, and a model needs two classes. "
                "Check the labels, --bbox and --ignore."
            )
        classes = [category for category in legend.classes if category.value in codes]
        half = self.settings.patch // 2
        centres = drawn.patches[~drawn.held_out, :, :, half, half]
        spec = replace(
            self.spec,
            mean=tuple(centres.mean(axis=(0, 1), dtype=np.float64).tolist()),
            deviation=tuple(s or 1.0 for s in centres.std(axis=(0, 1), dtype=np.float64).tolist()),
        )
        spec.normalise(drawn.patches)
        patches = torch.from_numpy(drawn.patches).flatten(1, 2)
        task = PatchTask(
            patches, torch.from_numpy(targets), torch.from_numpy(drawn.held_out), len(codes)
        )
        where, epochs = device.pick(), self.settings.epochs
        with (
            training.seeded(self.settings.seed),
            progress.bar("Training", epochs * task.steps) as advance,
        ):
            net = spec.network(self.parameters, len(codes))
            history = training.fit(net, task, epochs=epochs, device=where, on_step=advance)
        models.check_converged(history)
        output = models.classifying(classes)
        properties = {
            **models.mlm_fields(self.key.id, net, self.parameters, spec.mlm_input(), output),
            **spec.fields(),
            **assets.SOFTWARE,
            "swath:samples": len(targets),
            "swath:history": [[epoch.loss, epoch.score] for epoch in history],
            "swath:borrowing": sorted(tile.name for tile in drawn.borrowing),
        }
        if drawn.held_out.any():
            matrix = task.confusion(net, where)
            properties |= scoring.score_fields(
                matrix, classes, model=self.key.id, split="validation"
            )
        with assets.fresh_folder(self.root, self.key) as folder:
            item = self._item(
                properties, models.save(self.root, folder, net, spec.bands), drawn.borrowing
            )
        return Change.writing(item, self.current)

    def _item(self, properties: Json, files: Json, borrowing: set[Tile]) -> Item:
        used = [tile for tile, _ in self.labelled]
        moments = [scene.item.datetime for tile in used for scene in tile.scenes]
        period = Period.parse(self.settings.datetime)
        inputs = self.inputs(borrowing)
        return Item(
            collection=self.key.collection,
            id=self.key.id,
            kind="model",
            fingerprint=self.fingerprint(inputs),
            geometry=shapely.union_all([grid_footprint(tile.grid, tile.owned) for tile in used]),
            datetime=min(moments),
            end_datetime=max(moments),
            properties=properties,
            assets=files,
            inputs=inputs,
            watches=tuple(tile.watch(self.spec.bands, period) for tile in used),
        )
