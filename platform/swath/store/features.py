"""Polygons and points with classes, as GeoParquet: the layout, writing, and reading onto a grid."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pyproj
import shapely
from affine import Affine
from odc.geo.geobox import GeoBox
from shapely.affinity import translate

from swath.store import grids, threads
from swath.store.footprint import grid_footprint
from swath.store.grids import LONLAT, Array, Window
from swath_catalog import places
from swath_catalog.item import Item
from swath_catalog.places import Place

ASSET = "features"
MEDIA_TYPE = "application/vnd.apache.parquet"
BATCH = 1 << 15  # features in memory at a time
CODE, NAME, GEOMETRY, BBOX = "swath_class", "swath_class_name", "geometry", "bbox"
MAPPED = "map_class"  # the class that `swath parcels` gives a feature
WHEN = ("swath_from", "swath_to", "swath_year")
EDGES = ("xmin", "ymin", "xmax", "ymax")
OWN = pa.schema(
    [
        (CODE, pa.int32()),
        (NAME, pa.string()),
        *zip(WHEN, (pa.date32(), pa.date32(), pa.int32()), strict=True),
        (BBOX, pa.struct([(edge, pa.float64()) for edge in EDGES])),
        (GEOMETRY, pa.binary()),
    ]
)
_STRAIGHT = 1000  # metres: an edge this short stays straight, to centimetres, in another CRS


def writer(path: Path, attributes: pa.Schema, crs: str, types: Sequence[str]) -> pq.ParquetWriter:
    """GeoParquet 1.1, with the source's attributes before the columns of `OWN`."""
    column = {
        "encoding": "WKB",
        "geometry_types": list(types),
        "crs": pyproj.CRS(crs).to_json_dict(),
        "covering": {"bbox": {edge: [BBOX, edge] for edge in EDGES}},
    }
    geo = {"version": "1.1.0", "primary_column": GEOMETRY, "columns": {GEOMETRY: column}}
    schema = pa.schema([*attributes, *OWN], {"geo": json.dumps(geo)})
    return pq.ParquetWriter(path, schema, compression="zstd")


@dataclass(frozen=True, slots=True)
class Features:
    place: Place
    crs: str
    footprint: shapely.Geometry
    code: str = CODE  # the column with the item's classes, which is read as `CODE`

    @classmethod
    def open(cls, root: Place, item: Item) -> Features:
        place, code = root / item.assets[ASSET]["href"], MAPPED if item.kind == "parcels" else CODE
        return cls(place, grids.crs_from(item.properties), item.geometry, code)

    @property
    def path(self) -> Path:
        return places.local(self.place)

    def batches(self, columns: Sequence[str], where: pc.Expression) -> Iterator[pa.Table]:
        """The features that have a class and pass a filter."""
        from pyarrow import dataset

        where &= pc.field(self.code).is_valid()
        fields = {name: pc.field(self.code if name == CODE else name) for name in columns}
        for fragment in dataset.dataset(self.path).get_fragments():
            for group in fragment.split_by_row_group(where):
                yield group.to_table(columns=fields, filter=where, use_threads=False)

    def on(self, grid: GeoBox) -> Iterator[tuple[pa.Table, Array]]:
        """The features near a grid: their codes and dates, and their shapes in its pixels."""
        for box in self.boxes(grid):
            left, bottom, right, top = box.bounds
            xmin, ymin, xmax, ymax = (pc.field(BBOX, edge) for edge in EDGES)
            near = (xmax >= left) & (xmin <= right) & (ymax >= bottom) & (ymin <= top)
            for table in self.batches([CODE, *WHEN, GEOMETRY], near):
                yield table, self.placed(shapely.from_wkb(table[GEOMETRY].to_numpy()), box, grid)

    def placed(self, shapes: Array, box: shapely.Geometry, grid: GeoBox) -> Array:
        """In the pixels of a grid, given one of its `boxes`."""
        # Projections go wrong far from home, so cut large shapes down first.
        beyond = ~shapely.covers(box, shapely.envelope(shapes))
        shapes[beyond] = shapely.intersection(shapes[beyond], box)
        if self.crs != grids.crs_of(grid):
            shapes = densified(shapes, self.crs)
        place = partial(grids.locate, grid, crs=self.crs)
        return shapely.transform(shapes, place, interleaved=False)

    def meeting(self, shapes: Array, footprint: shapely.Geometry) -> Array:
        """Which shapes meet a footprint, which is in degrees."""
        project = grids.transformer(self.crs, LONLAT).transform
        return shapely.intersects(shapely.transform(shapes, project, interleaved=False), footprint)

    def boxes(self, grid: GeoBox) -> list[shapely.Geometry]:
        """Boxes in the features' CRS that hold all of them that lie on a grid."""
        around = Window.of(grid).pad(2 + max(grid.shape) // 100).box
        parts = shapely.get_parts(grid_footprint(grid, around) & self.footprint)
        project = grids.transformer(LONLAT, self.crs).transform_bounds
        geographic = pyproj.CRS(self.crs).is_geographic
        boxes = []
        for part in parts[shapely.area(parts) > 0]:
            left, bottom, right, top = project(*part.bounds)
            box = shapely.box(left, bottom, right + 360 * (right < left), top)
            boxes += [translate(box, turn) for turn in (-360, 0, 360)] if geographic else [box]
        return boxes


def densified(shapes: Array, crs: str) -> Array:
    """With vertices added to long edges, so that they bend as they should in another CRS."""
    system = pyproj.CRS(crs)
    metres = system.axis_info[0].unit_conversion_factor * (6_371_000 if system.is_geographic else 1)
    long = shapely.length(shapes) > _STRAIGHT / metres
    shapes = shapes.copy()
    shapes[long] = shapely.segmentize(shapes[long], _STRAIGHT / metres)
    return shapes


def parts_of(shapes: Array) -> tuple[Array, Array]:
    """Single points, lines and polygons, each with the index of the shape that it is part of."""
    index = np.flatnonzero(~shapely.is_missing(shapes))
    parts = shapes[index]
    while (shapely.get_type_id(parts) > shapely.GeometryType.POLYGON).any():
        parts, within = shapely.get_parts(parts, return_index=True)
        index = index[within]
    whole = ~shapely.is_empty(parts)
    return parts[whole], index[whole]


def paint(shapes: Array, codes: Array, out: Array, conflict: Array) -> None:
    """Add shapes given in pixels to `out`, and mark the pixels that different classes claim.

    A polygon takes the pixels whose centres it holds, and a point the pixel that it falls in.
    """
    parts, index = parts_of(shapes)
    dimensions = shapely.get_dimensions(parts)
    if (areal := dimensions == 2).any():
        for burnt in rasterised(parts[areal], codes[index][areal], out.shape, "uint16"):
            conflict |= (burnt != out) & (burnt != 0) & (out != 0)
            np.copyto(out, burnt, where=burnt != 0)
    cells = np.floor(shapely.get_coordinates(parts[dimensions == 0]))[:, ::-1]
    inside = ((cells >= 0) & (cells < out.shape)).all(axis=1)
    rows, cols = cells[inside].astype(int).T
    claimed, before = codes[index][dimensions == 0][inside], out[rows, cols]
    out[rows, cols] = claimed
    clash = (out[rows, cols] != claimed) | ((before != 0) & (before != claimed))
    conflict[rows[clash], cols[clash]] = True


def rasterised(polygons: Array, values: Array, shape: tuple[int, ...], dtype: str) -> list[Array]:
    """Each pixel's greatest value and its least, or 0."""
    from rasterio.features import rasterize

    order = np.argsort(values)
    # GDAL takes an identity transform for none at all, so work at twice the scale.
    outlines = _as_geojson(shapely.transform(polygons[order], lambda points: points * 2))
    pairs = list(zip(outlines, values[order].tolist(), strict=True))
    with threads.quietly():  # the last shape wins
        return [
            rasterize(ordered, shape, transform=Affine.scale(2), dtype=dtype)
            for ordered in (pairs, pairs[::-1])
        ]


def holding(table: pa.Table, holds: Callable[..., bool]) -> Array:
    """For each feature, the answer for its first day, last day and year."""
    rows = list(zip(*(table[name].to_pylist() for name in WHEN), strict=True))
    verdicts = {row: holds(*row) for row in set(rows)}
    return np.array([verdicts[row] for row in rows], bool)


def _as_geojson(polygons: Array) -> list[object]:
    """Several times as fast as each polygon's own `__geo_interface__`."""
    return json.loads(f"[{','.join(shapely.to_geojson(polygons))}]")
