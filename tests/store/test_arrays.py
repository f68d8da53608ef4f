import numpy as np
import pytest
import zarr
from hypothesis import given
from hypothesis import strategies as st

from swath import SwathError
from swath.store import arrays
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
        arrays.read_window(path, rows, cols), data[rows, cols], strict=True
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
        arrays.read_window(path, slice(0, 32), slice(0, 32))
