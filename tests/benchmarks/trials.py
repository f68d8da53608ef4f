"""A default run on all cores, and short runs for comparison on one core each."""

import multiprocessing
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import torch

import swath
from swath.cli.output import print_rows
from swath.store.threads import CORES


def main(ingest, trial, short):
    """Arguments: `default` or `short` to run only those, and then a workspace to keep."""
    wanted, rows = sys.argv[1:2] or ["default", "short"], []
    with tempfile.TemporaryDirectory() as scratch:
        ingest(swath.open(root := next(iter(sys.argv[2:]), scratch)))
        if "default" in wanted:
            rows.append(trial(root, "default", {}))
        if "short" in wanted:
            context = multiprocessing.get_context("spawn")
            with ProcessPoolExecutor(CORES, context, torch.set_num_threads, (1,)) as pool:
                rows += pool.map(partial(trial, root), short, short.values())
    print_rows(list(rows[0]), [list(row.values()) for row in rows])
