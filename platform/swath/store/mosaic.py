"""The one reader: bands of stored scenes on any grid, masked and mosaicked."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import date

import numpy as np
from odc.geo.geobox import GeoBox

from swath.store import geozarr, grids, sampling, summary
from swath.store.geozarr import SHARD
from swath.store.grids import Array, Window
from swath.store.raster import Layer, Raster


def by_day(scenes: Iterable[Raster], grid: GeoBox) -> dict[date, list[Raster]]:
    """Scenes by solar day, each day's in mosaic order: the grid's own CRS, then time, then id."""
    crs = grids.crs_of(grid)
    days: dict[date, list[Raster]] = {}
    for scene in sorted(
        scenes, key=lambda s: (s.day, grids.crs_of(s.grid) != crs, s.item.datetime, s.item.id)
    ):
        days.setdefault(scene.day, []).append(scene)
    return days


def physical(scenes: Sequence[Raster], names: Sequence[str], grid: GeoBox, out: Array) -> Array:
    """Fill `out` (band, y, x): each pixel from the first scene that sees the ground, else NaN."""
    for number, scene in enumerate(scenes):
        if number == 0:
            _scene(scene, names, grid, out)
        elif (gaps := np.isnan(out)).any():
            np.copyto(out, _scene(scene, names, grid, np.empty_like(out)), where=gaps)
    if not scenes:
        out[:] = np.nan
    return out


def read(scenes: Sequence[Raster], names: Sequence[str], grid: GeoBox) -> Array:
    """`physical`, as new float32."""
    out = np.empty((len(names), grid.height, grid.width), np.float32)
    return physical(scenes, names, grid, out)


def overview(scene: Raster, grid: GeoBox) -> Raster:
    """The scene with each band at its coarsest level that is still as fine as the grid."""

    def level(layer: Layer) -> Layer:
        most = max(1.01 * _coarsening(layer, grid), 1)
        factor = max(factor for factor in geozarr.factors(layer.grid) if factor <= most)
        group = layer.group / geozarr.node(factor)
        return Layer(group, geozarr.level_grid(layer.grid, factor), layer.band)

    return Raster(scene.item, {name: level(layer) for name, layer in scene.layers.items()})


def stored(scenes: Sequence[Raster], name: str, grid: GeoBox, fill: float, out: Array) -> Array:
    """Fill `out` with stored values, each from the first scene with data there, cloudy or not."""
    blank = True
    for number, scene in enumerate(reversed(scenes)):
        if (layer := scene.layers.get(name)) is None:
            continue
        values, valid = _nearest(layer, grid)
        if number:
            # A cloud mask must come from the scene that the picture comes from.
            pictures = scene.having("data") if layer.band.role == "cloud" else []
            valid = seen(scene.layers, pictures[0] if pictures else layer, grid)
        if blank and valid is not None:
            out[:] = fill
        np.copyto(out, values, where=True if valid is None else valid)
        blank = False
    if blank:
        out[:] = fill
    return out


def classes(rasters: Sequence[Mapping[str, Layer]], grid: GeoBox) -> Array:
    """Class codes of label rasters or maps, 0 where there is none. Earlier ones win."""
    out = np.zeros((grid.height, grid.width), np.uint16)
    for layers in reversed(rasters):
        (layer,) = (layer for layer in layers.values() if layer.band.role == "classes")
        values, _ = _nearest(layer, grid)
        valid = layer.band.valid(values) & unmasked(layers, layer, grid)
        np.copyto(out, values, "unsafe", where=valid)
    return out


def seen(layers: Mapping[str, Layer], layer: Layer, grid: GeoBox) -> Array:
    """Where a layer has data, cloudy or not."""
    values, covered = _nearest(layer, grid)
    valid = layer.band.valid(values) & unmasked(layers, layer, grid)
    return valid if covered is None else valid & covered


def _scene(scene: Raster, names: Sequence[str], grid: GeoBox, out: Array) -> Array:
    pictures = []
    for name, target in zip(names, out, strict=True):
        if (layer := scene.layers.get(name)) is None:
            target[:] = np.nan
        elif layer.band.continuous and _coarsening(layer, grid) > 1.5:
            _average(scene, layer, grid, target)
        else:
            values, covered = _nearest(layer, grid)
            layer.band.physical(values, target)
            own = unmasked(scene.layers, layer, grid) if layer.band.mask else None
            for kept in (covered, layer.band.valid_or_none(values, own)):
                if kept is not None:
                    np.copyto(target, np.nan, where=~kept)
            pictures += [target] * (layer.band.role == "data")
    if pictures and (clouds := cloudy(scene, grid)) is not None and clouds.any():
        for target in pictures:
            np.copyto(target, np.nan, where=clouds)
    return out


def cloudy(scene: Raster, grid: GeoBox) -> Array | None:
    """Where the scene's masks hide the ground, or None if it has none."""
    found = None
    for layer in scene.having("cloud"):
        hidden, _ = _nearest(layer, grid, layer.band.hides)
        found = hidden if found is None else found | hidden
    return found


def unmasked(layers: Mapping[str, Layer], layer: Layer, grid: GeoBox) -> Array:
    if layer.band.mask is None:
        return np.asarray(True)
    return _nearest(layers[layer.band.mask], grid)[0] != 0


def _coarsening(layer: Layer, grid: GeoBox) -> float:
    """How many stored pixels span one pixel of the grid."""
    size = sampling.pixel_size_in(layer.grid, grids.crs_of(grid))
    return grids.pixel_size(grid) / size if size else 1.0


def _parts(layer: Layer, grid: GeoBox) -> list[Window]:
    """Windows of the grid, each small enough that the stored pixels under it fit in memory."""
    whole, side = Window.of(grid), max(1, int(2 * SHARD / max(_coarsening(layer, grid), 1)))
    return [whole] if max(whole.shape) <= side else list(whole.split(side))


def _nearest(
    layer: Layer, grid: GeoBox, test: Callable[[Array], Array] | None = None
) -> tuple[Array, Array | None]:
    """Stored values on the grid, 0 beyond the layer, and where it covers (None if everywhere).

    With a `test` of the values, it gives the answers instead.
    """
    shape = grid.height, grid.width
    out = covered = None
    for part in _parts(layer, grid):
        found = sampling.lookup(
            layer.grid, grid if part.shape == shape else grids.subgrid(grid, part)
        )
        values = None
        if found is not None:
            values = layer.read(found.window)
            values = found.pick(test(values) if test else values)
        if values is not None and values.shape == shape:
            return values, None
        if out is None or covered is None:
            out, covered = (
                np.zeros(shape, bool if test else layer.band.dtype),
                np.zeros(shape, bool),
            )
        if found is not None:
            out[part.slices][found.where] = values
            covered[part.slices][found.where] = True
    assert out is not None
    return out, covered


def _average(scene: Raster, layer: Layer, grid: GeoBox, out: Array) -> None:
    """The mean of the clear stored pixels under each pixel of a coarser grid."""
    from rasterio.warp import Resampling, reproject

    out[:] = np.nan
    for part in _parts(layer, grid):
        target = grids.subgrid(grid, part)
        if nested := sampling.nested(layer.grid, target):
            fine = np.empty((1, *nested.shape), out.dtype)
            _scene(scene, [layer.band.name], grids.subgrid(layer.grid, nested), fine)
            out[part.slices] = summary.block_means(fine[0], nested.width // part.width)
            continue
        under = grids.outline(target, layer.grid) & Window.of(layer.grid).box
        if not under.area:
            continue
        source = grids.subgrid(layer.grid, Window.around(under.bounds).pad(1))
        fine = np.empty((1, source.height, source.width), out.dtype)
        out[part.slices], _ = reproject(
            _scene(scene, [layer.band.name], source, fine)[0],
            np.full(part.shape, np.nan, out.dtype),
            src_transform=source.affine,
            src_crs=grids.crs_of(source),
            src_nodata=np.nan,
            dst_transform=target.affine,
            dst_crs=grids.crs_of(target),
            dst_nodata=np.nan,
            resampling=Resampling.average,
        )
