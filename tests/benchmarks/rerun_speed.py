"""A run with nothing new, and search after many commits. See docs/benchmarks.md.

An argument sets how many files and commits. Default: 10,000.
"""

import os
import shutil
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import swath
from swath_catalog import commit
from tests import make
from tests.benchmarks.timing import best, call

STEPS = "steps:\n  - ingest: {{sources: {0}, collection: {0}}}\n"


def tile(folder, number):
    """A thousand tiles a day."""
    day, place = divmod(number, 1000)
    where = make.grid(make.LEFT + 160 * (place % 40), make.TOP + 160 * (place // 40))
    path = Path(folder, f"{place}_{2020 + day // 28}-01-{day % 28 + 1:02}.tif")
    make.raster(path, make.noise((16, 16), seed=number), transform=where)


def reruns(count):
    for name, files in (("one", 1), ("many", count)):
        for number in range(files):
            tile(name, number)
        Path(f"{name}.yaml").write_text(STEPS.format(name))
    ws = swath.open("workspace")
    print(f"first ingest of {count} files: {best(lambda: ws.ingest('many', 'many'), 1):.1f} s")
    ws.ingest("one", "one")
    idle, known = (best(lambda: call("swath", "run", f"{it}.yaml")) for it in ("one", "many"))  # noqa: B023
    print(f"swath run, nothing new: {idle:.1f} s for one file, {known:.1f} s for {count}")
    again = partial(call, "swath", "ingest", "many", "-c", "many")
    print(f"swath ingest, nothing new: {best(again):.1f} s")
    tile("many", count)
    print(f"swath ingest, one new: {best(again, 1):.1f} s")


def searches(count):
    ws, start = swath.open("committed"), time.perf_counter()
    count += 7  # so that it ends with about as many small files as there ever are
    for number in range(count):
        x, y = number % 100, number // 100 % 80
        item = make.item(f"i{number}", box=(x, y, x + 1, y + 1), properties={"note": "x" * 500})
        commit.commit(ws.catalog, [commit.Change([item])])
    print(f"{count} commits: {1000 * (time.perf_counter() - start) / count:.0f} ms each")
    compacted = swath.open(shutil.copytree(ws.root, "compacted"))
    compacted.gc()
    for it in (ws, compacted):
        warm = best(lambda: it.search("c", bbox="10,0,12,2"), 50)  # noqa: B023
        cold = best(lambda: call("swath", "-w", it.root, "search", "--bbox", "10,0,12,2"), 5)  # noqa: B023
        files = len(it.catalog.files())
        print(f"search, {it.root.name}, {files} files: {1000 * warm:.1f} ms; CLI {cold:.2f} s")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        sys.stdout.reconfigure(line_buffering=True)
        for measure in (reruns, searches):
            measure(int(next(iter(sys.argv[1:]), 10_000)))
