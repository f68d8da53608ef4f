"""Ingesting and exporting rasters."""

from datetime import date, timedelta
from functools import partial
from pathlib import Path

import swath
from swath.store import grids
from tests.benchmarks import inputs
from tests.benchmarks import raster_peers as peers
from tests.benchmarks.timing import OUT, Row, best, cli, fastest, flow, python, script

SHAPES = {"small": (700, 900), "usual": (6144, 6144), "large": (19_400, 19_400)}
INGEST, RIOXARRAY = "Ingest COGs", "rioxarray + dask"


def ingest(paths, **settings):
    return swath.open(OUT).ingest(paths, "c", **settings)


def ingested(title, paths, size):
    repeats = 2 if size == "large" else 5
    ours = python(partial(ingest, paths), repeats)
    row = partial(Row, INGEST, title, "Python", ours)
    chunks = peers.CHUNKS[1:2] if size == "large" or paths[1:] else peers.CHUNKS

    def ways(*settings):
        return [(it, partial(peers.rioxarray_to_zarr, paths, OUT, it, *settings)) for it in chunks]

    chunk, seconds = fastest(ways("default"))
    yield row(RIOXARRAY, seconds, 2)
    decodings = [(it, partial(peers.decode, paths, it)) for it in (512, 2048)]
    yield row("Decoding alone", fastest(decodings, repeats)[1], 1 / 1.5)
    peer = dict(ways("default"))[chunk]
    if size == "usual":
        yield row("rioxarray, tuned codecs", fastest(ways("tuned"))[1])
        yield row("That with overviews, statistics", fastest(ways("tuned", True))[1])
    if size in ("usual", "large"):
        written = best(partial(peers.decode, paths, 2048, OUT), repeats)
        yield row("Decoding, compressing and writing", written)
    if size != "fresh":
        ours = cli("-w", OUT, "ingest", *paths, "-c", "c", repeats=min(repeats, 3))
        yield Row(INGEST, title, "CLI", ours, RIOXARRAY, script(peer, 1 + (size != "large")), 2)
        ours = flow(OUT, {"ingest": {"sources": str(paths[0]), "collection": "c"}})
        theirs = script(peer, 1 + (size != "large"), as_flow=True)
        yield Row(INGEST, title, "Flow", ours, RIOXARRAY, theirs)


def reprojected(title, path):
    ours = python(partial(ingest, path, crs=32634))
    grid = grids.grid_from(swath.open(OUT).search()[0].properties)
    way, seconds = fastest(
        (way, partial(peers.rioxarray_reprojected, path, OUT, chunk, way, grid, "bilinear"))
        for way in ("WarpedVRT", "odc-geo", "rio.reproject")
        for chunk in peers.CHUNKS[:2]
    )
    yield Row(
        "Ingest into the next UTM zone", title, "Python", ours, f"rioxarray, {way}", seconds, 2
    )


def exported(title, path):
    ws = swath.open(f"exported-{path.stem}")
    ws.ingest(path, "c")
    ours = python(lambda: ws.export("c", OUT / "a.tif"), 2)
    theirs = best(partial(peers.rioxarray_to_cog, ws.root, OUT / "a.tif"), 2)
    yield Row("Export a COG", title, "Python", ours, "rioxarray from Zarr", theirs)


def rows(sizes):
    for size, (height, width) in SHAPES.items():
        if size in sizes:
            path = inputs.scene(Path(f"{size}_2020-01-01.tif"), height, width)
            yield from ingested(title := f"4 × {height:,} × {width:,}", [path], size)
            if size != "large":
                yield from reprojected(title, path)
                yield from exported(title, path)
            path.unlink()
    if "fresh" in sizes:
        edge = inputs.scene(Path("edge_2020-01-01.tif"), 5490, 7013, border=True)
        yield from ingested("4 × 5,490 × 7,013, a corner empty", [edge], "fresh")
        strips = inputs.scene(Path("strips_2020-01-01.tif"), 4500, 9000, driver="GTiff")
        yield from ingested("4 × 4,500 × 9,000 in strips", [strips], "fresh")
        days = (date(2020, 1, 1) + timedelta(n) for n in range(300))
        small = [inputs.scene(Path(f"s_{day}.tif"), 200, 200, n) for n, day in enumerate(days)]
        yield from ingested("300 of 4 × 200 × 200", small, "fresh")
    if "large" in sizes:
        path = inputs.orthomosaic(Path("ortho_2020-01-01.tif"), 30_000)
        for title, more in {"as it is": [], "from 8 to 50 cm": ["--resolution", 0.5]}.items():
            ours = cli("-w", OUT, "ingest", path, "-c", "c", *more, repeats=1)
            yield Row("Ingest an orthomosaic", f"4 × 30,000 × 30,000, {title}", "CLI", ours)
