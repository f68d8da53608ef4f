"""Sharded Zarr v3 arrays and groups, as Swath lays them out."""

from __future__ import annotations

import json
import math
import threading
from collections.abc import Sequence
from contextlib import nullcontext
from functools import lru_cache
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Any

import google_crc32c
import numpy as np
from numcodecs import blosc
from numpy.typing import NDArray

from swath.store import assets
from swath_catalog.errors import SwathError
from swath_catalog.item import Json
from swath_catalog.places import Blob, Place

if TYPE_CHECKING:
    import zarr

blosc.use_threads = False  # the shards are spread over the cores already

MEDIA_TYPE = "application/vnd.zarr; version=3"

_BYTES = {"name": "bytes", "configuration": {"endian": "little"}}
ABSENT = 2**64 - 1  # in a shard's index, a chunk of nothing but the fill value
_configuring = threading.Lock()
_CRC = {"name": "crc32c"}


def array_metadata(
    shape: Sequence[int],
    dtype: str,
    dimensions: Sequence[str],
    *,
    chunk: Sequence[int] | None = None,
    shard: Sequence[int] | None = None,
    fill: float = 0,
    attributes: Json | None = None,
) -> Json:
    """The `zarr.json` of an array: sharded and compressed, or else one plain chunk."""
    codecs: list[Json] = [_BYTES]
    if chunk:
        size = np.dtype(dtype).itemsize
        packing = {
            "cname": "lz4",
            "clevel": 1,
            "shuffle": "bitshuffle",
            "typesize": size,
            "blocksize": 0,
        }
        sharding = {
            "chunk_shape": list(chunk),
            "codecs": [_BYTES, {"name": "blosc", "configuration": packing}, _CRC],
            "index_codecs": [_BYTES, _CRC],
            "index_location": "end",
        }
        codecs = [{"name": "sharding_indexed", "configuration": sharding}]
    return {
        "zarr_format": 3,
        "node_type": "array",
        "shape": list(shape),
        "data_type": dtype,
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": list(shard or shape)}},
        "chunk_key_encoding": {"name": "default", "configuration": {"separator": "."}},
        # Zarr spells what JSON cannot hold as JavaScript does, in a string.
        "fill_value": fill if math.isfinite(fill) else json.dumps(fill),
        "codecs": codecs,
        "dimension_names": list(dimensions),
        "attributes": attributes or {},
    }


def group_metadata(attributes: Json) -> Json:
    return {"zarr_format": 3, "node_type": "group", "attributes": attributes}


def write_metadata(path: Path, nodes: dict[str, Json]) -> None:
    """Write each node's `zarr.json`; the root, named "", also lists all the others."""
    for name, node in nodes.items():
        if not name:
            members = {key: value for key, value in nodes.items() if key}
            listing = {"kind": "inline", "must_understand": False, "metadata": members}
            node = node | {"consolidated_metadata": listing}
        (path / name).mkdir(parents=True, exist_ok=True)
        (path / name / "zarr.json").write_text(json.dumps(node, allow_nan=False))


def write_plain(path: Path, data: NDArray[Any]) -> None:
    """Write an array that is one plain chunk."""
    data.astype(data.dtype.newbyteorder("<")).tofile(path / ("c" + ".0" * data.ndim))


def write_shard(path: Path, metadata: Json, corner: Sequence[int], data: NDArray[Any]) -> None:
    """Write the whole shard that begins at `corner`. It is short only at the array's end.

    Zarr takes a quarter longer over a large scene, and several times as long over a small one.
    """
    shard = np.array(metadata["chunk_grid"]["configuration"]["chunk_shape"])
    shape = tuple(metadata["codecs"][0]["configuration"]["chunk_shape"])
    fill = fill_of(metadata)
    chunk = np.empty(shape, data.dtype.newbyteorder("<"))
    table = np.full((*shard // shape, 2), ABSENT, "<u8")
    spans = [
        [slice(start, start + step) for start in range(0, size, step)]
        for size, step in zip(data.shape, shape, strict=True)
    ]
    pieces, offset = [], 0
    for place, span in zip(np.ndindex(*map(len, spans)), product(*spans), strict=True):
        if _is_blank(part := data[span], fill):
            continue
        if part.shape != shape:
            chunk[...] = fill
        chunk[tuple(map(slice, part.shape))] = part
        packed = blosc.compress(chunk, b"lz4", 1, blosc.BITSHUFFLE)
        pieces += [packed, _crc(packed)]
        table[place] = offset, len(packed) + 4
        offset += len(packed) + 4
    if pieces:
        path.mkdir(parents=True, exist_ok=True)
        name = ".".join(map(str, ("c", *corner // shard)))
        assets.write(path / name, [*pieces, listing := table.tobytes(), _crc(listing)])


def fill_of(metadata: Json) -> Any:
    value = metadata["fill_value"]
    return np.dtype(metadata["data_type"]).type(float(value) if isinstance(value, str) else value)


def _is_blank(part: NDArray[Any], fill: Any) -> bool:
    """Bit for bit, as -0.0 is not 0.0 to a round trip."""
    if part.flat[0].tobytes() != fill.tobytes():
        return False
    bits = f"u{part.itemsize}"
    return bool((part.view(bits) == fill.view(bits)).all())


def _crc(content: bytes) -> bytes:
    return google_crc32c.value(content).to_bytes(4, "little")


def read_metadata(path: Place) -> Json:
    return json.loads((path / "zarr.json").read_bytes())


def read(path: Place, part: Any = ...) -> NDArray[Any]:
    """Part of a photo's array."""
    array = open_array(path)
    try:
        with path.using() if isinstance(path, Blob) else nullcontext():
            return np.asarray(array[part])
    except (RuntimeError, ValueError):
        raise SwathError(f"{path} is damaged. Restore it from a backup.") from None


@lru_cache(maxsize=4096)
def open_array(path: Place) -> zarr.Array[Any]:
    """Stored arrays never change, so their handles can be kept."""
    import zarr
    from zarr.storage import LocalStore, ObjectStore, StorePath

    assets.require_whole(path)
    metadata, settings = read_metadata(path), {}
    if isinstance(path, Blob):
        with path.using() as store:
            where = StorePath(ObjectStore(store, read_only=True), path.key)
    else:
        # It is faster than Zarr's own and releases the GIL, but would connect anew for each array.
        where = StorePath(LocalStore(path))
        settings["codec_pipeline.path"] = "zarrs.ZarrsCodecPipeline"
    with _configuring, zarr.config.set(settings):
        return zarr.Array.from_dict(where, metadata)
