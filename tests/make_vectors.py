"""Small synthetic files of polygons and points."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pyogrio
import pyproj
import shapely

from tests.make import CRS, LEFT, TOP

NAMES = {1: "wheat", 2: "옥수수", 3: "=grass"}


def square(col=0, row=0, side=100):
    """Counted in metres from the corner of `make.grid()`."""
    return shapely.box(LEFT + col, TOP - row - side, LEFT + col + side, TOP - row)


def moved(shapes, crs):
    project = pyproj.Transformer.from_crs(CRS, crs, always_xy=True).transform
    return shapely.transform(shapes, project, interleaved=False)


def fields():
    """The squares of `make.cover()`, and their codes."""
    cells = [(x, y) for x in range(3333, 3338) for y in range(33329, 33334)]
    shapes = [shapely.box(150 * x, 150 * y, 150 * x + 150, 150 * y + 150) for x, y in cells]
    return shapes, [(x + 2 * y) % 3 + 1 for x, y in cells]


def vector(path, shapes, columns, *, crs=CRS, **keywords):
    """In the format of its suffix."""
    path.parent.mkdir(parents=True, exist_ok=True)
    wkb = pa.array(shapely.to_wkb(np.array(shapes, object), flavor="iso"), pa.binary())
    table = pa.table(columns | {"geometry": wkb})
    if path.suffix == ".parquet":
        column = {"encoding": "WKB", "crs": crs and pyproj.CRS(crs).to_json_dict()}
        geo = {"version": "1.0.0", "primary_column": "geometry", "columns": {"geometry": column}}
        pq.write_table(table.replace_schema_metadata({"geo": json.dumps(geo)}), path)
        return path
    if path.suffix == ".csv":
        keywords["layer_options"] = {"GEOMETRY": "AS_WKT", "CREATE_CSVT": "YES"}
    kind = shapes[0].geom_type if path.suffix == ".shp" else "Unknown"
    pyogrio.write_arrow(
        table, path, geometry_name="geometry", geometry_type=kind, crs=crs, **keywords
    )
    return path


def text(path, *lines, encoding="utf-8"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes("".join(f"{line}\r\n" for line in lines).encode(encoding))
    return path


def stored(ws, item):
    return pq.read_table(ws.root / item.assets["features"]["href"]).to_pydict()


def stats(item, column="count"):
    return {row["name"]: row[column] for row in item.properties["swath:class_stats"]}
