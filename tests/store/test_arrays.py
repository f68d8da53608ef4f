from unittest.mock import Mock

import numpy as np
import pytest
import zarr
from hypothesis import given
from hypothesis import strategies as st

from swath import SwathError
from swath.store import arrays, windows
from swath.store.grids import Window
from tests import make


def written_by_zarr(folder, dtype="uint16", fill=7):
    """With a blank chunk and a blank shard, which Zarr leaves out."""
    data = make.noise((70, 45), dtype)
    data[8:16, 8:16] = data[32:64, :32] = fill
    metadata = arrays.array_metadata(
        data.shape, dtype, "yx", chunk=(8, 8), shard=(32, 32), fill=fill
    )
    arrays.write_metadata(folder, {"a": metadata})
    zarr.open_array(folder / "a", mode="r+")[:] = data
    return folder / "a", data


@pytest.fixture(scope="module", params=[("uint16", 7), ("float32", np.nan)])
def stored(request, tmp_path_factory):
    return written_by_zarr(tmp_path_factory.mktemp("array"), *request.param)


@given(st.lists(st.integers(0, 80), min_size=4, max_size=4))
def test_a_window_of_what_zarr_wrote_is_its_slice(stored, edges):
    (path, data), rows, cols = stored, slice(*edges[:2]), slice(*edges[2:])
    np.testing.assert_array_equal(
        windows.opened(path, "").read(rows, cols), data[rows, cols], strict=True
    )


@pytest.mark.parametrize("more", [(), (3,)])
def test_a_column_of_points_is_read_as_zarr_wrote_it(tmp_path, more):
    data = make.noise((100, *more), "int32")
    metadata = arrays.array_metadata(
        data.shape, "int32", "pe"[: data.ndim], chunk=(8, *more), shard=(32, *more)
    )
    arrays.write_metadata(tmp_path, {"a": metadata})
    zarr.open_array(tmp_path / "a", mode="r+")[:] = data
    for span in (slice(None), slice(0, 0), slice(5, 41), slice(96, 200)):
        np.testing.assert_array_equal(
            windows.opened(tmp_path, "a").read(span), data[span], strict=True
        )


@pytest.mark.parametrize(
    "damage",
    [lambda old: old[:30] + bytes([old[30] ^ 1]) + old[31:], lambda old: old[:-9], lambda old: b""],
    ids=["a bit", "cut", "empty"],
)
def test_a_damaged_shard_is_named(tmp_path, damage):
    path, _ = written_by_zarr(tmp_path)
    (path / "c.0.0").write_bytes(damage((path / "c.0.0").read_bytes()))
    with pytest.raises(SwathError, match=r"c\.0\.0 is damaged"):
        windows.opened(path, "").read(slice(0, 32), slice(0, 32))


@pytest.mark.parametrize("halo", [1, 2, 4])
def test_blocks_with_a_halo_decode_no_chunk_more_than_twice(tmp_path, monkeypatch, halo):
    data = make.noise((300, 330))
    metadata = arrays.array_metadata(data.shape, "uint16", "yx", chunk=(64, 64), shard=(128, 128))
    arrays.write_metadata(tmp_path, {"a": metadata})
    zarr.open_array(tmp_path / "a", mode="r+")[:] = data
    monkeypatch.setattr(windows, "blosc", decoder := Mock(wraps=windows.blosc))
    whole, array = Window(0, 0, *data.shape), windows.opened(tmp_path, "a")
    for block in (blocks := list(whole.split(64))):
        part = block.pad(halo).clip(whole).slices
        np.testing.assert_array_equal(array.read(*part), data[part])
    assert decoder.decompress.call_count <= 2 * len(blocks)
    rng = np.random.default_rng(0)
    for row, col, height, width in rng.integers([60, 60, 1, 1], [68, 68, 5, 5], (300, 4)):
        part = Window(row, col, height, width).slices
        np.testing.assert_array_equal(array.read(*part), data[part])
