"""Making one crop map: blocks through the engine, shards into the store, then the item."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import shapely
from odc.geo.geobox import GeoBox

from swath import options, progress
from swath.export import cog
from swath.nets import device, engine
from swath.stages import models
from swath.stages.crops import architectures, features, fitness
from swath.stages.crops.spec import Spec
from swath.stages.tiles import Tile
from swath.store import assets, classes, grids, preview, threads
from swath.store.bands import Band
from swath.store.footprint import grid_footprint
from swath.store.grids import Array, Window
from swath.store.raster import zarr_assets
from swath.store.writer import RasterWriter
from swath_catalog.commit import Change
from swath_catalog.item import Input, Item, Json, Key, Watch, fingerprint
from swath_catalog.times import Period

_VERSION = 2
_NO_CONFIDENCE = 255

_Task = tuple[Window, Window, bool]  # a shard of the map, a block in it, and whether it is the last


@dataclass(frozen=True, slots=True)
class Mapping:
    root: Path
    collection: str
    model: Item
    tile: Tile
    selection: options.Predict

    @property
    def window(self) -> Window:
        """The part of the tile that the map's grid covers: all of it, unless a box is given."""
        return self.tile.window if self.selection.bbox else Window.of(self.tile.grid)

    @property
    def grid(self) -> GeoBox:
        return grids.subgrid(self.tile.grid, self.window)

    @property
    def id(self) -> str:
        return f"{self.tile.season.name}_{grids.grid_place(self.grid)}"

    @property
    def footprint(self) -> shapely.Geometry:
        return grid_footprint(self.tile.grid, self.tile.owned)

    @property
    def selected(self) -> Json:
        return self.selection.where_and_when() | {"collection": self.tile.scenes[0].item.collection}

    def inputs(self, borrowed: bool) -> tuple[Input, ...]:
        scenes = self.tile.scenes + (features.lenders(self.tile) if borrowed else [])
        read = [it.item.read_as("imagery") for it in scenes]
        read += [it.item.read_as("sar") for it in self.tile.radar]
        return (self.model.read_as("model"), *sorted(read))

    def fingerprint(self, borrowed: bool) -> str:
        parameters = [self.selected, self.tile.layout, self.selection.sar]
        return fingerprint("predict-crops", _VERSION, parameters, self.inputs(borrowed))

    def job(self, current: Item | None) -> Callable[[], Change]:
        return partial(self._make, current)

    def _make(self, current: Item | None) -> Change:
        key = Key(self.collection, self.id)
        categories, spec = models.classes_of(self.model), Spec.of(self.model)
        dtype = "uint8" if categories[-1].value <= 255 else "uint16"
        bands = [
            Band(name="class", dtype=dtype, role="classes", nodata=0, classes=categories),
            Band(name="confidence", dtype="uint8", nodata=_NO_CONFIDENCE, scale=0.01),
        ]
        with assets.fresh_folder(self.root, key) as folder:
            writer = RasterWriter(folder / "data.zarr", self.grid, bands)
            borrowed = self._classify(writer, spec, np.array([c.value for c in categories], dtype))
            layers = {layer.band.name: layer for layer in writer.finish()}
            moments = [scene.item.datetime for scene in self.tile.scenes]
            item = Item(
                collection=key.collection,
                id=key.id,
                kind="map",
                fingerprint=self.fingerprint(borrowed),
                geometry=self.footprint,
                datetime=min(moments),
                end_datetime=max(moments),
                properties={
                    **grids.proj_fields(self.grid),
                    **assets.SOFTWARE,
                    "swath:model": self.model.id,
                    "swath:season": self.tile.season.to_json(),
                    "swath:selection": self.selected,
                    "swath:borrowed": borrowed,
                    "swath:class_stats": classes.class_stats(categories, classes.measure(layers)),
                    "swath:season_cover": fitness.cover(self.tile, self.tile.scenes, spec),
                    "swath:read_bands": list(spec.bands),
                    "swath:taught": self.model.properties["swath:taught"],
                },
                assets=zarr_assets(self.root, layers.values()),
                inputs=self.inputs(borrowed),
                watches=tuple(self._watches(spec)),
            )
            cog.write(item, [layers["class"]], tiff := folder / "map.tif", item.fingerprint)
            preview.draw_raster(layers, picture := folder / "preview.png")
            item.assets["cog"] = assets.file_asset(self.root, tiff, assets.COG, "data", "visual")
            item.assets.update(assets.preview_asset(self.root, picture))
        return Change.writing(item, current)

    def _watches(self, spec: Spec) -> Iterator[Watch]:
        period = Period.parse(self.selection.datetime)
        yield self.tile.watch(spec.bands, period)
        if self.selection.sar and spec.sar_bands:
            yield self.tile.watch_radar(self.selection.sar, spec.sar_bands, period)

    def _classify(self, writer: RasterWriter, spec: Spec, codes: Array) -> bool:
        """Fill the writer's shards. Tells whether neighbouring tiles were read."""
        net = engine.Classify(architectures.load(self.root, self.model))
        origin, side = self.window, features.block_size(self.tile, spec)
        tasks: list[_Task] = []
        for shard in writer.shards:
            blocks = list(shard.split(side))
            tasks += [(shard, block, block is blocks[-1]) for block in blocks]
        borrowed = False
        pending: dict[str, Array] = {}

        def read(task: _Task) -> tuple[list[Array] | None, Array]:
            nonlocal borrowed
            window = task[1].placed_in(origin)
            mapped = grids.burn(self.tile.owned, window)
            if not mapped.any():
                return None, mapped
            block = features.read(self.tile, spec, window)
            borrowed |= block.borrowed
            features.normalise(block.inputs, spec)
            mapped &= block.seen
            return block.inputs if mapped.any() else None, mapped

        def write(task: _Task, mapped: Array, outputs: list[Array] | None) -> None:
            shard, block, last = task
            if not pending:
                pending["class"] = np.zeros(shard.shape, codes.dtype)
                pending["confidence"] = np.full(shard.shape, _NO_CONFIDENCE, np.uint8)
            if outputs:
                part = block.within(shard).slices
                np.copyto(pending["class"][part], codes[outputs[0]], where=mapped)
                np.copyto(pending["confidence"][part], outputs[1], where=mapped)
            while last and pending:
                name, data = pending.popitem()
                writer.put(name, shard, data)
            advance(1)

        with progress.bar(f"Mapping {self.id}", len(tasks)) as advance:
            engine.run(net, tasks, read, write, device=device.pick(), readers=min(threads.CORES, 8))
        return borrowed
