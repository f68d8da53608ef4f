"""Bands of one file, grid and time, and their pixels shard by shard."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

import numpy as np
from odc.geo.geobox import GeoBox

from swath.jobs import Failure, SourceError
from swath.sources import dates
from swath.sources.dates import Dating
from swath.sources.files import Source
from swath.sources.products.parts import Part, Product
from swath.sources.rasters import band_names, gdal
from swath.sources.rasters.gdal import Block, Reader
from swath.sources.rasters.placing import Placement
from swath.store.bands import Band
from swath.store.geozarr import SHARD
from swath.store.grids import Array, Window

if TYPE_CHECKING:
    from swath.sources.rasters.radar import Conversion
    from swath.sources.rasters.resampling import Resampler


def is_visual(bands: Iterable[Band]) -> bool:
    """Whether they are a picture for the eye, and not measurements."""
    data = {(band.name, band.dtype) for band in bands if band.role == "data"}
    return {(name, "uint8") for name in ("red", "green", "blue")} <= data


class Pixels(Protocol):
    """Gives windows of bands as they are in the file."""

    def read(self, bands: Sequence[Band], window: Window) -> Iterator[Block]: ...

    def sample(self, band: Band, window: Window) -> Array: ...


@dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class RasterFile:
    source: Source
    pixels: Pixels
    placement: Placement
    extent: GeoBox  # the part of the file's own grid that is taken, which tells its item
    grid: GeoBox  # that it is stored on
    bands: tuple[Band, ...]  # as they are stored
    declared: tuple[str, ...]  # the names that the file itself gives
    dating: Dating
    striped: bool
    remarks: tuple[str, ...] = ()  # for the user, each following its name
    part: Part | None = None
    conversion: Conversion | None = None
    resampler: Resampler | None = None

    @property
    def path(self) -> Path:
        return self.source.path

    @property
    def product(self) -> Product | None:
        return self.part.product if self.part else None

    @property
    def family(self) -> str:
        """Files of different families never share an item."""
        if self.bands[0].role == "classes":
            return "labels"
        names = [band.name for band in self.bands if band.role != "validity"]
        return "sar" if band_names.is_sar(names, self.path) else ""

    @property
    def named_for_its_date(self) -> bool:
        """Whether its path stands for one acquisition, whatever the file says now."""
        return not self.source.section and dates.has_date(self.path.stem)

    @property
    def visual(self) -> bool:
        return is_visual(self.bands)

    @property
    def shrinks(self) -> bool:
        """Whether a window needs so much of the file that it is work for every core."""
        return self.resampler is not None and self.resampler.coarsening > 2

    def failure(self, message: str) -> Failure:
        return Failure(self.source.label, message)

    def windows(self) -> list[Window]:
        """What one thread reads: a shard, or a row of them where the file is stored in strips."""
        column = SHARD * SHARD * sum(np.dtype(band.dtype).itemsize for band in self.bands)
        most = gdal.READ_BYTES // (2 if self.resampler or self.conversion else 1)
        across = max(most // column, 1) if self.striped else 1
        return list(Window.of(self.grid).split(SHARD, SHARD * across))

    def read(self, window: Window) -> Iterator[Block]:
        """A window of the stored grid."""
        try:
            for band, data, mask in self._converted(window):
                if band.role == "classes":
                    self._check_codes(band, data, mask)
                yield band, data, mask
        except SourceError as error:  # which may be of a table that the file needs
            own = Path(error.failure.source).name == Path(self.source.label).name
            raise SourceError(
                self.source.label, error.failure.message if own else str(error)
            ) from None

    def _converted(self, window: Window) -> Iterator[Block]:
        reader: Reader = partial(
            self.pixels.read, self.conversion.raw if self.conversion else self.bands
        )
        if self.conversion:
            reader = partial(self.conversion.power, reader)
        if self.resampler:
            reader = partial(self.resampler.read, reader, self.bands)
        elif own := self.placement.window_of(self.grid):
            window = window._replace(row=window.row + own.row, col=window.col + own.col)
        return self.conversion.back(reader, window) if self.conversion else reader(window)

    def sample(self, band: Band) -> Array:
        """Some of the values that are taken, as they are in the file."""
        return self.pixels.sample(
            band, self.placement.window_of(self.extent) or self.placement.whole
        )

    def _check_codes(self, band: Band, data: Array, mask: Array | None) -> None:
        codes = data[band.valid(data) & (True if mask is None else mask != 0)]
        if (wrong := codes[(codes < 0) | (codes > np.float32(65535)) | (codes % 1 != 0)]).size:
            raise SourceError(
                self.source.label,
                f"It holds the value {wrong[0]:g}, and labels are whole numbers from 1 to 65535. "
                "Mark unlabelled pixels with 0 or with the file's nodata value.",
            )
