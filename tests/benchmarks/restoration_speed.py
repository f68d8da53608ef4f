"""The speed and memory of filling clouds. See docs/benchmarks.md."""

import os
import shutil
import tempfile
import time
from itertools import count

import numpy as np
import torch

import swath
from swath.cli.output import print_rows
from swath.nets.fusion import CELL
from swath.stages import imagery
from swath.stages.restore import architectures, restoring, scenes
from swath.stages.restore.references import Case
from swath.stages.restore.series import Stack
from swath.stages.restore.spec import Spec
from swath.store.grids import Window
from tests.benchmarks import inputs
from tests.benchmarks.timing import best, call, peak_megabytes

SIDE, PATCH = 3072, 256
CORNER = {"bbox": (500_000, 5_094_880, 505_120, 5_100_000), "bbox_crs": "EPSG:32633"}
_NAMES = (f"restored{number}" for number in count())


def predict(ws, model, day):
    return ws.predict(model, "s2", sar="s1", to=next(_NAMES), datetime=day)


def sliding_window(ws, name, day, *, preloaded):
    """Seconds for windows of 256 that overlap by half, blended in memory. It writes nothing.

    It has Swath's own reader and screening, and its best batch size. With `preloaded`, only the
    network and the blending count. A quarter of the windows is timed.
    """
    (model,) = ws.search("models", filter=f"id = '{name}'")
    spec, net = Spec.of(model), restoring.predictor(ws.root, model).eval()
    method, dates = architectures.method(spec), scenes.optical(ws.catalog, "s2")
    date, part = (
        [str(it.day) for it in dates].index(day),
        Window(0, 0, SIDE // 2 + 128, SIDE // 2 + 128),
    )
    starts = range(0, part.height - PATCH + 1, PATCH // 2)
    windows = [Window(row, col, PATCH, PATCH) for row in starts for col in starts]
    weights = torch.outer(*[torch.hann_window(PATCH + 2)[1:-1]] * 2)

    def reader():
        radar = imagery.sar(ws.catalog, "s1")
        stack = Stack(spec, dates[0].grid, part.aligned(CELL), dates, radar, spec.dilate)
        hidden = np.ones((PATCH, PATCH), bool)
        return lambda w: method.inputs(Case.of(stack, date, w, hidden, spec.days)).arrays

    @torch.inference_mode()
    def slide(read, size):
        sums = torch.zeros(len(spec.bands) + 1, *part.shape)
        for start in range(0, len(windows), size):
            batch = windows[start : start + size]
            arrays = zip(*map(read, batch), strict=True)
            outputs, _ = net(*(torch.from_numpy(np.stack(parts)) for parts in arrays))
            for window, output in zip(batch, outputs, strict=True):
                sums[:-1, *window.slices] += output * weights
                sums[-1, *window.slices] += weights
        return sums[:-1] / sums[-1]

    held = dict(zip(windows, map(reader(), windows), strict=True)) if preloaded else None
    seconds = min(best(lambda n=n: slide(held.get if held else reader(), n), 1) for n in (1, 4))
    return seconds * (2 * SIDE // PATCH - 1) ** 2 / len(windows)


def speed():
    ws = swath.open("season")
    days = inputs.monsoon(ws, SIDE, 37)
    for arch in ("fusion", "mtcgan"):
        ws.train("restore", "s2", sar="s1", name=arch, arch=arch, epochs=1, **CORNER)
    seconds = {}
    for model, share in [*(("fusion", share) for share in days), ("mtcgan", 100)]:
        repeats = 3 if model == "fusion" else 2
        seconds[model, share] = best(lambda m=model, s=share: predict(ws, m, days[s]), repeats)
        yield f"{model}, {share}% cloud", seconds[model, share], None, None
    yield "fusion, 100% cloud", seconds["fusion", 100], "mtcgan", seconds["mtcgan", 100]
    for model in ("fusion", "mtcgan"):
        for peer, preloaded in (("sliding window", False), ("the same, inputs in memory", True)):
            slid = sliding_window(ws, model, days[100], preloaded=preloaded)
            yield f"{model}, 100% cloud", seconds[model, 100], peer, slid
    line = f"-w season predict fusion -c s2 --sar s1 --datetime {days[100]} --to".split()
    yield (
        "fusion, by the command line",
        best(lambda: call("swath", *line, next(_NAMES)), 2),
        None,
        None,
    )
    print(f"Peak memory with 37 dates: {peak_megabytes(*line, next(_NAMES))} MB")
    shutil.rmtree("season")


def whole_tile():
    ws = swath.open("tile")
    days = inputs.monsoon(ws, 10_980, 9)
    ws.train("restore", "s2", sar="s1", name="m", epochs=1, **CORNER)
    start = time.perf_counter()
    peak = peak_megabytes(
        *f"-w tile predict m -c s2 --sar s1 --to r --datetime {days[100]}".split()
    )
    print(f"10,980 x 10,980, wholly clouded: {time.perf_counter() - start:.0f} s, {peak} MB")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        rows = [
            (
                work,
                round(ours, 2),
                peer,
                peer and round(theirs, 2),
                peer and f"{theirs / ours:.1f}x",
            )
            for work, ours, peer, theirs in speed()
        ]
        print_rows(["work", "Swath, s", "peer", "peer, s", "speed"], rows)
        whole_tile()
