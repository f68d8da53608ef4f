"""What a raster file holds: everything but its pixels."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from functools import cache
from pathlib import Path

import numpy as np
from rasterio.enums import ColorInterp, MaskFlags

from swath import options
from swath.sources import dates
from swath.sources.dates import Dating
from swath.sources.files import Source
from swath.sources.products.parts import Part
from swath.sources.rasters import band_names, gdal, limits, netcdf, placing
from swath.sources.rasters.file import RasterFile
from swath.sources.rasters.gdal import Dataset
from swath.sources.web import Remote, Url
from swath.store.bands import Band, Category
from swath.store.footprint import Region
from swath.store.grids import LONLAT, Window
from swath_catalog.errors import SwathError
from swath_catalog.times import Period


def probe(
    origin: Path | Remote, settings: options.Ingest, known: Mapping[str, str], part: Part | None
) -> list[RasterFile]:
    """One for each variable and time step; none where the file lies outside the selection.

    `known` maps stamps to checksums.
    """
    where = _where(origin)
    with gdal.opened(where) as file:
        names = file.files

        @cache
        def source() -> Source:
            if isinstance(origin, Remote):
                return origin
            # Statistics and overviews that a GIS leaves beside a file change none of its pixels.
            own = [Path(name) for name in names if not name.endswith((".aux.xml", ".ovr"))]
            own = [path for path in own if path.is_file()] or [origin]
            return Source.identify(origin, [*own, *(part.local_tables if part else ())], known)

        if file.count:
            return _of_dataset(file, "", origin, source, settings, part)
        variables = file.subdatasets
    found: list[RasterFile] = []
    errors = []
    for variable in variables:
        try:
            with gdal.opened(where, variable) as file:
                found += _of_dataset(file, variable, origin, source, settings, None)
        except SwathError as error:  # bounds, coordinates and the like lie on no grid
            errors.append(error)
    if len(errors) == len(variables):
        telling = (error for error in errors if "not georeferenced" not in str(error))
        raise next(
            telling, SwathError("It holds no georeferenced grid. Put it on one with gdalwarp.")
        )
    return found


def _where(origin: Path | Remote) -> Path | Url:
    return origin.copy or origin.url if isinstance(origin, Remote) else origin


def _of_dataset(
    file: Dataset,
    variable: str,
    origin: Path | Remote,
    source: Callable[[], Source],
    settings: options.Ingest,
    part: Part | None,
) -> list[RasterFile]:
    where, path = _where(origin), origin.path if isinstance(origin, Remote) else origin
    if file.dtypes[0].startswith("complex"):
        raise SwathError(
            "It holds complex (SLC) values. Calibrate it and correct it for terrain first, as "
            "SNAP does, or take the GRD or RTC product of the scene."
        )
    limits.check_bands(file.count, steps=netcdf.has_time(file))
    placement = placing.of(file, LONLAT if netcdf.in_degrees(file) else settings.assume_crs)
    if not (extent := placing.cut(placement.grid, Region.parse(settings.bbox, settings.bbox_crs))):
        return []
    limits.check_file(file, placement.window_of(extent) or placement.whole, origin)
    steps = netcdf.steps(file)
    if steps[0].dating is None:
        tags = {**file.tags(1), **file.tags(ns="IMAGERY"), **file.tags()}
        steps = [steps[0]._replace(dating=_dating(path, settings, tags, part))]
    else:
        steps = [s for s in steps if s.dating and s.dating.start in Period.parse(settings.datetime)]
    found = []
    for step in steps:
        assert step.dating is not None
        texts = step.names or file.descriptions
        declared = band_names.declared(path, texts, file.colorinterp[-1] == ColorInterp.alpha)
        if step.names:
            declared = band_names.common(step.names, path)
        bands = _bands(file, step.numbers, declared, texts, source().checksum)
        window = placement.window_of(extent) or placement.whole
        bands = _as_part(bands, part) if part else _with_alpha(file, bands, window)
        section = (
            f"{step.names[0]} {step.dating.start}"
            if variable or len(step.numbers) < file.count
            else ""
        )
        found.append(
            RasterFile(
                source=replace(source(), section=section),
                where=where,
                variable=variable,
                placement=placement,
                extent=extent,
                grid=extent,
                bands=tuple(bands),
                declared=tuple(filter(None, declared)),
                dating=step.dating,
                striped=file.block_shapes[0][1] >= file.width,
                part=part,
            )
        )
    return found


def _dating(
    path: Path, settings: options.Ingest, tags: Mapping[str, str], part: Part | None
) -> Dating:
    if part:
        return (
            dates.from_option(None if part.searched else settings.datetime) or part.product.dating
        )
    if found := dates.acquired(path, settings.datetime, tags):
        return found
    if settings.kind != "labels":
        raise SwathError(
            "It has no date in its metadata or its name. "
            "Give one with --datetime, or use --kind labels if it holds labels."
        )
    if year := dates.year_in_name(path):
        return Dating(datetime(year, 1, 1, tzinfo=UTC), "name", end=Period.parse(str(year)).end)
    return dates.modified(path) if path.exists() else Dating(datetime.now(UTC), "file")


def _bands(
    file: Dataset,
    numbers: Sequence[int],
    declared: Sequence[str],
    texts: Sequence[str | None],
    checksum: str,
) -> list[Band]:
    # Each of these asks GDAL about every band.
    dtypes, nodata, kinds, units = file.dtypes, file.nodatavals, file.colorinterp, file.units
    scales, offsets = file.scales, file.offsets
    colours = [kinds[number - 1].name.lower() for number in numbers]
    names = band_names.by_colour(declared, colours, dtypes[0])
    bands = []
    for number, name, colour, text in zip(numbers, names, colours, texts, strict=True):
        index = number - 1
        scale, offset = scales[index], offsets[index]
        bands.append(
            Band(
                name=name,
                dtype=dtypes[index],
                role="validity" if colour == "alpha" else band_names.role(name),
                nodata=_nodata(nodata[index], dtypes[index]),
                scale=None if (scale, offset) == (1, 0) else scale,
                offset=offset,
                unit=units[index] or band_names.unit(text or ""),
                palette=_palette(file.colormap(number)) if colour == "palette" else (),
                classes=tuple(
                    Category(int(key[6:]), label, "")
                    for key, label in file.tags(number).items()
                    if key.startswith("CLASS_") and key[6:].isdigit()
                ),
                source=(checksum, number),
            )
        )
    if file.driver != "netCDF" and file.mask_flag_enums[0] == [MaskFlags.per_dataset]:
        bands.append(
            Band(name="mask", dtype="uint8", role="validity", source=(checksum, gdal.MASK))
        )
    return bands


def _with_alpha(file: Dataset, bands: list[Band], window: Window) -> list[Band]:
    """A fourth band is alpha, or near infrared, as its values show. Its tag is often wrong."""
    if [band.name for band in bands[:3]] != ["red", "green", "blue"] or len(bands) != 4:
        return bands
    last = bands[3]
    if last.name not in ("alpha", "band4") or last.dtype != "uint8":
        return bands
    counts = np.bincount(gdal.sample(file, last, window), minlength=256)[1:]
    if last.name == "band4" and counts[-1] == counts.sum() > 0:
        return [*bands[:3], replace(last, name="alpha", role="validity", nodata=None)]
    if last.name == "alpha" and 4 * counts.max() < counts.sum():
        return [*bands[:3], replace(last, name="band4", role="data")]
    return bands


def _as_part(bands: list[Band], part: Part) -> list[Band]:
    own = [band for band in bands if gdal.number(band) != gdal.MASK]
    layouts = part.bands
    if len(layouts) == 1 < sum(band.role != "validity" for band in own):
        return bands  # a STAC asset that says nothing of its bands
    if len(own) < len(layouts) or any(band.role != "validity" for band in own[len(layouts) :]):
        raise SwathError(
            f"It has {len(own)} bands, and its metadata describes {len(layouts)}. "
            "Download the product again."
        )
    described = []
    for band, layout in zip(own, layouts, strict=False):
        if band.nodata is None:
            band = replace(band, nodata=_nodata(layout.nodata, band.dtype))
        if part.wanted is None or layout.name in part.wanted:
            described.append(layout.over(band, band_names.role(layout.name)))
    return described + bands[len(layouts) :]


def _nodata(value: float | None, dtype: str) -> float | None:
    if value is None:
        return None
    if np.dtype(dtype).kind == "f":
        with np.errstate(over="ignore"):
            return float(np.dtype(dtype).type(value))
    span = np.iinfo(dtype)  # no pixel can hold any other value
    return int(value) if span.min <= value <= span.max and value % 1 == 0 else None


def _palette(table: Mapping[int, Sequence[int]]) -> tuple[str, ...]:
    entries = [bytes(table[value]).hex().upper() for value in range(len(table))]
    while len(entries) > 1 and entries[-1] == "000000FF":  # TIFF pads the table with black
        entries.pop()
    return tuple(entries)
