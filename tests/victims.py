"""What the processes do that tests start, and kill. They fork from one that has imported it all."""

import multiprocessing
import os

import swath
from swath_catalog import commit
from tests import make

CONTEXT = multiprocessing.get_context("forkserver")
CONTEXT.set_forkserver_preload(
    [
        __name__,
        "swath.sources.ingest",
        "swath.sources.rasters.ingest",
        "swath.stages.crops.predict",
        "swath.upkeep.collecting",
    ]
)


def ingest(ws, folder):
    ws.ingest(folder / "more", "scenes", scale=0.0001)


def predict(ws, folder):
    ws.predict("cnn", "scenes", to="again")


def compaction(ws, folder):
    """Enough commits for the catalog's files to be merged twice."""
    for name in map(str, range(20)):
        if not ws.catalog.current("c", [name]):
            commit.commit(ws.catalog, [commit.Change([make.item(name)])])


def gc(ws, folder):
    ws.gc(keep="0")


def do(work, root, folder, begun):
    begun.set()
    work(swath.open(root), folder)


def ingest_each(root, batches):
    for batch in batches:
        swath.open(root).ingest(batch, "tiles")


def keep_busy(root, done, collecting):
    ws = swath.open(root)
    while not done.is_set():
        ids = [item.id for item in ws.search("tiles")]
        assert len(ids) == len(set(ids))
        query = "select count(*) - count(distinct id) from items"
        assert ws.sql(query).fetchall() == [(0,)]
        if collecting:
            ws.gc(keep="0")
        done.wait(0.1)


def start(environment, work, *arguments):
    (process := CONTEXT.Process(target=_within, args=(environment, work, arguments))).start()
    return process


def _within(environment, work, arguments):
    os.environ.update(environment)
    work(*arguments)
