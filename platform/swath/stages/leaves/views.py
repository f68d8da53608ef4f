"""Stored photos as a network sees them: whole, or varied by an augmentation setting."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import cv2
import numpy as np
import torch
from PIL import Image
from torchvision import transforms

from swath.jobs import SourceError
from swath.nets import device, engine, memory
from swath.nets.photos import PhotoClassifier
from swath.stages.leaves import backgrounds
from swath.store import photos, threads
from swath.store.grids import Array
from swath_catalog.errors import SwathError, TransientError
from swath_catalog.item import Item
from swath_catalog.places import Place

POLICIES = 25
_FRAME = 1000  # the side on which crops are drawn
_BATCH = 16
_PIXEL_BYTES = 200  # of activations, about


class Variant(NamedTuple):
    """All that it takes to make one again."""

    photo: Item
    policy: int | None = None  # None for the photo as it is
    seed: int = 0


class _SubPolicy(transforms.AutoAugment):  # type: ignore[misc]
    """One of CIFAR-10's, with random numbers of its own."""

    def __init__(self, variant: Variant) -> None:
        super().__init__(transforms.AutoAugmentPolicy.CIFAR10)
        self.variant = variant

    def get_params(self, transform_num: int) -> tuple[int | None, torch.Tensor, torch.Tensor]:
        random = torch.Generator().manual_seed(self.variant.seed)
        chances, signs = torch.rand(2, 2, generator=random)
        return self.variant.policy, chances, signs < 0.5


@dataclass(frozen=True, slots=True)
class Viewer:
    root: Place
    size: int
    turns: int = 1  # quarter turns of a photo whose logits are averaged

    def read(self, photo: Item, side: int) -> Array:
        try:
            return photos.read(self.root, photo, side=side, rgb=True)
        except TransientError:
            raise
        except (OSError, SwathError, ValueError):
            raise SourceError(
                f"{photo.key} ({photo.properties['title']})",
                "Its stored pixels are missing or damaged. Ingest it into another collection.",
            ) from None

    def whole(self, variant: Variant) -> Array:
        """Squeezed to a square, since a lesion may lie at the edge."""
        pixels = _resized(self.read(variant.photo, self.size), self.size)
        if variant.policy is None:
            return pixels
        return np.asarray(_SubPolicy(variant)(Image.fromarray(pixels)))

    def basic(self, photo: Item) -> Callable[[], Array]:
        """A crop, perhaps flipped. Its random numbers are drawn now, and any thread may make it."""
        frame, flip = torch.empty(1, _FRAME, _FRAME, device="meta"), torch.rand(()).item() < 0.5
        box = transforms.RandomResizedCrop.get_params(frame, [0.05, 1], [3 / 4, 4 / 3])

        def make() -> Array:
            pixels = self.read(photo, self.size * _FRAME // min(box[2:]))
            rows, columns = (
                slice(start * side // _FRAME, -(-(start + length) * side // _FRAME))
                for start, length, side in zip(box[:2], box[2:], pixels.shape, strict=False)
            )
            return _resized(pixels[rows, columns], self.size)[:, :: -1 if flip else 1]

        return make

    def field(self, photo: Item, other: Item) -> Callable[[], Array]:
        """As `basic`: turned, nearer, in another light, and perhaps on the `other`'s background."""
        swap, flip, turn, zoom, stretch, x, y, light, contrast, *tint = (
            2 * torch.rand(12) - 1
        ).tolist()

        def make() -> Array:
            side = round(self.size * 1.3 * 1.3**zoom)
            pixels = _resized(self.read(photo, side), side)
            if swap > -0.2:
                pixels = backgrounds.moved(pixels, _resized(self.read(other, side), side))
            warp = cv2.getRotationMatrix2D((0, 0), 180 * turn, 1)
            warp[:, 0] *= np.copysign(1.15**stretch, flip)
            warp[:, 2] = self.size * (0.5 + np.array([x, y]) / 10) - warp.sum(axis=1) * side / 2
            shape, edges = (self.size, self.size), cv2.BORDER_REFLECT
            pixels = cv2.warpAffine(pixels, warp, shape, flags=cv2.INTER_CUBIC, borderMode=edges)
            gains = 1.3**light * 1.25**contrast * (1 + 0.08 * np.array(tint))
            shifts = np.full(3, 110 * 1.3**light * (1 - 1.25**contrast))
            return cv2.transform(pixels, np.column_stack([np.diag(gains), shifts]))

        return make

    def outputs(
        self, net: PhotoClassifier, variants: Sequence[Variant], advance: Callable[[int], None]
    ) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        """Logits, textures, and whether each has any colour."""
        where, found = device.pick(), list[list[torch.Tensor]]()
        net.to(where).eval()

        def compute(some: Sequence[Variant]) -> list[torch.Tensor]:
            seen = (
                list(map(self.whole, some))
                if where.type == "cpu"
                else threads.each(self.whole, some)
            )
            pixels = torch.from_numpy(np.stack(seen))
            coloured = torch.tensor([np.ptp(it[::8, ::8], axis=2).mean() > 1 for it in seen])
            pixels = device.send(pixels, where)
            turned = (pixels.rot90(turn, (1, 2)).contiguous() for turn in range(self.turns))
            logits, textures = zip(*map(net, turned), strict=True)
            outputs = device.fetch([torch.stack(logits).mean(0), textures[0]])
            advance(len(some))
            return [*outputs, coloured]

        step = memory.batch_size(where, _BATCH, 16 * _BATCH, _PIXEL_BYTES * self.size**2)
        batches = (variants[at : at + step] for at in range(0, len(variants), step))
        engine.each(partial(memory.in_batches, net, "photos", work=compute), batches, found.extend)
        logits, textures, coloured = map(torch.cat, zip(*found, strict=True))
        return logits, textures, coloured


def _resized(pixels: Array, side: int) -> Array:
    way = cv2.INTER_AREA if min(pixels.shape[:2]) >= side else cv2.INTER_LINEAR
    return cv2.resize(pixels, (side, side), interpolation=way)
