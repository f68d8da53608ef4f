"""Columns that ought to say the same: codes and their names, and an export's and its source's."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import pyarrow as pa

from swath.sources.vectors import columns, values
from swath.sources.vectors.layers import Label, Layer, identity
from swath.sources.vectors.tables import Table
from swath.store import classes
from swath.store.features import CODE, NAME, WHEN
from swath_catalog.errors import SwathError

_Row = tuple[Label | None, ...]


def of_class(table: Table, field: str) -> list[str]:
    """The columns that tell of other classes than `field` does."""
    found = _edited(table) if field == CODE else []
    if not found and (spelling := columns.names_for(field, table.schema.names)):
        rows = {row for batch, _ in table.read() for row in _rows(batch, [field, spelling])}
        pairs = [(code or None, name) for code, name in rows if name]
        codes, names = {code for code, _ in pairs}, {name for _, name in pairs}
        if None in codes or len(codes) < len(pairs) or (field != CODE and len(names) < len(pairs)):
            return [spelling]
    return found


def _edited(table: Table) -> list[str]:
    """An export holds the column that its classes came from, and either may have been edited."""
    names = [name for name in table.schema.names if not name.startswith("swath_")]
    verdicts: dict[str, set[bool | None]] = {name: set() for name in names}
    for batch, _ in table.read() if NAME in table.schema.names else ():
        for name, found in verdicts.items():
            try:
                found |= {_agree(*row) for row in _rows(batch, [name, CODE, NAME]) if any(row)}
            except SwathError:  # it holds no classes
                found.add(False)
    likely = columns.class_like(names)
    if any(True in found and False not in found for found in verdicts.values()):
        return [name for name in likely if verdicts[name] >= {True, False}]
    return likely or columns.attributes(names)


def _agree(label: Label | None, code: Label | None, name: Label | None) -> bool | None:
    if label == 0 and code == classes.code_for(str(name), ()):
        return None  # --class-names may have given it that name
    return label is not None and label in (code, name)


def _rows(batch: pa.RecordBatch, names: Sequence[str]) -> set[_Row]:
    cells = [values.distinct(batch[name], name, _meaning) for name in names]
    return set(zip(*([meant[n] for n in which] for meant, which in cells), strict=True))


def _meaning(cell: str) -> Label:
    return identity(values.label(cell) or 0)


def check_dates(layer: Layer, loose: tuple[str | None, ...]) -> None:
    """An export also holds the columns that its dates came from."""
    names, edited = [name for name in layer.table.schema.names if name not in WHEN], False
    with suppress(SwathError):  # then the dates did not come from them
        source = replace(layer, when=when if any(when := columns.when(names)) else loose)
        for attributes, _ in layer.table.read() if any(source.when) else ():
            pairs = zip(source.validities(attributes), layer.validities(attributes), strict=True)
            edited |= any(theirs not in (ours, layer.default) for theirs, ours in pairs)
    if edited:
        raise SwathError(
            f"Its dates in {', '.join(filter(None, source.when))} differ from those in "
            f"{', '.join(WHEN)}. Delete the columns that are wrong, or give --datetime."
        )
