"""Class schemes: which classes there are, and which LAS codes count as each."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain, cycle
from pathlib import Path

import numpy as np
import yaml

from swath import yaml_files
from swath.stages.points.landscaping import Roles
from swath.stages.points.reading import ABSENT, UNLABELLED
from swath.store.bands import Category, colours
from swath.store.classes import is_named, name_key, unite
from swath.store.grids import Array
from swath.store.points import ASPRS
from swath_catalog.errors import SwathError
from swath_catalog.item import Item

_READY = {
    "asprs": {name: [code] for code, name in ASPRS.items() if code},
    # With ASPRS's codes where it has one, and else the first that it leaves to users.
    "rural": {
        **{"Bridge": [17], "Water": [9], "Reservoir": [64], "Greenhouse": [65], "Road": [11]},
        **{"Land": [2], "Vegetation": [3, 4], "Forest": [5], "House": [6], "Undefined": [1]},
    },
}
_NATURAL = {
    "B8BCC2": ("other", "unclassified", "undefined"),
    "C9A66B": ("ground", "land"),
    "C5DE7A": ("low vegetation",),
    "5FAE57": ("medium vegetation", "vegetation"),
    "1F6B3A": ("high vegetation", "forest"),
    "D1495B": ("building", "house"),
    "3F7FBF": ("water",),
    "1F4E79": ("reservoir",),
    "50555C": ("road surface", "road"),
    "8E5EA8": ("bridge deck", "bridge"),
}
_ROLES = ("ground|land|terrain|road( surface)?", "water", "bridge( deck)?", "(building|house)s?")
_VIRTUAL = Category(66, "66", "")  # points that Lidar HD adds, as under bridges
_FORM = "Each line is a class and its codes, as in `vegetation: [5, 3, 4]`."


@dataclass(frozen=True, slots=True)
class Scheme:
    codes: dict[str, list[int]]  # by class, in order. Predictions are written with the first.

    @classmethod
    def load(cls, name: str) -> Scheme:
        """A ready one, or a file."""
        if name.lower() in _READY:
            return cls(_READY[name.lower()])
        if not (path := Path(name).expanduser()).is_file():
            raise SwathError(
                f"There is no class file '{name}'. Check the path, or use {' or '.join(_READY)}."
            )
        with yaml_files.composed(path) as node:
            return cls(_parse(node, path))

    @classmethod
    def of(cls, clouds: Sequence[Item]) -> Scheme:
        """Every class that the clouds have."""
        found, _ = unite([list(counts(cloud)) for cloud in clouds])
        names = Counter(name_key(it.name) for it in found)
        if any(it.value > 255 for it in found):
            raise SwathError(
                "The clouds use one code for different classes. Name the classes with --classes."
            )
        return cls(
            {
                it.name if names[name_key(it.name)] == 1 else f"{it.name} {it.value}": [it.value]
                for it in found
                if it.name != ASPRS[0] and (it.value, it.name) != (_VIRTUAL.value, _VIRTUAL.name)
            }
        )

    @classmethod
    def recorded(cls, item: Item) -> Scheme:
        return cls(dict(item.properties["swath:scheme"]))

    def to_json(self) -> list[list[object]]:
        return list(map(list, self.codes.items()))

    @property
    def classes(self) -> list[Category]:
        natural = {name: colour for colour, names in _NATURAL.items() for name in names}
        spare = cycle(it for it in colours(range(1, 17)) if it not in _NATURAL)
        return [
            Category(codes[0], name, natural.get(name_key(name)) or next(spare))
            for name, codes in self.codes.items()
        ]

    @property
    def roles(self) -> Roles:
        """By name, or by ASPRS code for a class with no name."""
        names = [
            name_key(ASPRS.get(c.value, "") if not is_named(c) else c.name) for c in self.classes
        ]
        found = ([n for n, name in enumerate(names) if re.fullmatch(it, name)] for it in _ROLES)
        return Roles(*found)

    def only(self, indices: Iterable[int]) -> Scheme:
        listed = list(self.codes.items())
        return Scheme(dict(listed[number] for number in indices))

    def lookup(self, cloud: Item, ignore: Sequence[int] = ()) -> Array:
        """The class index for each code. A name given at ingest outranks the code."""
        table = np.full(256, UNLABELLED, np.int16)
        for number, codes in enumerate(self.codes.values()):
            table[codes] = number
        numbers = {name_key(name): number for number, name in enumerate(self.codes)}
        for category in counts(cloud):
            if _is_given(category):
                table[category.value] = numbers.get(name_key(category.name), table[category.value])
            elif category == _VIRTUAL and table[category.value] == UNLABELLED:
                table[category.value] = ABSENT
        table[[code for code in ignore if 0 <= code < 256]] = ABSENT
        return table

    def is_labelled(self, cloud: Item) -> bool:
        """Codes 0 and 1 are what a cloud has before anyone classifies it."""
        found, table = counts(cloud), self.lookup(cloud)
        classes = {table[it.value] for it in found if table[it.value] >= 0}
        return len(classes) > 1 or any(it.value > 1 or _is_given(it) for it in found)

    def lacking(self, clouds: Sequence[Item], ignore: Sequence[int]) -> str:
        """The codes that count as no class, with their points."""
        found = Counter[int]()
        for cloud in clouds:
            table = self.lookup(cloud, ignore)
            found.update(
                {c.value: n for c, n in counts(cloud).items() if table[c.value] == UNLABELLED}
            )
        return ", ".join(f"{code} ({count:,} points)" for code, count in sorted(found.items()))


def counts(cloud: Item) -> dict[Category, int]:
    rows = cloud.properties["swath:class_stats"]
    return {Category(row["class"], row["name"], ""): row["count"] for row in rows}


def _is_given(category: Category) -> bool:
    return is_named(category) and category.name != ASPRS.get(category.value)


def _parse(node: yaml.Node | None, path: Path) -> dict[str, list[int]]:
    if not isinstance(node, yaml.MappingNode):
        raise SwathError(f"{path}: This is not a class file. {_FORM}")
    found: dict[str, list[int]] = {}
    for key, value in node.value:
        place, name = f"{path}:{key.start_mark.line + 1}", str(key.value).strip()
        parts = value.value if isinstance(value, yaml.SequenceNode) else [value]
        if not all(isinstance(part, yaml.ScalarNode) for part in (key, *parts)):
            raise SwathError(f"{place}: This is nested too deeply. {_FORM}")
        words = " ".join(part.value for part in parts).replace(",", " ").replace(";", " ").split()
        if not name or not words or not all(re.fullmatch(r"[0-9]{1,3}(\.0*)?", it) for it in words):
            raise SwathError(f"{place}: '{name}' needs whole codes from 0 to 255. {_FORM}")
        codes = list(dict.fromkeys(int(float(word)) for word in words))
        if max(codes) > 255:
            raise SwathError(f"{place}: LAS has no code {max(codes)}. Codes run from 0 to 255.")
        if name_key(name) in map(name_key, found):
            raise SwathError(f"{place}: The class '{name}' appears twice. Put its codes together.")
        if taken := set(codes) & set(chain(*found.values())):
            raise SwathError(f"{place}: The code {min(taken)} belongs to an earlier class already.")
        found[name] = codes
    return found
