"""One point-cloud file of any format: where and when it is, and its points inside the box."""

from __future__ import annotations

from collections.abc import Generator, Iterator, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

import laspy
import numpy as np
import shapely

from swath import options
from swath.sources import dates
from swath.sources.clouds import las, las_header, pdal_process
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
    text: TextFile | None = None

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
        for table in self.text.tables() if self.text else pdal_process.tables(self.path):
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
    header = text = flown = written = bounds = declared = None
    if las.is_las(path):
        with las.opened(path) as reader:
            header, sample = reader.header, las.sample(reader, both_ends=bool(settings.bbox))
        seen = np.column_stack(las.coordinates(sample, header))
        declared = las_header.declared_crs(header, np.median(seen, axis=0))
        flown, written = las_header.flown(header, sample[:1000]), las_header.written(header)
        claimed, slack = np.array([header.mins, header.maxs]), 2 * abs(header.scales)
        within = (seen >= claimed[0] - slack) & (seen <= claimed[1] + slack)
        bounds = claimed if np.isfinite(claimed).all() and within[:, :2].all() else None
    elif path.suffix.lower() in pdal_process.READERS:
        pdal_process.check(path)
    else:
        text = TextFile.open(path)
    crs = declared or _undeclared(path, settings, header)
    if text and not axes.is_local(crs):
        text.check_heights(crs)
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
    source, count = Source.identify(path, [path], known), header.point_count if header else None
    return CloudFile(source, settings, crs, dating, region, bool(declared), count, bounds, text)


def _undeclared(path: Path, settings: options.Ingest, header: laspy.LasHeader | None) -> str:
    """The CRS of a file with none inside."""
    crs = settings.assume_crs
    if (beside := path.with_suffix(".prj")).is_file():
        with suppress(SwathError):
            crs = grids.canonical_crs(beside.read_text("utf-8-sig", errors="replace"))
    if not crs:
        raise SwathError(
            "It declares no usable CRS. Name one with --assume-crs, such as EPSG:2154, "
            "or 'local' if it has no place on Earth."
        )
    if crs == grids.LOCAL or axes.is_local(crs := grids.canonical_crs(crs)):
        return las_header.local_crs(header) if header else axes.local()
    if len(axes.parsed(crs).axis_info) < 2:
        raise SwathError("--assume-crs names only heights. Name both, as in EPSG:2154+5720.")
    return las_header.completed(crs, header) if header else crs
