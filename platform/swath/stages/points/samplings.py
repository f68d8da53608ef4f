"""The two ways of sampling, each with its training batches and its way of classing a cloud."""

from __future__ import annotations

from swath.nets.ptv3 import PointTransformer
from swath.stages.points.blocks import Blocks
from swath.stages.points.samples import Samples
from swath.stages.points.scenes import Scenes, Voting
from swath.stages.points.spec import Spec

SAMPLES: dict[str, type[Samples]] = {"blocks": Samples, "scenes": Scenes}


def labeller(net: PointTransformer, spec: Spec) -> Blocks | Voting:
    return Blocks(net, spec) if spec.sampling == "blocks" else Voting(net)
