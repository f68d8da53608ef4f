"""Planning the train step of the leaf stage: its photos, classes and starting point."""

from __future__ import annotations

from collections.abc import Sequence

from swath import options
from swath.jobs import Job, Plan
from swath.stages import models
from swath.stages.leaves import backbones, subsets
from swath.store import assets, selection
from swath.store.footprint import Region
from swath_catalog.catalog import Catalog
from swath_catalog.errors import SwathError
from swath_catalog.item import MODELS, Item, Key, check_name
from swath_catalog.times import Period

_FEW = 20  # photos, below which a class is hardly learnt


def plan(
    catalog: Catalog, collection: str, name: str, settings: options.TrainLeaves, *, retrain: bool
) -> Plan:
    backbones.require()
    from swath.stages.leaves.lesson import Lesson

    key = Key(MODELS, check_name(name, "model"))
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
    current = next(iter(catalog.current(MODELS, [name])), None)
    if not retrain and (kept := models.kept(catalog, current, parameters)):
        return kept
    region, period = Region.parse(settings.bbox, settings.bbox_crs), Period.parse(settings.datetime)
    photos = selection.select(catalog, collection, "photo", region=region, period=period)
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
    if current and current.fingerprint == lesson.fingerprint:
        return Plan(unchanged=[current], notes=notes, review=_review)
    return Plan(
        [Job(name, lesson.train, exclusive=True, network=True, vital=True)],
        notes=notes,
        review=_review,
    )


def _review(items: Sequence[Item]) -> list[str]:
    return models.review(items[0], "photo", 1, _FEW)
