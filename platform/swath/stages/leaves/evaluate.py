"""The evaluate step of the leaf stage: diagnoses against the folders' classes."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from swath import options
from swath.jobs import Plan
from swath.nets import metrics
from swath.stages import scoring
from swath.stages.leaves import subsets
from swath.stages.leaves.predict import UNCERTAIN
from swath.stages.report import Picture
from swath.store import selection
from swath.store.bands import Category
from swath.store.classes import class_key
from swath_catalog.catalog import Catalog
from swath_catalog.errors import SwathError
from swath_catalog.item import Item

_SHOWN = 24  # mistakes in the report


def plan(catalog: Catalog, output: str, truth: str, settings: options.Evaluate) -> Plan:
    settings.refuse(f"'{output}' holds diagnoses", "probability_sample", "ignore")
    found = selection.select(
        catalog, output, "diagnosis", region=settings.region, period=settings.period
    )
    photos = selection.select(catalog, truth, "photo")
    labelled = {subsets.content(it): it for it in photos if "swath:label" in it.properties}
    every = [(it, photo) for it in found if (photo := labelled.get(it.properties["swath:photo"]))]
    if not every:
        raise SwathError(
            f"None of the photos behind '{output}' is a labelled one of '{truth}'. Run "
            f"`swath predict` on '{truth}', which must have been ingested with --kind labels."
        )
    unseen = [pair for pair in every if not pair[0].properties["swath:seen"]]
    test = [pair for pair in unseen if pair[1].properties.get("swath:subset") == "test"]
    pairs = test or unseen or every
    truths, outputs = [photo.read_as("truth") for _, photo in pairs], [it for it, _ in pairs]
    result = scoring.plan(catalog, outputs, truths, truth, settings, partial(_score, pairs))
    if left := len(every) - len(pairs):
        result.notes.append(f"Not scored: {left} photos for training or validation.")
    return result


def _score(pairs: Sequence[tuple[Item, Item]], item: Item, folder: Path) -> list[Picture]:
    """An uncertain photo counts against its class, as a diagnosis that was missed."""
    said, true = ([it.properties for it in side] for side in zip(*pairs, strict=True))
    known = (name for fields in said for name in fields["swath:probabilities"])
    names = subsets.names([*known, *(fields["swath:label"] for fields in true)])
    numbers = {key: number for number, key in enumerate(names)}
    classes = [Category(number, name, "") for number, name in enumerate(names.values(), 1)]
    truth, found = (
        np.array(
            [
                len(names) if it.get("swath:uncertain") else numbers[class_key(it["swath:label"])]
                for it in side
            ]
        )
        for side in (true, said)
    )
    classes += [Category(0, UNCERTAIN, "")] * (len(names) in found)
    model = ", ".join(sorted({fields["swath:model"] for fields in said}))
    split = "includes training" if any(fields["swath:seen"] for fields in said) else "test"
    matrix = metrics.confusion(truth, found, len(classes))
    item.properties.update(
        scoring.score_fields(matrix, classes, model=model, split=split, unit="photos")
    )
    wrong = sorted(
        np.flatnonzero(truth != found).tolist(), key=lambda n: -said[n]["swath:confidence"]
    )
    return [
        Picture(
            f"{true[n]['swath:label']}, taken for {said[n]['swath:label']} "
            f"({said[n]['swath:confidence']:.0%})\n{true[n]['title']}",
            pairs[n][1].assets["preview"],
            gallery="The most confident mistakes",
        )
        for n in wrong[:_SHOWN]
    ]
