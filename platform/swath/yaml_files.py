"""Reading the YAML files that users write, as nodes that know their lines."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import yaml

from swath_catalog.errors import SwathError

_MOST_BYTES = 1 << 20


@contextmanager
def composed(path: Path) -> Iterator[yaml.Node | None]:
    """Also explains a walk through the nodes that finds no end."""
    try:
        if path.stat().st_size > _MOST_BYTES:
            raise SwathError(f"{path}: It is over 1 MiB, which no such file is. Check the path.")
        yield yaml.compose(path.read_bytes(), yaml.SafeLoader)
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
