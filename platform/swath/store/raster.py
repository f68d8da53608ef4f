"""A stored raster item, and windows of its bands as they are stored."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import date, datetime, timedelta
from functools import cached_property

from odc.geo.geobox import GeoBox

from swath.store import arrays, geozarr, grids, windows
from swath.store.assets import href
from swath.store.bands import Band, Role
from swath.store.footprint import Region
from swath.store.grids import Array, Window
from swath.store.selection import select
from swath_catalog.catalog import Catalog
from swath_catalog.errors import SwathError
from swath_catalog.geometry import bounds
from swath_catalog.item import Item, Json, Kind
from swath_catalog.places import Place
from swath_catalog.times import Period

KINDS: tuple[Kind, ...] = ("raster", "labels", "map")


@dataclass(frozen=True, slots=True)
class Layer:
    """One stored band."""

    group: Place
    grid: GeoBox
    band: Band
    held: dict[int, Array] = field(default_factory=dict, compare=False)  # levels just written

    def read(self, window: Window, factor: int = 1) -> Array:
        if factor in self.held:
            return self.held[factor][window.slices].copy()
        return windows.opened(self.group, geozarr.node(factor, self.band.name)).read(*window.slices)


@dataclass(frozen=True, eq=False)
class Raster:
    item: Item
    layers: dict[str, Layer]

    @classmethod
    def open(cls, root: Place, item: Item) -> Raster:
        """Reads nothing: the item says all there is to know before the pixels."""
        return cls(item, layers_of(root, item.assets))

    def having(self, *roles: Role) -> list[Layer]:
        return [layer for layer in self.layers.values() if layer.band.role in roles]

    def without(self, role: Role) -> Raster:
        kept = {name: layer for name, layer in self.layers.items() if layer.band.role != role}
        return Raster(self.item, kept)

    def grid_of(self, names: Iterable[str]) -> GeoBox:
        """The finest grid among those of these bands that it has."""
        return finest(self.layers[name].grid for name in names if name in self.layers)

    @cached_property
    def grid(self) -> GeoBox:
        return self.grid_of(self.layers)

    @cached_property  # every block that is read asks again
    def day(self) -> date:
        """The solar day: a pass over Australia is one day, though it spans midnight in UTC."""
        moment: datetime = self.item.datetime
        # The maps of a season belong together, whatever day each tile's scenes begin, and so do
        # undated labels, whatever day each file was saved.
        if season := self.item.properties.get("swath:season"):
            return date.fromisoformat(season["first"])
        if self.item.properties.get("swath:validity") == "always":
            return date.min
        if self.item.properties.get("swath:timed"):
            west, _, east, _ = bounds(self.item.geometry)
            # East of the antimeridian too, a scene across it goes by its western edge.
            moment += timedelta(hours=((west + east) / 2 if west <= east else west) / 15)
        return moment.date()


def open_all(
    catalog: Catalog,
    collection: str,
    *kinds: Kind,
    region: Region | None = None,
    period: Period | None = None,
    filter: str | Json | None = None,
) -> list[Raster]:
    """The selected items of these kinds, in time order, and at least one."""
    items = select(catalog, collection, *kinds, region=region, period=period, filter=filter)
    if not (found := [it for item in items if (it := Raster.open(catalog.root, item)).layers]):
        raise SwathError(
            f"'{collection}' holds polygons or points, which have no pixels. "
            "Export them as .gpkg or .parquet."
        )
    return found


def inputs_of(catalog: Catalog, item: Item, role: str) -> list[Raster]:
    """The current versions of the scenes that an item read in a role."""
    read = [it for it in item.inputs if it.role == role]
    found = catalog.current(read[0].collection, [it.id for it in read]) if read else []
    return [Raster.open(catalog.root, it) for it in found]


def with_any(scenes: Iterable[Raster], names: Sequence[str]) -> list[Raster]:
    return [scene for scene in scenes if not scene.layers.keys().isdisjoint(names)]


def finest(candidates: Iterable[GeoBox]) -> GeoBox:
    return min(candidates, key=grids.pixel_size)


def layers_of(root: Place, assets: Json) -> dict[str, Layer]:
    layers = {}
    for asset in assets.values():
        if asset["type"] == arrays.MEDIA_TYPE:
            group, grid = root / asset["href"], grids.grid_from(asset)
            for band in map(Band.from_stac, asset["bands"]):
                layers[band.name] = Layer(group, grid, band)
    return layers


def zarr_assets(root: Place, layers: Iterable[Layer]) -> Json:
    """One asset per group, which is one per grid: `data`, `data_2` and so on."""
    groups: dict[Place, list[Layer]] = {}
    for layer in layers:
        groups.setdefault(layer.group, []).append(layer)
    return {
        "data" if number == 1 else f"data_{number}": {
            "href": href(root, group),
            "type": arrays.MEDIA_TYPE,
            "roles": ["data"],
            "bands": [layer.band.to_stac() for layer in members],
            **grids.proj_fields(members[0].grid),
        }
        for number, (group, members) in enumerate(groups.items(), 1)
    }
