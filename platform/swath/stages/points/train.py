"""Planning the train step of the point stage: its clouds, classes and starting point."""

from __future__ import annotations

from swath import options
from swath.jobs import Plan
from swath.stages import models
from swath.stages.points import clouds, schemes
from swath.stages.points.lesson import Lesson, review
from swath.stages.points.schemes import Scheme
from swath_catalog.catalog import Catalog
from swath_catalog.errors import SwathError
from swath_catalog.item import MODELS, Key


def plan(
    catalog: Catalog, collection: str, name: str, settings: options.TrainPoints, *, retrain: bool
) -> Plan:
    key, current = Key(MODELS, name), models.current(catalog, name)
    base = models.base(catalog, name, settings.from_model, "points")
    if base:
        given = settings.model_dump(include={"arch", "sampling", "voxel"}, exclude_none=True)
        models.check_inherited(base, given, base.properties["swath:network"])
    scheme = Scheme.load(settings.classes) if settings.classes else None
    # The file's content counts, and not its path.
    parameters = settings.model_dump(mode="json") | {
        "collection": collection,
        "classes": scheme and scheme.to_json(),
        "arch": settings.arch or (base.properties["mlm:architecture"] if base else "compact"),
    }
    if not retrain and (kept := models.kept(catalog, current, parameters)):
        return kept
    selected, region = clouds.select(catalog, collection, settings)
    scheme = scheme or Scheme.of([cloud.item for cloud in selected])
    labelled = [cloud for cloud in selected if scheme.is_labelled(cloud.item)]
    others = [cloud.item for cloud in selected if cloud not in labelled]
    if not labelled:
        found = sorted({it.value for item in others for it in schemes.counts(item)})
        raise SwathError(
            f"The clouds of '{collection}' are unlabelled: every point has the class "
            f"{' or '.join(map(str, found))}. If another dimension holds the labels, ingest them "
            "with --label-field. If these codes are classes, name them with --classes."
        )
    notes = [f"Left out, with no labels: {clouds.titles(others)}."] if others else []
    if lacking := scheme.lacking([cloud.item for cloud in labelled], settings.ignore):
        notes.append(f"Not learnt from, as no class has their code: {lacking}.")
    lesson = Lesson(
        catalog.root, key, labelled, others, region, scheme, settings, parameters, base, current
    )
    return models.plan(lesson, notes, review)
