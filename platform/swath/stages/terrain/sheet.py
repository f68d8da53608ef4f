"""The terrain item of one cloud: its grid, the points that it reads, and writing it."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
from affine import Affine
from odc.geo.geobox import GeoBox

from swath import options, progress
from swath.stages import surveys
from swath.stages.terrain import surfaces
from swath.store import assets, axes, grids, preview, threads
from swath.store.bands import Band
from swath.store.footprint import Region, grid_footprint
from swath.store.grids import Array, Window
from swath.store.points import Cloud
from swath.store.raster import zarr_assets
from swath.store.writer import RasterWriter
from swath_catalog.commit import Change
from swath_catalog.item import Input, Item, Key, fingerprint
from swath_catalog.places import Place

_VERSION = 1
_BLOCK = 512  # pixels
_BANDS = [Band(name=it, dtype="float32", nodata=math.nan, unit="m") for it in ("dtm", "dsm", "chm")]
_NOISE = (7, 18, 65)  # ASPRS's low and high noise, and the artefacts of IGN's Lidar HD


def ground_codes(item: Item, settings: options.Terrain) -> list[int]:
    found = [code for code in _class_names(item) if code in settings.ground]
    return found if settings.ground else _codes(item, (2,), ("ground", "terrain", "land"))


def _class_names(item: Item) -> dict[int, str]:
    return {row["class"]: row["name"].lower() for row in item.properties["swath:class_stats"]}


def _codes(item: Item, usual: tuple[int, ...], names: tuple[str, ...]) -> list[int]:
    """The classes with one of these names, and the usual codes unless they are named otherwise."""
    return [
        code
        for code, name in _class_names(item).items()
        if name in names or (code in usual and name == str(code))
    ]


@dataclass(frozen=True, slots=True)
class Lattice:
    """Pixels counted from the origin of a map CRS, with rows running south."""

    crs: str
    size: float  # in the units of the CRS

    @classmethod
    def under(cls, item: Item, resolution: float) -> Lattice:
        crs = surveys.map_crs(item)
        return cls(crs, resolution / axes.units(crs)[0].size)

    def window(self, item: Item) -> Window:
        left, bottom, _, right, top, _ = item.properties["proj:bbox"]
        if (crs := axes.horizontal(grids.crs_from(item.properties))) != self.crs:
            project = grids.transformer(crs, self.crs).transform_bounds
            left, bottom, right, top = project(left, bottom, right, top)
        # Counted northwards, so that a single point on a pixel's edge has the pixel that it is in.
        up = Window.around(edge / self.size for edge in (left, bottom, right, top))
        return up._replace(row=-up.row - up.height)

    def grid(self, window: Window) -> GeoBox:
        transform = Affine.scale(self.size, -self.size) @ Affine.translation(window.col, window.row)
        return GeoBox(window.shape, transform, self.crs)

    def pixels(self, x: Array, y: Array) -> tuple[Array, Array]:
        """A point on an edge goes east or north, whatever the rounding of its file's scale."""
        up, cols = (np.floor(axis / self.size + 1e-6).astype(np.int64) for axis in (y, x))
        return -1 - up, cols


@dataclass(frozen=True, slots=True)
class Sheet:
    root: Place
    collection: str
    cloud: Item
    neighbours: list[Item]
    settings: options.Terrain

    @property
    def id(self) -> str:
        return self.cloud.id.replace("points", "terrain", 1)

    @property
    def inputs(self) -> tuple[Input, ...]:
        others = sorted(item.read_as("neighbour") for item in self.neighbours)
        return self.cloud.read_as("points"), *others

    @property
    def fingerprint(self) -> str:
        settings = self.settings
        parameters = [settings.resolution, sorted(settings.ground), sorted(settings.ignore)]
        return fingerprint("terrain", _VERSION, parameters, self.inputs)

    def write(self, current: Item | None) -> Change:
        lattice = Lattice.under(self.cloud, self.settings.resolution)
        whole, key = lattice.window(self.cloud), Key(self.collection, self.id)
        grid = lattice.grid(whole)
        with assets.fresh_folder(self.root, key) as folder:
            writer = RasterWriter(folder / "data.zarr", grid, _BANDS)
            with progress.bar(self.id, len(writer.shards)) as advance:
                for shard in writer.shards:
                    place = shard._replace(row=shard.row + whole.row, col=shard.col + whole.col)
                    for name, values in self._shard(lattice, place).items():
                        writer.put(name, shard, values)
                    advance(1)
            layers = writer.finish()
            preview.draw_raster({"dsm": layers[1]}, picture := folder / "preview.png")
            outline = None if writer.outline.is_empty else writer.outline
            item = Item(
                collection=key.collection,
                id=key.id,
                kind="raster",
                fingerprint=self.fingerprint,
                geometry=grid_footprint(grid, outline),
                datetime=self.cloud.datetime,
                end_datetime=self.cloud.end_datetime,
                properties={
                    **grids.proj_fields(grid),
                    **assets.SOFTWARE,
                    "gsd": self.settings.resolution,
                    "swath:ground": ground_codes(self.cloud, self.settings),
                },
                assets=zarr_assets(self.root, layers) | assets.preview_asset(self.root, picture),
                inputs=self.inputs,
            )
        return Change.writing(item, current)

    def _shard(self, lattice: Lattice, shard: Window) -> dict[str, Array]:
        resolution = self.settings.resolution
        clouds = [Cloud.open(self.root, item) for item in (self.cloud, *self.neighbours)]
        bands: dict[str, Array] = {}

        def fill(block: Window) -> None:
            around = surfaces.surroundings(block, resolution)
            points = (part for cloud in clouds for part in self._points(cloud, lattice, around))
            for name, values in surfaces.heights(points, block, resolution).items():
                bands[name][block.within(shard).slices] = values

        # A stray point far away makes a grid that is mostly empty.
        region = _region(lattice, surfaces.surroundings(shard, resolution))
        if any(next(cloud.spans(region), None) for cloud in clouds):
            bands |= {band.name: np.empty(shard.shape, np.float32) for band in _BANDS}
            threads.each(fill, list(shard.split(_BLOCK)))
        return bands

    def _points(
        self, cloud: Cloud, lattice: Lattice, window: Window
    ) -> Iterator[tuple[Array, Array, Array, Array]]:
        ground = ground_codes(cloud.item, self.settings)
        noise = _codes(cloud.item, _NOISE, ("noise", "low noise", "high noise"))
        ignored = [code for code in (*noise, *self.settings.ignore) if code not in ground]
        crs = axes.horizontal(cloud.crs)
        for span in cloud.spans(_region(lattice, window)):
            x, y, z, codes, withheld = map(
                partial(cloud.physical, span=span), (*"XYZ", "classification", "withheld")
            )
            if crs != lattice.crs:
                x, y = grids.transformer(crs, lattice.crs).transform(x, y)
            rows, cols = lattice.pixels(x, y)
            kept = (withheld == 0) & ~np.isin(codes, ignored)
            kept &= (rows >= window.row) & (rows < window.row + window.height)
            kept &= (cols >= window.col) & (cols < window.col + window.width)
            yield rows[kept], cols[kept], z[kept] * cloud.metres[2], np.isin(codes[kept], ground)


def _region(lattice: Lattice, window: Window) -> Region:
    left, top, right, bottom = (edge * lattice.size for edge in window.pad(1).box.bounds)
    return Region((left, -bottom, right, -top), lattice.crs)
