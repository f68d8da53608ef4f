"""Decoding a photo into upright strips.

GDAL does it: it is as fast as OpenCV, keeps 16-bit colour, and needs no room for the whole picture.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
import rasterio
from rasterio._err import CPLE_BaseError
from rasterio.errors import RasterioError

from swath.jobs import SourceError
from swath.sources.photos import exif, headers
from swath.store.grids import Array
from swath.store.photos import RGB, Layout
from swath.store.threads import quietly

MAX_PIXELS = 500_000_000
MAX_SIDE = 65_535
MAX_PIXEL_BYTES = 32

_CACHE = 128 << 20  # bytes of a large photo that GDAL may keep
_CMYK, _YCBCR, _LAB = 5, 6, 8  # values of PhotometricInterpretation
_JPEG, _THUMBNAIL = 7, 1  # of Compression and NewSubfileType
_GDAL = {
    "GDAL_DISABLE_READDIR_ON_OPEN": "EMPTY_DIR",  # read only the file that was hashed
    "GDAL_ALLOW_LARGE_LIBJPEG_MEM_ALLOC": True,  # for progressive JPEGs
    "GDAL_PNG_WHOLE_IMAGE_OPTIM": False,
}
# What libjpeg warns of in files that cameras write. Its other warnings mean lost pixels.
_HARMLESS = re.compile("extraneous bytes|Invalid SOS|JFIF revision|Adobe color transform")


@dataclass(frozen=True, slots=True)
class Picture:
    """How to decode a file."""

    path: Path
    driver: str
    orientation: int
    cmyk: bool
    large: bool  # it lowers GDAL's cache for the whole process while it is read


def inspect(path: Path) -> tuple[Picture, exif.Shot]:
    """Everything but the pixels."""
    with path.open("rb") as stream:
        if not (driver := headers.driver(stream)):
            raise SourceError(
                path, "It is not a JPEG, PNG or TIFF picture. Copy it again, or export it as one."
            )
        with quietly():
            tags = exif.read(stream, driver)
    tiff = driver == "GTiff"
    if tiff and tags.get("NewSubfileType") == _THUMBNAIL:
        raise SourceError(path, "It is a camera's raw file. Export it as JPEG or TIFF.")
    shot = exif.Shot.of(tags)
    space = tags.get("PhotometricInterpretation") if tiff else None
    # GDAL converts these to RGB, and then turns each strip by itself.
    if space in (_YCBCR, _LAB) and tags.get("Compression") != _JPEG and shot.orientation > 1:
        raise SourceError(path, "It is a turned TIFF in Lab or YCbCr colour. Export it as RGB.")
    cmyk = space == _CMYK
    with _open(Picture(path, driver, 1, cmyk, large=False)) as file:
        large = _checked_size(path, file) > _CACHE
    return Picture(path, driver, shot.orientation, cmyk, large), shot


@contextmanager
def decoding(picture: Picture) -> Iterator[tuple[Layout, Iterator[tuple[int, Array]]]]:
    """The upright layout, and its strips as (channel, y, x), each with where it starts."""
    with _open(picture) as file:
        table = _colour_table(file)
        turned = picture.orientation > 4
        height, width = file.shape[::-1] if turned else file.shape
        dtype = file.dtypes[0] if table is None else "uint8"
        layout = Layout(_channels(file, table), height, width, dtype, columns=turned)
        yield layout, _strips(file, picture, table, layout.step)


@contextmanager
def _open(picture: Picture) -> Iterator[rasterio.DatasetReader]:
    # GDAL's own conversion of CMYK is 8-bit only, and jumbles the strips of a turned TIFF.
    name = "GTIFF_RAW:" * picture.cmyk + str(picture.path.absolute())
    try:
        with rasterio.Env(**_GDAL, **({"GDAL_CACHEMAX": _CACHE} if picture.large else {})):
            with quietly():
                file = rasterio.open(name, driver=picture.driver)
            with file:
                yield file
    except UnicodeEncodeError:
        raise SourceError(picture.path, "Its path is not valid UTF-8. Rename it.") from None
    except (RasterioError, CPLE_BaseError) as error:
        raise SourceError(
            picture.path, f"It is truncated or damaged ({_cause(error)}). Copy or export it again."
        ) from None


def _cause(error: BaseException) -> str:
    return _cause(error.__cause__) if error.__cause__ else str(error).partition(" (this ")[0]


def _checked_size(path: Path, file: rasterio.DatasetReader) -> int:
    """The bytes that it decodes to."""
    if file.dtypes[0].startswith("complex"):
        raise SourceError(path, "It holds complex values. Turn them into intensity first.")
    if file.width * file.height > MAX_PIXELS or max(file.shape) > MAX_SIDE:
        raise SourceError(
            path,
            f"It declares {file.width:,} x {file.height:,} pixels, and a photo may have "
            f"{MAX_PIXELS:,}, up to {MAX_SIDE:,} a side. Scale it down, or georeference it.",
        )
    size = file.count * np.dtype(file.dtypes[0]).itemsize
    if size > MAX_PIXEL_BYTES:
        raise SourceError(
            path,
            f"It has {file.count} channels of {file.dtypes[0]}, and a photo may have "
            f"{MAX_PIXEL_BYTES} bytes a pixel. Keep fewer channels, or georeference it.",
        )
    return file.width * file.height * size


def _colours(file: rasterio.DatasetReader) -> list[str]:
    if file.driver == "JPEG":  # asking would raise whatever GDAL disliked in its EXIF
        return list(RGB) if file.count == 3 else ["gray"]
    return [colour.name for colour in file.colorinterp]


def _colour_table(file: rasterio.DatasetReader) -> Array | None:
    """The (channel, value) colours of a picture with a palette or fewer than 8 bits."""
    if file.count > 1 or file.driver == "JPEG":
        return None
    if _colours(file)[0] != "palette":
        bits = int(file.tags(1, ns="IMAGE_STRUCTURE").get("NBITS", 8))
        return np.linspace([0], [255], 2**bits, dtype=np.uint8, axis=1) if bits < 8 else None
    table = np.array(list(file.colormap(1).values()), np.uint8).T
    if (table[3] < 255).any():
        return table
    return table[:1] if (table[:3] == table[0]).all() else table[:3]


def _channels(file: rasterio.DatasetReader, table: Array | None) -> tuple[str, ...]:
    if table is not None:
        return ("grey",) if len(table) == 1 else (*RGB, "alpha")[: len(table)]
    names = _colours(file)
    if names[0] == "cyan":
        names[:4] = RGB
    elif names[0] in ("gray", "undefined") and names[1:] in ([], ["alpha"]):
        return ("grey", *names[1:])
    return tuple(n if n in (*RGB, "alpha") else f"band{i}" for i, n in enumerate(names, 1))


def _strips(
    file: rasterio.DatasetReader, picture: Picture, table: Array | None, step: int
) -> Iterator[tuple[int, Array]]:
    mirrored = picture.orientation in (2, 3, 7, 8)
    from_the_end = picture.orientation in (3, 4, 6, 7)
    height = file.height
    spans = [(start, min(start + step, height)) for start in range(0, height, step)]
    # JPEG and PNG decode only from the top down, wherever that ends up.
    rows = [(height - end, height - start) for start, end in spans[::-1]] if from_the_end else spans
    inverted = file.tags(ns="IMAGE_STRUCTURE").get("MINISWHITE") if file.driver == "GTiff" else None
    for (top, bottom), strip in zip(rows, _read(file, picture, rows), strict=True):
        if table is not None:
            strip = table.take(strip[0], axis=1, mode="clip")
        elif _colours(file)[0] == "cyan":
            strip = _from_cmyk(strip)
        elif inverted and strip.dtype.kind == "u":
            strip[0] = ~strip[0]
        strip = strip[:, :: -1 if from_the_end else 1, :: -1 if mirrored else 1]
        upright = np.ascontiguousarray(strip.mT if picture.orientation > 4 else strip)
        yield height - bottom if from_the_end else top, upright


def _read(
    file: rasterio.DatasetReader, picture: Picture, rows: list[tuple[int, int]]
) -> Iterator[Array]:
    windows = [(span, (0, file.width)) for span in rows]
    try:
        while windows:
            with rasterio.Env(GDAL_ERROR_ON_LIBJPEG_WARNING=True):
                strip = file.read(window=windows[0])
            del windows[0]
            yield strip
    except RasterioError as error:
        if not _HARMLESS.search(_cause(error)):
            raise
        with _open(picture) as lenient:
            yield from (lenient.read(window=window) for window in windows)


def _from_cmyk(inks: Array) -> Array:
    full = np.iinfo(inks.dtype).max if inks.dtype.kind in "iu" else 1
    light = [cv2.multiply(full - ink, full - inks[3], scale=1 / full) for ink in inks[:3]]
    return np.stack([*light, *inks[4:]])
