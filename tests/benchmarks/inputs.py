"""Seeded synthetic inputs that compress about as real ones do."""

from datetime import date, timedelta
from pathlib import Path

import laspy
import numpy as np
import pyproj
import rasterio
from affine import Affine
from PIL import Image

BANDS = ("blue", "green", "red", "nir")
CRS, SCALE = "EPSG:32633", 0.0001
_CHUNK = 2_000_000  # points


def scene(path, height, width, seed=0, *, driver="COG", border=False, bands=BANDS):
    """Bands of patchy ground with sensor noise, as deflated uint16."""
    rng = np.random.default_rng(seed)
    data = np.empty((len(bands), height, width), np.uint16)
    for band in data:
        coarse = rng.uniform(300, 3500, (height // 24 + 2, width // 24 + 2)).astype(np.float32)
        smooth = np.asarray(Image.fromarray(coarse).resize((width, height), Image.BILINEAR))
        band[:] = smooth + 25 * rng.standard_normal((height, width), np.float32)
    if border:  # the slanted edge of a swath
        data[:, np.arange(width) > 0.6 * width + 0.3 * np.arange(height)[:, None]] = 0
    extra = {"overviews": "none", "predictor": "yes"} if driver == "COG" else {"predictor": 2}
    transform = Affine(10, 0, 500_000, 0, -10, 5_100_000)
    with rasterio.open(
        path, "w", driver, width, height, len(bands), CRS, transform, "uint16", 0,
        compress="deflate", num_threads="all_cpus", **extra,
    ) as file:  # fmt: skip
        file.write(data)
        file.descriptions = bands
    return path


def series(folder, dates, height, width, step=1):
    """A COG for each band and date, as providers publish them. Pixels repeat after 12 dates."""
    folder.mkdir()
    paths = [
        (folder / f"S2_{date(2020, 1, 1) + timedelta(step * number)}_{band}.tif", band)
        for number in range(dates)
        for band in BANDS
    ]
    for number, (path, band) in enumerate(paths):
        if number < 48:
            scene(path, height, width, number, bands=[band])
        else:
            path.hardlink_to(paths[number % 48][0])
    return folder


def monsoon(ws, side, dates, seed=0):
    """Ingests `s2` every 5 days and `s1` every 6. The clouds cover a half, on average.

    The middle dates have 100%, 30%, 5% and no cloud, and are given back by those figures.
    """
    rng, first = np.random.default_rng(seed), date(2020, 3, 1)
    targets = {dates // 2 + offset: share for offset, share in enumerate((100, 30, 5, 0))}
    ground, growth = (_patchy(rng, side, 24) for _ in range(2))
    noise = rng.standard_normal((side, side), np.float32)

    def ingest(name, names, bands, nodata, collection, size=10, **settings):
        transform = Affine(size, 0, 500_000, 0, -size, 5_100_000)
        with rasterio.open(
            name, "w", "GTiff", *bands[0].shape, len(bands), "EPSG:32633", transform,
            bands[0].dtype, nodata, tiled=True, interleave="band",
        ) as file:  # fmt: skip
            file.descriptions = names
            for number, band in enumerate(bands, 1):
                file.write(band, number)
        if collection:
            files = sorted(Path().glob(f"*_{name.partition('_')[2]}"))
            ws.ingest(files, collection, **settings)
            for path in files:
                path.unlink()

    for number in range(dates):
        day, green = first + timedelta(5 * number), growth * np.float32(number / dates)
        share = targets.get(number, rng.choice([0, 10, 40, 70, 95, 100, 100, 0]))
        height = _patchy(rng, side // 2, 200)
        limit = np.percentile(height[::8, ::8], share) if 0 < share < 100 else share - 1
        ingest(f"SCL_{day}.tif", ["scl"], [np.uint8(4 + 5 * (height < limit))], 0, None, 20)
        base = 300 * ground + 20 * np.roll(noise, 7 * number, 1)
        base += 5000 * (height < limit).repeat(2, 0).repeat(2, 1)
        levels = (300, -100), (500, 0), (800, -500), (2000, 2000)
        bands = [(base + (level + rise * green)).astype(np.uint16) for level, rise in levels]
        ingest(f"S2_{day}.tif", BANDS, bands, 0, "s2", scale=0.0001)
    for number in range(0, 5 * dates, 6):
        speckled = growth * np.float32(number / dates) + 1.5 * np.roll(noise, 3 * number + 1, 0)
        bands = [speckled - 12, speckled[::-1] - 19]
        ingest(f"S1_{first + timedelta(number)}.tif", ["vv", "vh"], bands, np.nan, "s1")
    return {share: str(first + timedelta(5 * number)) for number, share in targets.items()}


def _patchy(rng, side, pixels):
    coarse = rng.random((side // pixels + 2,) * 2, np.float32)
    return np.asarray(Image.fromarray(coarse).resize((side, side), Image.BILINEAR))


def orthomosaic(path, side):
    """RGBA in deflated strips, with a round outline, written a few rows at a time."""
    rng = np.random.default_rng(0)
    coarse = rng.integers(30, 220, (64, side // 16 + 1, 3), np.uint8)
    ground = np.asarray(Image.fromarray(coarse).resize((side, 1000), Image.BILINEAR))
    ground = np.moveaxis(ground + rng.integers(0, 6, ground.shape, np.uint8), -1, 0)
    across = np.linspace(-1, 1, side, dtype=np.float32)
    with rasterio.open(
        path, "w", "GTiff", side, side, 4, "EPSG:32633", Affine(0.08, 0, 5e5, 0, -0.08, 5.1e6),
        "uint8", photometric="rgb", alpha="yes", compress="deflate", zlevel=1, predictor=2,
        bigtiff="yes", num_threads="all_cpus",
    ) as file:  # fmt: skip
        for top in range(0, side, 1000):
            inside = across**2 + across[top : top + 1000, None] ** 2 < 1.3
            rows = np.concatenate([ground[:, : len(inside)] * inside, [inside * np.uint8(255)]])
            file.write(rows, window=((top, top + len(inside)), (0, side)))
    return path


def labels(path, like, size=256):
    with rasterio.open(like) as source:
        nir = source.read(source.count, window=((0, size), (0, size)))
        place = {"crs": source.crs, "transform": source.transform}
    with rasterio.open(path, "w", "GTiff", size, size, 1, dtype="uint8", **place) as file:
        file.write((nir // 700 + 1).astype(np.uint8), 1)
    return path


def cloud(path, count, seed=0):
    """An airborne survey at 10 points per square metre, in scan-line order, a chunk at a time."""
    rng, side = np.random.default_rng(seed), (count / 10) ** 0.5
    header = laspy.LasHeader(version="1.4", point_format=6)
    header.scales, header.offsets = [0.01] * 3, [500_000, 5_000_000, 0]
    header.add_crs(pyproj.CRS(32633))
    with laspy.open(path, "w", header=header) as file:
        for start in range(0, count, _CHUNK):
            along = np.arange(start, min(start + _CHUNK, count)) / count
            size = len(along)
            points = laspy.ScaleAwarePointRecord.zeros(size, header=header)
            x = side * abs((along * side * 1.6) % 2 - 1) + rng.normal(0, 0.05, size)
            tree = rng.random(size) < 0.2
            points.x, points.y = 500_000 + x, 5_000_000 + side * along + rng.normal(0, 0.05, size)
            points.z = 100 + 5 * np.sin(x / 40) + tree * rng.uniform(0, 15, size)
            points.classification = np.where(tree, 5, 2).astype(np.uint8)
            points.intensity = rng.integers(100, 2000, size)
            points.gps_time = 1000 + 60 * along
            file.write_points(points)
    return path
