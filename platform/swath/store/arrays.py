"""Sharded Zarr v3 arrays and groups, as Swath lays them out."""

from __future__ import annotations

import json
import math
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import google_crc32c
import numpy as np
import zarr
from numcodecs import blosc
from numpy.typing import NDArray
from zarr.storage import LocalStore, StorePath

from swath_catalog.item import Json

# The Rust pipeline reads shards faster than Zarr's own, and releases the GIL.
zarr.config.set({"codec_pipeline.path": "zarrs.ZarrsCodecPipeline"})
blosc.use_threads = False  # the shards are spread over the cores already

MEDIA_TYPE = "application/vnd.zarr; version=3"

_BYTES = {"name": "bytes", "configuration": {"endian": "little"}}
_ABSENT = 2**64 - 1  # in a shard's index, a chunk of nothing but the fill value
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


def write_shard(path: Path, metadata: Json, index: Sequence[int], data: NDArray[Any]) -> None:
    """Write one whole shard of a sharded two-dimensional array, short only at the array's end.

    Zarr takes a quarter longer over a large scene, and several times as long over a small one.
    """
    shard = metadata["chunk_grid"]["configuration"]["chunk_shape"]
    height, width = metadata["codecs"][0]["configuration"]["chunk_shape"]
    fill = data.dtype.type(float(f) if isinstance(f := metadata["fill_value"], str) else f)
    chunk = np.empty((height, width), data.dtype.newbyteorder("<"))
    table = np.full((shard[0] // height, shard[1] // width, 2), _ABSENT, "<u8")
    pieces, offset = [], 0
    for row, col in np.ndindex(-(-data.shape[0] // height), -(-data.shape[1] // width)):
        part = data[row * height : (row + 1) * height, col * width : (col + 1) * width]
        if _is_blank(part, fill):
            continue
        if part.shape != chunk.shape:
            chunk[:] = fill
        chunk[: part.shape[0], : part.shape[1]] = part
        packed = blosc.compress(chunk, b"lz4", 1, blosc.BITSHUFFLE)
        pieces += [packed, _crc(packed)]
        table[row, col] = offset, len(packed) + 4
        offset += len(packed) + 4
    if pieces:
        with (path / ".".join(map(str, ("c", *index)))).open("wb", buffering=1 << 20) as file:
            file.writelines([*pieces, listing := table.tobytes(), _crc(listing)])


def _is_blank(part: NDArray[Any], fill: Any) -> bool:
    if fill != fill:
        return bool(np.isnan(part[0, 0]) and np.isnan(part).all())
    return bool(part[0, 0] == fill and (part == fill).all())


def _crc(content: bytes) -> bytes:
    return google_crc32c.value(content).to_bytes(4, "little")


def read_metadata(path: Path) -> Json:
    return json.loads((path / "zarr.json").read_bytes())


def handle(path: Path, metadata: Json) -> zarr.Array[Any]:
    return zarr.Array.from_dict(StorePath(LocalStore(path)), metadata)


@lru_cache(maxsize=4096)
def open_array(path: Path) -> zarr.Array[Any]:
    """Stored arrays never change, so their handles can be kept."""
    return handle(path, read_metadata(path))
