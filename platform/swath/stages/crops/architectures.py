"""The network behind each value of `--arch`."""

from __future__ import annotations

from collections.abc import Callable

from swath.nets.attention import Attention
from swath.nets.classifier import Classifier
from swath.nets.cnn import Cnn2d, Cnn3d
from swath.nets.svm import Svm
from swath.stages import models
from swath.stages.crops.spec import Spec
from swath_catalog.item import Item
from swath_catalog.places import Place

ON_A_CALENDAR: dict[str, Callable[..., Classifier]] = {"cnn2d": Cnn2d, "cnn3d": Cnn3d, "svm": Svm}


def network(spec: Spec, classes: int) -> Classifier:
    shape = dict(spec.shape)
    if kind := ON_A_CALENDAR.get(shape.pop("arch")):
        return kind(len(spec.calendar), len(spec.all_bands), classes, **shape)
    sensors = [len(bands) for bands in (spec.bands, spec.sar_bands) if bands]
    return Attention(spec.calendar, sensors, classes, **shape)


@models.once
def load(root: Place, model: Item) -> Classifier:
    models.load(root, model, net := network(Spec.of(model), len(models.classes_of(model))))
    return net.eval()
