"""What a provider says of a product's files, and which of them are wanted."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from swath.sources.dates import Dating
from swath.sources.web import Url
from swath.store.bands import Band, Category, Role
from swath_catalog.item import Json

REFLECTANCE = "reflectance"


@dataclass(frozen=True, slots=True)
class Product:
    id: str
    dating: Dating
    origin: str  # its folder or STAC item: one id may be cut to several places
    properties: Json = field(default_factory=dict, compare=False)


@dataclass(frozen=True, slots=True)
class Layout:
    """One band of a file. What is None is left as the file has it."""

    name: str
    aliases: tuple[str, ...] = ()  # what else --bands may call it
    role: Role | None = None
    scale: float | None = None
    offset: float = 0.0
    classes: tuple[Category, ...] = ()
    unit: str | None = None
    nodata: float | None = None  # where the file declares none

    def answers(self, name: str) -> bool:
        return name == self.name or name in self.aliases

    def over(self, band: Band, role: Role) -> Band:
        band = replace(
            band,
            name=self.name,
            role=self.role or role,
            unit=self.unit or band.unit,
            classes=self.classes or band.classes,
        )
        return band if self.scale is None else replace(band, scale=self.scale, offset=self.offset)


@dataclass(frozen=True, slots=True)
class Part:
    """One file of a product."""

    where: Path | Url
    product: Product
    bands: tuple[Layout, ...]
    rank: float = 0  # of the files that hold one band, the lowest is used
    spare: bool = False  # used only if it is asked for, or the product has nothing else
    visual: bool = False  # a picture for the eye, which never joins the measurements
    doubtful: bool = False  # whether dark pixels may overrule the offset
    vague: bool = False  # whether its name is only its asset's key
    searched: bool = False  # from STAC, for which --datetime is a selection and not a date
    tables: tuple[Path | Url, ...] = ()  # of calibration
    wanted: tuple[str, ...] | None = None  # the bands to keep, if not all

    @property
    def unsettled(self) -> bool:
        """Whether --bands has yet to pick or name its bands, as for a plain file."""
        return self.vague and self.wanted is None

    @property
    def local_tables(self) -> list[Path]:
        return [table for table in self.tables if isinstance(table, Path)]


def folder_of(where: Path | Url) -> str:
    return str(where.parent) if isinstance(where, Path) else str(where).rpartition("/")[0]


def choose(parts: Sequence[Part], asked: Sequence[str]) -> list[Part]:
    """Each band from its best file. Masks come along with whatever is `asked` for."""
    products: dict[Product, list[Part]] = defaultdict(list)
    for part in parts:
        products[part.product].append(part)
    chosen = []
    for members in products.values():
        best: list[Part] = []
        held: set[str] = set()
        for part in sorted(members, key=lambda part: (part.visual, part.rank, len(part.bands))):
            if held.isdisjoint(band.name for band in part.bands):
                best.append(part)
                held.update(band.name for band in part.bands)
        members = [part for part in best if not part.visual] or [*map(_apart, best)]
        usual = [part for part in members if not part.spare] or members
        if not asked:
            chosen += usual
            continue
        picked = [replace(part, wanted=names) for part in members if (names := _asked(part, asked))]
        if set(asked) - {n for n in asked for p in members for b in p.bands if b.answers(n)}:
            picked += [part for part in members if part.vague and not _asked(part, asked)]
        taken = {part.where for part in picked}
        masks = [p for p in usual if p.where not in taken and p.bands[0].role == "cloud"]
        chosen += picked + [replace(part, wanted=_clouds(part)) for part in masks if picked]
    return chosen


def _asked(part: Part, asked: Sequence[str]) -> tuple[str, ...]:
    return tuple(band.name for band in part.bands if any(map(band.answers, asked)))


def _clouds(part: Part) -> tuple[str, ...]:
    return tuple(band.name for band in part.bands if band.role == "cloud")


def _apart(part: Part) -> Part:
    return replace(part, product=replace(part.product, id=f"{part.product.id}_visual"))
