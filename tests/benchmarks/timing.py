"""Timing calls, commands and flows, with their peak memory."""

import os
import shutil
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

import cloudpickle
import yaml

PROGRAMS = Path(sys.executable).parent
OUT = Path("out")
SIZES = ("small", "usual", "large", "fresh")

# A child inherits its parent's peak of memory, so a small process starts it.
_WATCH = (
    "import resource, subprocess, sys, time; start = time.perf_counter(); "
    "subprocess.run(sys.argv[1:], check=True); "
    "print('\\n', time.perf_counter() - start, resource.getrusage(-1).ru_maxrss)"
)
_CALL = "import pickle; work = pickle.load(open('work.pickle', 'rb')); "
_AS_FLOW = "import prefect; prefect.flow(name='peer', persist_result=False)(lambda: work() and 0)()"
_QUIET = {"DO_NOT_TRACK": "1", "PREFECT_SERVER_ANALYTICS_ENABLED": "false"}


class Timed(NamedTuple):
    seconds: float
    megabytes: int | None = None  # of the largest process


class Row(NamedTuple):
    work: str
    input: str
    through: str
    ours: Timed
    peer: str = ""
    theirs: float | None = None  # seconds
    target: float | None = None  # the least of theirs / ours


def fresh_name():
    """For a collection that a repeat must not find done."""
    return f"c{time.time_ns()}"


def _start_over():
    shutil.rmtree(OUT, ignore_errors=True)
    OUT.mkdir()
    if windows := sys.modules.get("swath.store.windows"):
        windows.rims.clear()


def best(work, repeats=3):
    """The least seconds of several runs in this process, each into an empty `OUT`."""
    times = []
    for _ in range(repeats):
        _start_over()
        start = time.perf_counter()
        result = work()
        times.append(time.perf_counter() - start)
        del result
    return min(times)


def fastest(ways, repeats=2):
    """Of (name, work) pairs. One that is far behind is not repeated."""
    first = [(best(work, 1), name, work) for name, work in ways]
    limit = 2 * min(seconds for seconds, _, _ in first) + 1
    seconds, name = min(
        (min(seconds, best(work, repeats - 1)) if repeats > 1 else seconds, name)
        for seconds, name, work in first
        if seconds < limit
    )
    return name, seconds


def _watched(*line):
    _start_over()
    command = [sys.executable, "-c", _WATCH, *map(str, line)]
    settings = os.environ | _QUIET | {"PREFECT_HOME": str(Path("prefect").absolute())}
    done = subprocess.run(command, capture_output=True, text=True, env=settings)
    assert done.returncode == 0, done.stderr[-3000:]
    *printed, seconds, peak = done.stdout.split()
    return Timed(float(seconds), int(peak) >> (20 if sys.platform == "darwin" else 10)), printed


def python(work, repeats=3, warm=None):
    """Warm calls in a process of their own, whose memory is then Swath's alone."""
    Path("work.pickle").write_bytes(cloudpickle.dumps((work, warm)))
    script = "from tests.benchmarks.timing import best; work[1] and work[1](); "
    whole, printed = _watched(
        sys.executable, "-c", f"{_CALL}{script}print(best(work[0], {repeats}))"
    )
    return whole._replace(seconds=float(printed[-1]))


def command(program, *arguments, repeats=3):
    """An argument that is a function is called for each repeat."""
    lines = ([it() if callable(it) else it for it in arguments] for _ in range(repeats))
    return min(_watched(PROGRAMS / program, *line)[0] for line in lines)


def cli(*arguments, repeats=3):
    return command("swath", *arguments, repeats=repeats)


def flow(workspace, *steps, repeats=2):
    """`swath run`, with Prefect's start. A value of `fresh_name` is made anew for each repeat."""

    def pipeline():
        made = [
            {kind: {key: it() if callable(it) else it for key, it in keys.items()}}
            for step in steps
            for kind, keys in step.items()
        ]
        Path("pipeline.yaml").write_text(yaml.safe_dump({"steps": made}))
        return "pipeline.yaml"

    return cli("-w", workspace, "run", pipeline, repeats=repeats)


def script(work, repeats=2, *, as_flow=False):
    """Seconds of a peer as a program, with its imports, or as a flow on Prefect's own server."""
    Path("work.pickle").write_bytes(cloudpickle.dumps(work))
    code = _CALL + (_AS_FLOW if as_flow else "work()")
    return command("python", "-c", code, repeats=repeats).seconds
