"""What a raster file holds: everything but its pixels."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
from rasterio.enums import ColorInterp, MaskFlags

from swath import options
from swath.sources import dates
from swath.sources.dates import Dating
from swath.sources.files import Source
from swath.sources.products.parts import REFLECTANCE, Part
from swath.sources.rasters import band_names, gdal, limits, placing
from swath.sources.rasters.file import RasterFile
from swath.sources.rasters.gdal import Dataset
from swath.sources.web import Remote
from swath.store.bands import Band, Category
from swath.store.bands import colours as colours_for
from swath.store.geozarr import SHARD
from swath.store.grids import Window
from swath_catalog.errors import SwathError
from swath_catalog.times import Period


def probe(
    origin: Path | Remote, settings: options.Ingest, known: Mapping[str, str], part: Part | None
) -> list[RasterFile]:
    """Nothing where the file lies outside the box. `known` maps stamps to checksums."""
    where = origin.copy or origin.url if isinstance(origin, Remote) else origin
    path = origin.path if isinstance(origin, Remote) else origin
    with gdal.opened(where) as file:
        _check(file)
        placement = placing.of(file, _crs_beside(origin) or settings.assume_crs)
        if not (extent := placing.cut(placement.grid, settings.region)):
            return []
        window = placement.window_of(extent) or placement.whole
        limits.check_file(file, window, origin)
        if part:
            when = (
                dates.from_option(None if part.searched else settings.datetime)
                or part.product.dating
            )
        else:
            when = dating(
                path, settings, {**file.tags(1), **file.tags(ns="IMAGERY"), **file.tags()}
            )
        source = origin if isinstance(origin, Remote) else _identify(origin, file, known, part)
        declared = band_names.declared(
            path, file.descriptions, file.colorinterp[-1] == ColorInterp.alpha
        )
        bands = _bands(file, declared, source)
        bands = _as_part(file, bands, window, part) if part else _with_alpha(file, bands, window)
        striped = file.block_shapes[0][1] >= file.width
    return [
        RasterFile(
            source=source,
            # GDAL's threads pay on many tiles, and slow down strips.
            pixels=gdal.Pixels(where, parallel=not striped and max(placement.shape) > SHARD),
            placement=placement,
            extent=extent,
            grid=extent,
            bands=tuple(bands),
            declared=tuple(filter(None, declared)),
            dating=when,
            striped=striped,
            part=part,
        )
    ]


def _check(file: Dataset) -> None:
    if not file.count:
        raise SwathError(
            "It holds several datasets, not one grid. Split it with gdal_translate -sds."
        )
    if file.dtypes[0].startswith("complex"):
        raise SwathError(
            "It holds complex (SLC) values. Calibrate it and correct it for terrain first, as "
            "SNAP does, or take the GRD or RTC product of the scene."
        )
    limits.check_bands(file.count)
    if file.count > 1 and "NETCDF_DIM_time" in file.tags(1):
        raise SwathError("Its bands are the times of a NetCDF file. Ingest that file instead.")


def _crs_beside(origin: Path | Remote) -> str | None:
    """GDAL reads the world file of a picture, but not its `.prj`."""
    if isinstance(origin, Path) and (beside := origin.with_suffix(".prj")).is_file():
        return beside.read_text("utf-8-sig", errors="replace")
    return None


def _identify(path: Path, file: Dataset, known: Mapping[str, str], part: Part | None) -> Source:
    # Statistics and overviews that a GIS leaves beside a file change none of its pixels.
    own = [Path(name) for name in file.files if not name.endswith((".aux.xml", ".ovr"))]
    own = [it for it in own if it.is_file()] or [path]
    return Source.identify(path, [*own, *(part.local_tables if part else ())], known)


def dating(path: Path, settings: options.Ingest, tags: Mapping[str, str]) -> Dating:
    if found := dates.acquired(path, settings.datetime, tags):
        return found
    # SNAP names the folder of a product's bands after the product.
    if path.parent.suffix == ".data" and (found := dates.from_text(path.parent.name, "name")):
        return found
    if settings.kind != "labels":
        raise SwathError(
            "It has no date in its metadata or its name. "
            "Give one with --datetime, or use --kind labels if it holds labels."
        )
    if year := dates.year_in_name(path):
        return Dating(datetime(year, 1, 1, tzinfo=UTC), "name", end=Period.parse(str(year)).end)
    return dates.modified(path) if path.exists() else Dating(datetime.now(UTC), "file")


def _bands(file: Dataset, declared: Sequence[str], source: Source) -> list[Band]:
    # Each of these asks GDAL about every band.
    dtypes, nodata, units, texts = file.dtypes, file.nodatavals, file.units, file.descriptions
    scales, offsets, checksum = file.scales, file.offsets, source.checksum
    colours = [colour.name.lower() for colour in file.colorinterp]
    names = band_names.by_colour(declared, colours, dtypes[0])
    bands = []
    for index, (name, colour) in enumerate(zip(names, colours, strict=True)):
        number, scale, offset = index + 1, scales[index], offsets[index]
        radar = band_names.is_sar([name], source.path)
        bands.append(
            Band(
                name=name,
                dtype=dtypes[index],
                role="validity" if colour == "alpha" else band_names.role(name),
                nodata=_nodata(nodata[index], dtypes[index]),
                scale=None if (scale, offset) == (1, 0) else scale,
                offset=offset,
                unit=units[index]
                or (band_names.unit(f"{source.path.stem} {texts[index]}") if radar else None),
                palette=_palette(file.colormap(number)) if colour == "palette" else (),
                classes=tuple(
                    Category(int(key[6:]), label, colours_for([int(key[6:])])[0])
                    for key, label in file.tags(number).items()
                    if key.startswith("CLASS_") and key[6:].isdigit()
                ),
                source=(checksum, number),
            )
        )
    if file.mask_flag_enums[0] == [MaskFlags.per_dataset]:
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


def _as_part(file: Dataset, bands: list[Band], window: Window, part: Part) -> list[Band]:
    own = [band for band in bands if gdal.number(band) != gdal.MASK]
    layouts = part.bands
    if len(layouts) == 1 < sum(band.role != "validity" for band in own):
        # A STAC asset that does not list its bands, and may still give their units.
        return [replace(layouts[0], name=b.name, role=b.role).over(b, b.role) for b in bands]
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
            floating = band.dtype.startswith("float") and layout.unit == REFLECTANCE
            if floating and 0 < gdal.sample(file, band, window).max(initial=0) < 10:
                layout = replace(layout, scale=1.0, offset=0.0)  # it has been converted already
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
