"""Labelled photos: their classes, and which are for training, validation and the test."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence

from swath.store.classes import class_key
from swath_catalog.item import Item, fingerprint

_TEST, _VALIDATION = 0.2, 0.1


def class_of(photo: Item) -> str:
    return class_key(photo.properties["swath:label"])


def names(spellings: Iterable[str]) -> dict[str, str]:
    """The first spelling of each class, by its key."""
    found: dict[str, str] = {}
    for name in spellings:
        found.setdefault(class_key(name), name)
    return found


def content(photo: Item) -> str:
    """What copies of a photo share, in any collection."""
    return photo.properties["swath:sources"][0]["checksum"][-16:]


def split(photos: Sequence[Item], fraction: float, seed: int) -> dict[str, list[Item]]:
    """As the folders say. If they say nothing, a fifth of each class is for the test.

    The test does not depend on the seed, so that runs can be compared.
    """
    given = {photo.properties.get("swath:subset") for photo in photos}
    classes: dict[str, list[Item]] = defaultdict(list)
    found: dict[str, list[Item]] = {"train": [], "val": [], "test": []}
    for photo in sorted(photos, key=content):
        subset = photo.properties.get("swath:subset") or "train"
        (classes[class_of(photo)] if subset == "train" else found[subset]).append(photo)
    for own in classes.values():
        if not given & {"train", "val", "test"}:
            found["test"] += _take(own, _TEST)
        own.sort(key=lambda photo: fingerprint("shuffle", seed, content(photo)))
        if "val" not in given:
            found["val"] += _take(own, _VALIDATION)
        found["train"] += own[: max(round(fraction * len(own)), 1)]
    return found


def _take(photos: list[Item], share: float) -> list[Item]:
    return [photos.pop() for _ in range(round(share * len(photos)))]
