"""Training one photo model: the network, its calibration and its limits, then the item."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import shapely
import torch

from swath import options, progress
from swath.nets import classifier, metrics, training
from swath.nets.photos import PhotoClassifier
from swath.stages import models, scoring
from swath.stages.leaves import backbones, subsets
from swath.stages.leaves.samples import Samples
from swath.stages.leaves.views import POLICIES, Variant, Viewer
from swath.store import assets
from swath.store.bands import Category, colours
from swath.store.checkpoints import Checkpoints, Slot
from swath_catalog.commit import Change
from swath_catalog.item import Input, Item, Json, Key, fingerprint
from swath_catalog.places import Place

_VERSION = 1
_FEW = 20  # photos, below which a class is hardly learnt
_RATE = 1.5e-3
_TURNS = 3  # of each photo, for a model that has learnt from turned ones
_FINISHING = 0.25  # of the epochs, added with the validation photos
_KEPT = 0.7  # the probability of its true class that `filtered` asks of a variant
_TOLERANCE = 1.3  # times the strangeness of nearly the strangest known photo


@dataclass(frozen=True)
class Lesson:
    root: Place
    key: Key
    photos: Sequence[Item]  # all that were selected
    parts: Mapping[str, Sequence[Item]]
    settings: options.TrainLeaves
    parameters: Json
    base: Item | None  # the model to fine-tune
    current: Item | None

    @cached_property
    def inputs(self) -> tuple[Input, ...]:
        roles = {photo.id: subset for subset, photos in self.parts.items() for photo in photos}
        found = [photo.read_as(roles.get(photo.id, "unused")) for photo in self.photos]
        return tuple(sorted(found + ([self.base.read_as("base")] if self.base else [])))

    @cached_property
    def fingerprint(self) -> str:
        return fingerprint("train-leaves", _VERSION, self.parameters, self.inputs)

    @cached_property
    def classes(self) -> dict[str, Category]:
        """By key."""
        names = subsets.names(sorted(it.properties["swath:label"] for it in self.parts["train"]))
        values = range(1, len(names) + 1)
        return dict(zip(names, map(Category, values, names.values(), colours(values)), strict=True))

    @property
    def viewer(self) -> Viewer:
        turns = _TURNS if self.settings.augmentation == "field" else 1
        return Viewer(self.root, self.parameters["size"], turns)

    @cached_property
    def held(self) -> list[Item]:
        return [it for it in self.parts["val"] if subsets.class_of(it) in self.classes]

    def train(self) -> Change:
        """The network is scored on the validation photos, and then learns from those too."""
        settings, taught = self.settings, self.parts["train"]
        kept = Checkpoints(self.root, self.key, self.fingerprint)
        stages = [kept.slot(name) for name in ("basic", "first", "last")]
        variants, count = list(map(self._variants, (*taught, *self.held))), len(taught)
        if settings.augmentation == "filtered":
            self._fit(judge := self._network(), variants[:count], "basic", stages[0])
            variants = self._filtered(judge, variants)
        crops = settings.augmentation if settings.augmentation in ("basic", "field") else None
        history = self._fit(net := self._network(), variants[:count], crops, stages[1])
        scores = self._validate(net) if self.held else {}
        if self.held and settings.fraction == 1:
            history += self._fit(net, variants, crops, stages[2], finishing=True)
        classes, counts = list(self.classes.values()), Counter(map(subsets.class_of, taught))
        every = subsets.names(
            (
                *(it.name for it in classes),
                *(it.properties["swath:label"] for part in self.parts.values() for it in part),
            )
        )
        seen = {subsets.content(it) for it in (*taught, *self.parts["val"])}
        size = self.viewer.size
        source = {"name": "photo", "bands": ["red", "green", "blue"], "input": models.tensor(3)}
        source["input"]["shape"][2:] = size, size  # type: ignore[index]
        result = models.rows("batch", len(classes), "class")
        output = models.classifying(classes) | {"tasks": ["classification"], "result": result}
        properties = {
            **scores,
            **self._limits(net),
            **models.mlm_fields(self.key.id, net, self.parameters, source, output),
            "swath:stage": "leaves",
            "swath:network": {
                "arch": self.parameters["arch"],
                "size": size,
                "turns": self.viewer.turns,
            },
            "swath:samples": len(taught),
            "swath:variants": sum(map(len, variants[:count])) - count,
            "swath:class_samples": [[name, counts[key]] for key, name in every.items()],
            "swath:history": [[epoch.loss, None] for epoch in history],
            "swath:taught": sorted(
                seen | set(self.base.properties["swath:taught"] if self.base else ())
            ),
        }
        with assets.fresh_folder(self.root, self.key) as folder:
            item = models.item(
                self.key,
                self.fingerprint,
                taught,
                shapely.GeometryCollection([it.geometry for it in taught]).envelope,
                properties=properties,
                assets=models.save(self.root, folder, net, source["bands"]),  # type: ignore[arg-type]
                inputs=self.inputs,
                watches=(models.watch(self.parameters["collection"], self.settings),),
            )
        kept.clear()
        return Change.writing(item, self.current)

    def _targets(self, photos: Sequence[Item]) -> torch.Tensor:
        return torch.tensor([self.classes[subsets.class_of(it)].value - 1 for it in photos])

    def _variants(self, photo: Item) -> list[Variant]:
        """First the photo itself."""
        seed = int(subsets.content(photo)[:12], 16) + POLICIES * self.settings.seed
        count = POLICIES * (self.settings.augmentation in ("autoaugment", "filtered"))
        return [Variant(photo), *(Variant(photo, it, seed + it) for it in range(count))]

    def _network(self) -> PhotoClassifier:
        settings, classes = self.settings, list(self.classes.values())
        with training.seeded(settings.seed):
            weights = "random" if self.base else settings.weights
            net = backbones.network(self.parameters["arch"], self.viewer.size, classes, weights)
        if self.base:
            models.inherit(self.root, self.base, net, classes)
        if settings.weights.lower() != "random":
            backbones.freeze_early_layers(net)
        return net

    def _fit(
        self,
        net: PhotoClassifier,
        variants: Sequence[Sequence[Variant]],
        crops: str | None,
        checkpoint: Slot,
        *,
        finishing: bool = False,
    ) -> list[training.Epoch]:
        task = Samples(
            self.viewer, variants, self._targets([it[0].photo for it in variants]), crops
        )
        rate = _RATE * (models.FINE_TUNING if self.base or finishing else 1)
        epochs = math.ceil(self.settings.epochs * (_FINISHING if finishing else 1))
        with training.seeded(self.settings.seed + finishing):
            return models.fit(
                net, task, epochs, training.Recipe(rate, clip=1.0, warm_up=0.15), checkpoint
            )

    def _filtered(
        self, judge: PhotoClassifier, variants: Sequence[Sequence[Variant]]
    ) -> list[list[Variant]]:
        """Each photo, with those of its variants that still look like its class."""
        kept, targets = [], self._targets([own[0].photo for own in variants])
        with progress.bar("Filtering", POLICIES * len(variants)) as advance:
            for rows in torch.arange(len(variants)).split(64):
                some = [variants[row] for row in rows.tolist()]
                logits = self.viewer.outputs(
                    judge, [it for own in some for it in own[1:]], advance
                )[0]
                chances = logits.softmax(1).view(len(rows), POLICIES, -1)
                for own, each, target in zip(some, chances, targets[rows], strict=True):
                    good = (each[:, target] >= _KEPT).tolist()
                    kept.append(
                        [own[0], *(it for it, keep in zip(own[1:], good, strict=True) if keep)]
                    )
        return kept

    def _validate(self, net: PhotoClassifier) -> Json:
        """Also sets its temperature."""
        with progress.bar("Validating", len(self.held)) as advance:
            logits = self.viewer.outputs(net, list(map(Variant, self.held)), advance)[0]
        targets, classes = self._targets(self.held), list(self.classes.values())
        net.temperature.fill_(classifier.temperature(logits, targets))
        matrix = metrics.confusion(targets.numpy(), logits.argmax(1).numpy(), len(classes))
        return scoring.score_fields(
            matrix, classes, model=self.key.id, split="validation", unit="photos"
        )

    def _limits(self, net: PhotoClassifier) -> Json:
        """Teach it what is usual, and tell how strange a photo may be."""
        photos, count = (
            list(map(Variant, (*self.parts["train"], *self.held))),
            len(self.parts["train"]),
        )
        with progress.bar("Calibrating", len(photos)) as advance:
            _, textures, coloured = replace(self.viewer, turns=1).outputs(net, photos, advance)
        distances = [net.cross_validated(textures[:count]), net.strangeness(textures[count:])]
        net.remember(textures)
        return {
            "swath:strangest": _TOLERANCE
            * max(it.quantile(0.99).item() for it in distances if len(it)),
            "swath:needs_colour": coloured.float().mean().item() > 0.95,
        }


def review(items: Sequence[Item]) -> list[str]:
    return models.review(items[0], "photo", 1, _FEW)
