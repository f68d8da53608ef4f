"""From tables of any columns to a LAS header that holds them all, and runs of points under it."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import laspy
import numpy as np

from swath.sources.clouds import dimensions
from swath.store import las_records
from swath.store.grids import Array
from swath.store.las_records import Table
from swath.store.points import RUN, Scaling

KEPT_CLASSES = "source_classification"  # those that labels replace; dropped if they are all 0
_DECIMALS = 9
_ROUNDING = 2 * np.finfo(float).eps
_STEPS = 2**31 - 2  # that a LAS coordinate can lie from its offset
_SHARES = (*dimensions.COLOURS, "nir", "intensity")  # which some software scales from 0 to 1


@dataclass(slots=True)
class Spool:
    """Tables with the same columns, as records in a scratch file."""

    path: Path
    start: int = 0  # bytes
    count: int = 0
    dtype: np.dtype[np.void] = field(init=False)

    def append(self, table: Table) -> None:
        if not self.count:
            self.dtype = np.dtype([(name, it.dtype, it.shape[1:]) for name, it in table.items()])
            self.path.write_bytes(bytes(self.start))
        records = np.empty(len(next(iter(table.values()))), self.dtype)
        for name, values in table.items():
            records[name] = values
        with self.path.open("ab") as file:
            file.write(records.data)
        self.count += len(records)

    def runs(self) -> Iterator[Array]:
        for first in range(0, self.count, RUN):
            offset = self.start + first * self.dtype.itemsize
            yield np.fromfile(self.path, self.dtype, min(RUN, self.count - first), offset=offset)

    def take(self, places: Array) -> Table:
        """A negative place gives zeros."""
        records = np.array(np.memmap(self.path, self.dtype, "r", self.start)[places])
        records[places < 0] = np.zeros((), self.dtype)
        return {name: records[name] for name in self.dtype.names or ()}


@dataclass(slots=True)
class _Range:
    """What the values of a column have been, and the (scale, offset) pairs that hold them all."""

    lattices: list[tuple[float, float]]
    low: float = math.inf
    high: float = -math.inf

    def add(self, values: Array) -> None:
        exact = values.dtype.kind != "f" and self.lattices == [(1, 0)]
        if not (values := values if exact else values[~np.isnan(values)].astype(float)).size:
            return
        self.low, self.high = (
            min(self.low, values.min().item()),
            max(self.high, values.max().item()),
        )
        if not math.isfinite(self.high - self.low):
            self.lattices = []
        elif not exact:
            self.lattices = [
                it for it in self.lattices if _lies_on(values[:64], *it) and _lies_on(values, *it)
            ]

    def fits(self, dimension: laspy.DimensionInfo) -> bool:
        if dimension.name in ("scan_angle", "scan_angle_rank"):
            fine = dimension.name == "scan_angle"
            return max(-self.low, self.high) <= (196 if fine else 127) and bool(
                fine or self.lattices
            )
        if dimension.kind == laspy.DimensionKind.FloatingPoint:
            return True
        low, high = self.low, self.high
        if dimension.scales is not None:
            low, high = (np.rint((it - dimension.offsets) / dimension.scales) for it in (low, high))
        elif not self.lattices:
            return False
        limits = np.iinfo(dimension.dtype.base) if dimension.num_elements > 1 else dimension
        return bool(np.all((low >= limits.min) & (high <= limits.max)))


def _lies_on(values: Array, scale: float, offset: float) -> bool:
    error = np.rint((values - offset) / scale) * scale + offset - values
    return bool(abs(error).max() <= _ROUNDING * (abs(values).max() + abs(offset)))


@dataclass(frozen=True, slots=True)
class Packed:
    header: laspy.LasHeader
    spool: Spool
    floating: list[str]  # the axes that the header's integers cannot hold exactly
    moved: dict[str, str]  # columns that do not fit their standard dimension -> their new names
    shares: list[str]  # those of them that run from 0 to 1

    @property
    def scaling(self) -> Scaling:
        return {**las_records.scaling(self.header), **dict.fromkeys(self.floating, ([1.0], [0.0]))}

    def columns(self, records: Array, order: Array) -> dict[str, Array]:
        names = records.dtype.names or ()
        table = {self.moved.get(name, name): records[name][order] for name in names}
        table |= {name: table[self.moved[name]].astype(float) * 65535 for name in self.shares}
        for name in ("return_number", "number_of_returns"):
            table.setdefault(name, np.ones(len(order), np.uint8))
        columns = las_records.from_table(table, self.header)
        return columns | {axis: table[axis].astype(float) for axis in self.floating}


def pack(
    tables: Iterable[Table], like: laspy.LasHeader | None, path: Path, optional: Sequence[str] = ()
) -> Packed | None:
    """Keeps what it can of the header `like`, which it changes. None if there are no points.

    The `optional` columns are dropped if they are 0 throughout.
    """
    header, spool = like or laspy.LasHeader(point_format=6), Spool(path)
    decimal = [(10.0**-places, 0.0) for places in range(2, _DECIMALS + 1)]
    own = {axis: [(header.scales[n], header.offsets[n])] for n, axis in enumerate("XYZ")}
    ranges = {axis: _Range(own[axis] * bool(like) + decimal) for axis in "XYZ"}
    for table in tables:
        spool.append(table)
        for name, values in table.items():
            ranges.setdefault(name, _Range([(1, 0)])).add(values)
    if not spool.count:
        return None
    for names in ([KEPT_CLASSES], optional):
        if not any(ranges[name].high for name in names if name in ranges):
            ranges = {name: seen for name, seen in ranges.items() if name not in names}
    scales, offsets, exact = zip(*(_lattice(ranges.pop(axis)) for axis in "XYZ"), strict=True)
    header.scales, header.offsets = np.array(scales), np.array(offsets)
    number = _point_format(ranges, header)
    had = {extra.name: extra for extra in las_records.extras(header)}
    moved, extras = {}, []
    misfits = _misfits(ranges, number, header)
    for name in sorted(misfits, key=[*had, *misfits].index):
        if name in dimensions.PDAL_NAMES:
            moved[name] = dimensions.distinct(f"source_{name}", ranges)
        if name in had and ranges[name].fits(header.point_format.dimension_by_name(name)):
            extras.append(had[name])
        else:
            extras.append(laspy.ExtraBytesParams(moved.get(name, name), spool.dtype[name]))
    las_records.reformat(header, number, extras)
    floating = [axis for axis, held in zip("XYZ", exact, strict=True) if not held]
    shares = [it for it in _SHARES if it in moved and 0 <= ranges[it].low <= ranges[it].high <= 1]
    return Packed(header, spool, floating, moved, shares)


def _point_format(ranges: dict[str, _Range], like: laspy.LasHeader) -> int:
    """The header's own if that will do, or else the first wide one with every dimension."""
    own = like.point_format.id
    wanted = ranges.keys() & {*dimensions.PDAL_NAMES, *like.point_format.standard_dimension_names}
    if wanted.isdisjoint(_misfits(ranges, own, like)):
        return own
    wide = {number: set(laspy.PointFormat(number).dimension_names) for number in range(6, 11)}
    return next(number for number, names in wide.items() if wanted <= names)


def _misfits(ranges: dict[str, _Range], number: int, like: laspy.LasHeader) -> Sequence[str]:
    """The columns that have to be extra dimensions in a point format."""
    standard = {it.name.removesuffix("_rank"): it for it in laspy.PointFormat(number).dimensions}
    extra = set(like.point_format.extra_dimension_names) - dimensions.PDAL_NAMES.keys()
    return [
        name
        for name, seen in ranges.items()
        if name in extra or name not in standard or not seen.fits(standard[name])
    ]


def _lattice(seen: _Range) -> tuple[float, float, bool]:
    """The scale and offset of an axis, and whether they hold it exactly."""
    middle = float(round((seen.low + seen.high) / 2))
    for scale, offset in seen.lattices:
        for origin in (offset, offset or middle):
            if max(seen.high - origin, origin - seen.low) / abs(scale) < _STEPS:
                return scale, origin, True
    reach = max(seen.high - middle, middle - seen.low, 1)
    return 10.0 ** math.ceil(math.log10(reach / _STEPS)), middle, False
