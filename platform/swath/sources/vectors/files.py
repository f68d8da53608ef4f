"""A file of vector labels, and the layers in it that the settings pick out."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from swath import options
from swath.sources import dates
from swath.sources.dates import Dating
from swath.sources.files import Source
from swath.sources.rasters.scenes import validity
from swath.sources.vectors import columns, layers, tables
from swath.sources.vectors.layers import Layer
from swath.sources.vectors.tables import Table
from swath.store.classes import LAST_CODE
from swath.store.footprint import Region
from swath.store.labels import Validity
from swath_catalog.errors import SwathError
from swath_catalog.item import fingerprint

VERSION = 1
_SETTINGS = {"bbox", "bbox_crs", "datetime", "assume_crs", "label_field", "class_names"}


@dataclass(frozen=True, slots=True)
class VectorFile:
    source: Source
    settings: options.Ingest

    @property
    def path(self) -> Path:
        return self.source.path

    @property
    def request(self) -> str:
        """Equal requests give equal items, so a rerun need not open the file."""
        settings = self.settings.model_dump(mode="json", include=_SETTINGS)
        return fingerprint(
            "request", VERSION, settings, [self.source.checksum, ascii(self.path.name)]
        )


def probe(path: Path, settings: options.Ingest, known: Mapping[str, str]) -> VectorFile:
    if (code := max(settings.class_names, default=0)) > LAST_CODE:
        raise SwathError(f"--class-names has the code {code}. Codes run from 1 to {LAST_CODE}.")
    return VectorFile(Source.identify(path, tables.parts(path), known), settings)


def layers_of(file: VectorFile) -> tuple[list[Layer], list[str]]:
    """Those that have a class column, and notes on what is not used."""
    settings, found, notes = file.settings, [], []
    if not (everything := tables.open_all(file.path)):
        raise SwathError("It has no layer of polygons or points. Check the file.")
    for table in everything:
        layers.check_count(table.count)
        fields = layers.candidates(table, settings.label_field, alone=len(everything) == 1)
        if len(fields) > 1:
            raise SwathError(
                f"Its classes could be in {' or '.join(fields)}. Name one with --label-field."
            )
        if not fields:
            notes.append(f"Passed over its layer '{table.layer}', which has no class column.")
            continue
        when = (None,) * 3 if settings.datetime else columns.when(table.schema.names)
        if settings.datetime and (own := columns.dated(table.schema.names)):
            notes.append(f"--datetime takes the place of its columns {', '.join(own)}.")
        try:
            dating = _dating(file, table)
        except SwathError:
            if not any(when):  # else the name, such as samples_2007_2013, has no say
                raise
            dating = dates.modified(file.path)
        days = dating.start.date(), (dating.end or dating.start).date()
        crs = layers.crs_of(table, settings.assume_crs)
        region = Region.parse(settings.bbox, settings.bbox_crs)
        default = Validity.of(validity(dating), *days)
        found.append(Layer(table, crs, fields[0], when, dating, default, region))
    if not found:
        raise SwathError(_no_field(everything, settings.label_field))
    if settings.crs or settings.resolution or settings.like:
        notes.append("Polygons and points keep their CRS, and fit any grid when they are used.")
    return found, notes


def _no_field(everything: Sequence[Table], asked: str | None) -> str:
    names = list(dict.fromkeys(name for table in everything for name in table.schema.names))
    if not asked and not (names := columns.attributes(names)):
        return "It has no column of classes. Add one, such as 'label'."
    cause = (
        f"It has no column '{asked}'" if asked else "It is not clear which column has its classes"
    )
    return f"{cause}. Name one with --label-field: {', '.join(names) or 'it has none'}."


def _dating(file: VectorFile, table: Table) -> Dating:
    """As for label rasters. A layer's name comes before the file's."""
    if found := dates.from_option(file.settings.datetime):
        return found
    for name in filter(None, (table.layer, file.path.stem)):
        if found := dates.from_text(name, "name"):
            return found
        if year := dates.year_in_name(Path(f"{name.replace('/', '-')}.layer")):
            period = dates.from_option(str(year))
            assert period is not None
            return Dating(period.start, "name", end=period.end)
    return dates.modified(file.path)
