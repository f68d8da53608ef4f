"""Restoring one scene: its cloudy blocks through the engine, its shards into the store."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from odc.geo.geobox import GeoBox
from torch import nn

from swath import options, progress
from swath.export import cog
from swath.jobs import Job
from swath.nets import device, engine
from swath.nets.fusion import CELL
from swath.stages import models
from swath.stages.restore import architectures, scenes
from swath.stages.restore.canvas import Canvas
from swath.stages.restore.cover import cover
from swath.stages.restore.methods import Inputs, Method
from swath.stages.restore.references import Case
from swath.stages.restore.series import Stack
from swath.stages.restore.spec import Spec
from swath.stages.restore.strokes import Strokes
from swath.store import assets, grids, preview, threads
from swath.store.checkpoints import Checkpoints
from swath.store.footprint import Region, grid_footprint
from swath.store.geozarr import SHARD
from swath.store.grids import Array, Window
from swath.store.raster import Layer, Raster, zarr_assets
from swath_catalog.commit import Change
from swath_catalog.geometry import bounds
from swath_catalog.item import Input, Item, Json, Key, Watch, fingerprint
from swath_catalog.places import Place

_VERSION = 1
_BLOCK_VALUES = 6 << 20  # pixels times bands
_BASIS = {"earlier": "earlier scene", "later": "later scene", "sar": "SAR"}
_SOURCE_ONLY = ("swath:sources", "swath:bundle", "swath:product", "swath:source_grid")


class _Task(NamedTuple):
    shard: Window
    # With no block, the shard is done.
    block: Window | None = None
    case: Case | None = None
    missed: int = 0  # pixels of cloud that its mask lacks
    earlier: Strokes | None = None  # from another run or worker


@dataclass(frozen=True)
class Restoring:
    root: Place
    collection: str
    model: Item
    spec: Spec
    scene: Raster
    others: Sequence[Raster]  # the optical scenes around it, and itself
    radar: Sequence[Raster]
    settings: options.Predict

    @cached_property
    def grid(self) -> GeoBox:
        return self.scene.grid_of(self.spec.bands)

    @cached_property
    def window(self) -> Window | None:
        """All of the scene, or the whole pixels of every band that the box touches."""
        whole = Window.of(self.grid)
        if not (region := Region.parse(self.settings.bbox, self.settings.bbox_crs)):
            return whole
        if not (inside := region.on(self.grid)).area:
            return None
        return Window.around(inside.bounds).aligned(self._coarsest).clip(whole)

    @property
    def id(self) -> str:
        if self.window is None or self.window == Window.of(self.grid):
            return self.scene.item.id
        return f"{self.scene.item.id}_{grids.grid_place(grids.subgrid(self.grid, self.window))}"

    @cached_property
    def inputs(self) -> tuple[Input, ...]:
        own = self.scene.item
        return (
            own.read_as("scene"),
            self.model.read_as("model"),
            *(it.item.read_as("reference") for it in self.others if it.item.id != own.id),
            *(it.item.read_as("sar") for it in self.radar),
        )

    @property
    def fingerprint(self) -> str:
        parameters = [self.window, self.spec.days, self.settings.trust_mask, self.settings.sar]
        return fingerprint("predict-restore", _VERSION, parameters, self.inputs)

    def job(self, current: Item | None) -> Job:
        parts = [partial(self._fill, [shard]) for shard in self._shards]
        work = partial(self.write, current)
        return Job(self.id, work, exclusive=True, network=True, parts=parts if parts[1:] else ())

    @property
    def _shards(self) -> list[Window]:
        assert self.window
        whole = Window(0, 0, *self.window.shape)
        return [shard.placed_in(self.window) for shard in whole.split(SHARD)]

    @cached_property
    def _kept(self) -> Checkpoints:
        return Checkpoints(self.root, Key(self.collection, self.id), self.fingerprint)

    def write(self, current: Item | None) -> Change:
        assert self.window
        key = Key(self.collection, self.id)
        with assets.fresh_folder(self.root, key) as folder:
            canvas = Canvas(folder / "data.zarr", self.scene, self.spec, self.window)
            counts = self._fill(canvas.shards, canvas)
            layers = canvas.finish()
            item = self._item(key, layers, counts)
            shown = [name for name in layers if name in self.spec.bands]
            for number, part in enumerate(cog.parts(layers, shown), 1):
                name = "cog" if number == 1 else f"cog_{number}"
                path = folder / f"{name.replace('cog', 'restored')}.tif"
                cog.write(item, part, path, item.fingerprint)
                item.assets[name] = assets.file_asset(self.root, path, assets.COG, "data")
            preview.draw_raster(layers, picture := folder / "preview.png")
            item.assets.update(assets.preview_asset(self.root, picture))
        self._kept.clear()
        return Change.writing(item, current)

    @cached_property
    def _coarsest(self) -> int:
        """How many pixels span one of the coarsest band."""
        layers = (self.scene.layers[name] for name in self.spec.bands if name in self.scene.layers)
        sizes = (grids.pixel_size(layer.grid) for layer in layers)
        return math.ceil(max(sizes) / grids.pixel_size(self.grid) - 0.05)

    def _fill(self, shards: Sequence[Window], canvas: Canvas | None = None) -> Counter[str]:
        """Gives how many pixels were filled, and from what. Of several shards, each is kept."""
        method, counts, strokes = architectures.method(self.spec), Counter[str](), Strokes()

        def read(task: _Task) -> tuple[list[Array] | None, Inputs | None]:
            if not task.case:
                return None, None
            inputs = method.inputs(task.case)
            return inputs.arrays if inputs.possible.any() else None, inputs._replace(arrays=[])

        def write(task: _Task, inputs: Inputs | None, outputs: list[Array] | None) -> None:
            nonlocal strokes
            shard, block, case, missed, earlier = task
            if block and case and inputs:
                fill, inner = case.hidden & inputs.possible, block.within(case.window).slices
                left = (case.hidden & ~fill)[inner]
                strokes.add(block, case.window, fill, left, outputs)
                strokes.counts.update(left=_count(left), filled=_count(fill[inner]))
                for name in _BASIS:
                    strokes.counts[name] += _count(fill[inner] & getattr(inputs, name)[inner])
                return
            strokes.counts["missed"] = missed
            if not earlier and self._shards[1:]:
                self._kept.slot(*shard[:2]).save(strokes.arrays())
            done, strokes = earlier or strokes, Strokes()
            counts.update(done.counts)
            if canvas:
                done.paint(canvas)
                canvas.close(shard)
            advance(1)

        tasks, net = self._tasks(shards, method), predictor(self.root, self.model)
        with progress.bar(f"Restoring {self.id}", len(shards)) as advance:
            engine.run(net, tasks, read, write, device=device.pick(), readers=min(threads.CORES, 4))
        return counts

    def _tasks(self, shards: Sequence[Window], method: Method) -> Iterator[_Task]:
        spec, own = self.spec, self.scene
        usable = (
            it
            for it in self.others
            if it.day != own.day
            and set(spec.bands) <= set(it.layers)
            and (spec.assume_clear or it.having("cloud"))
        )
        dates = sorted([own, *usable], key=lambda it: (it.day, it.item.id))
        date, extent = dates.index(own), Window.of(self.grid).aligned(CELL)
        # A coarse pixel is replaced only where all the fine ones in it are.
        margin = max(spec.dilate, self._coarsest - 1)
        largest = 1024 if len(spec.bands) << 20 <= _BLOCK_VALUES else 512
        for shard in shards:
            if self._shards[1:] and (earlier := self._kept.slot(*shard[:2]).load()):
                yield _Task(shard, earlier=Strokes.of(earlier))
                continue
            area = shard.aligned(method.step)
            region = method.window(area, extent)
            stack = Stack(spec, self.grid, region, dates, self.radar, margin)
            fill, missed = stack.clouds(date, region, screen=not self.settings.trust_mask)
            inner = shard.within(region).slices
            wanted = np.zeros(area.shape, bool)
            wanted[shard.within(area).slices] = fill[inner]
            for part in cover(wanted, step=method.step, overhead=2 * method.halo, largest=largest):
                stack.screen()
                block = part.placed_in(area).clip(shard)
                window = method.window(block, extent)
                hidden = fill[window.within(region).slices].copy()
                yield _Task(shard, block, Case.of(stack, date, window, hidden, spec.days))
            yield _Task(shard, missed=_count(missed[inner]))

    def _item(self, key: Key, layers: dict[str, Layer], counts: Counter[str]) -> Item:
        source = self.scene.item
        first = next(layers[name] for name in layers if name in self.spec.bands)
        pixels, filled = max(first.band.statistics["count"], 1), counts["filled"]
        properties: Json = {k: v for k, v in source.properties.items() if k not in _SOURCE_ONLY}
        properties |= {
            **grids.proj_fields(first.grid),
            **assets.SOFTWARE,
            "eo:cloud_cover": 100 * counts["left"] / pixels,
            "swath:place": grids.grid_place(first.grid),
            "swath:model": self.model.id,
            "swath:filled": 100 * filled / pixels,
            "swath:missed": 100 * counts["missed"] / pixels,
            "swath:lacking": [what for name, what in _BASIS.items() if 2 * counts[name] < filled],
            **{f"swath:with_{name}": 100 * counts[name] / filled for name in _BASIS if filled},
        }
        whole = first.grid == self.grid
        return Item(
            collection=key.collection,
            id=key.id,
            kind="raster",
            fingerprint=self.fingerprint,
            geometry=source.geometry if whole else source.geometry & grid_footprint(first.grid),
            datetime=source.datetime,
            end_datetime=source.end_datetime,
            properties=properties,
            assets=zarr_assets(self.root, layers.values()),
            inputs=self.inputs,
            watches=tuple(self._watches()),
        )

    def _watches(self) -> Iterator[Watch]:
        spec, item = self.spec, self.scene.item
        box, places = bounds(item.geometry), [item.properties["swath:place"]]
        when = scenes.period_around(self.scene, spec.days)
        yield Watch(item.collection, list(spec.bands), places, *box, when.start, when.end)
        if self.settings.sar and spec.sar_bands:
            yield Watch(self.settings.sar, list(spec.sar_bands), [], *box, when.start, when.end)


def _count(mask: Array) -> int:
    return int(np.count_nonzero(mask))


@models.once
def predictor(root: Place, model: Item) -> nn.Module:
    method = architectures.method(Spec.of(model))
    models.load(root, model, net := method.predictor(method.network()))
    return net
