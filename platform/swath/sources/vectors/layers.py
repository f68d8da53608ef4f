"""A table understood as labels: its CRS, its class column and dates, and its usable features."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from datetime import date
from functools import cached_property, partial

import numpy as np
import pyarrow as pa
import pyproj
import shapely

from swath.sources.dates import Dating
from swath.sources.vectors import columns, shapes, values
from swath.sources.vectors.tables import Table
from swath.store import grids
from swath.store.classes import name_key
from swath.store.footprint import Region
from swath.store.grids import LONLAT, Array
from swath.store.labels import Validity
from swath_catalog.errors import SwathError

MOST_FEATURES = 100_000_000
MOST_CLASSES = 5000

Label = int | str  # a code, or a name


@dataclass(frozen=True, slots=True)
class Batch:
    attributes: pa.RecordBatch
    shapes: Array
    degrees: Array  # the shapes in longitude and latitude
    labels: list[Label | None]  # the different ones
    which: Array  # each feature's index in `labels`
    validities: list[Validity]  # one for each feature
    lost: int  # features that were left out, as they are no polygon or point


@dataclass(frozen=True)
class Layer:
    table: Table
    crs: str
    field: str
    when: tuple[str | None, ...]  # the columns of the first day, the last day and the year
    dating: Dating  # of the features that have no dates of their own
    default: Validity  # the same
    region: Region | None
    zero: str | None = None  # the name of class 0, which is otherwise no class

    def batches(self) -> Iterator[Batch]:
        seen = 0
        for attributes, raw in self.table.read():
            check_count(seen := seen + len(raw))
            found = shapes.cleaned(raw, self.crs)
            rows = np.flatnonzero(~shapely.is_missing(found))
            lost, degrees = len(raw) - len(rows), shapes.in_degrees(found[rows], self.crs)
            if self.region:
                inside = shapes.inside(degrees, self.region.footprint)
                rows, degrees = rows[inside], degrees[inside]
            attributes = attributes.take(rows)
            labels, which = values.distinct(attributes[self.field], self.field, self._label)
            validities = self.validities(attributes)
            yield Batch(attributes, found[rows], degrees, labels, which, validities, lost)

    def _label(self, cell: str) -> Label | None:
        return values.label(cell) or self.zero

    def validities(self, attributes: pa.RecordBatch) -> list[Validity]:
        def cells(name: str | None, read: Callable[[str], object]) -> Array:
            if name is None:
                return np.full(len(attributes), None)
            found, which = values.distinct(attributes[name], name, read)
            return np.array(found, object)[which]

        first, last, year = self.when
        day = partial(values.day, order=lambda: self._order)
        days = cells(first, partial(day, last=False)), cells(last, partial(day, last=True))
        rows = list(zip(*days, cells(year, values.year), strict=True))
        meanings = {row: self._validity(*row) for row in dict.fromkeys(rows)}
        return [meanings[row] for row in rows]

    def _validity(self, first: date | None, last: date | None, year: int | None) -> Validity:
        if first and last and first > last:
            raise SwathError(
                f"A feature holds from {first} to {last}, which ends before it starts. "
                f"Correct its '{self.when[0]}' or '{self.when[1]}'."
            )
        if first or last:
            return Validity(first, None if last == date.max else last)
        return Validity(year=year) if year else self.default

    @cached_property
    def _order(self) -> set[bool]:
        """Read only if a date ends in its year: 14/09/2013 anywhere settles 01/09/2013."""
        found: set[bool] = set()
        for attributes, _ in self.table.read():
            for name in filter(None, self.when[:2]):
                found |= values.day_first(values.distinct(attributes[name], name, str)[0])
        return found


def check_count(count: int) -> None:
    if count > MOST_FEATURES:
        raise SwathError(f"It has over {MOST_FEATURES:,} features in one layer. Split it.")


def crs_of(table: Table, assumed: str | None) -> str:
    if table.crs and (declared := _horizontal(table.crs)):
        return declared
    points = (shapely.get_coordinates(found) for _, found in table.read())
    first = next((found for found in points if len(found)), np.zeros((0, 2)))
    small = bool((abs(first) <= 360).all())
    crs = _horizontal(assumed) if assumed and assumed != grids.LOCAL else None
    # Degrees cannot be in a projection that is meant for the other files of the batch.
    unfit = small and crs is not None and not pyproj.CRS(crs).is_geographic
    if table.degrees and small and (unfit or not crs or table.wgs84):
        return LONLAT
    if crs and not (unfit and len(first)):
        return crs
    if not len(first):
        return LONLAT  # there is nothing to place, which the survey will say
    example = f"{first[np.abs(first).max(axis=1).argmax()][0]:.10g}"
    raise SwathError(
        f"It declares no CRS, and its coordinates, such as {example}, "
        + (
            "look like degrees. If they are, give --assume-crs EPSG:4326."
            if small
            else "are not degrees. Name their CRS with --assume-crs, such as EPSG:5186."
        )
    )


def _horizontal(declared: object) -> str | None:
    """None for a CRS that has no place on Earth."""
    try:
        crs = pyproj.CRS.from_user_input(declared).to_2d()
    except pyproj.exceptions.CRSError:
        return None
    if crs.equals(LONLAT, ignore_axis_order=True):
        return LONLAT
    return grids.canonical_crs(crs.to_wkt()) if crs.is_geographic or crs.is_projected else None


def identity(label: Label) -> Label:
    return name_key(label) if isinstance(label, str) else label


@dataclass(slots=True)
class Survey:
    """What a pass over a layer finds. Classes go by their `identity`."""

    counts: Counter[Label] = field(default_factory=Counter)
    hectares: dict[Label, float] = field(default_factory=lambda: defaultdict(float))
    names: dict[Label, set[str]] = field(default_factory=lambda: defaultdict(set))
    validities: set[Validity] = field(default_factory=set)
    types: set[str] = field(default_factory=set)
    points: Array = field(default_factory=lambda: np.zeros((0, 2)))  # the outermost, in degrees
    lost: int = 0
    unlabelled: int = 0


def survey(layer: Layer) -> Survey:
    found = Survey()
    spelt_out = columns.names_for(layer.field, layer.table.schema.names)
    for batch in layer.batches():
        found.lost += batch.lost
        if not len(batch.shapes):
            continue
        areas = np.bincount(batch.which, shapes.hectares(batch.shapes, batch.degrees, layer.crs))
        for label, count, area in zip(batch.labels, np.bincount(batch.which), areas, strict=True):
            if label is None:
                found.unlabelled += int(count)
                continue
            found.counts[identity(label)] += int(count)
            found.hectares[identity(label)] += float(area)
            if isinstance(label, str):
                found.names[identity(label)].add(label)
        if len(found.counts) > MOST_CLASSES:
            raise SwathError(
                f"Its column '{layer.field}' has over {MOST_CLASSES} different values, too many "
                "for classes. Name another with --label-field."
            )
        if spelt_out:
            _note_names(found, batch, spelt_out)
        found.validities |= set(batch.validities)
        _, examples = np.unique(shapely.get_type_id(batch.shapes), return_index=True)
        found.types |= {shape.geom_type for shape in batch.shapes[examples]}
        labelled = np.array([label is not None for label in batch.labels])[batch.which]
        points = np.vstack([found.points, shapely.get_coordinates(batch.degrees[labelled])])
        found.points = shapes.outermost(points)
    return found


def _note_names(found: Survey, batch: Batch, column: str) -> None:
    names, which = values.distinct(batch.attributes[column], column, str)
    pairs = np.unique(np.column_stack([batch.which, which]), axis=0)
    for code, name in ((batch.labels[one], names[other]) for one, other in pairs):
        if isinstance(code, int) and name and len(found.names[code]) < 9:
            found.names[code].add(name)
