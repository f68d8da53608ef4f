"""Planning the train step of the leaf stage: its photos, classes and starting point."""

from __future__ import annotations

from swath import options
from swath.jobs import Plan
from swath.stages import models
from swath.stages.leaves import backbones, subsets
from swath.store import assets, selection
from swath_catalog.catalog import Catalog
from swath_catalog.errors import SwathError
from swath_catalog.item import MODELS, Key


def plan(
    catalog: Catalog, collection: str, name: str, settings: options.TrainLeaves, *, retrain: bool
) -> Plan:
    backbones.require()
    from swath.stages.leaves.lesson import Lesson, review

    key, current = Key(MODELS, name), models.current(catalog, name)
    file = backbones.weights_file(settings.weights)
    if base := models.base(catalog, name, settings.from_model, "leaves"):
        shape = base.properties["swath:network"]
        models.check_inherited(
            base,
            settings.model_dump(include={"arch", "size", "weights"}, exclude_defaults=True),
            shape,
        )
    else:
        arch = backbones.architecture(settings.arch, file)
        shape = {"arch": arch, "size": settings.size or backbones.usual_size(arch)}
    # The file's content counts, and not its path.
    start = assets.checksum(file) if file else settings.weights.lower()
    parameters = (
        settings.model_dump(mode="json") | shape | {"collection": collection, "weights": start}
    )
    if not retrain and (kept := models.kept(catalog, current, parameters)):
        return kept
    photos = selection.select(
        catalog, collection, "photo", region=settings.region, period=settings.period
    )
    labelled = [photo for photo in photos if "swath:label" in photo.properties]
    parts = subsets.split(labelled, settings.fraction, settings.seed)
    if len(found := subsets.names(it.properties["swath:label"] for it in parts["train"])) < 2:
        having = f"only the class {next(iter(found.values()))}" if found else "no class"
        raise SwathError(
            f"The training photos of '{collection}' have {having}, and a model needs two. Ingest a "
            "folder that has a subfolder for each class, with --kind labels."
        )
    notes = []
    if bare := len(photos) - len(labelled):
        notes.append(f"Photos left out, with no class: {bare}.")
    if parts["test"]:
        notes.append(
            f"{len(parts['test'])} photos are kept for the test. To score them, run `swath predict "
            f"{name} -c {collection} --to OUTPUT` and `swath evaluate OUTPUT --truth {collection}`."
        )
    lesson = Lesson(catalog.root, key, photos, parts, settings, parameters, base, current)
    return models.plan(lesson, notes, review)
