"""Writing a cloud's classified twin: the stored points, a COPC file and a picture."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path

import laspy
import numpy as np
import torch

from swath import progress
from swath.export import copc
from swath.jobs import Job
from swath.nets.ptv3 import PointTransformer
from swath.sources.clouds import dimensions
from swath.sources.clouds.file import footprint
from swath.stages import models, surveys
from swath.stages.points import clouds, samplings
from swath.stages.points.blocks import Blocks
from swath.stages.points.census import Census
from swath.stages.points.reading import Points, Source
from swath.stages.points.scenes import Voting
from swath.stages.points.spec import Spec
from swath.store import assets, axes, grids, las_records, preview
from swath.store.checkpoints import Checkpoints
from swath.store.footprint import Region
from swath.store.grids import Array
from swath.store.point_writer import PointWriter
from swath.store.points import RUN, Cloud, curve_order, whole_runs
from swath_catalog import places
from swath_catalog.commit import Change
from swath_catalog.item import Input, Item, Key, fingerprint
from swath_catalog.places import Place

_VERSION = 1
CONFIDENCE, FORMER = "confidence", "source_classification"
_PART = 4 << 20  # points of a large cloud that are kept, or given to a worker, together
_RESULT = np.dtype([("code", "u1"), ("percent", "u1")])  # 0 percent: beyond the box


@models.once
def _network(root: Place, model: Item) -> PointTransformer:
    models.load(root, model, net := Spec.of(model).network(len(models.classes_of(model))))
    return net


@dataclass(eq=False)
class Segmenter:
    """What the clouds of one step share: the network, and what it has read and worked out."""

    root: Place
    model: Item
    sources: dict[tuple[Key, str, Region | None], Source] = field(default_factory=dict)

    @cached_property
    def labeller(self) -> Blocks | Voting:
        return samplings.labeller(_network(self.root, self.model), Spec.of(self.model))

    def source(self, item: Item, crs: str, region: Region | None) -> Source:
        if (key := (item.key, crs, region)) not in self.sources:
            inputs = Spec.of(self.model).inputs
            self.sources[key] = Source(Cloud.open(self.root, item), crs, inputs, region)
        return self.sources[key]

    def run(
        self, sources: Sequence[Source], part: tuple[int, int], advance: Callable[[int], None]
    ) -> dict[str, Array]:
        """Of a part of the first cloud: each point's place in the store, class and confidence."""
        codes = np.array([category.value for category in models.classes_of(self.model)], np.uint8)
        temperature = self.labeller.net.temperature.item()
        found = [(np.empty(0, np.int64), codes[:0], codes[:0])]

        def keep(rows: Array, points: Points, logits: torch.Tensor) -> None:
            chances, chosen = (logits / temperature).T.contiguous().softmax(0).max(0)
            percent = (100 * chances).round().clamp(min=1).to(torch.uint8)
            found.append((rows, codes[chosen.numpy()], percent.numpy()))
            advance(len(rows))

        self.labeller.label(sources, keep, part=part)
        columns = map(np.concatenate, zip(*found, strict=True))
        return dict(zip(("rows", "code", "percent"), columns, strict=True))


@dataclass(frozen=True, slots=True)
class Twin:
    segmenter: Segmenter
    collection: str
    cloud: Item
    neighbours: Sequence[Item]
    region: Region | None

    @property
    def inputs(self) -> tuple[Input, ...]:
        others = sorted(item.read_as("neighbour") for item in self.neighbours)
        return self.cloud.read_as("points"), self.segmenter.model.read_as("model"), *others

    @property
    def _box(self) -> list[object] | None:
        return [list(self.region.box), self.region.crs] if self.region else None

    @property
    def fingerprint(self) -> str:
        return fingerprint("predict-points", _VERSION, self._box, self.inputs)

    def job(self, current: Item | None) -> Job:
        parts = [partial(self._part, number) for number in range(self._parts)]
        work = partial(self.write, current)
        return Job(
            self.cloud.id, work, exclusive=True, network=True, parts=parts if parts[1:] else ()
        )

    @property
    def _parts(self) -> int:
        return self.cloud.properties["pc:count"] // _PART + 1

    @property
    def _kept(self) -> Checkpoints:
        return Checkpoints(
            self.segmenter.root, Key(self.collection, self.cloud.id), self.fingerprint
        )

    @property
    def _sources(self) -> list[Source]:
        crs = surveys.map_crs(self.cloud)
        return [
            self.segmenter.source(it, crs, self.region) for it in (self.cloud, *self.neighbours)
        ]

    def _part(
        self, number: int, advance: Callable[[int], None] = lambda points: None
    ) -> dict[str, Array]:
        slot = self._kept.slot(number, self._parts)
        if self._parts > 1 and (found := slot.load()):
            advance(len(found["rows"]))
            return found
        found = self.segmenter.run(self._sources, (number, self._parts), advance)
        if self._parts > 1:
            slot.save(found)
        return found

    def write(self, current: Item | None) -> Change:
        root, count = self.segmenter.root, self.cloud.properties["pc:count"]
        with (
            assets.fresh_folder(root, Key(self.collection, self.cloud.id)) as folder,
            tempfile.TemporaryFile(dir=folder) as scratch,
        ):
            results = np.memmap(scratch, _RESULT, "w+", shape=count)
            with progress.bar(clouds.title(self.cloud), count) as advance:
                for found in (self._part(number, advance) for number in range(self._parts)):
                    for name in ("code", "percent"):
                        results[name][found["rows"]] = found[name]
            item = self._store(self._sources[0], results, folder)
            path = folder / "segmented.copc.laz"
            copc.write(places.staging(root), item, path, item.fingerprint)
            item.assets["copc"] = assets.file_asset(root, path, assets.COPC, "data")
        self._kept.clear()
        return Change.writing(item, current)

    def _store(self, source: Source, results: Array, folder: Path) -> Item:
        root, model, cloud = self.segmenter.root, self.segmenter.model, source.cloud
        header, classes = las_records.template(root, cloud.item), models.classes_of(model)
        las_records.widen(header, cloud.crs)
        taken = list(header.point_format.dimension_names)
        confidence, former = (dimensions.distinct(name, taken) for name in (CONFIDENCE, FORMER))
        added = (
            laspy.ExtraBytesParams(confidence, "f4", "Of the class, from 0 to 1"),
            laspy.ExtraBytesParams(former, "u1", "The class before the model's"),
        )
        las_records.reformat(header, header.point_format.id, [*las_records.extras(header), *added])
        located = {axis: cloud.scaling[axis] for axis in "XYZ"}
        writer = PointWriter(folder, {**las_records.scaling(header), **located})

        def parts() -> Iterator[Array]:
            for span in (slice(start, start + RUN) for start in range(0, len(results), RUN)):
                if not results["percent"][span].any():
                    continue
                columns, own = cloud.run(span), results[span][cloud.source_order(span)]
                table = las_records.to_table(columns, cloud.scaling) | {
                    "classification": own["code"],
                    confidence: own["percent"] / np.float32(100),
                    former: columns["classification"],
                }
                # What keeps its place in the record is copied, so that no rounding touches it.
                kept = {it: columns[it] for it in cloud.scaling}
                yield _records(las_records.from_table(table, header) | kept)[own["percent"] > 0]

        for records in whole_runs(parts()):
            order = curve_order(records["X"], records["Y"])
            writer.append({name: records[name][order] for name in records.dtype.names or ()}, order)
        bounds = writer.finish(cloud.crs)
        preview.draw_cloud(writer.sample, folder / "preview.png", classes)
        fields = self.cloud.properties
        return Item(
            collection=self.collection,
            id=self.cloud.id,
            kind="points",
            fingerprint=self.fingerprint,
            geometry=footprint(bounds, cloud.crs),
            datetime=self.cloud.datetime,
            end_datetime=self.cloud.end_datetime,
            properties={
                **grids.crs_fields(cloud.crs),
                **axes.fields(cloud.crs),
                **assets.SOFTWARE,
                **writer.fields({category.value: category.name for category in classes}),
                **({"swath:region": self._box} if self.region else {}),
                **{key: model.properties[key] for key in ("swath:scheme", "swath:taught")},
                "title": clouds.title(self.cloud),
                "proj:bbox": bounds.ravel().tolist(),
                "classification:classes": [category.to_stac() for category in classes],
                "swath:dated_by": fields["swath:dated_by"],
                "swath:sources": [],
                "swath:model": model.id,
                "swath:density": Census.take([source], 1).density,
                "swath:confidence_field": confidence,
                "swath:former_field": former,
            },
            assets=writer.assets(root, header),
            inputs=self.inputs,
        )


def _records(columns: dict[str, Array]) -> Array:
    kind = np.dtype([(name, values.dtype, values.shape[1:]) for name, values in columns.items()])
    records = np.empty(len(columns["X"]), kind)
    for name, values in columns.items():
        records[name] = values
    return records
