"""Small synthetic inputs."""

import json
from datetime import UTC, date, datetime, timedelta

import laspy
import numpy as np
import pyproj
import rasterio
import shapely
from affine import Affine

from swath_catalog.item import Item

CRS = "EPSG:32633"
LEFT, TOP = 500_000, 5_000_000


def grid(left=LEFT, top=TOP, size=10):
    return Affine(size, 0, left, 0, -size, top)


def raster(path, data, *, names=None, transform=None, crs=CRS, tags=None, **profile):
    data = np.asarray(data)
    data = data[None] if data.ndim == 2 else data
    count, height, width = data.shape
    path.parent.mkdir(parents=True, exist_ok=True)
    with rasterio.open(
        path, "w", "GTiff", width, height, count, crs, transform or grid(), data.dtype, **profile
    ) as file:
        file.update_tags(**tags or {})
        if names:
            file.descriptions = names.split(",")
        file.write(data)  # last, so that the header comes first and survives a cut
    return path


def band(path, name="red", value=1, shape=(8, 8), dtype="uint16", **keywords):
    """One value throughout, in each of the named bands."""
    count = len(name.split(",")) if name else 1
    return raster(path, np.full((count, *shape), value, dtype), names=name, **keywords)


def noise(shape, dtype="uint16", seed=0):
    return np.random.default_rng(seed).uniform(1, 120, shape).astype(dtype)


def cover(shape=(60, 70), transform=None, crs=CRS):
    """Classes 1 to 3 in squares of 150 m that are the same ground on any grid."""
    cols, rows = np.meshgrid(np.arange(shape[1]) + 0.5, np.arange(shape[0]) + 0.5)
    x, y = (transform or grid()) @ (cols, rows)
    x, y = pyproj.Transformer.from_crs(crs, CRS, always_xy=True).transform(x, y)
    return ((x // 150 + 2 * (y // 150)) % 3 + 1).astype(np.uint8)


def labels(path, **place):
    return raster(path, cover(**place), transform=place.get("transform"), crs=place.get("crs", CRS))


def season(folder, *, year=2020, dates=6, seed=0, edit=None, **place):
    """Red and near-infrared scenes in which each class greens in its own month, and cloud masks."""
    classes, rng = cover(**place), np.random.default_rng(seed)
    where = {"transform": place.get("transform"), "crs": place.get("crs", CRS)}
    for step in range(dates):
        day = date(year, 4, 1) + timedelta(30 * step)
        green = np.exp(-((step - (2.0 * classes - 1.5)) ** 2) / 2)
        bands = np.stack([1500 - 1000 * green, 2000 + 2500 * green])
        bands = (bands + rng.normal(0, 60, bands.shape)).astype(np.uint16)
        cloud = np.zeros(classes.shape, np.uint8)
        if step % 2:
            row, col = rng.integers(0, classes.shape)
            cloud[max(row - 9, 0) : row + 9, max(col - 9, 0) : col + 9] = 1
        bands[:, cloud == 1] = 9000
        if edit:
            edit(bands)
        raster(folder / f"S2_{day}.tif", bands, names="red,nir", nodata=0, **where)
        raster(folder / f"CLM_{day}.tif", cloud, **where)
    return folder


def cloud(path, count=5000, *, point_format=6, crs=CRS, left=LEFT, side=100, seed=0, extra=()):
    """Every byte of every record is random, but for the coordinates."""
    header = laspy.LasHeader(point_format=point_format)
    header.scales, header.offsets = [0.01, 0.01, 0.001], [left, TOP - side, 0]
    header.add_extra_dims([laspy.ExtraBytesParams(*params) for params in extra])
    if crs:
        header.add_crs(pyproj.CRS(crs))
    rng = np.random.default_rng(seed)
    points = laspy.PackedPointRecord.zeros(count, header.point_format)
    points.array.view(np.uint8)[:] = rng.integers(0, 120, points.array.nbytes, np.uint8)
    for axis in "XYZ":
        points[axis] = rng.integers(0, side * 100, count)
    laspy.LasData(header, points).write(path)
    return path


def item(id, collection="c", *, box=(0, 0, 1, 1), day="2020-01-01", mark="a", **fields):
    fields.setdefault("geometry", shapely.box(*box))
    moment = datetime.fromisoformat(day).replace(tzinfo=UTC)
    return Item(
        collection=collection, id=id, kind="raster", fingerprint=mark, datetime=moment, **fields
    )


def contents(folder):
    """Every path below a folder, with the time and size of each file."""
    return {
        path: path.is_file() and (path.stat().st_mtime_ns, path.stat().st_size)
        for path in folder.rglob("*")
    }


def stored(ws, item=None):
    """An item's layers by name; by default those of the only item."""
    from swath.store.raster import layers_of

    (item,) = [item] if item else ws.search()
    return layers_of(ws.root, item.assets)


def pixels(layer):
    from swath.store.grids import Window

    return layer.read(Window.of(layer.grid))


def lonlat_box(left, bottom, right, top, crs=CRS):
    return pyproj.Transformer.from_crs(crs, 4326, always_xy=True).transform_bounds(
        left, bottom, right, top
    )


def digest(ws):
    """Each item's fingerprint, and the checksum of each of its files."""
    found = {}
    for item in ws.search():
        folder = "/".join(next(iter(item.assets.values()), {"href": ""})["href"].split("/")[:3])
        files = json.loads((ws.root / folder / "checksums.json").read_bytes()) if folder else {}
        # Reports and their drawings say when they were made.
        files = {name: it for name, it in files.items() if not name.endswith((".html", ".svg"))}
        found[item.key] = item.fingerprint, files
    return found


def stored_files(ws, item):
    """The checksums of its arrays or weights."""
    files = digest(ws)[item.key][1]
    return {name: it for name, it in files.items() if ".zarr/" in name or "weights" in name}


def interrupt(monkeypatch, owner, name, *, after):
    """Ctrl-C, once, when a function has returned so many times."""
    function, calls = getattr(owner, name), []

    def counted(*arguments):
        function(*arguments)
        calls.append(1)
        if len(calls) == after:
            raise KeyboardInterrupt

    monkeypatch.setattr(owner, name, counted)
