"""Writing the layers of one file to the store."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import pyarrow as pa
import shapely

from swath import progress
from swath.jobs import SourceError
from swath.sources.vectors import files, tables
from swath.sources.vectors.files import VectorFile
from swath.sources.vectors.layers import Batch, Label, Layer, identity
from swath.store import assets, feature_preview, features
from swath.store.bands import Category
from swath.store.features import Features
from swath_catalog.commit import Change
from swath_catalog.errors import SwathError
from swath_catalog.item import Item, Key
from swath_catalog.places import Place

Classes = Mapping[Label, Category]  # by identity
Draft = tuple[Item, Classes]  # an item that lacks only its assets


def write(
    root: Place,
    file: VectorFile,
    drafts: Sequence[Draft],
    expect: Mapping[Key, str],
    retire: Sequence[Item],
) -> Change:
    """All the layers are committed together, or none is."""
    items = []
    with ExitStack() as stack:
        try:
            with tables.reading():
                layers = {layer.table.layer: layer for layer in files.layers_of(file)[0]}
                for draft, classes in drafts:
                    folder = stack.enter_context(assets.fresh_folder(root, draft.key))
                    layer = layers[draft.properties["swath:layer"]]
                    items.append(_write(root, folder, layer, draft, classes))
        except (SwathError, KeyError) as error:
            file.source.confirm()
            raise SourceError(file.path, str(error)) from None
        file.source.confirm()
    return Change(items, retire, expect)


def _write(root: Place, folder: Path, layer: Layer, draft: Item, classes: Classes) -> Item:
    path, picture = folder / "features.parquet", folder / "preview.png"
    # An export of Swath's own has these columns already, and gets them afresh.
    own = {features.CODE, features.NAME, *features.WHEN}
    kept = [n for n, name in enumerate(layer.table.schema.names) if name not in own]
    fields = [layer.table.schema.field(n) for n in kept]
    names = tables.unique([field.name for field in fields], features.OWN.names)
    schema = pa.schema(zip(names, (field.type for field in fields), strict=True))
    count = draft.properties["swath:features"]
    with (
        features.writer(path, schema, layer.crs, draft.properties["swath:geometry_types"]) as out,
        progress.bar(draft.id, count) as advance,
    ):
        for batch in layer.batches():
            if len(batch.shapes):
                columns = batch.attributes.select(kept).columns + _own_columns(batch, classes)
                out.write_batch(pa.record_batch(columns, schema=out.schema), features.BATCH // 4)
            advance(len(batch.shapes))
    listed = sorted(set(classes.values()), key=lambda category: category.value)
    feature_preview.draw(Features(path, layer.crs, draft.geometry), listed, count, picture)
    asset = assets.file_asset(root, path, features.MEDIA_TYPE, "data")
    asset["classification:classes"] = [category.to_stac() for category in listed]
    return replace(draft, assets={features.ASSET: asset} | assets.preview_asset(root, picture))


def _own_columns(batch: Batch, classes: Classes) -> list[pa.Array]:
    found = [None if label is None else classes[identity(label)] for label in batch.labels]
    types = features.OWN.types
    codes = pa.array([category and category.value for category in found], types[0])
    names = pa.array([category and category.name for category in found], types[1])
    when = map(pa.array, zip(*batch.validities, strict=True), types[2:5])
    box = pa.StructArray.from_arrays(list(shapely.bounds(batch.shapes).T), features.EDGES)
    wkb = pa.array(shapely.to_wkb(batch.shapes, flavor="iso"), pa.binary())
    return [codes.take(batch.which), names.take(batch.which), *when, box, wkb]
