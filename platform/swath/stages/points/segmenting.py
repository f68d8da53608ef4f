"""Writing a cloud's classified twin: the stored points, a COPC file and a picture."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import laspy
import numpy as np
import torch

from swath import progress
from swath.export import copc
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
from swath.store.footprint import Region
from swath.store.grids import Array
from swath.store.point_writer import PointWriter
from swath.store.points import RUN, Cloud, curve_order, whole_runs
from swath_catalog.commit import Change
from swath_catalog.item import Input, Item, Key, fingerprint

_VERSION = 1
CONFIDENCE, FORMER = "confidence", "source_classification"
_RESULT = np.dtype([("code", "u1"), ("percent", "u1")])  # 0 percent: beyond the box


@dataclass(eq=False)
class Segmenter:
    """What the clouds of one step share: the network, and what it has read and worked out."""

    root: Path
    model: Item
    sources: dict[tuple[Key, str, Region | None], Source] = field(default_factory=dict)

    @cached_property
    def labeller(self) -> Blocks | Voting:
        spec = Spec.of(self.model)
        models.load(self.root, self.model, net := spec.network(len(models.classes_of(self.model))))
        return samplings.labeller(net, spec)

    def source(self, item: Item, crs: str, region: Region | None) -> Source:
        if (key := (item.key, crs, region)) not in self.sources:
            inputs = Spec.of(self.model).inputs
            self.sources[key] = Source(Cloud.open(self.root, item), crs, inputs, region)
        return self.sources[key]

    def run(self, sources: Sequence[Source], results: Array) -> None:
        codes = np.array([category.value for category in models.classes_of(self.model)])
        item, temperature = sources[0].cloud.item, self.labeller.net.temperature.item()
        with progress.bar(clouds.title(item), item.properties["pc:count"]) as advance:

            def keep(places: Array, points: Points, logits: torch.Tensor) -> None:
                chances, chosen = (logits / temperature).T.contiguous().softmax(0).max(0)
                results["code"][places] = codes[chosen.numpy()]
                results["percent"][places] = (100 * chances).round().clamp(min=1).numpy()
                advance(len(places))

            self.labeller.label(sources, keep)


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

    def write(self, current: Item | None) -> Change:
        root, crs = self.segmenter.root, surveys.map_crs(self.cloud)
        items = self.cloud, *self.neighbours
        sources = [self.segmenter.source(item, crs, self.region) for item in items]
        with (
            assets.fresh_folder(root, Key(self.collection, self.cloud.id)) as folder,
            tempfile.TemporaryFile(dir=folder) as scratch,
        ):
            results = np.memmap(scratch, _RESULT, "w+", shape=self.cloud.properties["pc:count"])
            self.segmenter.run(sources, results)
            item = self._store(sources[0], results, folder)
            copc.write(root, item, path := folder / "segmented.copc.laz", item.fingerprint)
            item.assets["copc"] = assets.file_asset(root, path, assets.COPC, "data")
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
        places = {axis: cloud.scaling[axis] for axis in "XYZ"}
        writer = PointWriter(folder, {**las_records.scaling(header), **places})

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
