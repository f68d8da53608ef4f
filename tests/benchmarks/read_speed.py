"""Time stacks, a pixel's series, random patches and zonal statistics, beside readers of COGs."""

import json
from functools import partial
from pathlib import Path

import numpy as np
import pyogrio.raw
import shapely

import swath
from swath.store import grids
from tests.benchmarks import inputs
from tests.benchmarks.serve_speed import asker, served
from tests.benchmarks.stack_peers import Series
from tests.benchmarks.timing import OUT, Row, best, cli, fastest, fresh_name, python, script

# Dates, rows and columns.
STACKS = {
    "small": (6, 500, 600),
    "usual": (12, 2048, 2048),
    "large": (120, 2048, 2048),
    "fresh": (31, 1333, 2900),
}
SERIES = {"small": (20, 1100, 1300), "usual": (200, 1100, 1300), "large": (2000, 600, 600)}
PATCHES = {"small": [64], "usual": [64, 256], "large": [256], "fresh": [224]}
X, Y = 503_205, 5_096_795


def stored(dates, height, width):
    name = f"s{dates}x{height}"
    folder = inputs.series(Path(f"{name}-files"), dates, height, width)
    (ws := swath.open(name)).ingest(folder, "s2", scale=inputs.SCALE)
    return ws, Series(folder), f"{dates:,} dates of 4 × {height:,} × {width:,}"


def load(ws, **settings):
    return ws.cube("s2", **settings).load()


def stack(ws, files, title, size):
    for physical in (True, False)[: 1 + (size == "usual")]:
        ways = files.ways(files.profile["bounds"], physical)
        if size == "small":
            wanted = load(ws, bands=inputs.BANDS).to_dataarray()
            for _, work in ways:
                np.testing.assert_allclose(work(), wanted, rtol=1e-6)
        # The others are twice as slow on the usual size, and run out of memory on this one.
        name, seconds = fastest(ways[:2] if size == "large" else ways)
        ours = python(partial(load, ws, raw=not physical), 2 if size == "large" else 5)
        given = title + ", raw" * (not physical)
        yield Row("Load a time stack", given, "Python", ours, name, seconds, 4)


def patches(ws, files, title, side, count=512):
    def drawn():
        return sum(len(batch.image) for batch in ws.patches("s2", size=side, count=count))

    theirs = fastest(((it, partial(files.torchgeo, side, count, it)) for it in (0, 2)), 2)[1]
    given = f"{side} × {side} from {title}"
    yield Row(f"{count} random patches", given, "Python", python(drawn), "TorchGeo", theirs, 5)


def zonal(ws, files, title):
    left, bottom, right, top = files.profile["bounds"]
    x, y = np.meshgrid(np.arange(left, right - 300, 400), np.arange(bottom, top - 300, 400))
    fields = shapely.buffer(shapely.points(x.ravel() + 153, y.ravel() + 157), 140, quad_segs=3)
    pyogrio.raw.write(
        "zones.gpkg", shapely.to_wkb(fields), [np.full(len(fields), "field", object)], ["class"],
        crs=inputs.CRS, geometry_type="Polygon",
    )  # fmt: skip
    ws.ingest("zones.gpkg", "zones", label_field="class")
    Path("zones.gpkg").unlink()
    ours = python(lambda: ws.zonal("s2", zones="zones", to=fresh_name()))
    theirs, given = best(partial(files.zonal, fields), 2), f"{len(fields):,} fields, {title}"
    yield Row("Zonal statistics", given, "Python", ours, "odc-stac + NumPy", theirs, 2)


def series(ws, files, title):
    def pixel():
        return ws.cube("s2").sel(x=X, y=Y, method="nearest").load()

    ways = files.ways((X - 5, Y - 5, X + 5, Y + 5), True)
    wanted = pixel()[list(inputs.BANDS)].to_dataarray()
    np.testing.assert_allclose(np.squeeze(ways[0][1]()), wanted, rtol=1e-6)
    many = wanted.sizes["time"] > 200
    name, seconds = fastest([it for it in ways if not many or it[0] != "stackstac"], 2 - many)
    row = partial(Row, "One pixel's series", title, peer=name, theirs=seconds, target=4)
    yield row("Python", python(pixel, 5))
    lon, lat = grids.transformer(inputs.CRS, grids.LONLAT).transform(X, Y)
    with served(ws.root) as (port, measured):
        ask = partial(asker(port), f"/collections/s2/series?lon={lon}&lat={lat}")
        assert len(json.loads(ask())["series"]) == wanted.sizes["time"]
        yield row("HTTP", measured(best(ask, 5)))


def rows(sizes):
    for size in sizes:
        ws, files, title = stored(*STACKS[size])
        yield from stack(ws, files, title, size)
        for side in PATCHES[size]:
            yield from patches(ws, files, title, side)
        if size in ("small", "usual"):
            yield from zonal(ws, files, title)
        if size == "usual":
            ours = cli("-w", ws.root, "export", "s2", "-o", OUT / "cube.zarr", repeats=2)
            theirs = script(partial(files.to_zarr, OUT / "cube.zarr"))
            yield Row("Export a stack as Zarr", title, "CLI", ours, "odc-stac", theirs, 2)
    for size in filter(SERIES.__contains__, sizes):
        yield from series(*stored(*SERIES[size]))
