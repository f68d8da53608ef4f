"""Filling clouds, beside the bare network, a GAN and a sliding window."""

import shutil
from functools import partial

import numpy as np
import torch

import swath
from swath.nets.fusion import CELL
from swath.stages import imagery
from swath.stages.restore import architectures, restoring, scenes
from swath.stages.restore.references import Case
from swath.stages.restore.series import Stack
from swath.stages.restore.spec import Spec
from swath.store.grids import Window
from tests.benchmarks import bare, inputs
from tests.benchmarks.timing import Row, best, cli, flow, fresh_name, python

SIDE, PATCH = 3072, 256
SHAPES = {"small": (960, 37), "usual": (SIDE, 37), "large": (10_980, 9)}  # pixels and dates
CORNER = {"bbox": (500_000, 5_094_880, 505_120, 5_100_000), "bbox_crs": "EPSG:32633"}


def predict(ws, model, day):
    return ws.predict(model, "s2", sar="s1", to=fresh_name(), datetime=day)


def sliding_window(ws, name, day):
    """Seconds for windows of 256 that overlap by half, blended in memory. It writes nothing.

    It has Swath's own reader and screening, and its best batch size. A quarter is timed.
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

    seconds = min(best(lambda n=n: slide(reader(), n), 1) for n in (1, 4))
    return seconds * (2 * SIDE // PATCH - 1) ** 2 / len(windows)


def rows(sizes):
    for size in filter(SHAPES.__contains__, sizes):
        (side, dates), ws = SHAPES[size], swath.open(size)
        days = inputs.monsoon(ws, side, dates)
        title = f"4 × {side:,} × {side:,} among {dates} dates"
        row, clouded = partial(Row, "Fill clouds, store to store"), f"{title}, all cloud"
        ws.train("restore", "s2", sar="s1", name="fusion", epochs=1, **CORNER)
        step = {"collection": "s2", "sar": "s1", "datetime": days[100], "to": fresh_name}
        line = "-w", size, "predict", "fusion", "-c", "s2", "--sar", "s1", "--to", fresh_name
        if size != "large":
            ours = python(work := partial(predict, ws, "fusion", days[100]))
            yield row(clouded, "Python", ours, "The bare network", bare.network(work)[0], 1 / 1.25)
        if size == "usual":
            theirs = sliding_window(ws, "fusion", days[100])
            yield row(clouded, "Python", ours, "A sliding window", theirs, 2)
            ws.train("restore", "s2", sar="s1", name="gan", arch="mtcgan", epochs=1, **CORNER)
            gan = python(work := partial(predict, ws, "gan", days[100]), 1, bare.warm)
            yield row(clouded, "Python", ours, "`mtcgan`", gan.seconds, 3)
            yield row(clouded, "Flow", flow(size, {"predict": step | {"model": "fusion"}}))
        yield row(
            clouded, "CLI", cli(*line, "--datetime", days[100], repeats=1 + (size != "large"))
        )
        if size == "usual":
            for share in (30, 5):
                ours = python(partial(predict, ws, "fusion", days[share]), 2)
                yield row(f"{title}, {share}% cloud", "Python", ours)
            with_gan = partial(row, f"{clouded}, mtcgan", "Python", gan)
            yield with_gan("The bare network", bare.network(work)[0], 1 / 1.25)
            yield with_gan("A sliding window", sliding_window(ws, "gan", days[100]), 2)
        shutil.rmtree(size)
