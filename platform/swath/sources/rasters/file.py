"""A raster file that GDAL opens: what it holds, and its pixels shard by shard."""

from __future__ import annotations

import threading
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import rasterio
from odc.geo.geobox import GeoBox
from rasterio.enums import ColorInterp, MaskFlags
from rasterio.errors import NotGeoreferencedWarning, RasterioError

from swath import options
from swath.jobs import SourceError
from swath.sources import dates
from swath.sources.dates import Dating
from swath.sources.files import Source
from swath.sources.rasters import band_names
from swath.store import grids, threads
from swath.store.bands import Band, Category
from swath.store.footprint import grid_footprint
from swath.store.geozarr import SHARD
from swath.store.grids import Array, Window
from swath_catalog.errors import SwathError
from swath_catalog.times import Period

_MASK = 0  # the band number that stands for a file's own mask
_READ_BYTES = 256 << 20  # the most that one thread reads at once
_OTHER_CLOUDS = (".e57", ".ply", ".pts", ".ptx", ".xyz", ".txt", ".csv")
_opening = threading.Lock()  # the warning filters belong to the whole process


@dataclass(frozen=True, slots=True, eq=False)
class RasterFile:
    source: Source
    grid: GeoBox
    bands: tuple[Band, ...]
    declared: tuple[str, ...]  # the names that the file itself gives
    dating: Dating
    striped: bool

    @property
    def path(self) -> Path:
        return self.source.path

    @property
    def family(self) -> str:
        """Files of different families never share an item."""
        if self.bands[0].role == "classes":
            return "labels"
        return "sar" if band_names.is_sar([band.name for band in self.bands], self.path) else ""

    @property
    def named_for_its_date(self) -> bool:
        """Whether its path stands for one acquisition, whatever the file says now."""
        return dates.has_date(self.path.stem)

    def windows(self) -> list[Window]:
        """What one thread reads: a shard, or a row of them where the file is stored in strips."""
        column = SHARD * SHARD * sum(np.dtype(band.dtype).itemsize for band in self.bands)
        across = max(_READ_BYTES // column, 1) if self.striped else 1
        return list(Window.of(self.grid).split(SHARD, SHARD * across))

    def read(self, window: Window) -> Iterator[tuple[Band, Array, Array | None]]:
        """Each band's pixels in the window, with the mask that applies to them."""
        area = rasterio.windows.Window(window.col, window.row, window.width, window.height)
        try:
            with _open(self.path) as file:
                masks = {
                    band.name: (
                        file.read_masks(1, window=area)
                        if _number(band) == _MASK
                        else file.read(_number(band), window=area)
                    )
                    for band in self.bands
                    if band.role == "validity"
                }
                yield from ((b, masks[b.name], None) for b in self.bands if b.name in masks)
                for batch in _batches([b for b in self.bands if b.name not in masks], window):
                    pixels = file.read([_number(band) for band in batch], window=area)
                    for band, data in zip(batch, pixels, strict=True):
                        mask = masks.get(band.mask or "")
                        if band.role == "classes":
                            self._check_codes(band, data, mask)
                        yield band, data, mask
        except RasterioError as error:
            raise SourceError(self.path, _damaged(error)) from None

    def _check_codes(self, band: Band, data: Array, mask: Array | None) -> None:
        codes = data[band.valid(data) & (True if mask is None else mask != 0)]
        if (wrong := codes[(codes < 0) | (codes > np.float32(65535)) | (codes % 1 != 0)]).size:
            raise SourceError(
                self.path,
                f"It holds the value {wrong[0]:g}, and labels are whole numbers from 1 to 65535. "
                "Mark unlabelled pixels with 0 or with the file's nodata value.",
            )


def probe(path: Path, settings: options.Ingest, known: Mapping[str, str]) -> RasterFile:
    """Everything but the pixels. `known` maps stamps to checksums."""
    try:
        with _open(path) as file:
            grid = _grid(file, settings.assume_crs)
            tags = {**file.tags(1), **file.tags(ns="IMAGERY"), **file.tags()}
            dating = _dating(path, settings, tags)
            # Statistics and overviews that a GIS leaves beside a file change none of its pixels.
            parts = [Path(name) for name in file.files if not name.endswith((".aux.xml", ".ovr"))]
            source = Source.identify(
                path, [part for part in parts if part.is_file()] or [path], known
            )
            declared = band_names.declared(path, file.descriptions)
            bands = _bands(file, declared, source.checksum)
            striped = file.block_shapes[0][1] >= file.width
    except RasterioError as error:
        if path.suffix.lower() in _OTHER_CLOUDS:
            raise SwathError(
                "Swath reads points as LAS or LAZ. Convert it with pdal translate."
            ) from None
        raise SwathError(_damaged(error)) from None
    return RasterFile(source, grid, tuple(bands), tuple(filter(None, declared)), dating, striped)


@contextmanager
def _open(path: Path) -> Iterator[rasterio.DatasetReader]:
    with rasterio.Env(GDAL_NUM_THREADS=threads.CORES):
        with _opening, warnings.catch_warnings(action="ignore", category=NotGeoreferencedWarning):
            file = rasterio.open(path.absolute())
        with file:
            yield file


def _damaged(error: BaseException) -> str:
    while error.__cause__:
        error = error.__cause__
    if "not recognized as" in str(error):
        return "It is not a raster, LAS or LAZ file, or it is damaged. Check the file."
    return f"It is truncated or damaged ({str(error).strip()}). Copy or download it again."


def _grid(file: rasterio.DatasetReader, assume_crs: str | None) -> GeoBox:
    if not file.count:
        raise SwathError(
            "It holds several datasets, not one grid. Split it with gdal_translate -sds."
        )
    if file.dtypes[0].startswith("complex"):
        raise SwathError("It holds complex values. Convert it to geocoded intensity first.")
    if file.count > 1 and any(key.startswith("NETCDF_DIM_") for key in file.tags(1)):
        raise SwathError("Its bands are steps along an axis. Split it into one file per date.")
    if file.transform.is_identity or file.transform.is_degenerate:
        if file.gcps[0] or file.rpcs:
            raise SwathError("It has only control points or RPCs. Put it on a grid with gdalwarp.")
        raise SwathError("It is not georeferenced. Give it a transform or a world file first.")
    if not (crs := file.crs.to_wkt(version="WKT2_2019") if file.crs else assume_crs):
        raise SwathError("It declares no CRS. Name one with --assume-crs, such as EPSG:32633.")
    grid = GeoBox(file.shape, file.transform, grids.canonical_crs(crs))
    grid_footprint(grid)  # fails where the grid has no place on Earth
    return grid


def _dating(path: Path, settings: options.Ingest, tags: Mapping[str, str]) -> Dating:
    if found := dates.acquired(path, settings.datetime, tags):
        return found
    if settings.kind != "labels":
        raise SwathError(
            "It has no date in its metadata or its name. "
            "Give one with --datetime, or use --kind labels if it holds labels."
        )
    if year := dates.year_in_name(path):
        return Dating(datetime(year, 1, 1, tzinfo=UTC), "name", end=Period.parse(str(year)).end)
    return dates.modified(path)


def _bands(file: rasterio.DatasetReader, declared: Sequence[str], checksum: str) -> list[Band]:
    colours = [colour.name.lower() for colour in file.colorinterp]
    names = band_names.by_colour(declared, colours, file.dtypes[0])
    bands = []
    for index, name in enumerate(names):
        scale, offset = file.scales[index], file.offsets[index]
        palette = file.colormap(index + 1) if file.colorinterp[index] == ColorInterp.palette else {}
        tags = file.tags(index + 1)
        bands.append(
            Band(
                name=name,
                dtype=file.dtypes[index],
                role="validity" if colours[index] == "alpha" else band_names.role(name),
                nodata=_nodata(file.nodatavals[index], file.dtypes[index]),
                scale=None if (scale, offset) == (1, 0) else scale,
                offset=offset,
                unit=file.units[index] or None,
                palette=_palette(palette),
                classes=tuple(
                    Category(int(key[6:]), text, "")
                    for key, text in tags.items()
                    if key.startswith("CLASS_") and key[6:].isdigit()
                ),
                source=(checksum, index + 1),
            )
        )
    if file.mask_flag_enums[0] == [MaskFlags.per_dataset]:
        bands.append(Band(name="mask", dtype="uint8", role="validity", source=(checksum, _MASK)))
    return bands


def _nodata(value: float | None, dtype: str) -> float | None:
    if value is None:
        return None
    if np.dtype(dtype).kind == "f":
        return float(np.dtype(dtype).type(value))
    limits = np.iinfo(dtype)  # no pixel can hold any other value
    return int(value) if limits.min <= value <= limits.max and value % 1 == 0 else None


def _palette(table: Mapping[int, Sequence[int]]) -> tuple[str, ...]:
    entries = [bytes(table[value]).hex().upper() for value in range(len(table))]
    while len(entries) > 1 and entries[-1] == "000000FF":  # TIFF pads the table with black
        entries.pop()
    return tuple(entries)


def _number(band: Band) -> int:
    assert band.source is not None
    return band.source[1]


def _batches(bands: Sequence[Band], window: Window) -> Iterator[list[Band]]:
    for dtype in dict.fromkeys(band.dtype for band in bands):
        alike = [band for band in bands if band.dtype == dtype]
        size = max(_READ_BYTES // (window.height * window.width * np.dtype(dtype).itemsize), 1)
        yield from (alike[start : start + size] for start in range(0, len(alike), size))
