"""Photos per second from the store, and from 12-megapixel files. See docs/benchmarks.md."""

import os
import tempfile
from itertools import count
from pathlib import Path

import cv2
import numpy as np
import torch
from PIL import Image
from torch.utils.data import DataLoader
from torchvision import datasets, transforms

import swath
from swath.cli.output import print_rows
from swath.stages.leaves.predict import Diagnoser
from swath.store.threads import CORES
from tests.benchmarks.timing import best, call

PHOTOS, SIZE = 96, 224


def write_photos(folder):
    """Synthetic, with about the 3 MB that a phone's take."""
    rng = np.random.default_rng(0)
    grain = rng.integers(0, 9, (3000, 4000, 3), np.uint8)
    for number in range(PHOTOS):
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


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        write_photos(folder := Path("photos"))
        ws, names = swath.open("workspace"), map(str, count())
        times = {"ingest": best(lambda: ws.ingest(folder, "c", kind="labels"), 1)}
        (model,) = ws.train("leaves", "c", name="m", epochs=1, fraction=0.2).items
        net = Diagnoser(ws.root, model, "").net.eval()
        line = "-w", ws.root, "predict", "m", "-c", "c", "--to"
        times["Swath, store to catalog"] = best(lambda: ws.predict("m", "c", to=next(names)))
        times["the same by the command line"] = best(lambda: call("swath", *line, next(names)), 1)
        for title, loader in {"": {}, ", decoding at 1/8": {"loader": drafted}}.items():
            times[f"ImageFolder + DataLoader{title}"] = min(
                best(lambda n=n, loader=loader: loop(net, folder, n, **loader), 1)
                for n in (0, CORES)
            )
        print_rows(["work", "s", "photos a second"], [(w, s, PHOTOS / s) for w, s in times.items()])
