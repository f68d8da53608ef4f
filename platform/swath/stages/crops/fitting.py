"""From samples to a classifier and its validation scores."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np
import torch

from swath import options
from swath.nets import classifier, device, metrics, training
from swath.nets.classifier import Classifier
from swath.nets.patches import PatchTask
from swath.nets.svm import Svm
from swath.stages import models
from swath.stages.crops import splits
from swath.stages.crops.samples import Samples
from swath.store.checkpoints import Checkpoints
from swath.store.grids import Array
from swath_catalog.item import Json

_PLENTY = 30_000  # samples, from which those held out are not missed
_RECIPES = {"adamw": training.Recipe(), "sgd": training.Recipe(0.05, 5e-4, sgd=True)}


@dataclass(slots=True)
class Fitting:
    """A first classifier leaves some blocks out, to be scored. The final one learns from all."""

    drawn: Samples
    settings: options.TrainCrops
    start: Callable[[], Classifier] | None  # makes a network to train; None for an SVM
    kept: Checkpoints
    fields: Json = field(default_factory=dict)  # what there is to record

    def run(self) -> tuple[Classifier, Array | None]:
        """Also gives the confusion matrix, if anything could be held out."""
        settings = self.settings
        targets = splits.numbered(self.drawn.codes)
        held_out = splits.hold_out(self.drawn.blocks, targets, settings.seed)
        inputs = [torch.from_numpy(part) for part in self.drawn.inputs]
        task = PatchTask(
            inputs,
            torch.from_numpy(targets),
            torch.from_numpy(held_out),
            settings.balance,
            settings.augment,
        )
        fit = self._network if self.start else self._machine
        net = fit(task)
        if not held_out.any():
            return net, None
        logits = task.logits(net, device.pick())
        if len(targets) < _PLENTY:
            net = fit(replace(task, held_out=torch.zeros_like(task.held_out)))
        net.temperature.fill_(classifier.temperature(logits, task.targets[task.held_out]))
        return net, metrics.confusion(targets[held_out], logits.argmax(1).numpy(), logits.shape[1])

    def _network(self, task: PatchTask) -> Classifier:
        assert self.start
        epochs, recipe = self.settings.epochs, _RECIPES[self.settings.optimiser]
        if self.settings.from_model:
            recipe = replace(recipe, learning_rate=models.FINE_TUNING * recipe.learning_rate)
        title = "Training on all samples" if self.fields else "Training"
        state = self.kept.slot("last" if self.fields else "first")
        with training.seeded(self.settings.seed):
            # Choosing an epoch by the validation score would flatter that score.
            history = models.fit(
                net := self.start(), task, epochs, recipe, state, title=title, best=False
            )
        self.fields.setdefault("swath:history", [[epoch.loss, epoch.score] for epoch in history])
        return net

    def _machine(self, task: PatchTask) -> Classifier:
        from swath.stages.crops.search import Problem

        (patches,), settings = self.drawn.inputs, self.settings
        features, rows = patches.reshape(len(patches), -1), np.flatnonzero(~task.held_out.numpy())
        problem = Problem(
            features, task.targets.numpy(), self.drawn.blocks, settings.balance, settings.seed
        )
        if not self.fields:
            scores = problem.search(rows)
            self.fields["swath:search"] = [[*pair, score] for pair, score in scores.items()]
            self.fields["swath:c"], self.fields["swath:gamma"] = max(scores, key=scores.__getitem__)
        fitted = problem.fit(rows, self.fields["swath:c"], self.fields["swath:gamma"])
        return Svm.of(fitted, patches.shape[1])
