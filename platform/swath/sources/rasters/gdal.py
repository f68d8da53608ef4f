"""Opening a raster with GDAL, and reading its bands as they are in the file."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

import numpy as np
import rasterio
from rasterio.errors import RasterioError

from swath.jobs import SourceError
from swath.sources import files, web
from swath.sources.web import Url
from swath.store import threads
from swath.store.bands import Band
from swath.store.grids import Array, Window

Dataset: TypeAlias = rasterio.DatasetReader
Block = tuple[Band, Array, Array | None]  # a band's pixels, with the mask that applies to them
Reader = Callable[[Window], Iterator[Block]]

MASK = 0  # the band number that stands for a file's own mask
READ_BYTES = 256 << 20  # the most that one thread reads at once
_CACHE = 48 << 20  # bytes for each thread

# Formats that hold their own pixels. Others, such as VRT, could have a stranger's archive or
# server read this machine's files.
_SELF_CONTAINED = [
    "GTiff",
    "JP2OpenJPEG",
    "HFA",
    "AAIGrid",
    "EHdr",
    "ENVI",
    "PNG",
    "JPEG",
    "SRTMHGT",
    "XYZ",
]
_REMOTE = {
    "GDAL_DISABLE_READDIR_ON_OPEN": "EMPTY_DIR",
    "GDAL_HTTP_MERGE_CONSECUTIVE_RANGES": "YES",
    "GDAL_HTTP_MAX_RETRY": web.RETRIES,
    "GDAL_HTTP_RETRY_DELAY": web.BACKOFF,
    "GDAL_HTTP_CONNECTTIMEOUT": web.TIMEOUT,
    "GDAL_HTTP_LOW_SPEED_TIME": web.TIMEOUT,
    "GDAL_HTTP_LOW_SPEED_LIMIT": 1,
}


@dataclass(frozen=True, slots=True)
class Pixels:
    where: Path | Url
    parallel: bool

    def read(self, bands: Sequence[Band], window: Window) -> Iterator[Block]:
        with opened(self.where, parallel=self.parallel) as file:
            yield from _read(file, bands, window)

    def sample(self, band: Band, window: Window) -> Array:
        with opened(self.where) as file:
            return sample(file, band, window)


def small_cache() -> rasterio.Env:
    """Each block is read once, and GDAL would fill a twentieth of the memory with them."""
    return rasterio.Env(GDAL_CACHEMAX=threads.CORES * _CACHE)


@contextmanager
def opened(where: Path | Url, *, parallel: bool = False) -> Iterator[Dataset]:
    try:
        cores = threads.CORES if parallel else 1
        with rasterio.Env(GDAL_NUM_THREADS=cores, **(_REMOTE if isinstance(where, Url) else {})):
            if isinstance(where, Url):
                file = _open_remote(where)
            else:
                drivers = _SELF_CONTAINED if files.is_scratch(where) else None
                with threads.quietly():
                    file = Dataset(str(where.absolute()), driver=drivers)
            with file:
                yield file
    except RasterioError as error:
        raise SourceError(where, *_damaged(error, isinstance(where, Url))) from None


def _read(file: Dataset, bands: Sequence[Band], window: Window) -> Iterator[Block]:
    """Masks come first."""
    area = rasterio.windows.Window(window.col, window.row, window.width, window.height)
    masks: dict[str | None, Array] = {}
    for band in bands:
        if number(band) == MASK:
            masks[band.name] = file.read_masks(1, window=area)
            yield band, masks[band.name], None
    own = sorted((b for b in bands if number(b) != MASK), key=lambda b: b.role != "validity")
    for batch in _batches(own, window):
        # Alpha is read with its bands, as they are decoded together.
        pixels = file.read([number(band) for band in batch], window=area)
        for band, data in zip(batch, pixels, strict=True):
            if band.role == "validity":
                masks[band.name] = data
            yield band, data, masks.get(band.mask)


def sample(file: Dataset, band: Band, window: Window) -> Array:
    """Some thousands of the band's stored values from all over the window, nodata left out."""

    def values(part: Window) -> Array:
        shape = min(part.height, 256), min(part.width, 256)
        area = rasterio.windows.Window(part.col, part.row, part.width, part.height)
        data = file.read(number(band), window=area, out_shape=shape)
        return data[band.valid(data)]

    if max(window.shape) > 1024 and not file.overviews(number(band)):
        # Thinning out the whole would decode the whole.
        rows, cols = ([(size - 32) * n // 3 for n in range(4)] for size in window.shape)
        spots = (Window(window.row + r, window.col + c, 32, 32) for r in rows for c in cols)
        if (found := np.concatenate([values(spot.clip(window)) for spot in spots])).any():
            return found
    return values(window)


def number(band: Band) -> int:
    assert band.source is not None
    return band.source[1]


def _open_remote(url: Url) -> Dataset:
    # GDAL keeps what it has fetched, and its failures, by name. The fragment is not sent.
    name = f"/vsicurl/{url.signed().partition('#')[0]}#{url.visit}"
    try:
        return Dataset(name, driver=_SELF_CONTAINED)
    except RasterioError:  # a URL that is signed for GET refuses HEAD
        with rasterio.Env(CPL_VSIL_CURL_USE_HEAD=False):
            return Dataset(f"{name}-get", driver=_SELF_CONTAINED)


def _batches(bands: Sequence[Band], window: Window) -> Iterator[list[Band]]:
    for dtype in dict.fromkeys(band.dtype for band in bands):
        alike = [band for band in bands if band.dtype == dtype]
        size = max(READ_BYTES // (window.height * window.width * np.dtype(dtype).itemsize), 1)
        yield from (alike[start : start + size] for start in range(0, len(alike), size))


def _damaged(error: BaseException, remote: bool) -> tuple[str, bool]:
    """Also tells whether it may pass. GDAL reports a broken connection as a short file."""
    while error.__cause__:
        error = error.__cause__
    if "not recognized as" in str(error):
        return "It is in no format that Swath reads, or it is damaged. Check the file.", False
    if status := re.search(r"(?:response|error).code\W+([45]\d\d)", str(error)):
        return web.refusal(int(status[1])), int(status[1]) in web.BUSY
    cause = re.sub(
        r"[?#]\S+", "", web.scrub(str(error).strip())
    )  # GDAL may name a file by its query
    return f"It is truncated or damaged ({cause}). Copy or download it again.", remote
