"""Each network through Swath's engine, beside plain float32 eager inference.

It needs only torch and NumPy, and timm for the photo network. With nothing else installed:
PYTHONPATH=platform:catalog python -m tests.benchmarks.gpu
"""

import time

import torch

from swath.nets import device
from tests import networks


def seconds(work, where, tiles):
    """Both sides begin and end with tensors in the CPU's memory."""
    work(where)
    times = []
    for _ in range(3):
        start = time.perf_counter()
        found = work(where, tiles)
        times.append(time.perf_counter() - start)
    return min(times) / tiles, found


def main(side=1024, tiles=8):
    where = device.pick()
    print(torch.cuda.get_device_name(where) if where.type == "cuda" else where, torch.__version__)
    print("\n| Network | Swath, ms | Plain, ms | Speed | Difference |\n|---|--:|--:|--:|--:|")
    for name in networks.NETWORKS:
        case = networks.case(name, side)
        ours, found = seconds(case.by_engine, where, tiles)
        plain, expected = seconds(case.plainly, where, tiles)
        times = f"{1000 * ours:.1f} | {1000 * plain:.1f} | {plain / ours:.1f}x"
        print(f"| {name} | {times} | {networks.difference(found, expected):.2%} |", flush=True)


if __name__ == "__main__":
    main()
