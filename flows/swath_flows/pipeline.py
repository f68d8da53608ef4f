"""Reading a pipeline file. Every mistake is reported with its line and key before anything runs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import yaml
from pydantic import Field, ValidationError

from swath import options
from swath.workspace import Workspace
from swath_catalog.errors import SwathError
from swath_catalog.item import MODELS
from swath_flows.steps import STEPS, Location, Step, model_for

_MOST_BYTES = 1 << 20
_MOST_VALUES = 100_000  # after aliases are expanded

KeyPath = tuple[str | int, ...]


class _Top(options.Options):
    name: str | None = None
    workspace: Location | None = None
    steps: Annotated[list[Any], Field(min_length=1)]


@dataclass(frozen=True, slots=True)
class Pipeline:
    path: Path
    name: str
    workspace: str | None
    steps: Sequence[Step]
    lines: dict[KeyPath, int]

    def check_against(self, workspace: Workspace) -> None:
        """Each step's inputs must be in the workspace, or come from an earlier step."""
        known = {*workspace.catalog.collections()}
        known |= {str(model.key) for model in workspace.catalog.current(MODELS)}
        mistakes = []
        for number, step in enumerate(self.steps):
            kind = next(kind for kind, model in STEPS.items() if isinstance(step, model))
            for key, name in step.reads.items():
                if name not in known:
                    message = (
                        f"No earlier step writes '{name}', and the workspace does not have it."
                    )
                    mistakes.append((("steps", number, kind, key), message))
            known.add(step.writes or "")
        _refuse(self.path, self.lines, mistakes)


def load(path: Path) -> Pipeline:
    lines: dict[KeyPath, int] = {}
    document = _read(path, lines)
    if not isinstance(document, dict):
        raise SwathError(
            f"{path}: A pipeline file has the key 'steps', with a list of steps under it."
        )
    context = {"folder": path.resolve().parent}
    mistakes: list[tuple[KeyPath, str]] = []

    def check(model: type[Any], values: Any, where: KeyPath) -> Any:
        try:
            return model.model_validate(values, context=context)
        except ValidationError as error:
            mistakes.extend(((*where, *key), message) for key, message in model.explain(error))

    top = check(_Top, document, ())
    steps = []
    listed = document.get("steps")
    for number, entry in enumerate(listed if isinstance(listed, list) else ()):
        where = "steps", number
        if not isinstance(entry, dict) or len(entry) != 1:
            mistakes.append(
                (where, f"A step is one of {', '.join(STEPS)}, with its keys indented under it.")
            )
            continue
        ((kind, values),) = entry.items()
        if kind not in STEPS:
            mistakes.append(((*where, kind), f"No such step. Use {', '.join(STEPS)}."))
        elif not isinstance(values, dict):
            mistakes.append(((*where, kind), "The step's keys must be indented under it."))
        else:
            steps.append(check(model_for(kind, values), values, (*where, kind)))
    _refuse(path, lines, mistakes)
    return Pipeline(path, top.name or path.stem, top.workspace, steps, lines)


def _read(path: Path, lines: dict[KeyPath, int]) -> Any:
    try:
        if path.stat().st_size > _MOST_BYTES:
            raise SwathError(
                f"{path}: It is over 1 MiB, which no pipeline file is. Check the path."
            )
        node = yaml.compose(path.read_bytes(), yaml.SafeLoader)
        return node and _plain(node, (), lines, path)
    except OSError as error:
        raise SwathError(f"{path}: {error.strerror}. Check the path.") from None
    except yaml.MarkedYAMLError as error:
        line = f":{error.problem_mark.line + 1}" if error.problem_mark else ""
        hint = "Look there and just above for a tab, a no-break space or a missing quote."
        raise SwathError(f"{path}{line}: This is not valid YAML: {error.problem}. {hint}") from None
    except yaml.YAMLError:
        raise SwathError(f"{path}: This is not UTF-8 text. Save it as UTF-8.") from None
    except RecursionError:
        raise SwathError(
            f"{path}: It is nested too deeply, or an alias refers to itself."
        ) from None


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
