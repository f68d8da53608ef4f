"""The points of one file into the store, and their item."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import laspy

from swath import progress
from swath.jobs import SourceError
from swath.sources.clouds import dimensions, edits, las, packing
from swath.sources.clouds.file import CloudFile, bounds_of, footprint
from swath.sources.clouds.filters import Filters
from swath.store import assets, axes, grids, las_records, preview
from swath.store.grids import Array
from swath.store.las_records import Table
from swath.store.point_writer import PointWriter
from swath.store.points import ASPRS, Scaling, curve_order, whole_runs
from swath_catalog.commit import Change
from swath_catalog.errors import SwathError
from swath_catalog.item import Item, Json, Key, fingerprint
from swath_catalog.places import Place

_VERSION = 3
_UNSTATED_PRECISION = 1e-6  # metres, for formats with no scale


@dataclass(frozen=True, slots=True)
class _Points:
    """Ready to be stored."""

    header: laspy.LasHeader
    crs: str
    scaling: Scaling
    count: int | None
    runs: Iterator[Array]
    columns: Callable[[Array, Array], dict[str, Array]]  # of a run's records, in a given order


def fingerprint_of(file: CloudFile, filters: Filters | None) -> str:
    settings, dating = file.settings, file.dating
    parameters = {
        "crs": [file.crs, settings.crs],
        "when": None if dating.origin == "file" else [str(dating.start), str(dating.end)],
        "box": file.box,
        "classes": [settings.label_field, settings.class_names],
        "filters": filters.content if filters else None,
    }
    return fingerprint("ingest-points", _VERSION, parameters, file.source.checksum)


def write(
    root: Place, key: Key, file: CloudFile, filters: Filters | None, current: Item | None
) -> Change:
    with assets.fresh_folder(root, key) as folder:
        try:
            with ExitStack() as stack:
                points = _prepare(file, filters, folder, stack)
                writer = PointWriter(folder, points.scaling)
                measures = _store(points, writer, file)
            file.source.confirm()
            bounds = writer.finish(points.crs)
            outline = footprint(bounds, points.crs)
        except SourceError:
            raise
        except SwathError as error:
            raise SourceError(file.path, str(error)) from None
        preview.draw_cloud(writer.sample, folder / "preview.png")
        sources = [file.source, *(filters.sources if filters else ())]
        applied = {
            "swath:box": file.box,
            "swath:label_field": file.settings.label_field,
            "swath:filters": filters and [stage["type"] for stage in filters.stages],
        }
        item = Item(
            collection=key.collection,
            id=key.id,
            kind="points",
            fingerprint=fingerprint_of(file, filters),
            geometry=outline,
            datetime=file.dating.start,
            end_datetime=file.dating.end,
            properties={
                **grids.crs_fields(points.crs),
                **axes.fields(points.crs),
                **assets.SOFTWARE,
                **measures,
                **{name: value for name, value in applied.items() if value},
                "title": file.source.record()["name"],
                "proj:bbox": bounds.ravel().tolist(),
                "swath:dated_by": file.dating.origin,
                "swath:sources": [source.record() | file.dating.record() for source in sources],
            },
            assets=writer.assets(root, points.header),
        )
    return Change.writing(item, current)


def _prepare(file: CloudFile, filters: Filters | None, folder: Path, stack: ExitStack) -> _Points:
    """LAS records that no option changes are copied. All else goes by way of tables."""
    settings, crs = file.settings, file.crs
    target = settings.crs or ("utm" if axes.parsed(crs).is_geocentric else crs)
    moves = target == "utm" or grids.canonical_crs(target) != crs
    if file.count and not (moves or filters or settings.label_field):
        reader = stack.enter_context(las.opened(file.path))
        header = reader.header
        if not file.declared:
            las_records.set_crs(header, crs)
        return _Points(
            header,
            crs,
            las_records.scaling(header),
            None if file.box else file.count,
            whole_runs(file.records(reader)),
            lambda records, order: las_records.to_columns(records, header.point_format, order),
        )
    scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=folder)))
    like = las.header_of(file.path) if file.count else None
    advance = stack.enter_context(progress.bar(f"Reading {file.path.name}", file.count))
    tables = _counted(stack.enter_context(closing(file.tables())), advance)
    if (first := next(tables, None)) is None:
        raise SwathError("It holds no points. Check the export that made it.")
    tables = chain([first], tables)
    middle = (bounds_of(first) if file.bounds is None else file.bounds).mean(axis=0)
    if moves:
        crs = axes.utm(crs, *middle) if target == "utm" else grids.canonical_crs(target)
        steps = abs(like.scales) * axes.metres(file.crs, 0) if like else [_UNSTATED_PRECISION]
        reproject = edits.reprojection(file.crs, crs, min(steps))
        tables, first = map(reproject, tables), reproject(first)
    if filters:
        tables, crs = filters.apply(tables, crs, scratch), filters.crs_after(crs, first, scratch)
    if field := settings.label_field:
        missing = edits.no_data(like) if like else {}
        tables = (edits.labelled(table, field, missing) for table in tables)
    optional = dimensions.COLOURS if file.path.suffix.lower() == ".ptx" else ()
    if not (packed := packing.pack(tables, like, scratch / "points", optional)):
        raise SwathError("The filters leave none of its points. Check the pipeline file.")
    las_records.set_crs(packed.header, crs)
    spool = packed.spool
    return _Points(packed.header, crs, packed.scaling, spool.count, spool.runs(), packed.columns)


def _counted(tables: Iterable[Table], advance: Callable[[int], None]) -> Iterator[Table]:
    for table in tables:
        advance(len(table["X"]))
        yield table


def _store(points: _Points, writer: PointWriter, file: CloudFile) -> Json:
    """Gives what was measured on the way."""
    with progress.bar(file.path.name, points.count) as advance:
        for records in points.runs:
            order = curve_order(records["X"], records["Y"])
            writer.append(points.columns(records, order), order)
            advance(len(records))
    if not writer.count:
        raise SwathError("None of its points lies in the box. Its header has the wrong bounds.")
    field = file.settings.label_field
    # The codes of another field mean what their author meant.
    standard = not field or field.lower().endswith("classification")
    names = (ASPRS if standard else {}) | file.settings.class_names
    return writer.fields(names)
