"""Points of several stored clouds as one Arrow stream."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from swath.store import grids, threads
from swath.store.footprint import Region
from swath.store.grids import Array
from swath.store.points import Cloud
from swath_catalog.errors import SwathError

_AXES = {"x": "X", "y": "Y", "z": "Z"}  # coordinates, and the stored integers behind them


def stream(
    clouds: Sequence[Cloud],
    *,
    region: Region | None = None,
    columns: Sequence[str] | None = None,
    crs: str | int | None = None,
) -> pa.RecordBatchReader:
    """Columns that a cloud lacks are null. x and y are in one CRS; z is as the source has it."""
    counts = Counter(cloud.crs for cloud in clouds)
    target = grids.canonical_crs(crs) if crs else max(sorted(counts), key=counts.__getitem__)
    schemas = [pa.schema(_fields(cloud)) for cloud in clouds]
    schema = pa.unify_schemas(schemas, promote_options="permissive")
    if missing := [name for name in columns or () if name not in schema.names]:
        raise SwathError(f"The clouds have no '{missing[0]}'. They have {', '.join(schema.names)}.")
    schema = pa.schema([schema.field(name) for name in columns or schema.names], {"crs": target})
    batches = (batch for cloud in clouds for batch in _batches(cloud, schema, region, target))
    return pa.RecordBatchReader.from_batches(schema, batches)


def _dimensions(cloud: Cloud) -> dict[str, str]:
    return _AXES | {name: name for name in cloud.paths if name not in (*_AXES, *_AXES.values())}


def _fields(cloud: Cloud) -> list[tuple[str, pa.DataType]]:
    nothing = slice(0, 0)
    return [
        (name, _arrow(cloud.physical(dimension, nothing)).type)
        for name, dimension in _dimensions(cloud).items()
    ]


def _batches(
    cloud: Cloud, schema: pa.Schema, region: Region | None, crs: str
) -> Iterator[pa.RecordBatch]:
    for span in cloud.spans(region):
        if (batch := _batch(cloud, span, schema, region, crs)) is not None:
            yield batch


def _batch(
    cloud: Cloud, span: slice, schema: pa.Schema, region: Region | None, crs: str
) -> pa.RecordBatch | None:
    x, y = cloud.physical("X", span), cloud.physical("Y", span)
    inside: slice | Array = slice(None)
    if region:
        inside = np.flatnonzero(region.contains(x, y, cloud.crs))
        x, y = x[inside], y[inside]
    if not x.size:
        return None
    if crs != cloud.crs:
        x, y = grids.transformer(cloud.crs, crs).transform(x, y)
    dimensions = _dimensions(cloud)

    def column(field: pa.Field) -> pa.Array:
        if field.name in ("x", "y"):
            return pa.array(x if field.name == "x" else y)
        if field.name not in dimensions:
            return pa.nulls(len(x), field.type)
        return _arrow(cloud.physical(dimensions[field.name], span)[inside]).cast(field.type)

    return pa.record_batch(threads.each(column, list(schema)), schema=schema)


def _arrow(values: Array) -> pa.Array:
    if values.ndim == 1:
        return pa.array(values)
    offsets = np.arange(len(values) + 1, dtype=np.int32) * values.shape[1]
    return pa.ListArray.from_arrays(offsets, values.ravel())
