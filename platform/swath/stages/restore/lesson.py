"""Training one restoration model: sites, the network, its scores, then the item."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import shapely

from swath import options
from swath.nets import device, training
from swath.nets.fusion import CELL
from swath.stages import models
from swath.stages.restore import architectures, credit, episodes, sites
from swath.stages.restore.episodes import Episodes, Weather
from swath.stages.restore.fusing import Fusing
from swath.stages.restore.pictures import draw
from swath.stages.restore.sites import TRUE, Site
from swath.stages.restore.spec import Spec
from swath.stages.restore.tally import score_fields
from swath.stages.restore.validation import Validation
from swath.stages.tiles import Tile
from swath.store import assets
from swath.store.checkpoints import Checkpoints
from swath.store.footprint import grid_footprint
from swath.store.raster import Raster
from swath_catalog.commit import Change
from swath_catalog.errors import SwathError
from swath_catalog.item import Input, Item, Json, Key, fingerprint
from swath_catalog.places import Place

_VERSION = 1
_SMALL_ARCHIVE = 1 << 20  # pixels of ground, beyond which sites are smaller, to be more varied


@dataclass(frozen=True, slots=True)
class Lesson:
    root: Place
    key: Key
    spec: Spec
    tiles: Sequence[Tile]
    radar: Sequence[Raster]
    settings: options.TrainRestore
    parameters: Json
    inputs: tuple[Input, ...]
    current: Item | None

    @property
    def fingerprint(self) -> str:
        return fingerprint("train-restore", _VERSION, self.parameters, self.inputs)

    def train(self) -> Change:
        settings, where = self.settings, device.pick()
        rng = np.random.default_rng(settings.seed)
        taught, held_out = sites.split(
            sites.draw(self.tiles, self.radar, self.spec, self._side, rng)
        )
        spec = self._measured(taught)
        method = architectures.method(spec)
        if not (patches := episodes.patches(taught, method, spec.patch)):
            raise self._nothing_clear(paired=spec.arch != "fusion")
        if settings.fraction < 1:
            count = math.ceil(settings.fraction * len(patches))
            patches = [patches[number] for number in rng.permutation(len(patches))[:count]]
        weather = Weather(taught, rng)
        validation = Validation(method, held_out, weather)
        task = Episodes(method, patches, weather, validation.score)
        kept = Checkpoints(self.root, self.key, self.fingerprint)
        with training.seeded(settings.seed):
            net, epochs = method.network(), settings.epochs
            history = models.fit(net, task, epochs, method.recipe, kept.slot("state"), rng=rng)
            if isinstance(method, Fusing):
                share = credit.estimate(
                    method, taught, patches, weather, kept, epochs=epochs, device=where
                )
                method.set_credit(net, share)
                spec = replace(spec, credit=share)
        tallies = validation.tallies(net, where)
        if validation:
            spec = replace(spec, error=validation.surprise(net, where))
        elif spec.arch != "fusion":  # it has no estimate of its own
            spec = replace(spec, error=float(np.mean(spec.deviation)))
        predictor = method.predictor(net)
        properties = {
            **models.mlm_fields(self.key.id, predictor, self.parameters, *self._mlm(spec)),
            "gsd": spec.resolution,
            "swath:stage": "restore",
            "swath:restoration": spec.to_json(),
            "swath:samples": len(patches),
            "swath:history": [[epoch.loss, epoch.score and -epoch.score] for epoch in history],
        }
        with assets.fresh_folder(self.root, self.key) as folder:
            files = models.save(self.root, folder, predictor, spec.bands + spec.sar_bands)
            if tallies:
                properties |= score_fields(tallies, model=self.key.id, split="validation")
                files |= draw(self.root, folder, tallies[None])
        kept.clear()
        return Change.writing(self._item(properties, files), self.current)

    @property
    def _patch(self) -> int:
        return self.settings.patch or (48 if self.spec.arch == "fusion" else 256)

    @property
    def _side(self) -> int:
        """Of a site."""
        small = sum(tile.owned.area for tile in self.tiles) <= _SMALL_ARCHIVE
        return max(256 if small else 128, 2 * self._patch)

    def _measured(self, taught: Sequence[Site]) -> Spec:
        """With the figures of the clear pixels, and a patch that fits the sites."""
        clear = [site.values.swapaxes(0, 1)[:, site.trust >= TRUE] for site in taught]
        if not any(part.size for part in clear):
            raise self._nothing_clear()
        if not self.radar and all(len(set(site.days)) < 2 for site in taught):
            raise SwathError(
                "No place is clear on two dates, so there is nothing to fill one from. "
                "Add dates, or SAR with --sar."
            )
        stride = sum(part.shape[1] for part in clear) // 1_000_000 + 1
        sample = np.concatenate([part[:, ::stride] for part in clear], axis=1).astype(np.float64)
        # Quantiles, since a month of snow would swamp a mean and a standard deviation.
        low, lower, middle, upper, high = np.percentile(sample, [0.1, 25, 50, 75, 99.9], axis=1)
        spread = np.maximum(0.74 * (upper - lower), 0.01 * self.spec.white)
        room = min(max(min(site.extent.shape) for site in taught), self._patch)
        patch = room // CELL * CELL if self.spec.arch == "fusion" else 1 << room.bit_length() - 1
        figures = middle, spread, low - spread / 4, high + spread / 4
        mean, deviation, low, high = (tuple(values.tolist()) for values in figures)
        return replace(self.spec, patch=patch, mean=mean, deviation=deviation, low=low, high=high)

    def _nothing_clear(self, *, paired: bool = False) -> SwathError:
        needs = f" with SAR within {self.spec.sar_days} days" if paired else ""
        if paired and self.spec.arch == "mtcgan":
            needs += f", and another such date within {self.spec.days} days"
        return SwathError(
            f"There is nothing clear to learn from: the selected scenes of "
            f"'{self.parameters['collection']}' have no clear area of {sites.SMALLEST} pixels a "
            f"side{needs}. Add dates, widen --bbox or --datetime, or check that the cloud mask is "
            "0 where it is clear."
        )

    def _mlm(self, spec: Spec) -> tuple[Json, Json]:
        given, made = spec.bands + spec.sar_bands, spec.bands
        source = {"name": "scenes", "bands": list(given), "input": models.tensor(len(given))}
        return source, {
            "name": "restored",
            "tasks": ["generative"],
            "result": models.tensor(len(made)),
        }

    def _item(self, properties: Json, files: Json) -> Item:
        period = self.settings.period
        return models.item(
            self.key,
            self.fingerprint,
            [scene.item for tile in self.tiles for scene in tile.scenes],
            shapely.union_all([grid_footprint(it.grid, it.owned) for it in self.tiles]),
            properties=properties,
            assets=files,
            inputs=self.inputs,
            watches=tuple(tile.watch(self.spec.bands, period) for tile in self.tiles),
        )
