"""A file of vector labels, and the layers in it that the settings pick out."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

import pyarrow as pa
import shapely

from swath import options
from swath.sources import dates, vectors
from swath.sources.dates import Dating
from swath.sources.files import Source, is_scratch
from swath.sources.rasters.scenes import validity
from swath.sources.vectors import columns, layers, rivals, tables, values
from swath.sources.vectors.layers import Layer
from swath.sources.vectors.tables import Table
from swath.store import features
from swath.store.classes import LAST_CODE
from swath.store.features import WHEN
from swath.store.labels import Validity
from swath_catalog.errors import SwathError
from swath_catalog.item import fingerprint

VERSION = 1
_SETTINGS = {"bbox", "bbox_crs", "datetime", "assume_crs", "label_field", "class_names"}
_UNDATED = (None, None, None)

When = tuple[str | None, ...]


@dataclass(frozen=True, slots=True)
class VectorFile:
    source: Source
    settings: options.Ingest

    @property
    def path(self) -> Path:
        return self.source.path

    @property
    def folders(self) -> list[str]:
        """Those that it lies in inside an archive, and last the archive's own name."""
        return [folder.name for folder in self.path.parents if is_scratch(folder.parent.parent)]

    @property
    def request(self) -> str:
        """Equal requests give equal items, so a rerun need not open the file."""
        settings = self.settings.model_dump(mode="json", include=_SETTINGS)
        names = ascii([self.path.name, *self.folders])
        return fingerprint("request", VERSION, settings, [self.source.checksum, names])


def probe(path: Path, settings: options.Ingest, known: Mapping[str, str]) -> VectorFile:
    if (code := max(settings.class_names, default=0)) > LAST_CODE:
        raise SwathError(f"--class-names has the code {code}. Codes run from 1 to {LAST_CODE}.")
    return VectorFile(Source.identify(path, tables.parts(path), known), settings)


def layers_of(file: VectorFile) -> tuple[list[Layer], list[str]]:
    """Those that have a class column, and notes on what is not used."""
    settings, found, notes = file.settings, [], list[str]()
    if not (everything := tables.open_all(file.path)):
        raise SwathError("It has no layer of polygons or points. Check the file.")
    if doubt := vectors.doubt(file.path, settings):
        raise SwathError(doubt)
    for table in everything:
        layers.check_count(table.count)
        asked = settings.label_field
        if asked and asked.lower() == "none":
            table, asked = _as_parcels(table), features.NAME
        if not (field := _field(table, asked, notes, alone=len(everything) == 1)):
            notes.append(f"Passed over its layer '{table.layer}', which has no class column.")
            continue
        when, dating = _when(file, table, notes)
        days = dating.start.date(), (dating.end or dating.start).date()
        crs = layers.crs_of(table, settings.assume_crs)
        region = settings.region
        default = Validity.of(validity(dating), *days)
        zero = settings.class_names.get(0)
        found.append(Layer(table, crs, field, when, dating, default, region, zero))
        if when == WHEN:
            rivals.check_dates(found[-1], _loose(table))
    if not found:
        raise SwathError(_no_field(everything, settings.label_field))
    if settings.crs or settings.resolution or settings.like:
        notes.append("Polygons and points keep their CRS, and fit any grid when they are used.")
    return found, notes


def _as_parcels(table: Table) -> Table:
    """Bare outlines, which are all of one class."""
    kept = [n for n, name in enumerate(table.schema.names) if name != features.NAME]
    added = pa.field(features.NAME, pa.string())

    def read() -> tables.Batches:
        for attributes, shapes in table.read():
            columns = [*attributes.select(kept).columns, pa.repeat("parcel", len(shapes))]
            yield pa.record_batch(columns, schema=schema), shapes

    schema = pa.schema([*map(table.schema.field, kept), added])
    return replace(table, schema=schema, read=read)


def _field(table: Table, asked: str | None, notes: list[str], *, alone: bool) -> str | None:
    """The column of classes. A table `alone` may have just one to offer."""
    fields = columns.class_like(table.schema.names, asked)
    if not asked and len(fields) == 1:
        fields += rivals.of_class(table, fields[0])
    if not asked and not fields and alone and (fields := columns.guessed(table.schema.names)):
        notes.append(f"Took its column '{fields[0]}' for the classes, as no other could be.")
    if fields[1:]:
        raise SwathError(
            f"Its classes could be in {' or '.join(fields)}. Name one with --label-field."
        )
    return next(iter(fields), None)


def _when(file: VectorFile, table: Table, notes: list[str]) -> tuple[When, Dating]:
    """The columns that date features, and the dating of those that have none."""
    names = table.schema.names
    if dating := dates.from_option(file.settings.datetime):
        if own := columns.dated(names):
            notes.append(f"--datetime takes the place of its columns {', '.join(own)}.")
        return _UNDATED, dating
    if not any(when := columns.when(names)):
        when = _loose(table)
    try:
        dating = _dating(file, table)
    except SwathError:
        if not any(when):  # else the name, such as samples_2007_2013, has no say
            raise
        dating = dates.modified(file.path)
    seasons, days = columns.loosely_dated(names)
    if not any(when) and (idle := seasons + days):
        held = "always" if dating.origin == "file" else "when its name says"
        notes.append(
            f"Its column '{idle[0]}' does not date its labels, which hold {held}. To date them, "
            "give it the columns 'from' and 'to', or 'year', or give --datetime."
        )
    return when, dating


def _loose(table: Table) -> When:
    """Seasons count if they are years. A day is that of a visit to a point, but a register of
    polygons has the day on which each was last edited.
    """
    seasons, days = columns.loosely_dated(table.schema.names)
    for attributes, shapes in islice(table.read(), bool(seasons or days)):
        for name in seasons:
            with suppress(SwathError):
                if any(values.distinct(attributes[name], name, values.year)[0]):
                    return None, None, name
        if len(days) == 1 and (shapely.get_dimensions(shapes) < 1).all():
            return days[0], days[0], None
    return _UNDATED


def _no_field(everything: Sequence[Table], asked: str | None) -> str:
    names = list(dict.fromkeys(name for table in everything for name in table.schema.names))
    if not asked and not (names := columns.attributes(names)):
        return "It has no column of classes. Add one, such as 'label', or give --label-field none."
    cause = (
        f"It has no column '{asked}'" if asked else "It is not clear which column has its classes"
    )
    listed = ", ".join(names) or "it has none"
    return f"{cause}. Name one with --label-field: {listed}. For bare outlines, name none."


def _dating(file: VectorFile, table: Table) -> Dating:
    """As for label rasters. A layer's name comes before the file's, and that before an archive's,
    where a whole date is likely that of the download.
    """
    folders = [name for name in file.folders if not dates.has_date(name)]
    for name in filter(None, (table.layer, file.path.stem, *folders)):
        if found := dates.from_text(name, "name"):
            return found
        if year := dates.year_in_name(Path(f"{name.replace('/', '-')}.layer")):
            period = dates.from_option(str(year))
            assert period is not None
            return Dating(period.start, "name", end=period.end)
    return dates.modified(file.path)
