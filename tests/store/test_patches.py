from datetime import date

import numpy as np
import pytest
import rasterio
import torch

from swath import SwathError
from tests import make

SHAPE = (70, 90)


@pytest.fixture
def ws(ws, tmp_path):
    for seed, day in enumerate(["2020-05-01", "2020-06-01", "2021-05-01"]):
        data = make.noise((2, *SHAPE), seed=seed) // 2 + 1
        make.raster(tmp_path / f"in/{day}.tif", data, names="red,nir")
    ws.ingest(tmp_path / "in", "s2", scale=0.0001)
    return ws


def under(path, grid):
    with rasterio.open(path) as file:
        return file.read(window=file.window(*grid.boundingbox).round_offsets().round_lengths())


def test_patches_are_what_rasterio_reads_there(ws, tmp_path):
    patches = ws.patches("s2", size=16, count=50, batch=8, bands="nir,red")
    batches = list(patches)
    assert (len(patches), [len(it.image) for it in batches]) == (7, [8] * 6 + [2])
    assert patches.bands == ["nir", "red"] and batches[0].label is None
    for batch in batches:
        for image, grid, (day,) in zip(batch.image, batch.grids, batch.days, strict=True):
            wanted = under(tmp_path / f"in/{day}.tif", grid)[::-1] * 0.0001
            np.testing.assert_allclose(torch.from_numpy(image), wanted, rtol=1e-6)
    assert len({day for it in batches for (day,) in it.days}) == 3


def test_each_pass_draws_anew_and_a_seed_repeats_them_all(ws):
    def passes(**settings):
        patches = ws.patches("s2", size=8, count=12, **settings)
        return [[grid for batch in patches for grid in batch.grids] for _ in range(2)]

    first, second = passes()
    assert first != second
    assert passes(batch=5) == [first, second] != passes(seed=1)


def test_a_series_is_the_cubes(ws):
    (batch,) = ws.patches("s2", size=9, count=4, series=True, datetime="2020")
    assert batch.days[0] == [date(2020, 5, 1), date(2020, 6, 1)]
    for image, grid in zip(batch.image, batch.grids, strict=True):
        cube = ws.cube("s2", bbox=tuple(grid.boundingbox), bbox_crs=make.CRS, datetime="2020")
        np.testing.assert_array_equal(image, cube.to_dataarray().values.swapaxes(0, 1))


def test_patches_cover_the_box_and_never_leave_it(ws):
    box = (make.LEFT + 100, make.TOP - 300, make.LEFT + 220, make.TOP - 200)
    (batch,) = ws.patches("s2", size=8, count=200, batch=200, bbox=box, bbox_crs=make.CRS)
    edges = np.array([tuple(grid.boundingbox) for grid in batch.grids])
    assert (*edges[:, :2].min(axis=0), *edges[:, 2:].max(axis=0)) == box


def test_every_patch_has_a_label_that_holds_on_its_day(ws, tmp_path):
    codes = np.zeros(SHAPE, np.uint8)
    codes[0, 0], codes[40, 50] = 3, 5
    path = make.raster(tmp_path / "crops_2020.tif", codes)
    ws.ingest(path, "fields", kind="labels", class_names={3: "rye", 5: "oats"})
    patches = ws.patches("s2", labels="fields", size=6, count=40, batch=40)
    (batch,) = patches
    assert patches.classes == {3: "rye", 5: "oats"}
    assert set(batch.label.max(axis=(1, 2))) == {3, 5}
    assert {day.year for (day,) in batch.days} == {2020}
    np.testing.assert_array_equal(batch.label, [under(path, grid)[0] for grid in batch.grids])
    with pytest.raises(SwathError, match="labels that hold there on its day"):
        ws.patches("s2", labels="fields", size=6, datetime="2021")


def test_a_wholly_clouded_patch_is_drawn_again(ws, tmp_path):
    cloud = np.ones(SHAPE, np.uint16)
    cloud[:20, :20] = 0
    make.raster(tmp_path / "2020-01-01.tif", np.stack([cloud + 5, cloud]), names="red,cloud")
    make.raster(tmp_path / "2021-01-01.tif", np.ones((2, *SHAPE), "u2"), names="red,cloud")
    ws.ingest([tmp_path / "2020-01-01.tif", tmp_path / "2021-01-01.tif"], "cloudy")
    (batch,) = ws.patches("cloudy", size=8, count=16, datetime="2020")
    assert batch.image.shape == (16, 1, 8, 8)
    assert (np.nanmax(batch.image, axis=(1, 2, 3)) == 5).all()
    with pytest.raises(SwathError, match="had a clear pixel"):
        list(ws.patches("cloudy", size=8, count=1, datetime="2021"))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"size": 71}, "room for 71 x 71"),
        ({"size": 0}, "size"),
        ({"size": 8, "bands": "swir16"}, "has the band 'swir16'"),
        ({"size": 8, "labels": "s2"}, "needs labels"),
        ({"size": 20_000}, "past the limit"),
    ],
)
def test_what_cannot_be_drawn_says_why(ws, settings, message):
    with pytest.raises(SwathError, match=message):
        ws.patches("s2", **settings)
