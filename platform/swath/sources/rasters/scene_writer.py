"""Writing one scene or label raster to the store."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
import shapely
from odc.geo.geobox import GeoBox

from swath import progress
from swath.jobs import SourceError
from swath.sources.rasters.gdal import Block, Reader
from swath.sources.rasters.scenes import Scene, validity
from swath.store import assets, classes, grids, mosaic, preview, threads
from swath.store.bands import CLOUD_BANDS, SAR_BANDS, Band, Category, colours
from swath.store.footprint import grid_footprint
from swath.store.geozarr import SHARD
from swath.store.grids import Window
from swath.store.raster import Layer, finest, zarr_assets
from swath.store.writer import RasterWriter
from swath_catalog.commit import Change
from swath_catalog.item import Item, Json, Key
from swath_catalog.places import Place

_WORTH_SHARING = 1 << 20  # pixels


def write(root: Place, collection: str, scene: Scene, over: Item | None) -> Change:
    key = Key(collection, scene.id)
    with assets.fresh_folder(root, key) as folder:
        writers = _writers(folder / "data.zarr", scene)
        _copy(scene, writers)
        layers = {layer.band.name: layer for w in writers.values() for layer in w.finish()}
        outlines = [(w.grid, w.outline) for w in writers.values() if w.outline.area]
        grid = next(iter(writers))
        footprints = [grid_footprint(*pair) for pair in outlines] or [grid_footprint(grid)]
        dating = scene.dating
        properties = {
            **_provenance(scene, grid),
            **grids.proj_fields(grid),
            **assets.SOFTWARE,
            "swath:place": grids.grid_place(grid),
            "swath:family": scene.family,
            "swath:timed": dating.timed,
            "swath:dated_by": dating.origin,
            "swath:sources": scene.sources,
        }
        if scene.family == "labels":
            properties |= {"swath:validity": validity(dating), **_describe_classes(layers, scene)}
        elif (cover := _cloud_cover(layers)) is not None:
            properties["eo:cloud_cover"] = cover
        preview.draw_raster(layers, picture := folder / "preview.png")
        item = Item(
            collection=collection,
            id=scene.id,
            kind="labels" if scene.family == "labels" else "raster",
            fingerprint=scene.fingerprint,
            geometry=shapely.union_all(footprints),
            datetime=dating.start,
            end_datetime=dating.end,
            properties=properties,
            assets=zarr_assets(root, layers.values()) | assets.preview_asset(root, picture),
        )
    return Change.writing(item, over, scene.displaces)


def _provenance(scene: Scene, grid: GeoBox) -> Json:
    """What the provider says of the scene, and the sources' grid where it is not the stored one."""
    found: Json = {}
    if product := scene.files[0].product:
        found = product.properties | {"swath:product": product.id}
    names = [band.name.upper() for band, _ in scene.bands if band.name in SAR_BANDS]
    if names:
        found["sar:polarizations"] = sorted(names, key=lambda name: name[0] != name[1])
    extent = finest(file.extent for file in scene.files)
    return found if extent == grid else found | {"swath:source_grid": grids.proj_fields(extent)}


def _writers(group: Path, scene: Scene) -> dict[GeoBox, RasterWriter]:
    """The finest grid with a picture on it is the group itself; any others are groups in it."""
    by_grid: dict[GeoBox, list[Band]] = {}
    for band, grid in sorted(scene.bands, key=lambda pair: pair[0].role not in ("data", "classes")):
        by_grid.setdefault(grid, []).append(band)
    order = sorted(by_grid, key=lambda g: (by_grid[g][0].role != "data", grids.pixel_size(g)))
    return {
        grid: RasterWriter(group / f"grid_{n}" if n > 1 else group, grid, by_grid[grid])
        for n, grid in enumerate(order, 1)
    }


def _copy(scene: Scene, writers: dict[GeoBox, RasterWriter]) -> None:
    tasks: list[tuple[RasterWriter, Reader, Window]] = [
        (writers[file.grid], file.read, window) for file in scene.files for window in file.windows()
    ]
    for layer in scene.kept:
        assert scene.current is not None
        reader = partial(_stored, layer, scene.current.layers.get(layer.band.mask or ""))
        tasks += [(writers[layer.grid], reader, shard) for shard in writers[layer.grid].shards]

    def copy(task: tuple[RasterWriter, Reader, Window]) -> None:
        writer, read, window = task
        together = threads.CORES if window.height * window.width >= _WORTH_SHARING else 1
        with closing(read(window)) as blocks:  # type: ignore[type-var]
            while some := list(islice(blocks, together)):
                threads.each(partial(_put, writer, window), some)
        advance(1)

    # A window that is copied from here spreads its own work over the cores. So go one that would
    # be left running alone at the end, and those that are much work each.
    alone = len(tasks) % threads.CORES == 1
    shared = 0 if all(file.shrinks for file in scene.files) else len(tasks) - alone
    with progress.bar(scene.files[0].path.name, len(tasks)) as advance:
        threads.each(copy, tasks[:shared])
        for task in tasks[shared:]:
            copy(task)
    for file in scene.files:
        file.source.confirm()


def _put(writer: RasterWriter, window: Window, block: Block) -> None:
    band, data, mask = block
    for shard in window.split(SHARD):
        part = shard.within(window).slices
        writer.put(band.name, shard, data[part], None if mask is None else mask[part])


def _stored(layer: Layer, mask: Layer | None, window: Window) -> Iterator[Block]:
    yield layer.band, layer.read(window), mask.read(window) if mask else None


def _cloud_cover(layers: dict[str, Layer]) -> float | None:
    """Cloud and shadow as a percentage of the part of the grid that has a picture."""
    mask = next((layers[name] for name in CLOUD_BANDS if name in layers), None)
    if mask is None:
        return None
    pictures = [layer for layer in layers.values() if layer.band.role == "data"]
    picture = min(pictures or [mask], key=lambda layer: layer.grid != mask.grid)
    whole = picture.grid == mask.grid and picture.band.statistics["valid_percent"] == 100

    def count(shard: Window) -> tuple[int, int]:
        cloudy = mask.band.cloudy(mask.read(shard))
        if whole:
            return int(np.count_nonzero(cloudy)), cloudy.size
        seen = mosaic.seen(layers, picture, grids.subgrid(mask.grid, shard))
        return int(np.count_nonzero(cloudy & seen)), int(np.count_nonzero(seen))

    cloudy, seen = np.sum(threads.each(count, list(Window.of(mask.grid).split(SHARD))), axis=0)
    return float(100 * cloudy / seen) if seen else None


def _describe_classes(layers: dict[str, Layer], scene: Scene) -> Json:
    """Give the label band the classes that occur in it."""
    label = layers["label"]
    if not (measured := classes.measure(layers)):
        message = "It has no labelled pixel: all are 0 or nodata. Check the file."
        raise SourceError(scene.files[0].source.label, message)
    names = {category.value: category.name for category in label.band.classes}
    palette = label.band.palette
    categories = tuple(
        Category(
            code, names.get(code, str(code)), palette[code][:6] if code < len(palette) else colour
        )
        for code, colour in zip(measured, colours(list(measured)), strict=True)
    )
    layers["label"] = replace(label, band=replace(label.band, classes=categories))
    return {"swath:class_stats": classes.class_stats(categories, measured)}
