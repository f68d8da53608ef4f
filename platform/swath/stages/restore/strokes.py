"""What the network has made of one shard's clouds, in a form that can be kept and painted later."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from swath.stages.restore.canvas import Canvas
from swath.store.grids import Array, Window


@dataclass(slots=True)
class Strokes:
    blocks: list[dict[str, Array]] = field(default_factory=list)
    counts: Counter[str] = field(default_factory=Counter)

    def add(
        self, block: Window, window: Window, fill: Array, left: Array, outputs: list[Array] | None
    ) -> None:
        """`fill` and the outputs cover `window`, and what is `left` cloudy covers `block`."""
        painted = dict(zip(("restored", "error"), outputs, strict=True)) if outputs else {}
        self.blocks.append({"at": np.array([block, window]), "fill": fill, "left": left} | painted)

    def paint(self, canvas: Canvas) -> None:
        for own in self.blocks:
            block, window = (Window(*row) for row in own["at"].tolist())
            if "restored" in own:
                canvas.paint(block, window, own["fill"], own["restored"], own["error"])
            if own["left"].any():
                canvas.leave(block, own["left"])

    def arrays(self) -> dict[str, Array]:
        counts = {f"/{name}": np.array([count]) for name, count in self.counts.items()}
        numbered = enumerate(self.blocks)
        return counts | {f"{n}/{name}": it for n, own in numbered for name, it in own.items()}

    @classmethod
    def of(cls, arrays: dict[str, Array]) -> Strokes:
        parts: dict[str, dict[str, Array]] = {}
        for key, values in arrays.items():
            number, _, name = key.partition("/")
            parts.setdefault(number, {})[name] = values
        counts = Counter({name: int(count[0]) for name, count in parts.pop("").items()})
        return cls([parts[str(number)] for number in range(len(parts))], counts)
