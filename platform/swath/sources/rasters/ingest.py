"""From the headers of raster files to one job per new or changed scene."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from odc.geo.geobox import GeoBox

from swath import options
from swath.jobs import Failure, Job, Plan, SourceError
from swath.sources.products.parts import REFLECTANCE, Part, Product
from swath.sources.rasters import (
    NETCDF,
    band_names,
    band_options,
    corrections,
    gdal,
    headers,
    limits,
    placing,
    radar,
    scene_writer,
    scenes,
)
from swath.sources.rasters.band_options import Configured
from swath.sources.rasters.file import RasterFile
from swath.sources.web import Remote
from swath.store import grids, threads
from swath.store.bands import UNCALIBRATED, Band
from swath.store.footprint import Region, grid_footprint
from swath.store.raster import Raster
from swath_catalog.errors import SwathError
from swath_catalog.item import Item
from swath_catalog.places import Place

_CLOUD_MASKED = ("landsat", "planetscope", "sentinel-2")
_DARKEST = ("red", "blue", "green", "swir22", "swir16")


def probe(
    origin: Path | Remote, settings: options.Ingest, known: Mapping[str, str], part: Part | None
) -> list[RasterFile]:
    if isinstance(origin, Path) and origin.suffix.lower() in NETCDF:
        from swath.sources.rasters import netcdf

        return netcdf.probe(origin, settings, known)
    return headers.probe(origin, settings, known, part)


def prepare(
    files: Sequence[RasterFile], settings: options.Ingest, models: Sequence[GeoBox]
) -> Configured:
    """The files as they will be stored. `models` are the grids of `--like`."""
    failed: list[Failure] = []
    result = band_options.configure(_offsets_checked(files, failed), settings)
    result.failed += failed

    def finish(file: RasterFile) -> RasterFile | Failure:
        try:
            return _with_radar(_regridded(file, settings, models), settings)
        except SwathError as error:
            return error.failure if isinstance(error, SourceError) else file.failure(str(error))

    finished = threads.each(finish, result.files)
    result.failed += [it for it in finished if isinstance(it, Failure)]
    result.files = [it for it in finished if isinstance(it, RasterFile)]
    result.notes += _notes(result.files, settings)
    return result


def plan(
    root: Place, collection: str, found: Sequence[RasterFile], current: Sequence[Item], result: Plan
) -> None:
    stored = [Raster.open(root, item) for item in current if "swath:family" in item.properties]
    indexed = {item.id: item for item in current if item.kind == "remote"}
    assembled, failed = scenes.assemble(found, stored)
    result.failed += failed
    result.notes += corrections.find(assembled, stored)
    for scene in assembled:
        over = scene.current.item if scene.current else indexed.get(scene.id)
        if over and over.fingerprint == scene.fingerprint:
            result.unchanged.append(over)
            result.retire += scene.displaces
        else:
            work = partial(scene_writer.write, root, collection, scene, over)
            result.jobs.append(Job(scene.id, work))


def _offsets_checked(files: Sequence[RasterFile], failed: list[Failure]) -> list[RasterFile]:
    """Where Sentinel-2's offset is in doubt, dark ground shows whether it is out already.

    With it still in, no reflectance is far below zero, and few are below it at all.
    """
    doubtful: dict[Product | None, list[RasterFile]] = defaultdict(list)
    for file in files:
        if file.part and file.part.doubtful:
            doubtful[file.product].append(file)

    def shifted(members: list[RasterFile]) -> bool:
        order = (*_DARKEST, *(file.bands[0].name for file in members))
        file = min(members, key=lambda file: order.index(file.bands[0].name))
        try:
            counts = file.sample(file.bands[0])
        except SourceError as error:
            failed.append(error.failure)
            return False
        return bool(max(100 * (counts < 500).sum(), 4 * (counts < 900).sum()) > counts.size)

    groups = list(doubtful.values())
    out = {
        file
        for group, it in zip(groups, threads.each(shifted, groups), strict=True)
        if it
        for file in group
    }
    unusable = {failure.source for failure in failed}
    return [
        replace(
            file,
            bands=(
                replace(file.bands[0], scale=1e-4, offset=0.0, unit=REFLECTANCE),
                *file.bands[1:],
            ),
        )
        if file in out
        else file
        for file in files
        if file.source.label not in unusable
    ]


def _regridded(file: RasterFile, settings: options.Ingest, models: Sequence[GeoBox]) -> RasterFile:
    placement = file.placement
    if not (settings.like or settings.crs or settings.resolution or placement.to_file):
        return file
    region = Region.parse(settings.bbox, settings.bbox_crs)
    if settings.like:
        whole = placing.like(file.extent, models)
    else:
        whole = placing.regridded(placement.grid, file.extent, settings.crs, settings.resolution)
    if not whole or not (grid := placing.cut(whole, region)):
        place = f"the collection '{settings.like}'. Check --like" if settings.like else "the box"
        raise SwathError(f"On its new grid, it does not meet {place}.")
    if placement.window_of(grid):
        return replace(file, grid=grid)
    from swath.sources.rasters.resampling import Resampler

    limits.check_grid(grid, file.extent)
    resampler = Resampler(placement, grid, file.striped)
    origin = placement.method or f"the grid {grids.grid_place(placement.grid)}"
    bands = [band.processed(f"resampled from {origin}") for band in file.bands]
    unmarked = (
        b.nodata is None and not b.mask and "int" in b.dtype
        for b in bands
        if b.role in ("data", "cloud", "quality")
    )
    if any(unmarked) and not resampler.covers():  # nothing would tell ground from margin
        source = file.source.checksum, gdal.MASK
        mask = Band(name=f"{bands[0].name}_mask", dtype="uint8", role="validity", source=source)
        bands = [*(replace(band, mask=mask.name) for band in bands), mask]
    return replace(file, grid=grid, bands=tuple(bands), resampler=resampler)


def _with_radar(file: RasterFile, settings: options.Ingest) -> RasterFile:
    if file.family != "sar":
        return file
    tables = radar.Tables(*file.part.local_tables) if file.part and file.part.tables else None
    bands, forms = [], {}
    for band in file.bands:
        if radar.is_backscatter(band):
            band, form = radar.understood(band, file.sample(band), None if file.part else settings)
            physical = form != "counts" or tables
            if settings.despeckle or (physical and (form != "decibels" or file.resampler)):
                forms[band.name] = form
        bands.append(band)
    if not forms:
        return replace(file, bands=tuple(bands))
    conversion = radar.Conversion(bands, forms, file.placement.whole, tables, settings.despeckle)
    return replace(file, bands=tuple(conversion.bands), conversion=conversion)


def _notes(files: Sequence[RasterFile], settings: options.Ingest) -> list[str]:
    def unnamed(file: RasterFile) -> bool:
        return sum(band_names.is_numbered(band.name) for band in file.bands) > (
            0 if file.family == "sar" else 2
        )

    def cut_off(file: RasterFile) -> bool:
        own = grid_footprint(file.extent)
        return (own - grid_footprint(file.grid)).area > own.area / 100

    def unscaled(file: RasterFile) -> bool:
        optical = file.part and not file.part.visual and file.family != "sar"
        return bool(optical) and any(b.units == "unknown" for b in file.bands if b.role == "data")

    checks = {
        "names none of its bands. Name them with --bands, such as red,nir or vv,vh.": unnamed,
        "has no metadata that gives its units. Add that, or give --scale and --offset.": unscaled,
        "is not calibrated, so models will refuse it.": lambda file: any(
            band.unit == UNCALIBRATED for band in file.bands
        ),
        f"reaches beyond the grid of '{settings.like}', and is cut to it.": lambda file: (
            bool(settings.like) and not settings.bbox and cut_off(file)
        ),
    }
    notes = list(dict.fromkeys(f"{f.path.name} {remark}" for f in files for remark in f.remarks))
    masked = {f.product for f in files if any(band.role == "cloud" for band in f.bands)}
    for product in dict.fromkeys(file.product for file in files if file.product not in masked):
        if product and product.properties.get("constellation") in _CLOUD_MASKED:
            notes.append(f"{product.id} came without its cloud mask.")
    for remark, check in checks.items():
        if names := list(dict.fromkeys(file.path.name for file in files if check(file))):
            more = f" (like {len(names) - 1} more)" if names[1:] else ""
            notes.append(f"{names[0]}{more} {remark}")
    if settings.despeckle and files and all(file.family != "sar" for file in files):
        notes.append("--despeckle applies to SAR, and these files hold none.")
    return notes
