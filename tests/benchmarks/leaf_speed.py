"""Diagnosing 12-megapixel photos from the store, beside a loop over their files."""

from functools import partial
from pathlib import Path

import cv2
import numpy as np
import torch
from PIL import Image
from torch.utils.data import DataLoader
from torchvision import datasets, transforms

import swath
from swath.stages.leaves.predict import _network
from swath.store.threads import CORES
from tests.benchmarks.timing import Row, cli, fastest, flow, fresh_name, python

PHOTOS, SIZE = {"small": 10, "usual": 48, "large": 480}, 224


def write_photos(folder, count):
    """Synthetic, with about the 3 MB that a phone's take."""
    rng = np.random.default_rng(0)
    grain = rng.integers(0, 9, (3000, 4000, 3), np.uint8)
    for number in range(count):
        shapes = cv2.resize(rng.integers(0, 240, (60, 80, 3), np.uint8), (4000, 3000))
        (path := folder / "ab"[number % 2] / f"{number}.jpg").parent.mkdir(
            parents=True, exist_ok=True
        )
        cv2.imwrite(path, shapes + grain, [cv2.IMWRITE_JPEG_QUALITY, 92])


def drafted(path):
    """libjpeg can decode at an eighth of the size."""
    image = Image.open(path)
    image.draft("RGB", (SIZE, SIZE))
    return image.convert("RGB")


@torch.inference_mode()
def loop(net, folder, workers, **loader):
    steps = transforms.Compose([transforms.Resize((SIZE, SIZE)), np.array])
    files = datasets.ImageFolder(folder, steps, **loader)
    for pixels, _ in DataLoader(files, 16, num_workers=workers):
        net(pixels)


def rows(sizes):
    ws = swath.open("workspace")
    for size in filter(PHOTOS.__contains__, sizes):
        write_photos(folder := Path(size), PHOTOS[size])
        title = f"{PHOTOS[size]} of 12 megapixels"
        ours = cli("-w", ws.root, "ingest", folder, "-c", size, "--kind", "labels", repeats=1)
        yield Row("Ingest photos", title, "CLI", ours)
        if not ws.catalog.current("models"):
            (model,) = ws.train("leaves", size, name="m", epochs=1).items
        row, net = partial(Row, "Diagnose photos", title), _network(ws.root, model).eval()
        ours = python(lambda size=size: ws.predict("m", size, to=fresh_name()))
        peers = {"`ImageFolder` + `DataLoader`": {}, "That decoding at 1/8": {"loader": drafted}}
        for peer, loader in list(peers.items())[: 1 + (size == "usual")]:
            ways = [(it, partial(loop, net, folder, it, **loader)) for it in (0, CORES)]
            seconds = fastest(ways, 1 + (size != "large"))[1]
            yield row("Python", ours, peer, seconds, None if loader else 2)
        if size != "small":
            line = "-w", ws.root, "predict", "m", "-c", size, "--to", fresh_name
            yield row("CLI", cli(*line, repeats=1))
        if size == "usual":
            step = {"predict": {"model": "m", "collection": size, "to": fresh_name}}
            yield row("Flow", flow(ws.root, step))
