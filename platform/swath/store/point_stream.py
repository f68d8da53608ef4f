"""Points of several stored clouds as one Arrow stream."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from swath.store import axes, grids, threads
from swath.store.footprint import Region
from swath.store.grids import Array
from swath.store.points import Cloud, region_for
from swath_catalog.errors import SwathError
from swath_catalog.item import Item
from swath_catalog.places import Place

_AXES = {"x": "X", "y": "Y", "z": "Z"}  # coordinates, and the stored integers behind them


def near(root: Place, items: Sequence[Item], region: Region | None) -> list[Cloud]:
    """The clouds that may reach into the region, or else one: an empty result still has columns."""
    if region and axes.is_local(region.crs):
        found = [item for item in items if item.geometry.is_empty]
    elif region:
        items = [item for item in items if not item.geometry.is_empty] or items
        found = [item for item in items if region.footprint.intersects(item.geometry)]
    else:
        found = list(items)
    return [Cloud.open(root, item) for item in found or items[:1]]


def stream(
    clouds: Sequence[Cloud],
    *,
    region: Region | None = None,
    columns: Sequence[str] | None = None,
    crs: str | int | None = None,
) -> pa.RecordBatchReader:
    """Columns that a cloud lacks are null. x and y are in one CRS, and z in its unit of height."""
    counts = Counter(cloud.crs for cloud in clouds)
    target = grids.canonical_crs(crs) if crs else max(sorted(counts), key=counts.__getitem__)
    if counts.keys() != {target} and any(map(axes.is_local, (*counts, target))):
        raise SwathError(
            "Clouds with no place on Earth cannot be reprojected, or read with others. "
            "Leave out crs, and choose one kind with a box or a filter."
        )
    regions = [region_for(region, cloud.crs) for cloud in clouds]
    schemas = [pa.schema(_fields(cloud)) for cloud in clouds]
    schema = pa.unify_schemas(schemas, promote_options="permissive")
    if missing := [name for name in columns or () if name not in schema.names]:
        raise SwathError(f"The clouds have no '{missing[0]}'. They have {', '.join(schema.names)}.")
    schema = pa.schema([schema.field(name) for name in columns or schema.names], {"crs": target})
    batches = (
        batch
        for cloud, own in zip(clouds, regions, strict=True)
        for batch in _batches(cloud, schema, own, target)
    )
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
        if field.name == "z":
            factor = cloud.metres[2] / axes.units(crs)[1].size
            return pa.array(cloud.physical("Z", span)[inside] * factor)
        if field.name not in dimensions:
            return pa.nulls(len(x), field.type)
        return _arrow(cloud.physical(dimensions[field.name], span)[inside]).cast(field.type)

    return pa.record_batch(threads.each(column, list(schema)), schema=schema)


def _arrow(values: Array) -> pa.Array:
    if values.ndim == 1:
        return pa.array(values)
    offsets = np.arange(len(values) + 1, dtype=np.int32) * values.shape[1]
    return pa.ListArray.from_arrays(offsets, values.ravel())
