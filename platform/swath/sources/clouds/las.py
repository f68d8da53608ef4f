"""LAS and LAZ files: what they hold, and their points into the store."""

from __future__ import annotations

import struct
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

import laspy
import lazrs
import numpy as np
import shapely

from swath import options, progress
from swath.jobs import SourceError
from swath.sources import dates
from swath.sources.clouds import las_header
from swath.sources.dates import Dating
from swath.sources.files import Source
from swath.store import arrays, assets, grids, las_records, preview
from swath.store.footprint import lonlat
from swath.store.points import RUN, Cloud, PointWriter
from swath_catalog.commit import Change
from swath_catalog.errors import SwathError
from swath_catalog.item import Item, Json, Key, fingerprint

_VERSION = 1
_UNREADABLE = laspy.LaspyException, lazrs.LazrsError, ValueError, EOFError, struct.error
_ASPRS = {
    **{0: "never classified", 1: "unclassified", 2: "ground", 3: "low vegetation"},
    **{4: "medium vegetation", 5: "high vegetation", 6: "building", 7: "low noise", 9: "water"},
    **{10: "rail", 11: "road surface", 17: "bridge deck", 18: "high noise"},
}


@dataclass(frozen=True, slots=True, eq=False)
class LasFile:
    source: Source
    crs: str
    assumed: bool  # whether the CRS comes from the option
    dating: Dating
    extent: tuple[float, ...]  # as the header has it

    @property
    def path(self) -> Path:
        return self.source.path

    @property
    def id(self) -> str:
        # The day a file was written says nothing of what it shows, so it stays out of the id.
        day = "" if self.dating.origin == "file" else f"_{self.dating.start:%Y%m%d}"
        return f"points{day}_{grids.place(self.crs, self.extent)}"

    @property
    def fingerprint(self) -> str:
        when = (
            None if self.dating.origin == "file" else [str(self.dating.start), str(self.dating.end)]
        )
        return fingerprint("ingest-points", _VERSION, [self.crs, when], self.source.checksum)

    def corrects(self, item: Item) -> bool:
        """Whether this is the file behind an item again, with points added or removed."""
        (record,) = item.properties["swath:sources"]
        if record["location"] != self.source.location:
            return False
        if grids.crs_from(item.properties) != self.crs:
            return record["checksum"] == self.source.checksum  # under another --assume-crs
        dated = "file" not in (self.dating.origin, record["dated_by"])
        if dated and abs(item.datetime - self.dating.start) > timedelta(days=1):
            return False
        left, bottom, _, right, top, _ = item.properties["proj:bbox"]
        old, new = shapely.box(left, bottom, right, top), shapely.box(*self.extent)
        return (old & new).area > 0.5 * min(old.area, new.area)


def probe(path: Path, settings: options.Ingest, known: Mapping[str, str]) -> LasFile:
    with _open(path) as reader:
        header = reader.header
        if not header.point_count:
            raise SwathError("It holds no points. Check the export that made it.")
        declared = las_header.declared_crs(header)
        if not (crs := declared or settings.assume_crs):
            raise SwathError(
                "It declares no usable CRS. Name one with --assume-crs, such as EPSG:2154."
            )
        dating = (
            dates.from_option(settings.datetime)
            or las_header.flown(reader)
            or dates.from_text(path.stem, "name")
            or las_header.written(header)
            or dates.modified(path)
        )
    extent = tuple(map(float, (*header.mins[:2], *header.maxs[:2])))
    source = Source.identify(path, [path], known)
    return LasFile(source, grids.canonical_crs(crs), not declared, dating, extent)


def write(root: Path, key: Key, file: LasFile, current: Item | None) -> Change:
    with assets.fresh_folder(root, key) as folder:
        group = folder / "points.zarr"
        try:
            header, extent, counts = _copy(file, group)
            left, bottom, _, right, top, _ = extent
            # A cloud of one point, or along one line, still needs a footprint with an area.
            margin = float(abs(header.scales[:2]).max()) / 2
            box = shapely.box(left - margin, bottom - margin, right + margin, top + margin)
            footprint = lonlat(box, file.crs)
            _save_header(header, file, template := folder / "header.las")
        except SourceError:
            raise
        except SwathError as error:
            raise SourceError(file.path, str(error)) from None
        properties = {
            **grids.crs_fields(file.crs),
            **assets.SOFTWARE,
            "proj:bbox": extent,
            "pc:count": header.point_count,
            "pc:type": "lidar",
            "pc:schemas": _schemas(header),
            "swath:dated_by": file.dating.origin,
            "swath:sources": [file.source.record() | file.dating.record()],
            "swath:class_stats": [
                {"class": code, "name": _ASPRS.get(code, str(code)), "count": count}
                for code, count in enumerate(counts)
                if count
            ],
        }
        href = group.relative_to(root).as_posix()
        item = Item(
            collection=key.collection,
            id=key.id,
            kind="points",
            fingerprint=file.fingerprint,
            geometry=footprint,
            datetime=file.dating.start,
            end_datetime=file.dating.end,
            properties=properties,
            assets={
                "data": {"href": href, "type": arrays.MEDIA_TYPE, "roles": ["data"]},
                "header": assets.file_asset(root, template, "application/vnd.las", "metadata"),
            },
        )
        preview.draw_cloud(Cloud.open(root, item), picture := folder / "preview.png")
        item.assets.update(assets.preview_asset(root, picture))
    return Change.writing(item, current)


@contextmanager
def _open(path: Path) -> Iterator[laspy.LasReader]:
    try:
        with laspy.open(path) as reader:
            yield reader
    except BaseException as error:
        # On some old and damaged files lazrs panics, with an exception that cannot be imported.
        if not isinstance(error, _UNREADABLE) and type(error).__name__ != "PanicException":
            raise
        message = f"It is truncated, damaged or not LAS ({error}). Copy or export it again."
        raise SourceError(path, message) from None


def _copy(file: LasFile, group: Path) -> tuple[laspy.LasHeader, list[float], Sequence[int]]:
    counts = np.zeros(256, np.int64)
    with (
        _open(file.path) as reader,
        progress.bar(file.path.name, reader.header.point_count) as advance,
    ):
        header = reader.header
        empty = las_records.empty_columns(header)
        writer = PointWriter(group, header.point_count, empty, las_records.scaling(header))
        for start in range(0, header.point_count, RUN):
            wanted = min(RUN, header.point_count - start)
            if len(points := reader.read_points(wanted)) < wanted:
                raise EOFError(f"{start + len(points)} of {header.point_count} points are there")
            columns = las_records.to_columns(points)
            counts += np.bincount(columns["classification"], minlength=256)
            writer.append(columns)
            advance(wanted)
    file.source.confirm()
    return header, writer.finish(file.crs).ravel().tolist(), counts.tolist()


def _save_header(header: laspy.LasHeader, file: LasFile, path: Path) -> None:
    """A LAS file with no points keeps the scales, point format and records for export."""
    # Changed in place: given a new list, laspy rewrites the records that name extra dimensions.
    header.vlrs[:] = [vlr for vlr in header.vlrs if vlr.user_id != "copc"]
    extended = [vlr for vlr in header.evlrs or () if vlr.user_id != "copc"]
    if header.version.minor == 0:  # laspy cannot write 1.0, and 1.1 has the same points
        header.version = laspy.header.Version(1, 1)
    if file.assumed:
        las_records.set_crs(header, file.crs)
    with las_records.writing(path, header, extended):
        pass


def _schemas(header: laspy.LasHeader) -> list[Json]:
    kinds = {"f": "floating", "i": "signed", "u": "unsigned"}
    empty = las_records.empty_columns(header)
    return [
        {"name": name, "size": values.itemsize, "type": kinds[values.dtype.kind]}
        for name, values in empty.items()
    ]
