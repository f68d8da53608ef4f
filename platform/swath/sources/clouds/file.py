"""One point-cloud file of any format: where and when it is, and its points inside the box."""

from __future__ import annotations

from collections.abc import Generator, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import laspy
import numpy as np
import shapely

from swath import options
from swath.sources import dates
from swath.sources.clouds import SUFFIXES, TABLES, las, las_header, pdal_process, placing
from swath.sources.clouds.ply import PlyFile
from swath.sources.clouds.text import TextFile
from swath.sources.dates import Dating
from swath.sources.files import Source
from swath.store import axes, grids, las_records, points
from swath.store.footprint import Region, lonlat
from swath.store.grids import Array
from swath.store.las_records import Table
from swath_catalog.errors import SwathError
from swath_catalog.geometry import NOWHERE


@dataclass(frozen=True, slots=True, eq=False)
class CloudFile:
    source: Source
    settings: options.Ingest
    crs: str
    dating: Dating
    region: Region | None
    declared: bool = False  # whether a LAS header has the CRS
    count: int | None = None  # of a LAS file
    bounds: Array | None = None  # (least, greatest) by (x, y, z), if a header's are credible
    reader: TextFile | PlyFile | None = None
    richness: int = 0  # by which one format of a cloud is preferred to another
    notes: tuple[str, ...] = ()

    @property
    def path(self) -> Path:
        return self.source.path

    @property
    def box(self) -> list[object] | None:
        """The region, unless it takes in the whole file."""
        if not self.region:
            return None
        if self.bounds is not None and not self._geocentric:
            edges = np.linspace(self.bounds[0], self.bounds[1], 9)
            x, y = np.meshgrid(edges[:, 0], edges[:, 1])
            if self.region.contains(x, y, self.crs).all():
                return None
        return [*self.region.box, self.region.crs]

    @property
    def id(self) -> str:
        # The day a file was written says nothing of what it shows, so it stays out of the id.
        day = "" if self.dating.origin == "file" else f"_{self.dating.start:%Y%m%d}"
        if self.bounds is None or axes.is_local(self.crs):
            place = grids.place(self.source.checksum, ())
        else:
            place = grids.place(self.crs, self.bounds[:, :2].ravel())
        return f"points{day}_{grids.place(f'{place}{box}', ()) if (box := self.box) else place}"

    @property
    def _geocentric(self) -> bool:
        return axes.parsed(self.crs).is_geocentric

    def records(self, reader: laspy.LasReader, step: int = points.RUN) -> Iterator[Array]:
        """Of a LAS file."""
        if not self.region:
            return las.records(reader, step)
        parts = las.records(reader, points.RUN // 4)
        if las.is_copc(reader.header) and not self._geocentric:
            parts = las.records_near(self.path, reader.header, self.region, self.crs)
        return (part[self._inside(*las.coordinates(part, reader.header))] for part in parts)

    def tables(self) -> Generator[Table]:
        """None of them is empty."""
        if self.count:
            with las.opened(self.path) as reader:
                header, scaling = reader.header, las_records.scaling(reader.header)
                for part in filter(len, self.records(reader, points.RUN // 4)):
                    columns = las_records.to_columns(part, header.point_format)
                    yield las_records.to_table(columns, scaling)
            return
        tables = self.reader.tables() if self.reader else pdal_process.tables(self.path)
        for number, table in enumerate(it for it in tables if len(it["X"])):
            if not number:
                placing.check_possible(self.crs, bounds_of(table))
            if self.region:
                inside = self._inside(table["X"], table["Y"], table["Z"])
                table = {name: values[inside] for name, values in table.items()}
            if len(table["X"]):
                yield table

    def glimpse(self) -> Array | None:
        """The bounds of some of its points, read no further than needed. None if it has none."""
        if self.bounds is not None and not self.box:
            return self.bounds
        if self.bounds is not None and self.region and not self._geocentric:
            low, high = self.bounds[:, None, :2]
            if not points.touching(self.region, low, high, self.crs).any():
                return None
        with closing(self.tables()) as tables:
            first = next(tables, None)
        return None if first is None else bounds_of(first)

    def _inside(self, x: Array, y: Array, z: Array) -> Array:
        assert self.region
        if self._geocentric:
            lon, lat, _ = grids.transformer(self.crs, grids.LONLAT).transform(x, y, z)
            return self.region.contains(lon, lat, grids.LONLAT)
        return self.region.contains(x, y, self.crs)


def bounds_of(table: Table) -> Array:
    return np.array([[end(table[axis]) for axis in "XYZ"] for end in (np.min, np.max)])


def footprint(bounds: Array, crs: str) -> shapely.Geometry:
    if axes.is_local(crs):
        return NOWHERE
    if axes.parsed(crs).is_geocentric:
        x, y, z = np.meshgrid(*bounds.T)
        corners = grids.transformer(crs, grids.LONLAT).transform(x, y, z)
        return footprint(bounds_of(dict(zip("XYZ", corners, strict=True))), grids.LONLAT)
    # A cloud of one point, or along one line, still needs a footprint with an area.
    margin = 0.005 / axes.metres(crs, 0)[1]
    return lonlat(shapely.box(*bounds[0, :2] - margin, *bounds[1, :2] + margin), crs)


def probe(path: Path, settings: options.Ingest, known: Mapping[str, str]) -> CloudFile:
    header = text = ply = flown = written = bounds = declared = None
    suffix = path.suffix.lower()
    if las.is_las(path):
        with las.opened(path) as reader:
            header, sample = reader.header, las.sample(reader, both_ends=bool(settings.bbox))
        seen = np.column_stack(las.coordinates(sample, header))
        declared = las_header.declared_crs(header, np.median(seen, axis=0))
        flown, written = las_header.flown(header, sample[:1000]), las_header.written(header)
        claimed, slack = np.array([header.mins, header.maxs]), 2 * abs(header.scales)
        within = (seen >= claimed[0] - slack) & (seen <= claimed[1] + slack)
        bounds = claimed if np.isfinite(claimed).all() and within[:, :2].all() else None
    elif suffix == ".e57":
        pdal_process.require("Reading E57")
    elif suffix == ".ply":
        ply = PlyFile.open(path)
    else:
        text = TextFile.open(path)
    named = placing.beside(path) or settings.assume_crs
    crs = declared or placing.undeclared(path, named, header, text)
    if header and not declared:
        ends = np.array([seen.min(axis=0), seen.max(axis=0)])
        placing.check_possible(crs, bounds if bounds is not None and within.all() else ends)
    crs, notes = placing.with_assumed_heights(crs, settings.assume_crs)
    if text:
        crs, notes = text.in_stated_units(crs), text.notes + notes
        if suffix in TABLES and "classification" in text.names and not settings.kind:
            notes.append("Read as a point cloud. If it holds labels, give --kind labels.")
    if settings.crs and axes.is_local(crs):
        raise SwathError("It has no place on Earth, so it cannot be reprojected. Leave out --crs.")
    dating = (
        dates.from_option(settings.datetime)
        or flown
        or dates.from_text(path.stem, "name")
        or written
        or dates.modified(path)
    )
    region = points.region_for(points.region_of(settings.bbox, settings.bbox_crs), crs)
    source = Source.identify(path, [path, ply.offset] if ply and ply.offset else [path], known)
    return CloudFile(
        source,
        settings,
        crs,
        dating,
        region,
        declared=crs == declared,
        count=header.point_count if header else None,
        bounds=bounds,
        reader=text or ply,
        richness=_richness(suffix, header),
        notes=tuple(notes),
    )


def _richness(suffix: str, header: laspy.LasHeader | None) -> int:
    if header:  # converting to COPC adds these two, empty
        return len({*header.point_format.dimension_names} - {"overlap", "scanner_channel"})
    return -(*SUFFIXES, suffix).index(suffix)
