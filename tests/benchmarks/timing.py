"""Timing calls and commands, and measuring their memory."""

import shutil
import subprocess
import sys
import time
from pathlib import Path

PROGRAMS = Path(sys.executable).parent
OUT = Path("out")


def best(work, repeats=3):
    """The least seconds of several runs, each into an empty folder."""
    times = []
    for _ in range(repeats):
        shutil.rmtree(OUT, ignore_errors=True)
        OUT.mkdir()
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def call(program, *arguments):
    subprocess.run([PROGRAMS / program, *map(str, arguments)], check=True, capture_output=True)


def peak_megabytes(*arguments):
    """Of a `swath` command. A small process starts it, as a child inherits its parent's peak."""
    script = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True, stdout=2); "
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    line = [sys.executable, "-c", script, PROGRAMS / "swath", *map(str, arguments)]
    peak = int(subprocess.run(line, check=True, capture_output=True).stdout)
    return peak >> (20 if sys.platform == "darwin" else 10)
