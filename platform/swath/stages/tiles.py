"""Native grids of a season's scenes, and which of them owns each place on the ground."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import date

import shapely
from odc.geo.geobox import GeoBox

from swath.stages.seasons import Cycle, Season
from swath.store import grids
from swath.store.footprint import Region, grid_footprint
from swath.store.grids import Window
from swath.store.raster import Raster, finest
from swath_catalog.geometry import bounds
from swath_catalog.item import Watch
from swath_catalog.times import Period

# Landsat scenes and repeated flights are cut a little differently each time. A grid that lies
# this far inside a tile is one more date of that tile.
_INSIDE = 0.8


@dataclass(slots=True, eq=False)
class Tile:
    season: Season
    grid: GeoBox
    scenes: list[Raster]
    owned: shapely.Geometry = field(default_factory=shapely.Polygon)  # in the grid's pixels
    ceded_to: list[str] = field(default_factory=list)  # the places of those that own the rest
    neighbours: list[Tile] = field(default_factory=list)  # those that also see what it owns
    radar: list[Raster] = field(default_factory=list)

    @property
    def days(self) -> list[date]:
        return sorted({scene.day for scene in self.scenes})

    @property
    def name(self) -> str:
        return f"{self.season.name}_{grids.grid_place(self.grid)}"

    @property
    def layout(self) -> list[object]:
        """For fingerprints: what decides the tile's pixels, besides its scenes."""
        lenders = [grids.grid_place(tile.grid) for tile in self.neighbours]
        return [self.season.to_json(), grids.proj_fields(self.grid), self.ceded_to, lenders]

    @property
    def window(self) -> Window:
        return Window.around(self.owned.bounds)

    def take_radar(self, passes: Sequence[Raster], period: Period) -> None:
        """Those of its season that see its ground."""
        ground, within = grid_footprint(self.grid), self.season.period & period
        assert within.start and within.end
        timely = (it for it in passes if within.start <= it.item.datetime <= within.end)
        self.radar = [it for it in timely if it.item.geometry.intersects(ground)]

    def watch_radar(self, collection: str, bands: Sequence[str], period: Period) -> Watch:
        return self.watch(bands, period)._replace(collection=collection, places=[])

    def watch(self, bands: Sequence[str], period: Period) -> Watch:
        within = self.season.period & period
        places = sorted({scene.item.properties["swath:place"] for scene in self.scenes})
        collection = self.scenes[0].item.collection
        box = bounds(grid_footprint(self.grid))
        return Watch(collection, list(bands), places, *box, within.start, within.end)


def group(scenes: Sequence[Raster], bands: Sequence[str], cycle: Cycle) -> list[Tile]:
    """One tile per season and native grid, from scenes that each have one of these bands."""
    seasons: dict[Season, dict[GeoBox, list[Raster]]] = defaultdict(lambda: defaultdict(list))
    for scene in scenes:
        if season := cycle.season(scene.item.datetime.date()):
            seasons[season][scene.grid_of(bands)].append(scene)
    return [tile for season in sorted(seasons) for tile in _merge(season, seasons[season])]


def assign(tiles: Sequence[Tile], region: Region | None) -> list[Tile]:
    """Share out the ground, season by season. Gives the tiles that own any of the region.

    An overlap goes to the first tile in a fixed order, so that one more scene seldom moves a
    border. Only a tile with under half the dates of the best one stands back.
    """
    for season in {tile.season for tile in tiles}:
        peers = [tile for tile in tiles if tile.season == season]
        most = max(len(tile.days) for tile in peers)
        peers.sort(key=lambda tile: (2 * len(tile.days) < most, _order(tile.grid)))
        footprints = [grid_footprint(tile.grid) for tile in peers]
        index = shapely.STRtree(footprints)
        for rank, tile in enumerate(peers):
            tile.owned = region.on(tile.grid) if region else Window.of(tile.grid).box
            for other in sorted(set(index.query(footprints[rank], "intersects")) - {rank}):
                outline = grids.outline(peers[other].grid, tile.grid)
                if slight(tile.owned & outline):
                    continue
                if other < rank:
                    tile.owned -= outline
                    tile.ceded_to.append(grids.grid_place(peers[other].grid))
                else:
                    tile.neighbours.append(peers[other])
    return [tile for tile in tiles if not slight(tile.owned)]


def _merge(season: Season, by_grid: dict[GeoBox, list[Raster]]) -> list[Tile]:
    tiles: list[Tile] = []
    footprints: list[shapely.Geometry] = []
    members: dict[Tile, list[GeoBox]] = {}
    for grid in sorted(by_grid, key=lambda grid: (-len(by_grid[grid]), _order(grid))):
        own = grid_footprint(grid)
        shares = shapely.area(shapely.intersection(own, footprints)) / own.area if tiles else None
        if shares is not None and shares.max() >= _INSIDE:
            tile = tiles[shares.argmax()]
            tile.scenes += by_grid[grid]
            members[tile].append(grid)
        else:
            tiles.append(tile := Tile(season, grid, list(by_grid[grid])))
            footprints.append(own)
            members[tile] = [grid]
    for tile in tiles:
        alike = (it for it in members[tile] if grids.grid_place(it) == grids.grid_place(tile.grid))
        tile.grid = grids.union(finest(alike), members[tile])
    return tiles


def _order(grid: GeoBox) -> tuple[str, float, float, float, int]:
    corner = grid.affine
    return (
        grids.crs_of(grid),
        corner.c,
        -corner.f,
        grids.pixel_size(grid),
        -grid.width * grid.height,
    )


def slight(shape: shapely.Geometry, pixels: float = 0.02) -> bool:
    """Whether a shape given in pixels is nowhere wider than this."""
    return shape.is_empty or shape.buffer(-pixels / 2, quad_segs=1).is_empty
