"""Making one crop map: blocks through the engine, shards into the store, then the item."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

import numpy as np
import shapely
from odc.geo.geobox import GeoBox

from swath import options, progress
from swath.export import cog
from swath.jobs import Job
from swath.nets import device, engine
from swath.stages import models
from swath.stages.crops import architectures, features, fitness
from swath.stages.crops.spec import Spec
from swath.stages.tiles import Tile
from swath.store import assets, classes, grids, preview, threads
from swath.store.bands import Band
from swath.store.checkpoints import Checkpoints
from swath.store.footprint import grid_footprint
from swath.store.geozarr import SHARD
from swath.store.grids import Array, Window
from swath.store.raster import zarr_assets
from swath.store.writer import RasterWriter
from swath_catalog.commit import Change
from swath_catalog.item import Input, Item, Json, Key, Watch, fingerprint
from swath_catalog.places import Place
from swath_catalog.times import Period

_VERSION = 2
_NO_CONFIDENCE = 255

_Task = tuple[Window, Window, bool]  # a shard of the map, a block in it, and whether it is the last


@dataclass(frozen=True, slots=True)
class Mapping:
    root: Place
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

    def job(self, current: Item | None) -> Job:
        parts = [partial(self._classify, [shard]) for shard in self._shards]
        work = partial(self._make, current)
        return Job(self.id, work, exclusive=True, network=True, parts=parts if parts[1:] else ())

    @property
    def _shards(self) -> list[Window]:
        return list(Window.of(self.grid).split(SHARD))

    @property
    def _kept(self) -> Checkpoints:
        return Checkpoints(self.root, Key(self.collection, self.id), self.fingerprint(True))

    def _make(self, current: Item | None) -> Change:
        key = Key(self.collection, self.id)
        categories, spec = models.classes_of(self.model), Spec.of(self.model)
        dtype = _codes(self.model).dtype.name
        bands = [
            Band(name="class", dtype=dtype, role="classes", nodata=0, classes=categories),
            Band(name="confidence", dtype="uint8", nodata=_NO_CONFIDENCE, scale=0.01),
        ]
        with assets.fresh_folder(self.root, key) as folder:
            writer = RasterWriter(folder / "data.zarr", self.grid, bands)
            borrowed = self._classify(writer.shards, writer)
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
                    "swath:season_cover": fitness.cover(self.tile, self.tile.scenes, spec),
                    "swath:read_bands": list(spec.bands),
                    "swath:taught": self.model.properties["swath:taught"],
                },
                assets=zarr_assets(self.root, layers.values()),
                inputs=self.inputs(borrowed),
                watches=tuple(self._watches(spec)),
            )
            with ThreadPoolExecutor(1) as beside:  # GDAL leaves a core idle
                measured = beside.submit(classes.measure, layers)
                drawn = beside.submit(
                    preview.draw_raster, layers, picture := folder / "preview.png"
                )
                cog.write(item, [layers["class"]], tiff := folder / "map.tif", item.fingerprint)
                drawn.result()
            item.properties["swath:class_stats"] = classes.class_stats(
                categories, measured.result()
            )
            item.assets["cog"] = assets.file_asset(self.root, tiff, assets.COG, "data", "visual")
            item.assets.update(assets.preview_asset(self.root, picture))
        self._kept.clear()
        return Change.writing(item, current)

    def _watches(self, spec: Spec) -> Iterator[Watch]:
        period = Period.parse(self.selection.datetime)
        yield self.tile.watch(spec.bands, period)
        if self.selection.sar and spec.sar_bands:
            yield self.tile.watch_radar(self.selection.sar, spec.sar_bands, period)

    def _classify(self, shards: Sequence[Window], writer: RasterWriter | None = None) -> bool:
        """Tells whether neighbouring tiles were read. Of several shards, each is also kept."""
        spec, codes, kept = Spec.of(self.model), _codes(self.model), self._kept
        origin, side = self.window, features.block_size(self.tile, spec)
        several, borrowed = len(self._shards) > 1, False
        pending: dict[str, Array] = {}

        def tasks() -> Iterator[_Task]:
            for shard in shards:
                if several and (done := kept.slot(*shard[:2]).load()):
                    finish(shard, done)
                    continue
                blocks = list(shard.split(side))
                yield from ((shard, block, block is blocks[-1]) for block in blocks)

        def read(task: _Task) -> tuple[list[Array] | None, tuple[Array, bool]]:
            window = task[1].placed_in(origin)
            mapped = grids.burn(self.tile.owned, window)
            if not mapped.any():
                return None, (mapped, False)
            block = features.read(self.tile, spec, window)
            features.normalise(block.inputs, spec)
            mapped &= block.seen
            return block.inputs if mapped.any() else None, (mapped, block.borrowed)

        def write(task: _Task, context: tuple[Array, bool], outputs: list[Array] | None) -> None:
            (shard, block, last), (mapped, lent) = task, context
            if not pending:
                pending["class"] = np.zeros(shard.shape, codes.dtype)
                pending["confidence"] = np.full(shard.shape, _NO_CONFIDENCE, np.uint8)
                pending["borrowed"] = np.zeros(1, bool)
            pending["borrowed"] |= lent
            if outputs:
                part = block.within(shard).slices
                np.copyto(pending["class"][part], codes[outputs[0]], where=mapped)
                np.copyto(pending["confidence"][part], outputs[1], where=mapped)
            if last:
                if several:
                    kept.slot(*shard[:2]).save(pending)
                finish(shard, pending)

        def finish(shard: Window, done: dict[str, Array]) -> None:
            nonlocal borrowed
            borrowed |= bool(done.pop("borrowed")[0])
            while done:
                name, data = done.popitem()
                if writer:
                    writer.put(name, shard, data)
            advance(1)

        net = engine.Classify(architectures.load(self.root, self.model))
        with progress.bar(f"Mapping {self.id}", len(shards)) as advance:
            readers = min(threads.CORES, 8)
            engine.run(net, tasks(), read, write, device=device.pick(), readers=readers)
        return borrowed


def _codes(model: Item) -> Array:
    values = [category.value for category in models.classes_of(model)]
    return np.array(values, np.uint8 if values[-1] <= 255 else np.uint16)
