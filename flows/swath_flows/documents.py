"""Reading a YAML file of settings, so that every mistake can be reported with its line and key."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from swath import yaml_files
from swath_catalog.errors import SwathError
from swath_flows.steps import STEPS

_MOST_VALUES = 100_000  # after aliases are expanded

KeyPath = tuple[str | int, ...]


@dataclass(frozen=True, slots=True)
class Document:
    path: Path
    values: Any
    lines: dict[KeyPath, int]
    mistakes: list[tuple[KeyPath, str]] = field(default_factory=list)

    @classmethod
    def read(cls, path: Path) -> Document:
        lines: dict[KeyPath, int] = {}
        with yaml_files.composed(path) as node:
            return cls(path, node and _plain(node, (), lines, path), lines)

    def check(self, model: type[Any], values: Any, where: KeyPath) -> Any:
        """The values as that model, or None with their mistakes noted."""
        try:
            return model.model_validate(values, context={"folder": self.path.resolve().parent})
        except ValidationError as error:
            self.mistakes.extend(((*where, *key), why) for key, why in model.explain(error))

    def refuse(self) -> None:
        """If there are mistakes."""
        _refuse(self.path, self.lines, list(dict.fromkeys(self.mistakes)))


def _plain(node: yaml.Node, where: KeyPath, lines: dict[KeyPath, int], path: Path) -> Any:
    """Scalars stay text for each key's own type to read, so `no` and `010` can be names."""
    lines.setdefault(where, node.start_mark.line + 1)
    if len(lines) > _MOST_VALUES:
        raise SwathError(f"{path}: It expands to over {_MOST_VALUES} values. Use fewer aliases.")
    if isinstance(node, yaml.SequenceNode):
        return [_plain(child, (*where, n), lines, path) for n, child in enumerate(node.value)]
    if not isinstance(node, yaml.MappingNode):
        return None if node.tag.endswith(":null") else node.value
    merged: dict[str, Any] = {}
    own = {}
    for key_node, child in node.value:
        # Keys may be spelled as on the command line.
        key = str(key_node.value).strip().lower().replace("-", "_")
        lines[*where, key] = key_node.start_mark.line + 1
        if key in own:
            _refuse(path, lines, [((*where, key), "This key appears twice.")])
        value = _plain(child, (*where, key), lines, path)
        if key == "<<" and isinstance(value, dict):
            merged |= value
        else:
            own[key] = value
    return {
        key: value for key, value in (merged | own).items() if value is not None or key in STEPS
    }


def _refuse(path: Path, lines: dict[KeyPath, int], mistakes: Sequence[tuple[KeyPath, str]]) -> None:
    report = []
    for key, message in mistakes:
        line = next(lines[key[:size]] for size in range(len(key), -1, -1) if key[:size] in lines)
        dotted = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in key)
        report.append(f"{path}:{line}: {dotted.lstrip('.')}: {message}")
    if report:
        raise SwathError("\n".join(report))
