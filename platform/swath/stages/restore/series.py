"""The dates of one place, as restoration reads them: values, and the trust that each deserves."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol

import cv2
import numpy as np
from odc.geo.geobox import GeoBox

from swath.nets.fusion import CELL
from swath.stages.restore import screening
from swath.stages.restore.spec import Spec
from swath.store import geozarr, grids, mosaic, threads
from swath.store.grids import Array, Window
from swath.store.raster import Raster

_FEATHER = 4  # pixels, over which trust grows beyond the margin of a cloud
_UNSURE = ("udm2", "udm", "qa_pixel")  # masks that also hide what lies outside the picture


class View(NamedTuple):
    values: Array  # (band, y, x), physical; meaningless where the trust is 0
    trust: Array  # (y, x) uint8


class Series(Protocol):
    """Dates are numbered in time order. Windows have edges that are multiples of `CELL`."""

    @property
    def days(self) -> Sequence[int]: ...

    @property
    def southern(self) -> bool: ...

    def view(self, date: int, window: Window, need: Array | None = None) -> View | None:
        """None if it is plain that no pixel, or none of those needed, can be used."""

    def sar(self, date: int, window: Window) -> Array:
        """(polarisation, y, x) in dB from the nearest pass, NaN with none near enough."""

    def sar_cells(self, date: int, window: Window) -> Array:
        """The same by cell, as the mean of all passes that are near enough."""


def feathered(clear: Array) -> Array:
    """Trust that is 0 outside `clear`, and grows from its edge inwards."""
    full = clear.view(np.uint8) * np.uint8(255)
    if clear.all():
        return full
    around = cv2.blur(full, (2 * _FEATHER + 1,) * 2)
    return (np.maximum(around, 132) - np.uint8(128)) * np.uint8(2) + np.uint8(1) & full


def in_cells(window: Window) -> Window:
    return Window(*(edge // CELL for edge in window))


@dataclass(frozen=True, eq=False)
class Stack:
    """A `Series` of stored scenes. Only `region` can be read, as only that is screened."""

    spec: Spec
    grid: GeoBox
    region: Window
    scenes: Sequence[Raster]
    radar: Sequence[Raster]
    margin: int  # pixels by which clouds are dilated

    @cached_property
    def days(self) -> list[int]:
        return [scene.day.toordinal() for scene in self.scenes]

    @cached_property
    def southern(self) -> bool:
        return self.scenes[0].item.geometry.centroid.y < 0

    @property
    def extent(self) -> Window:
        return Window.of(self.grid).aligned(CELL)

    def view(self, date: int, window: Window, need: Array | None = None) -> View | None:
        around = self._around(window, self.margin + _FEATHER)
        inner, grid = window.within(around).slices, grids.subgrid(self.grid, around)
        scene = self.scenes[date]
        cloud = self._flagged(scene, grid)
        if (cloud[inner] if need is None else cloud[inner] | ~need).all():
            return None
        values = mosaic.read([scene.without("cloud")], self.spec.bands, grid)
        seen = np.isfinite(values.sum(axis=0))
        doubt = self._doubt(date, around, values)
        cloud = screening.dilated((cloud | (doubt == 255)) & seen, self.margin) | cloud
        trust = feathered(~cloud)[inner] * seen[inner]
        if doubt.any():
            trust = np.minimum(trust, 255 - doubt[inner] // 8 * 7)
        return View(values[:, inner[0], inner[1]], trust)

    def sar(self, date: int, window: Window) -> Array:
        return mosaic.read(
            self._passes(date), self.spec.sar_bands, grids.subgrid(self.grid, window)
        )

    def sar_cells(self, date: int, window: Window) -> Array:
        grid = self._cell_grid(window)
        passes = [self._coarse(scene) for scene in self._passes(date)]
        if len(passes) < 2:
            return mosaic.read(passes, self.spec.sar_bands, grid)
        found = np.stack([mosaic.read([scene], self.spec.sar_bands, grid) for scene in passes])
        with np.errstate(invalid="ignore"):
            return np.nansum(found, axis=0) / np.isfinite(found).sum(axis=0, dtype=np.float32)

    def clouds(self, date: int, window: Window, *, screen: bool) -> tuple[Array, Array]:
        """The pixels to fill, and those among them that only the screening found."""
        around = self._around(window, self.margin + screening.LENIENT_CONTEXT)
        inner, grid = window.within(around).slices, grids.subgrid(self.grid, around)
        scene = self.scenes[date]
        flagged = self._flagged(scene, grid)
        missed = self._missed(date, around) & ~flagged if screen else np.zeros_like(flagged)
        if not flagged.any() and not missed.any():
            return flagged[inner], missed[inner]
        first = next(scene.layers[name] for name in self.spec.bands if name in scene.layers)
        ground = mosaic.seen(scene.layers, first, grid)
        if (flagged & ~ground).any():  # some providers blank their clouds
            sure = {name: layer for name, layer in scene.layers.items() if name not in _UNSURE}
            blanked = self._flagged(Raster(scene.item, sure), grid)
            ground |= blanked & mosaic.unmasked(scene.layers, first, grid)
        fill = screening.dilated((flagged | missed) & ground, self.margin) & ground
        return fill[inner], (missed & ground)[inner]

    def screen(self) -> None:
        """Do now what the first reader would otherwise do."""
        self._screening  # noqa: B018

    @cached_property
    def _screened(self) -> Window:
        reach = CELL * (screening.CONTEXT + screening.GROWTH + 2)
        return self._around(self.region, self.margin + screening.LENIENT_CONTEXT + reach)

    @cached_property
    def _screening(self) -> tuple[list[int], screening.Screening | None]:
        """The dates that show anything, and their screening."""
        names = [name for name in (self.spec.haze_band, self.spec.shade_band) if name]
        grid = self._cell_grid(self._screened)

        def cells(scene: Raster) -> Array | None:
            if (cloud := self._flagged(coarse := self._coarse(scene), grid)).all():
                return None
            values = mosaic.read([coarse.without("cloud")], names, grid)
            np.copyto(values, np.nan, where=cloud)
            return values / np.float32(self.spec.white)

        read = enumerate(threads.each(cells, self.scenes))
        if not (shown := {date: values for date, values in read if values is not None}):
            return [], None
        *blue, infrared = np.stack(list(shown.values()), axis=1)
        days = [self.days[date] for date in shown]
        return list(shown), screening.Screening(blue[0] if blue else None, infrared, days)

    def _doubts(self, date: int) -> screening.Doubts | None:
        shown, found = self._screening
        return found[shown.index(date)] if found and date in shown else None

    def _doubt(self, date: int, window: Window, values: Array | None = None) -> Array:
        """The screening's score by pixel, with snow let off."""
        if not (doubts := self._doubts(date)):
            return np.zeros(window.shape, np.uint8)
        score = self._by_pixel(doubts.score, window)
        if self.spec.haze_band and (score == 255).any():
            names = [name for name in (self.spec.haze_band, "swir16") if name in self.spec.bands]
            if lenient := values is None:
                scene = self.scenes[date].without("cloud")
                values = mosaic.read([scene], names, grids.subgrid(self.grid, window))
            else:
                values = values[[self.spec.bands.index(name) for name in names]]
            blue, *swir = values / np.float32(self.spec.white)
            sharper = self._by_pixel(doubts.sharper, window)
            score[screening.snowy(blue, swir[0] if swir else None, sharper, lenient=lenient)] //= 2
        return score

    def _missed(self, date: int, window: Window) -> Array:
        if (doubts := self._doubts(date)) and (doubts.score == 255).any():
            coarse = self._coarse(self.scenes[date])
            flagged = self._flagged(coarse, self._cell_grid(self._screened))
            if (found := self._by_pixel(screening.missed(doubts, flagged), window)).any():
                return found & (self._doubt(date, window) == 255)
        return np.zeros(window.shape, bool)

    def _by_pixel(self, cells: Array, window: Window) -> Array:
        part = cells[in_cells(window.within(self._screened)).slices].view(np.uint8)
        size = window.width, window.height
        return cv2.resize(part, size, interpolation=cv2.INTER_NEAREST).view(cells.dtype)

    def _around(self, window: Window, pixels: int) -> Window:
        more = pixels + screening.ROUGH_CONTEXT
        return window.pad(more).aligned(CELL).clip(self.extent).union(window)

    def _passes(self, date: int) -> list[Raster]:
        def gap(scene: Raster) -> int:
            return abs(scene.day.toordinal() - self.days[date])

        return sorted((scene for scene in self.radar if gap(scene) <= self.spec.sar_days), key=gap)

    def _cell_grid(self, window: Window) -> GeoBox:
        return grids.subgrid(geozarr.level_grid(self.grid, CELL), in_cells(window))

    def _coarse(self, scene: Raster) -> Raster:
        return mosaic.overview(scene, geozarr.level_grid(self.grid, CELL))

    @staticmethod
    def _flagged(scene: Raster, grid: GeoBox) -> Array:
        found = mosaic.cloudy(scene, grid)
        return np.zeros((grid.height, grid.width), bool) if found is None else found
