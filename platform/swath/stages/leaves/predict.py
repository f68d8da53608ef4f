"""The predict step of the leaf stage: an item with a diagnosis for each photo."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

from swath import options, progress
from swath.jobs import Job, PartialError, Plan, SourceError, first_few
from swath.nets.photos import PhotoClassifier
from swath.stages import models, outputs
from swath.stages.leaves import backbones, subsets
from swath.store import assets, selection
from swath_catalog.catalog import Catalog
from swath_catalog.commit import Change
from swath_catalog.item import Input, Item, Json, Key, fingerprint
from swath_catalog.places import Place

UNCERTAIN = "uncertain"
_VERSION = 1
_TOGETHER = 256  # photos in a job
_COPIED = ("title", "swath:altitude", "swath:camera", "swath:clock", "swath:dated_by")


def plan(
    catalog: Catalog, model: Item, collection: str, to: str, settings: options.Predict
) -> Plan:
    backbones.require()
    settings.refuse(f"The model '{model.id}' classifies photos", "sar", "days", "trust_mask")
    stored = outputs.stored(catalog, to, "diagnoses", lambda item: item.kind == "diagnosis")
    photos = selection.select(
        catalog, collection, "photo", region=settings.region, period=settings.period
    )
    present = {item.id for item in catalog.current(collection)}
    gone = (item for item in stored.values() if item.id not in present)
    result = Plan(
        retire=[it for it in gone if it.inputs[0].collection == collection], review=_review
    )
    diagnoser, due = Diagnoser(catalog.root, model, to), []
    for photo in photos:
        if (item := stored.get(photo.id)) and item.fingerprint == diagnoser.fingerprint(photo):
            result.unchanged.append(item)
        else:
            due.append(photo)
    for some in (due[at : at + _TOGETHER] for at in range(0, len(due), _TOGETHER)):
        expect = {item.key: item.fingerprint for it in some if (item := stored.get(it.id))}
        work = partial(diagnoser.write, some, expect)
        result.jobs.append(
            Job(f"{len(some)} photos from {some[0].id}", work, exclusive=True, network=True)
        )
    return result


def _review(items: Sequence[Item]) -> list[str]:
    titles: dict[str, list[str]] = {}
    for fields in (item.properties for item in items if item.properties["swath:uncertain"]):
        titles.setdefault(fields["swath:reason"], []).append(fields["title"])
    return [f"Uncertain, as {reason}: {first_few(own)}" for reason, own in titles.items()]


@models.once
def _network(root: Place, model: Item) -> PhotoClassifier:
    shape = model.properties["swath:network"]
    net = backbones.network(shape["arch"], shape["size"], models.classes_of(model))
    models.load(root, model, net)
    return net


@dataclass(frozen=True)
class Diagnoser:
    root: Place
    model: Item
    collection: str

    @cached_property
    def taught(self) -> set[str]:
        return set(self.model.properties["swath:taught"])

    def inputs(self, photo: Item) -> tuple[Input, ...]:
        return photo.read_as("photo"), self.model.read_as("model")

    def fingerprint(self, photo: Item) -> str:
        return fingerprint("predict-leaves", _VERSION, None, self.inputs(photo))

    def write(self, photos: Sequence[Item], expect: Mapping[Key, str]) -> Change:
        try:
            return Change(list(self._items(photos)), expect=expect)
        except SourceError:  # one at a time, to find all that are damaged
            items, errors = list[Item](), []
            for photo in photos:
                try:
                    items += self._items([photo])
                except SourceError as error:
                    errors.append(error)
            raise PartialError(errors, Change(items, expect=expect)) from None

    def _items(self, photos: Sequence[Item]) -> Iterator[Item]:
        from swath.stages.leaves.views import Variant, Viewer

        net, fields = _network(self.root, self.model), self.model.properties
        viewer = Viewer(self.root, *map(fields["swath:network"].get, ("size", "turns")))
        with progress.bar("Photos", len(photos)) as advance:
            logits, textures, coloured = viewer.outputs(net, list(map(Variant, photos)), advance)
        chances = (logits / net.temperature.item()).softmax(1).tolist()
        strangeness = (net.strangeness(textures) / max(fields["swath:strangest"], 1e-3)).tolist()
        for photo, own, strange, colour in zip(photos, chances, strangeness, coloured, strict=True):
            yield Item(
                collection=self.collection,
                id=photo.id,
                kind="diagnosis",
                fingerprint=self.fingerprint(photo),
                geometry=photo.geometry,
                datetime=photo.datetime,
                end_datetime=photo.end_datetime,
                properties={
                    **assets.SOFTWARE,
                    **{key: photo.properties[key] for key in _COPIED if key in photo.properties},
                    **self._verdict(own, strange, bool(colour)),
                    "swath:model": self.model.id,
                    "swath:photo": (content := subsets.content(photo)),
                    "swath:seen": content in self.taught,
                },
                inputs=self.inputs(photo),
            )

    def _verdict(self, chances: Sequence[float], strangeness: float, coloured: bool) -> Json:
        names = [category.name for category in models.classes_of(self.model)]
        confidence, label = max(zip(chances, names, strict=True))
        reason = None
        if self.model.properties["swath:needs_colour"] and not coloured:
            reason = "it has no colour"
        elif strangeness > 1:
            reason = "it is unlike the training photos"
        return {
            "swath:label": UNCERTAIN if reason else label,
            "swath:confidence": 0.0 if reason else round(confidence, 4),
            "swath:uncertain": bool(reason),
            **({"swath:reason": reason} if reason else {}),
            "swath:strangeness": round(strangeness, 3),
            "swath:probabilities": {n: round(it, 4) for n, it in zip(names, chances, strict=True)},
        }
