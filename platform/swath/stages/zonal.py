"""The zonal step: statistics of each band in each polygon, as a table for each day."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache, partial

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import shapely
from odc.geo.geobox import GeoBox

from swath import options
from swath.jobs import Job, Plan
from swath.stages import outputs
from swath.store import assets, features, grids, mosaic, threads, zones
from swath.store.bands import NIR_BANDS, ndvi
from swath.store.features import Features
from swath.store.geozarr import SHARD
from swath.store.grids import Array, Window
from swath.store.labels import Labels, open_labels
from swath.store.layout import Layout, physical_dtype
from swath.store.raster import Raster, open_all
from swath_catalog.catalog import Catalog
from swath_catalog.commit import Change
from swath_catalog.errors import SwathError
from swath_catalog.geometry import bounds
from swath_catalog.item import Input, Item, Key, Watch, fingerprint
from swath_catalog.places import Place
from swath_catalog.times import DAY

_VERSION = 1
_NDVI = "ndvi"


def plan(catalog: Catalog, collection: str, layer: str, to: str, settings: options.Zonal) -> Plan:
    current = outputs.stored(
        catalog,
        to,
        f"statistics of '{collection}' in '{layer}'",
        lambda item: item.properties.get("swath:zonal_of") == [collection, layer],
    )
    region, period = settings.region, settings.period
    scenes = open_all(catalog, collection, "raster", period=period)
    layers = open_polygons(catalog, layer)
    known = dict.fromkeys(name for scene in scenes for name in _offered([scene]))
    if missing := [name for name in settings.bands or () if name not in known]:
        raise SwathError(
            f"No scene has a measured band '{missing[0]}'. They have {', '.join(known)}."
        )
    result, planned = Plan(), set()
    for polygons in layers:
        ground = polygons.item.geometry & region.footprint if region else polygons.item.geometry
        near = [it for it in scenes if it.item.geometry.intersects(ground) and _offered([it])]
        for day in mosaic.by_day(near, near[0].grid).values() if near else ():
            if not (work := _Day(catalog.root, to, polygons, day, settings)).names:
                continue
            planned.add(work.id)
            if (item := current.get(work.id)) and item.fingerprint == work.fingerprint:
                result.unchanged.append(item)
            else:
                result.jobs.append(Job(work.id, partial(work.write, item)))
    if not planned:
        raise SwathError(
            f"No polygon of '{layer}' lies on the selected scenes of '{collection}'. "
            f"Compare `swath show {layer}` with `swath show {collection}`."
        )
    result.retire = [
        it for name, it in current.items() if name not in planned and it.datetime in period
    ]
    return result


def open_polygons(catalog: Catalog, layer: str) -> list[Labels]:
    if not (layers := [it for it in open_labels(catalog, layer) if it.features]):
        raise SwathError(
            f"'{layer}' holds rasters, and this needs polygons. Ingest a layer of them."
        )
    return layers


def _offered(scenes: Sequence[Raster]) -> list[str]:
    names = [name for it in scenes for name, own in it.layers.items() if own.band.continuous]
    derived = "red" in names and any(it in names for it in NIR_BANDS)
    return list(dict.fromkeys([*names, *[_NDVI] * derived]))


@dataclass(frozen=True, slots=True)
class _Day:
    root: Place
    collection: str
    polygons: Labels
    scenes: Sequence[Raster]
    settings: options.Zonal

    @property
    def id(self) -> str:
        return f"{self.scenes[0].day:%Y%m%d}_{self.polygons.item.id}"

    @property
    def names(self) -> list[str]:
        return [it for it in _offered(self.scenes) if it in (self.settings.bands or [it])]

    @property
    def inputs(self) -> tuple[Input, ...]:
        read = (it.item.read_as("imagery") for it in self.scenes)
        return self.polygons.item.read_as("zones"), *read

    @property
    def fingerprint(self) -> str:
        parameters = [self.names, self.settings.bbox, self.settings.bbox_crs]
        return fingerprint("zonal", _VERSION, parameters, self.inputs)

    def write(self, current: Item | None) -> Change:
        key, source, first = Key(self.collection, self.id), self.polygons.item, self.scenes[0].item
        table = self._table()
        with assets.fresh_folder(self.root, key) as folder:
            pq.write_table(table, path := folder / "statistics.parquet", compression="zstd")
            asset = assets.file_asset(self.root, path, features.MEDIA_TYPE, "data")
        # Tiles of one pass are minutes apart.
        same_day = first.datetime - DAY / 24, first.datetime + DAY / 24
        watch = Watch(first.collection, self._read, [], *bounds(source.geometry), *same_day)
        item = Item(
            collection=key.collection,
            id=key.id,
            kind="table",
            fingerprint=self.fingerprint,
            geometry=source.geometry,
            datetime=first.datetime,
            properties={
                **assets.SOFTWARE,
                "swath:zonal_of": [first.collection, source.collection],
                "swath:rows": len(table),
            },
            assets={"table": asset},
            inputs=self.inputs,
            watches=(watch,) * (self.settings.bbox is None and self._covered),
        )
        return Change.writing(item, current)

    @property
    def _covered(self) -> bool:
        """Whether whatever lies in the polygons' box is theirs, so that a watch on it is exact."""
        return self.polygons.item.geometry.area > 0.99 * self.polygons.item.geometry.envelope.area

    @property
    def _read(self) -> list[str]:
        """The stored bands that it takes. For an NDVI that is not one, nir and red come last."""
        stored = {name for scene in self.scenes for name in scene.layers}
        own = [name for name in self.names if name in stored]
        if len(own) == len(self.names):
            return own
        pair = [next(it for it in NIR_BANDS if it in stored), "red"]
        return [*(name for name in own if name not in pair), *pair]

    def _table(self) -> pa.Table:
        stored = self.polygons.features
        assert stored
        attributes, index = _polygons(stored)
        read, names = self._read, self.names
        layout = Layout.of(self.scenes, read)
        for versions in layout.bands.values():
            physical_dtype(versions)  # which refuses mixed units
        # By band: count, sum, sum of squares, least and greatest.
        sums = np.zeros((len(names), 5, len(attributes)))
        sums[:, 3], sums[:, 4], sizes = np.inf, -np.inf, np.zeros(len(attributes), np.int64)
        shards = list(Window.of(layout.grid).split(SHARD))

        def measure(shard: Window) -> tuple[Array, Array, Array] | None:
            if not (found := _members(stored, layout.grid, shard)):
                return None
            window, numbers, starts, pixels = found
            grid = grids.subgrid(layout.grid, window)
            picked = mosaic.read(self.scenes, read, grid).reshape(len(read), -1).take(pixels, 1)
            planes = dict(zip(read, picked, strict=True))
            values = [planes[it] if it in planes else ndvi(*picked[-2:]) for it in names]
            own = np.array([_sums(it, starts) for it in values])
            return numbers, np.diff(starts, append=len(pixels)), own

        for numbers, counts, own in filter(None, threads.each(measure, shards)):
            sizes[numbers] += counts
            sums[:, :3, numbers] += own[:, :3]
            sums[:, 3, numbers] = np.fmin(sums[:, 3, numbers], own[:, 3])
            sums[:, 4, numbers] = np.fmax(sums[:, 4, numbers], own[:, 4])
        wanted = sizes > 0
        if region := self.settings.region:
            wanted &= stored.meeting(index.geometries, region.footprint)
        rows = np.flatnonzero(wanted)
        count, total, squares, least, greatest = np.moveaxis(sums[..., rows], 1, 0).reshape(5, -1)
        with np.errstate(all="ignore"):
            mean = total / count
            deviation = np.sqrt(np.maximum(squares / count - mean**2, 0))
        every, none = np.tile(rows, len(names)), count == 0
        figures = {"mean": mean, "min": least, "max": greatest, "stddev": deviation}
        columns = {
            "collection": pa.repeat(self.collection, len(every)),
            "layer": pa.repeat(self.polygons.item.id, len(every)),
            "zone": every + 1,
            "date": pa.repeat(self.scenes[0].day, len(every)),
            "band": pa.array(np.repeat(names, len(rows)), pa.string()),
            **{name: pa.array(values, mask=none) for name, values in figures.items()},
            "pixels": count.astype(np.int64),
            "clear": count / sizes[every],
        }
        for name in attributes.column_names:
            columns[f"zone_{name}" if name.casefold() in columns else name] = attributes[name].take(
                every
            )
        return pa.table(columns)


def _sums(values: Array, starts: Array) -> list[Array]:
    valid = np.isfinite(values)
    plain = np.where(valid, values, 0).astype(np.float64)
    added = [np.add.reduceat(it, starts, dtype=np.float64) for it in (valid, plain, plain * plain)]
    return [*added, np.fmin.reduceat(values, starts), np.fmax.reduceat(values, starts)]


@lru_cache(maxsize=2)
def _polygons(stored: Features) -> tuple[pa.Table, shapely.STRtree]:
    table = pq.read_table(stored.path)
    index = shapely.STRtree(shapely.from_wkb(table[features.GEOMETRY].to_numpy()))
    own = set(features.OWN.names) - {features.NAME}
    return table.select([name for name in table.column_names if name not in own]), index


@lru_cache(maxsize=48)  # the days of a tile share them
def _members(
    stored: Features, grid: GeoBox, shard: Window
) -> tuple[Window, Array, Array, Array] | None:
    """The part of a shard that polygons lie in, their numbers, and each one's run of its pixels."""
    owners, pixels = zones.members(stored, _polygons(stored)[1], grid, shard)
    if not len(pixels):
        return None
    order = np.argsort(owners, kind="stable")
    numbers, starts = np.unique(owners[order], return_index=True)
    rows, cols = np.divmod(pixels[order], shard.width)
    window = Window.holding(rows, cols)
    places = (rows - window.row) * window.width + cols - window.col
    return window.placed_in(shard), numbers, starts, places.astype(np.int32)
