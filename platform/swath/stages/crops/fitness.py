"""Whether a tile's imagery suits a model."""

from __future__ import annotations

from collections.abc import Sequence

from swath.stages import units
from swath.stages.crops.spec import Spec
from swath.stages.tiles import Tile
from swath.store.raster import Raster, with_any

WHOLE = 2 / 3  # of the model's calendar: with less, a season is partial
_LEAST = 1 / 3


def cover(tile: Tile, scenes: Sequence[Raster], spec: Spec) -> float:
    """The share of the model's calendar that lies between the first and last of these scenes."""
    days = [(scene.day - tile.season.first).days for scene in scenes]
    start, end = spec.calendar[0], spec.calendar[-1]
    return max(min(max(days), end) - max(min(days), start), 0) / (end - start) if end > start else 1


def lack(tile: Tile, spec: Spec, model: str) -> str | None:
    """Why a tile cannot be mapped, which is no fault of the others."""
    needs = [(band, tile.scenes) for band in spec.bands]
    needs += [(band, tile.radar) for band in spec.sar_bands if spec.fixed]
    for band, scenes in needs:
        if not (scenes := with_any(scenes, [band])):
            return f"the model '{model}' needs the band '{band}', which its scenes lack."
        if cover(tile, scenes, spec) < (WHOLE if spec.fixed else _LEAST):
            days = [scene.day for scene in scenes]
            which = "" if scenes == tile.scenes else f" with '{band}'"
            return (
                f"its scenes{which} run from {min(days)} to {max(days)}, which covers under "
                f"{'two thirds' if spec.fixed else 'a third'} of the "
                f"{spec.calendar[-1] - spec.calendar[0]:.0f} days that the model '{model}' was "
                f"trained on.{' The default architecture needs only a third.' * spec.fixed}"
            )
    return None


def check(tile: Tile, spec: Spec, model: str) -> None:
    """Refuse other units, and another resolution."""
    for band in spec.bands:
        units.check(tile.scenes, band, spec.ranges[band], model)
    for band in spec.sar_bands:
        if passes := with_any(tile.radar, [band]):
            units.check(passes, band, spec.ranges[band], model)
    units.check_resolution(tile.scenes[0], tile.grid, spec.resolution, model)
