"""Training one point model: a census, the network, its scores, then the item."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import shapely
import torch

from swath import options
from swath.nets import classifier, losses, metrics, training
from swath.nets.ptv3 import PointTransformer
from swath.stages import models, scoring, surveys
from swath.stages.points import clouds, samplings, traits
from swath.stages.points.census import Census
from swath.stages.points.reading import Points, Source
from swath.stages.points.schemes import Scheme
from swath.stages.points.spec import Spec
from swath.store import assets
from swath.store.checkpoints import Checkpoints, Slot
from swath.store.footprint import Region
from swath.store.grids import Array
from swath.store.points import Cloud
from swath_catalog.commit import Change
from swath_catalog.errors import SwathError
from swath_catalog.item import Input, Item, Json, Key, fingerprint
from swath_catalog.places import Place

_VERSION = 1
_FEWEST, _FEW = 20, 1000  # points of a class: to be learnt at all, and to be learnt well
_RATES = {"compact": 5e-3, "standard": 2e-3}
_COVERAGE = 0.2  # of every class, that must have a trait for the model to use it
_CALIBRATING = 16  # of the points held out, one in so many


@dataclass(frozen=True, slots=True)
class Lesson:
    root: Place
    key: Key
    clouds: Sequence[Cloud]
    unlabelled: Sequence[Item]
    region: Region | None
    scheme: Scheme
    settings: options.TrainPoints
    parameters: Json
    base: Item | None  # the model to fine-tune
    current: Item | None

    @property
    def inputs(self) -> tuple[Input, ...]:
        found = [cloud.item.read_as("points") for cloud in self.clouds]
        found += [item.read_as("unlabelled") for item in self.unlabelled]
        return tuple(sorted(found + ([self.base.read_as("base")] if self.base else [])))

    @property
    def fingerprint(self) -> str:
        return fingerprint("train-points", _VERSION, self.parameters, self.inputs)

    def train(self) -> Change:
        settings = self.settings
        sources = self._sources(self.scheme, tuple(traits.COLUMNS))
        census = Census.take(sources, len(self.scheme.codes))
        totals = dict(zip(self.scheme.codes, census.counts.sum(axis=0).tolist(), strict=True))
        if len(learnt := np.flatnonzero(census.counts.sum(axis=0) >= _FEWEST).tolist()) < 2:
            found = f"only the class {[*totals][learnt[0]]}" if learnt else "no class"
            raise SwathError(
                f"The selected clouds have {found} with {_FEWEST} points or more, and a model "
                "needs two classes. Check --classes, --ignore and --bbox against the codes that "
                f"`swath show {self.clouds[0].item.key}` lists."
            )
        census = census.split(learnt, settings.fraction, settings.seed)
        scheme, spec = self.scheme.only(learnt), self._spec(sources, census)
        classes = [self.scheme.classes[number] for number in learnt]
        groups = self._surveys(self._sources(scheme, spec.inputs), spec)
        kept = Checkpoints(self.root, self.key, self.fingerprint)
        with training.seeded(settings.seed):
            net = spec.network(len(classes))
            if self.base:
                models.inherit(self.root, self.base, net, classes)
            history = self._fit(net, spec, groups, census, scheme, kept.slot("state"))
        properties = {
            **spec.fields(),
            "swath:scheme": self.scheme.to_json(),
            "swath:samples": int(census.counts[census.taught].sum()),
            "swath:class_samples": list(map(list, totals.items())),
            "swath:history": [[epoch.loss, None] for epoch in history],
            "swath:taught": self._taught,
        }
        if census.held_out.any():
            matrix = _validate(net, spec, groups, census)
            properties |= scoring.score_fields(
                matrix, classes, model=self.key.id, split="validation", unit="points"
            )
        source = {
            "name": "points",
            "bands": [],
            "input": models.rows("point", spec.channels, "channel"),
        }
        output = models.classifying(classes) | {
            "result": models.rows("point", len(classes), "class")
        }
        properties |= models.mlm_fields(self.key.id, net, self.parameters, source, output)
        items = [cloud.item for cloud in self.clouds]
        with assets.fresh_folder(self.root, self.key) as folder:
            item = models.item(
                self.key,
                self.fingerprint,
                items,
                shapely.union_all([item.geometry for item in items]),
                properties=properties,
                assets=models.save(self.root, folder, net, ()),
                inputs=self.inputs,
                # A cloud may meet a box and yet have no point in it.
                watches=()
                if self.region
                else (models.watch(self.parameters["collection"], settings),),
            )
        kept.clear()
        return Change.writing(item, self.current)

    def _sources(self, scheme: Scheme, inputs: tuple[str, ...]) -> list[Source]:
        return [
            Source(
                cloud,
                surveys.map_crs(cloud.item),
                inputs,
                self.region,
                scheme.lookup(cloud.item, self.settings.ignore),
                flagged=False,
            )
            for cloud in self.clouds
        ]

    def _surveys(self, sources: Sequence[Source], spec: Spec) -> list[list[Source]]:
        by_id = {source.cloud.item.id: source for source in sources}
        items = [cloud.item for cloud in self.clouds]
        return [
            [source, *(by_id[item.id] for item in near if by_id[item.id].crs == source.crs)]
            for source, near in zip(sources, clouds.around(items, items, spec.reach), strict=True)
        ]

    def _spec(self, sources: Sequence[Source], census: Census) -> Spec:
        settings = self.settings

        def is_common(trait: str) -> bool:
            """If a class lacked it, having it would be taken for a sign of the other classes."""
            having = np.array([source.scales.has(trait) for source in sources])[census.clouds]
            shares = census.counts[having].sum(axis=0) / census.counts.sum(axis=0)
            return bool(shares.min() >= _COVERAGE)

        if self.base:
            spec = Spec.of(self.base)
        else:
            arch, sampling = self.parameters["arch"], settings.sampling or "blocks"
            # Sparse surveys get larger voxels, so that each still has neighbours.
            coarser = 2 ** max(round(math.log2(3 / census.density) / 2), 0)
            voxel = settings.voxel or (0.1 if arch == "standard" else 0.5 * min(coarser, 8))
            inputs = (
                tuple(filter(is_common, traits.COLUMNS)) if sampling == "blocks" else ("colour",)
            )
            block = min(max(128 * voxel, 32), 512)
            spec = Spec(arch=arch, sampling=sampling, voxel=voxel, block=block, inputs=inputs)
        inputs = spec.inputs if settings.inputs is None else settings.inputs
        return replace(
            spec, block=settings.block or spec.block, inputs=inputs, density=census.density
        )

    def _fit(
        self,
        net: PointTransformer,
        spec: Spec,
        groups: Sequence[Sequence[Source]],
        census: Census,
        scheme: Scheme,
        checkpoint: Slot,
    ) -> list[training.Epoch]:
        settings, counts = self.settings, torch.from_numpy(census.counts[census.taught].sum(axis=0))
        criterion = partial(
            losses.focal,
            gamma=settings.focus,
            weights=losses.class_weights(counts) if "weighted" in settings.loss else None,
            smoothing=settings.smoothing,
        )
        task = samplings.SAMPLES[spec.sampling](
            spec, groups, census, criterion, scheme.roles, settings.augment
        )
        rate = _RATES[spec.arch] * (models.FINE_TUNING if self.base else 1)
        recipe = training.Recipe(rate, muon=True, clip=1.0, warm_up=0.11)
        history = models.fit(net, task, settings.epochs, recipe, checkpoint)
        # Rare classes are shown often so that they are learnt, and not so that they are expected.
        net.head.bias.data -= task.excess().to(net.head.bias.device)
        return history

    @property
    def _taught(self) -> list[Json]:
        """The clouds that it learns from and where, with those of the model that it starts from."""
        marks = [mark for cloud in self.clouds for mark in clouds.marks(cloud.item)]
        own = self.settings.where_and_when() | {"clouds": marks}
        return [*(self.base.properties["swath:taught"] if self.base else ()), own]


def _validate(
    net: PointTransformer, spec: Spec, groups: Sequence[Sequence[Source]], census: Census
) -> Array:
    """Gives the confusion matrix of the held-out points, and calibrates the confidence on them."""
    matrices, samples = [], {}

    def keep(cloud: int, places: Array, points: Points, logits: torch.Tensor) -> None:
        found = logits.argmax(1).numpy()
        matrices.append(metrics.confusion(points.labels, found, logits.shape[1]))
        some = slice(None, None, _CALIBRATING)
        samples[cloud, places[0]] = logits[some].clone(), torch.tensor(points.labels[some])

    labeller = samplings.labeller(net, spec)
    for cloud, sources in enumerate(groups):
        if plots := census.plots(cloud):
            labeller.label(sources, partial(keep, cloud), plots)
    logits, targets = map(torch.cat, zip(*map(samples.__getitem__, sorted(samples)), strict=True))
    net.temperature.fill_(classifier.temperature(logits, targets))
    return np.sum(matrices, axis=0)


def review(items: Sequence[Item]) -> list[str]:
    return models.review(items[0], "point", _FEWEST, _FEW)
