"""The bare network: what a prediction gave it, run again on tensors in memory."""

from importlib import import_module
from unittest.mock import patch

import torch

from swath.nets import device, engine
from tests.benchmarks.timing import best

_KEPT = 12  # blocks


def warm():
    """So that a prediction which is timed once does not count imports."""
    for stage in ("crops", "restore", "points"):
        import_module(f"swath.stages.{stage}.predict")


def network(predict):
    """Its seconds, and the first block's inputs and outputs.

    It has Swath's engine, which is the fastest way found to run it. Some blocks stand for all.
    """
    nets, blocks, sizes, run = [], [], [], engine.run

    def recording(net, tiles, read, *others, **settings):
        def reading(tile):
            inputs, context = read(tile)
            if inputs:
                sizes.append(inputs[0].size)
                if len(blocks) < _KEPT:
                    blocks.append([torch.tensor(part)[None] for part in inputs])
            return inputs, context

        nets.append(net)
        run(net, tiles, reading, *others, **settings)

    def compute(block):
        return device.fetch(nets[0](*(device.send(part, device.pick()) for part in block)))

    with patch.object(engine, "run", recording):
        predict()
    # An even number of the largest first, so that no core is left idle.
    blocks.sort(key=lambda block: -block[0].numel())
    timed = [block for block in blocks[: max(len(blocks) // 2, 1)] for _ in range(2)]
    seconds = best(lambda: engine.each(compute, timed), 2)
    with torch.inference_mode():
        share = sum(block[0].numel() for block in timed) / sum(sizes)
        return seconds / share, blocks[0], compute(blocks[0])
