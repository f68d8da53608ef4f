"""A synthetic archive of optical and SAR scenes, whose cloud-free truth is known."""

from datetime import date, timedelta

import numpy as np

from tests import make

BANDS = ["blue", "red", "nir"]
START = date(2020, 4, 1)


def day(step):
    return START + timedelta(10 * step)


def greenness(step, shape):
    """Fields of 16 pixels that green slowly, and are each mown on a day of their own."""
    rows, cols = np.indices(shape) // 16
    phase = (7 * rows + 3 * cols + rows * cols) % 5
    return (0.2 + 0.8 * ((step + phase) % 5) / 4).astype(np.float32)


def truth(step, shape):
    """Reflectance x 10,000 by band."""
    green = greenness(step, shape)
    grain = np.random.default_rng(99).normal(0, 25, shape)
    return np.stack([500 - 150 * green, 1100 - 700 * green, 1800 + 2400 * green]) + grain


def optical(
    folder, step, shape=(64, 80), *, cloud=None, missed=None, edit=None, swir=False, **place
):
    """`cloud` and `missed` index the cloudy pixels that the mask has, and those it has not."""
    bands, mask = truth(step, shape), np.zeros(shape, np.uint8)
    if cloud is not None:
        mask[cloud] = 1
        bands[:, mask == 1] = 7000
    if missed is not None:
        bands[:, *missed] = 6000
    if edit:
        edit(bands)
    names = ",".join(BANDS)
    make.raster(folder / f"S2_{day(step)}.tif", bands.astype("u2"), names=names, nodata=0, **place)
    make.raster(folder / f"CLM_{day(step)}.tif", mask, **place)
    if swir:
        coarse = bands[1, ::2, ::2].astype("u2") * 2
        path = folder / f"S2-20m_{day(step)}.tif"
        make.raster(path, coarse, names="swir16", nodata=0, transform=make.grid(size=20))
    return folder


def sar(folder, step, shape=(64, 80), *, late=1, **place):
    green, rng = greenness(step, shape), np.random.default_rng(step)
    decibels = np.stack([-14 + 5 * green, -24 + 10 * green]) + rng.normal(0, 1, (2, *shape))
    path = folder / f"S1_{day(step) + timedelta(late)}.tif"
    make.raster(path, decibels.astype("f4"), names="vv,vh", nodata=np.nan, **place)
    return folder


def archive(ws, folder, steps=range(10), shape=(64, 80), *, special=None, swir=False, **place):
    """Ingested as `s2` and `s1`. `special` has the keywords of `optical` for some steps."""
    for step in steps:
        keywords = (special or {}).get(step, {})
        optical(folder / "s2", step, shape, swir=swir, **keywords, **place)
        sar(folder / "s1", step, shape, **place)
    ws.ingest(folder / "s2", "s2", scale=0.0001)
    ws.ingest(folder / "s1", "s1")
    return ws
