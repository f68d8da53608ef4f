"""Cloud Optimized GeoTIFF."""

from __future__ import annotations

import errno
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import rasterio
import rasterio.shutil
from rasterio._err import CPLE_BaseError
from rasterio.enums import ColorInterp
from rasterio.errors import RasterioError

from swath import progress
from swath.export import legends
from swath.store import grids, preview, threads
from swath.store.geozarr import SHARD
from swath.store.grids import Window
from swath.store.raster import Layer
from swath_catalog.errors import SwathError
from swath_catalog.item import Item
from swath_catalog.times import rfc3339

SIDECAR = ".aux.xml"
_MARK = "SWATH_EXPORT"
_CACHE = 256 << 20  # bytes; GDAL would otherwise fill a twentieth of the memory


def parts(layers: dict[str, Layer], names: Sequence[str] | None) -> list[list[Layer]]:
    """The bands of each file. A GeoTIFF has one grid, data type, nodata value and colour table."""
    if missing := [name for name in names or () if name not in layers]:
        raise SwathError(f"There is no band '{missing[0]}'. The bands are {', '.join(layers)}.")
    chosen = [layers[name] for name in names or layers]
    if not names:  # a map or labels go out as classes alone
        chosen = [layer for layer in chosen if layer.band.role == "classes"] or chosen
    files: dict[object, list[Layer]] = {}
    for layer in chosen:
        band = layer.band
        if band.role != "validity":
            coloured = band.name if band.palette or band.classes else None
            kind = layer.grid, band.dtype, repr(band.nodata), band.mask, coloured
            files.setdefault(kind, []).append(layer)
    if not files:
        raise SwathError("A mask goes out with the bands that it masks. Name those in --bands.")
    return [
        [*group, *([layers[group[0].band.mask]] if group[0].band.mask else [])]
        for group in files.values()
    ]


def bands_of(layers: Sequence[Layer]) -> list[Layer]:
    """Alpha is a band of the file. A mask that came beside the bands goes back beside them."""
    return [it for it in layers if not it.band.source or it.band.source[1]]


def write(item: Item, layers: Sequence[Layer], path: Path, mark: str) -> None:
    """One of `parts`. GDAL makes a COG only by copying, so a plain GeoTIFF comes first."""
    first = layers[0]
    mask = next((it for it in layers if it not in bands_of(layers)), None)
    layers = bands_of(layers)
    draft = path.with_name(f"{path.name}.draft")
    profile = {
        "driver": "GTiff",
        "height": first.grid.height,
        "width": first.grid.width,
        "count": len(layers),
        "dtype": first.band.dtype,
        "nodata": first.band.nodata,
        "crs": grids.crs_of(first.grid),
        "transform": first.grid.affine,
        "tiled": True,
        "blockxsize": 512,
        "blockysize": 512,
        "photometric": "minisblack",
    }
    shards = list(Window.of(first.grid).split(SHARD))
    try:
        with (
            rasterio.Env(
                GDAL_TIFF_INTERNAL_MASK=True, GDAL_PAM_ENABLED=False, GDAL_CACHEMAX=_CACHE
            ),
            progress.bar(item.id, 2 * len(shards)) as advance,
        ):
            with rasterio.open(draft, "w", **profile) as file:
                _describe(file, item, layers, mark)
                for shard in shards:
                    area = rasterio.windows.Window.from_slices(*shard.slices)
                    file.write(np.stack([layer.read(shard) for layer in layers]), window=area)
                    if mask:
                        file.write_mask(mask.read(shard), window=area)
                    advance(1)
            _check_whole(draft)
            rasterio.shutil.copy(
                draft,
                path,
                driver="COG",
                compress="deflate",
                level=4,
                predictor="yes" if first.band.continuous else "no",
                resampling="average" if first.band.continuous else "nearest",
                bigtiff="if_safer",
                num_threads="all_cpus",
            )
            _check_whole(path)
    except (RasterioError, CPLE_BaseError) as error:
        raise OSError(
            errno.EIO, f"GDAL cannot write it ({error}). Check that the disk has room", path
        ) from None
    finally:
        draft.unlink(missing_ok=True)
    if first.band.classes:
        Path(f"{path}{SIDECAR}").write_text(legends.attribute_table(first.band), "utf-8")


def _check_whole(path: Path) -> None:
    """GDAL only prints what fails as a file is closed, and reads a block that is lost as blank."""
    with threads.quietly(), rasterio.open(path) as file:
        end = path.stat().st_size
        for (row, col), _ in file.block_windows(1):
            tags = (f"BLOCK_{what}_{col}_{row}" for what in ("OFFSET", "SIZE"))
            offset, size = (int(file.get_tag_item(it, "TIFF", file.count) or 0) for it in tags)
            if not size or offset + size > end:
                raise RasterioError("a block is missing")


def mark_of(path: Path) -> str | None:
    """What `write` marked a file with, or None if it is not Swath's."""
    try:
        with threads.quietly(), rasterio.open(path) as file:
            return file.tags().get(_MARK)
    except RasterioError:
        return None


def _describe(
    file: rasterio.io.DatasetWriter, item: Item, layers: Sequence[Layer], mark: str
) -> None:
    bands = [layer.band for layer in layers]
    file.descriptions = [band.name for band in bands]
    file.scales = [1.0 if band.scale is None else band.scale for band in bands]
    file.offsets = [band.offset for band in bands]
    file.units = [band.unit or "" for band in bands]
    file.update_tags(**{_MARK: mark, "SWATH_ITEM": str(item.key)})
    if item.kind == "raster":
        file.update_tags(ACQUIRED=rfc3339(item.datetime))
    file.update_tags(1, **{f"CLASS_{entry.value}": entry.name for entry in bands[0].classes})
    shown = {name: ColorInterp[name] for name in ("red", "green", "blue")}
    file.colorinterp = [
        ColorInterp.alpha
        if band.role == "validity"
        else shown.get(band.name, ColorInterp.undefined if number else ColorInterp.gray)
        for number, band in enumerate(bands)
    ]
    if (table := preview.colour_table(bands[0])) and bands[0].dtype in ("uint8", "uint16"):
        file.write_colormap(1, table)
