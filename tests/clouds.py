"""Small synthetic clouds with chosen values, and reading stored ones back."""

import json
from importlib.util import find_spec

import laspy
import numpy as np
import pyproj
import pytest

from tests import make

needs_pdal = pytest.mark.skipif(not find_spec("pdal"), reason="needs PDAL from conda-forge")
US_FOOT = 1200 / 3937


def las(path, x, y, z, *, crs=make.CRS, point_format=6, scale=0.001, keys=None, **dimensions):
    """Dimensions that the format lacks are extra ones. `keys` are GeoTIFF keys by number."""
    header = laspy.LasHeader(point_format=point_format)
    header.scales = np.broadcast_to(scale, 3).copy()
    header.offsets = [np.floor(np.min(axis)) for axis in (x, y, z)]
    for name in dimensions.keys() - set(header.point_format.dimension_names):
        header.add_extra_dim(laspy.ExtraBytesParams(name, np.asarray(dimensions[name]).dtype))
    if keys:
        doubles = [value for value in keys.values() if isinstance(value, float)]
        rows = [
            (key, 34736, 1, doubles.index(value))
            if isinstance(value, float)
            else (key, 0, 1, value)
            for key, value in sorted(keys.items())
        ]
        for number, record in {
            34735: np.array([(1, 1, 0, len(rows)), *rows], "<u2"),
            34736: np.array(doubles, "<f8"),
        }.items():
            header.vlrs.append(laspy.VLR("LASF_Projection", number, "", record.tobytes()))
    elif crs:
        header.add_crs(pyproj.CRS(crs))
    cloud = laspy.LasData(header)
    cloud.x, cloud.y, cloud.z = (np.asarray(axis, float) for axis in (x, y, z))
    for name, values in dimensions.items():
        cloud[name] = np.broadcast_to(values, len(x)).copy()
    path.parent.mkdir(parents=True, exist_ok=True)
    cloud.write(path)
    return path


def slope(x, y):
    return 100 + 0.05 * (x - make.LEFT) + 0.02 * (y - make.TOP)


def yard(count=40_000, side=100):
    """x, y, z and classes of sloping ground with a roof 8 m above it, 40 to 60 m in."""
    east, north = np.random.default_rng(0).uniform(0, side, (2, count)).round(3)
    roof = (abs(east - 50) < 10) & (abs(north - 50) < 10)
    x, y = make.LEFT + east, make.TOP + north
    return x, y, (slope(x, y) + 8 * roof).round(3), np.where(roof, 6, 2).astype(np.uint8)


def pipeline(path, *stages):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps({"pipeline": stages}))
    return str(path)


def stored(ws, collection="c", **selection):
    """Every column, ordered by x, y and z."""
    table = ws.points(collection, **selection).read_all()
    columns = {name: np.array(table[name].to_pylist()) for name in table.schema.names}
    return ordered(columns)


def ordered(columns):
    keys = [np.round(columns[name], 7) for name in ("gps_time", *"zyx") if name in columns]
    order = np.lexsort(keys)
    return {name: np.asarray(values)[order] for name, values in columns.items()}


def read(path):
    """What laspy finds in a file, in the form of `stored`."""
    cloud = laspy.read(path)
    names = ["x", "y", "z", *list(cloud.point_format.dimension_names)[3:]]
    return ordered({name: np.array(cloud[name]) for name in names})


def assert_holds(found, expected, tolerance=1e-9):
    for name, values in expected.items():
        np.testing.assert_allclose(found[name], values, rtol=1e-15, atol=tolerance, err_msg=name)


def village(seed=0, side=90, density=4):
    """Keywords for `las`: rolling ground (2) with gabled houses (6) and trees (3 to 5)."""
    rng = np.random.default_rng(seed)
    east, north = rng.uniform(0, side, (2, side * side * density)).round(2)
    height, codes = rng.normal(0, 0.02, len(east)), np.full(len(east), 2, np.uint8)
    for column, row in np.ndindex(side // 15, side // 15):
        x, y = east - 15 * column - rng.uniform(6, 9), north - 15 * row - rng.uniform(6, 9)
        if (column + row + seed) % 3 == 0:
            roof = (abs(x) < rng.uniform(3, 5)) & (abs(y) < rng.uniform(4, 6))
            height[roof], codes[roof] = rng.uniform(6, 9) - abs(x[roof]) / 2, 6
        elif rng.random() < 0.7:
            crown = (np.hypot(x, y) < rng.uniform(3, 5)) & (rng.random(len(x)) < 0.75)
            height[crown] = rng.uniform(1, rng.uniform(6, 14), crown.sum())
            codes[crown] = np.where(height[crown] < 1.5, 4, 5)
    return {
        "x": make.LEFT + east,
        "y": make.TOP + north,
        "z": (100 + 0.04 * east + np.sin(north / 12) + height).round(2),
        "classification": codes,
        "return_number": np.ones(len(east), np.uint8),
        "number_of_returns": np.where((codes == 5) & (rng.random(len(east)) < 0.6), 2, 1),
        "intensity": rng.integers(100, 900, len(east)) + 300 * (codes == 2),
        "gps_time": np.arange(len(east), dtype=float),
    }
