"""A run with nothing new, and search after many commits."""

import shutil
from functools import partial
from pathlib import Path

import swath
from swath_catalog import commit
from tests import make
from tests.benchmarks.timing import OUT, Row, Timed, best, cli, flow

COUNTS = {"small": 100, "large": 10_000}


def tile(folder, number):
    """A thousand tiles a day."""
    day, place = divmod(number, 1000)
    where = make.grid(make.LEFT + 160 * (place % 40), make.TOP + 160 * (place // 40))
    path = Path(folder, f"{place}_{2020 + day // 28}-01-{day % 28 + 1:02}.tif")
    make.raster(path, make.noise((16, 16), seed=number), transform=where)


def reruns(count):
    for number in range(count):
        tile(name := f"tiles{count}", number)
    line, title = ("-w", "workspace", "ingest", name, "-c", name), f"{count:,} tiles"
    yield Row("Ingest tiny tiles", title, "CLI", cli(*line, repeats=1))
    row = partial(Row, "Ingest with nothing new", title)
    yield row("CLI", cli(*line))
    yield row("Flow", flow("workspace", {"ingest": {"sources": name, "collection": name}}))
    tile(name, count)
    yield Row("Ingest one new tile", f"Among {title}", "CLI", cli(*line, repeats=1))


def searches(count):
    ws = swath.open(f"committed{count}")
    count += 7  # so that it ends with about as many small files as there ever are
    for number in range(count):
        x, y = number % 100, number // 100 % 80
        item = make.item(f"i{number}", box=(x, y, x + 1, y + 1), properties={"note": "x" * 500})
        commit.commit(ws.catalog, [commit.Change([item])])
    compacted = swath.open(shutil.copytree(ws.root, f"compacted{count}"))
    compacted.gc()
    row = partial(Row, "Search by box", f"After {count:,} commits", peer="Once compacted")
    both, box = (ws, compacted), "10,0,12,2"
    ours, theirs = (best(partial(it.search, "c", bbox=box), 50) for it in both)
    yield row("Python", Timed(ours), theirs=theirs, target=0.5)
    ours, theirs = (cli("-w", it.root, "search", "--bbox", box, repeats=5) for it in both)
    yield row("CLI", ours, theirs=theirs.seconds, target=0.5)


def rows(sizes):
    if "usual" in sizes:
        yield Row("`swath --help`", "", "CLI", cli("--help", repeats=5))
        yield Row("`swath demo`", "", "Flow", cli("demo", OUT, repeats=2))
    for size in filter(COUNTS.__contains__, sizes):
        yield from reruns(COUNTS[size])
        yield from searches(COUNTS[size])
