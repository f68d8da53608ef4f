"""Every feature beside its peer, as one table. See docs/benchmarks.md."""

import argparse
import compileall
import multiprocessing
import os
import platform
import sys
import tempfile
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from contextlib import chdir
from importlib import import_module
from pathlib import Path

from swath.store.threads import CORES
from tests.benchmarks.timing import SIZES

GROUPS = ("raster", "cloud", "read", "crop", "restoration", "point", "leaf", "serve", "rerun")
HEADER = "| Work | Input | Through | Swath | Peak MB | Peer | Its time | Speed | Target |"


def duration(seconds):
    value, unit = (1000 * seconds, "ms") if seconds < 0.1 else (seconds, "s")
    return f"{value:.{0 if value >= 20 else 1 if value >= 2 else 2}f} {unit}"


def line(row, before):
    """What the row `before` has said already is left blank."""
    work = row.work * (not before or before.work != row.work)
    given = row.input * bool(work or before.input != row.input)
    cells = [work, given, row.through, duration(row.ours.seconds), row.ours.megabytes or ""]
    if row.theirs:
        speed = row.theirs / row.ours.seconds
        target = row.target and f"{row.target:.2g}" + " missed" * (speed < row.target)
        cells += [row.peer, duration(row.theirs), f"{speed:.{1 + (speed < 2)}f}", target or ""]
    return "|" + "".join(f" {cell} |".replace("  ", " ") for cell in [*cells, *[""] * 4][:9])


def run(group, sizes):
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        os.environ["XDG_CACHE_HOME"] = folder
        rows = []
        for row in import_module(f"tests.benchmarks.{group}_speed").rows(sizes):
            print(line(row, None), file=sys.stderr, flush=True)
            rows.append(row)
    order = list(dict.fromkeys(row.work for row in rows))
    rows.sort(key=lambda row: order.index(row.work))
    return [line(row, before) for before, row in zip([None, *rows], rows, strict=False)]


if __name__ == "__main__":
    from tests.benchmarks.__main__ import run  # by a name that other processes can import

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=", ".join(GROUPS))
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=SIZES)
    asked, start = parser.parse_args(), time.monotonic()
    os.environ["PYTHONPATH"] = str(Path(__file__).parents[2])
    for package in ("swath", "swath_catalog", "swath_flows"):  # as installing them does
        compileall.compile_dir(Path(import_module(package).__file__).parent, quiet=1)
    lines, failed = [], []
    for group in asked.groups or GROUPS:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            if error := (done := pool.submit(run, group, asked.sizes)).exception():
                print(error.__cause__ or error, file=sys.stderr)
                failed.append(group)
            else:
                lines += done.result()
    minutes = (time.monotonic() - start) / 60
    print(f"{CORES} cores, Python {platform.python_version()}, {minutes:.0f} minutes\n")
    print(HEADER, "|---|---|---|--:|--:|---|--:|--:|---|", *lines, sep="\n")
    sys.exit(f"These groups failed: {', '.join(failed)}" if failed else 0)
