"""The method behind each value of `--arch`."""

from __future__ import annotations

from collections.abc import Callable

from swath.stages.restore.fusing import Fusing
from swath.stages.restore.methods import Method
from swath.stages.restore.spec import Spec
from swath.stages.restore.translating import Translating

ARCHITECTURES: dict[str, Callable[[Spec], Method]] = {
    "fusion": Fusing,
    "pix2pix": Translating,
    "cyclegan": Translating,
    "mtcgan": Translating,
}


def method(spec: Spec) -> Method:
    return ARCHITECTURES[spec.arch](spec)
