"""The parcels step: for each polygon and season, the class that the maps give most of it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import shapely

from swath import options, progress
from swath.jobs import Job, Plan
from swath.stages import outputs, zonal
from swath.stages.crops.reference import season_of
from swath.stages.seasons import Season
from swath.store import assets, feature_preview, features, threads, zones
from swath.store.features import GEOMETRY, MAPPED, Features
from swath.store.geozarr import SHARD
from swath.store.grids import Array, Window
from swath.store.labels import Labels, Legend, Validity
from swath.store.raster import Raster, open_all
from swath_catalog.catalog import Catalog
from swath_catalog.commit import Change
from swath_catalog.errors import SwathError
from swath_catalog.item import Input, Item, Key, fingerprint
from swath_catalog.places import Place

_VERSION = 2
_ADDED = pa.schema(
    [
        ("map_season", pa.string()),
        (MAPPED, pa.int32()),
        ("map_class_name", pa.string()),
        ("map_share", pa.float64()),
        ("map_confidence", pa.float64()),
        ("map_pixels", pa.int64()),
    ]
)


def plan(catalog: Catalog, output: str, layer: str, to: str, settings: options.Selection) -> Plan:
    current = outputs.stored(
        catalog,
        to,
        f"the parcels of '{layer}' in '{output}'",
        lambda item: item.properties.get("swath:parcels_of") == [output, layer],
    )
    maps = open_all(catalog, output, "map", period=settings.period)
    layers = zonal.open_polygons(catalog, layer)
    result, planned = Plan(), set()
    for season in sorted(set(map(season_of, maps))):
        if not (held := season.holding(layers)):
            result.notes.append(
                f"No parcel is dated {season.name}, so all are used for that season."
            )
        for parcels in held or layers:
            near = (it for it in maps if it.item.geometry.intersects(parcels.item.geometry))
            if not (own := [it for it in near if season_of(it) == season]):
                continue
            work = _Parcels(catalog.root, to, parcels, own, season, bool(held), settings)
            planned.add(work.id)
            if (item := current.get(work.id)) and item.fingerprint == work.fingerprint:
                result.unchanged.append(item)
            else:
                result.jobs.append(Job(work.id, partial(work.write, item), exclusive=True))
    if not planned:
        raise SwathError(
            f"No parcel of '{layer}' lies on the maps of '{output}'. "
            f"Compare `swath show {layer}` with `swath show {output}`."
        )
    selected = settings.where_and_when()
    others = (item for name, item in current.items() if name not in planned)
    result.retire = [item for item in others if item.properties["swath:selection"] == selected]
    return result


@dataclass(frozen=True, slots=True)
class _Parcels:
    root: Place
    collection: str
    parcels: Labels
    maps: Sequence[Raster]
    season: Season
    dated: bool  # whether only those that hold for the season are wanted
    settings: options.Selection

    @property
    def id(self) -> str:
        return f"{self.season.name}_{self.parcels.item.id}"

    @property
    def inputs(self) -> tuple[Input, ...]:
        return self.parcels.item.read_as("parcels"), *(it.item.read_as("map") for it in self.maps)

    @property
    def fingerprint(self) -> str:
        parameters = [self.settings.where_and_when(), self.dated]
        return fingerprint("parcels", _VERSION, parameters, self.inputs)

    def write(self, current: Item | None) -> Change:
        source, stored = self.parcels.item, self.parcels.features
        assert stored
        legend = Legend.of(Labels.open(self.root, it.item) for it in self.maps)
        key, count = Key(self.collection, self.id), 0
        with assets.fresh_folder(self.root, key) as folder, pq.ParquetFile(stored.path) as file:
            taken = {*_ADDED.names, *features.OWN.names}
            kept = [field for field in file.schema_arrow if field.name.casefold() not in taken]
            types, path = source.properties["swath:geometry_types"], folder / "features.parquet"
            with (
                features.writer(path, pa.schema([*kept, *_ADDED]), stored.crs, types) as out,
                progress.bar(self.id, file.metadata.num_rows) as advance,
            ):
                for batch in file.iter_batches(features.BATCH):
                    table = self._results(pa.table(batch), legend)
                    out.write_table(table.select(out.schema.names).cast(out.schema))
                    count += len(table)
                    advance(len(batch))
            asset = assets.file_asset(self.root, path, features.MEDIA_TYPE, "data")
            asset["classification:classes"] = [it.to_stac() for it in legend.classes]
            results = Features(path, stored.crs, source.geometry, MAPPED)
            feature_preview.draw(results, legend.classes, count, picture := folder / "preview.png")
            files = {features.ASSET: asset} | assets.preview_asset(self.root, picture)
        item = Item(
            collection=key.collection,
            id=key.id,
            kind="parcels",
            fingerprint=self.fingerprint,
            geometry=source.geometry,
            datetime=min(it.item.datetime for it in self.maps),
            end_datetime=max(it.item.end_datetime or it.item.datetime for it in self.maps),
            properties={
                **{k: v for k, v in source.properties.items() if k.startswith("proj:")},
                **assets.SOFTWARE,
                "swath:parcels_of": [self.maps[0].item.collection, source.collection],
                "swath:selection": self.settings.where_and_when(),
                "swath:season": self.season.to_json(),
                "swath:geometry_types": types,
                "swath:features": count,
            },
            assets=files,
            inputs=self.inputs,
        )
        return Change.writing(item, current)

    def _results(self, table: pa.Table, legend: Legend) -> pa.Table:
        """The wanted parcels with their results, which are null for one that no map covers."""
        assert self.parcels.features
        if self.dated:
            table = table.filter(
                features.holding(table, lambda *row: self.season.has(Validity(*row)))
            )
        shapes = shapely.from_wkb(table[GEOMETRY].to_numpy())
        if region := self.settings.region:
            inside = self.parcels.features.meeting(shapes, region.footprint)
            table, shapes = table.filter(inside), shapes[inside]
        tasks = [(it, window) for it in self.maps for window in Window.of(it.grid).split(SHARD)]
        index = shapely.STRtree(shapes)
        found = threads.each(lambda task: self._votes(*task, index, legend), tasks)
        parcels, codes, pixels, sums = np.concatenate(found, axis=1)
        pairs, which = np.unique(
            np.column_stack([parcels, codes]).astype(int), axis=0, return_inverse=True
        )
        pixels, sums = (np.bincount(which.ravel(), it, len(pairs)) for it in (pixels, sums))
        totals = np.bincount(pairs[:, 0], pixels, len(table))
        # A tie goes to the surer class.
        order = np.lexsort((-sums, -pixels, pairs[:, 0]))
        mapped, first = np.unique(pairs[order, 0], return_index=True)
        best, names = order[first], {it.value: it.name for it in legend.classes}
        rows = np.full(len(table), -1)
        rows[mapped] = np.arange(len(mapped))
        columns = [
            pairs[best, 1],
            [names[code] for code in pairs[best, 1].tolist()],
            (pixels[best] / totals[mapped]).round(4),
            (sums[best] / pixels[best]).round(4),
        ]
        added = [
            pa.array(it, field.type).take(pa.array(rows, mask=rows < 0))
            for it, field in zip(columns, list(_ADDED)[1:5], strict=True)
        ]
        added = [pa.repeat(self.season.name, len(table)), *added, pa.array(totals.astype(int))]
        own = {name: table[name] for name in table.column_names}
        return pa.table(own | dict(zip(_ADDED.names, added, strict=True)))

    def _votes(
        self, found: Raster, window: Window, index: shapely.STRtree, legend: Legend
    ) -> Array:
        """Rows of parcel, class, pixels and their summed confidence, in one shard."""
        assert self.parcels.features
        parcels, pixels = zones.members(self.parcels.features, index, found.grid, window)
        if not len(pixels):
            return np.empty((4, 0))
        codes, confidence = (found.layers[name] for name in ("class", "confidence"))
        own = legend.lookup(found.item.key)[codes.read(window).ravel()[pixels]]
        sure = confidence.band.physical(confidence.read(window).ravel()[pixels[own != 0]])
        keys, which = np.unique((parcels << 16 | own)[own != 0], return_inverse=True)
        return np.stack([keys >> 16, keys & 0xFFFF, np.bincount(which), np.bincount(which, sure)])
