"""Swath beside its peers in one run, on synthetic inputs. See docs/benchmarks.md."""

import compileall
import os
import platform
import tempfile
from concurrent.futures import ThreadPoolExecutor
from datetime import date, timedelta
from functools import partial
from pathlib import Path

import rasterio

import swath
from swath.cli.output import print_rows
from swath.store import grids
from swath.store.grids import Window
from swath.store.threads import CORES
from tests.benchmarks import inputs, peers
from tests.benchmarks.timing import OUT, PROGRAMS, best, call, peak_megabytes


def decode(paths):
    def read(task):
        with rasterio.open(task[0]) as file:
            file.read(window=rasterio.windows.Window.from_slices(*task[1].slices))

    with rasterio.open(paths[0]) as file:
        whole = Window(0, 0, *file.shape)
        windows = list(whole.split(2048))
    with ThreadPoolExecutor(CORES) as pool:
        list(pool.map(read, [(path, window) for path in paths for window in windows]))


def raster_ingest(title, paths, *, in_full=False):
    def peer(codecs, overviews=False):
        """Its time with the chunks that suit it best, and those chunks."""
        return min(
            (best(lambda c=c: peers.rioxarray_to_zarr(paths, OUT, c, codecs, overviews), 2), c)
            for c in peers.CHUNKS
        )

    ours = best(lambda: swath.open(OUT).ingest(paths, "c"), 5)
    theirs, chunk = peer("default")
    yield f"Ingest {title}", ours, "rioxarray + dask, best chunks", theirs
    yield "", ours, "the same with Swath's codecs", peer("tuned")[0]
    if in_full:
        yield "", ours, "that with overviews and statistics too", peer("tuned", True)[0]
        yield "", ours, "decoding the source alone", best(lambda: decode(paths))
        yield (
            "  by the command line",
            best(lambda: call("swath", "-w", OUT, "ingest", *paths, "-c", "c")),
            "a script of rioxarray + dask, best chunks",
            best(lambda: call("python", peers.__file__, OUT, chunk, *paths)),
        )


def reprojection(path):
    ours = best(lambda: swath.open(OUT).ingest(path, "c", crs=32634), 5)
    grid = grids.grid_from(swath.open(OUT).search()[0].properties)
    title = "Ingest the 6144 scene into the next UTM zone, bilinear"
    for how in ("bilinear", "nearest"):
        theirs, way = min(
            (best(partial(peers.rioxarray_reprojected, path, OUT, chunk, way, grid, how), 1), way)
            for way in ("WarpedVRT", "odc-geo", "rio.reproject")
            for chunk in peers.CHUNKS[:2]
        )
        yield title, ours, f"rioxarray + dask, {how}, best way ({way})", theirs
        title = ""


def point_ingest(path, title):
    ours = best(lambda: call("swath", "-w", OUT, "ingest", path, "-c", "c"), 5)
    if (PROGRAMS / "pdal").exists():
        theirs = best(lambda: call("pdal", "tile", path, OUT / "#.laz", "--length", 250))
        yield f"Ingest {title} points of LAZ, by the command line", ours, "pdal tile", theirs


def cube(paths):
    ws = swath.open("stack")
    ws.ingest(paths, "s2", scale=0.0001)
    yield (
        "Load 12 dates of 4 x 2048 x 2048 as float32",
        best(lambda: ws.cube("s2").load()),
        "rioxarray + dask on the COGs",
        best(lambda: peers.rioxarray_stack(paths)),
    )


def commands(big):
    def seconds(*arguments, repeats=5):
        return f"{best(lambda: call('swath', *arguments), repeats):.2f} s"

    yield "swath --help", seconds("--help")
    query = "select collection, count(*), count_if(stale) from items group by 1"
    yield "swath sql, a group-by", seconds("-w", "stack", "sql", query)
    yield "swath search", seconds("-w", "stack", "search", "--filter", "id like '2020%'")
    Path("p.yaml").write_text(f"steps: [ingest: {{sources: {big}, collection: c}}]")
    yield "swath run, ingesting the 6144 scene", seconds("-w", OUT, "run", "p.yaml", repeats=1)
    yield "swath demo", seconds("demo", OUT, repeats=1)
    peak = peak_megabytes("-w", "memory", "ingest", big, "-c", "a")
    yield "Peak memory ingesting the 6144 scene", f"{peak} MB"


def main():
    for package in ("swath", "swath_catalog", "swath_flows"):  # as installing them does
        compileall.compile_dir(Path(__import__(package).__file__).parent, quiet=1)

    def series(name, count, side):
        days = (date(2020, 1, 1) + timedelta(n * max(360 // count, 1)) for n in range(count))
        return [inputs.scene(Path(f"{name}_{d}.tif"), side, side, n) for n, d in enumerate(days)]

    (big,), small, stack = (
        series("big", 1, 6144),
        series("small", 500, 200),
        series("stack", 12, 2048),
    )
    edge = inputs.scene(Path("edge_2020-01-01.tif"), 5490, 7013, border=True)
    strips = inputs.scene(Path("strips_2020-01-01.tif"), 4500, 9000, driver="GTiff")
    cloud = inputs.cloud(Path("survey.laz"), 5_000_000)
    rows = [
        *raster_ingest("a 4 x 6144 x 6144 COG", [big], in_full=True),
        *raster_ingest("a 4 x 5490 x 7013 COG with an empty corner", [edge]),
        *raster_ingest("a 4 x 4500 x 9000 TIFF in strips", [strips]),
        *reprojection(big),
        *raster_ingest("500 COGs of 4 x 200 x 200", small),
        *point_ingest(cloud, "5 million"),
        *point_ingest(inputs.cloud(Path("large.laz"), 25_000_000), "25 million"),
        *cube(stack),
    ]
    print(f"{CORES} cores, {platform.machine()}, Python {platform.python_version()}\n")
    print_rows(
        ["work", "Swath, s", "peer", "peer, s", "speed"],
        [(w, round(a, 2), peer, round(b, 2), f"{b / a:.1f}x") for w, a, peer, b in rows],
    )
    print()
    print_rows(["command", "takes"], list(commands(big)))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        main()
