"""Training one crop model: samples, a classifier, then the item."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import shapely

from swath import options
from swath.nets.classifier import Classifier
from swath.nets.svm import Svm
from swath.stages import models, scoring
from swath.stages.crops import architectures, features, samples
from swath.stages.crops.fitting import Fitting
from swath.stages.crops.samples import FEWEST, Labelled, Samples
from swath.stages.crops.spec import Spec
from swath.stages.tiles import Tile
from swath.store import assets
from swath.store.bands import Category
from swath.store.checkpoints import Checkpoints
from swath.store.footprint import grid_footprint
from swath.store.labels import Legend
from swath_catalog.commit import Change
from swath_catalog.errors import SwathError
from swath_catalog.item import Input, Item, Json, Key, fingerprint
from swath_catalog.places import Place

_VERSION = 2
_FEW = 20  # samples, below which a class is hardly learnt


@dataclass(frozen=True, slots=True)
class Lesson:
    root: Place
    key: Key
    spec: Spec
    labelled: Labelled
    settings: options.TrainCrops
    parameters: Json
    base: Item | None  # the model to fine-tune
    current: Item | None

    @property
    def fingerprint(self) -> str:
        """The tiles that read their neighbours last time would do so again on the same scenes."""
        names = self.current.properties.get("swath:borrowing", ()) if self.current else ()
        return self._fingerprint(self._inputs({it for it, _ in self.labelled if it.name in names}))

    def train(self) -> Change:
        legend = Legend.of(it for _, held in self.labelled for it in held)
        drawn = samples.draw(self.labelled, legend, self.spec, self.settings)
        classes = [
            category for category in legend.classes if drawn.counts[category.value] >= FEWEST
        ]
        if len(classes) < 2:
            found = f"only the class {classes[0].name}" if classes else "no class"
            raise SwathError(
                f"The clear imagery of the selection has {found} with {FEWEST} labelled pixels or "
                "more, and a model needs two classes. Check the labels, --bbox and --ignore."
            )
        spec = self.spec if self.base else self._measured(drawn)
        features.normalise(drawn.inputs, spec)
        start = None if spec.shape["arch"] == "svm" else partial(self._network, spec, classes)
        kept = Checkpoints(self.root, self.key, self._fingerprint(self._inputs(drawn.borrowing)))
        net, matrix = (fitting := Fitting(drawn, self.settings, start, kept)).run()
        if isinstance(net, Svm):
            spec = replace(spec, shape=spec.shape | {"vectors": len(net.vectors)})
        ignored = legend.recoded(self.settings.ignore)
        output = models.classifying(classes)
        properties = {
            **models.mlm_fields(self.key.id, net, self.parameters, spec.mlm_input(), output),
            **spec.fields(),
            **fitting.fields,
            "swath:samples": len(drawn.codes),
            "swath:class_samples": [
                [it.name, int(drawn.counts[it.value])]
                for it in legend.classes
                if it.value not in ignored
            ],
            "swath:borrowing": sorted(tile.name for tile in drawn.borrowing),
            "swath:taught": self._taught,
        }
        if matrix is not None:
            properties |= scoring.score_fields(
                matrix, classes, model=self.key.id, split="validation"
            )
        with assets.fresh_folder(self.root, self.key) as folder:
            files = models.save(self.root, folder, net, spec.all_bands)
        kept.clear()
        return Change.writing(self._item(properties, files, drawn.borrowing), self.current)

    def _measured(self, drawn: Samples) -> Spec:
        half = self.spec.halo
        stacks = (np.moveaxis(part[..., half, half], 2, 0) for part in drawn.inputs[::2])
        bands = [band[np.isfinite(band)].astype(np.float64) for stack in stacks for band in stack]
        for name, values in zip(self.spec.all_bands, bands, strict=True):
            if not len(values):
                raise SwathError(f"The band '{name}' has no clear value at any labelled pixel.")
        mean, deviation = zip(
            *((it.mean().item(), it.std().item() or 1.0) for it in bands), strict=True
        )
        return replace(self.spec, mean=mean, deviation=deviation)

    def _network(self, spec: Spec, classes: Sequence[Category]) -> Classifier:
        net = architectures.network(spec, len(classes))
        if self.base:
            models.inherit(self.root, self.base, net, classes)
        return net

    @property
    def _taught(self) -> list[Json]:
        """The labels that it learns from and where, with those of the model that it starts from."""
        labels = sorted({it.item.read_as("")[:3] for _, held in self.labelled for it in held})
        own = self.settings.where_and_when() | {
            "labels": list(map(list, labels)),
            "seasons": [it.to_json() for it in sorted({tile.season for tile, _ in self.labelled})],
        }
        return [*(self.base.properties["swath:taught"] if self.base else ()), own]

    def _inputs(self, borrowing: set[Tile]) -> tuple[Input, ...]:
        found = {self.base.read_as("base")} if self.base else set()
        for tile, held in self.labelled:
            scenes = tile.scenes + (features.lenders(tile) if tile in borrowing else [])
            found |= {scene.item.read_as("imagery") for scene in scenes}
            found |= {scene.item.read_as("sar") for scene in tile.radar}
            found |= {it.item.read_as("labels") for it in held}
        return tuple(sorted(found))

    def _fingerprint(self, inputs: Sequence[Input]) -> str:
        layout = [self.spec.cycle.to_json(), [tile.layout for tile, _ in self.labelled]]
        return fingerprint("train-crops", _VERSION, [self.parameters, layout], inputs)

    def _item(self, properties: Json, files: Json, borrowing: set[Tile]) -> Item:
        used, spec = [tile for tile, _ in self.labelled], self.spec
        period, sar = self.settings.period, self.settings.sar
        inputs = self._inputs(borrowing)
        return models.item(
            self.key,
            self._fingerprint(inputs),
            [scene.item for tile in used for scene in tile.scenes],
            shapely.union_all([grid_footprint(tile.grid, tile.owned) for tile in used]),
            properties=properties,
            assets=files,
            inputs=inputs,
            watches=(
                *(tile.watch(spec.bands, period) for tile in used),
                *(tile.watch_radar(sar, spec.sar_bands, period) for tile in used if sar),
            ),
        )


def review(items: Sequence[Item]) -> list[str]:
    return models.review(items[0], "pixel", FEWEST, _FEW)
