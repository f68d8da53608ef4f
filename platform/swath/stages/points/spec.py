"""All that a point model needs besides its weights."""

from __future__ import annotations

from dataclasses import asdict, dataclass

import numpy as np
import torch

from swath.nets import ptv3, voxels
from swath.stages.points import relief
from swath.stages.points.reading import MM
from swath.store.grids import Array
from swath_catalog.item import Item, Json

MARGIN, GROUND_MARGIN = 16, 48  # cells around a block that the network, and the relief, take in
_FINEST_CELL = 0.5  # metres
# In binary 0101...01, so that the origin is well inside a voxel of every level.
_ORIGIN = (1 << voxels.BITS) // 3


@dataclass(frozen=True, slots=True, kw_only=True)
class Spec:
    arch: str
    sampling: str
    voxel: float  # metres
    block: float  # metres
    inputs: tuple[str, ...]  # the traits that it has learnt to use
    density: float = 0  # points per square metre that it has learnt from

    @property
    def voxel_mm(self) -> int:
        return round(self.voxel * MM)

    @property
    def cell(self) -> float:
        """Of the relief, in millimetres. What the network sees is measured in these."""
        return max(self.voxel, _FINEST_CELL) * MM

    @property
    def reach(self) -> float:
        """The metres within which other points can bear on a point's class."""
        return self.block + GROUND_MARGIN * self.cell / MM

    @property
    def channels(self) -> int:
        return relief.COUNT if self.sampling == "blocks" else 6

    def network(self, classes: int) -> ptv3.PointTransformer:
        return ptv3.PointTransformer(ptv3.SIZES[self.arch], self.channels, classes)

    def fields(self) -> Json:
        return {"swath:stage": "points", "swath:network": asdict(self) | {"inputs": [*self.inputs]}}

    @classmethod
    def of(cls, model: Item) -> Spec:
        fields = model.properties["swath:network"]
        return cls(**fields | {"inputs": tuple(fields["inputs"])})


def codes(xyz: Array, voxel: float, block: int) -> torch.Tensor:
    """Of the voxels of points around an origin. Heights beyond 87,000 voxels count as that."""
    grid = np.floor(xyz / np.float32(voxel)).clip(-_ORIGIN, _ORIGIN).astype(np.int64)
    return voxels.z_order(torch.from_numpy(grid + _ORIGIN).T, block)
