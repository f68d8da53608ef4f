"""A seeded synthetic farm landscape: a season of cloudy scenes and SAR, labels and LiDAR."""

from __future__ import annotations

from datetime import date, timedelta
from pathlib import Path
from typing import NamedTuple

import laspy
import numpy as np
import pyproj
import rasterio
from affine import Affine
from PIL import Image

from swath.store.grids import Array

SIZE = 384  # pixels of 10 m
CRS = "EPSG:32631"
TRANSFORM = Affine(10, 0, 600_000, 0, -10, 5_350_000)


class Cover(NamedTuple):
    name: str
    colour: tuple[int, int, int]
    peak: float  # the day of the year when it is greenest
    length: float  # days that it takes to green up, and to fade
    least: float  # canopy cover, 0 to 1
    most: float


COVERS = {
    1: Cover("wheat", (226, 190, 82), 135, 48, 0.05, 0.90),
    2: Cover("maize", (232, 131, 52), 212, 40, 0.02, 0.95),
    3: Cover("rapeseed", (205, 222, 70), 115, 42, 0.10, 0.85),
    4: Cover("sugar beet", (158, 86, 160), 225, 58, 0.02, 0.90),
    5: Cover("grass", (134, 190, 110), 150, 110, 0.45, 0.80),
    6: Cover("forest", (36, 104, 62), 195, 85, 0.35, 1.00),
    7: Cover("water", (58, 120, 186), 0, 1, 0.00, 0.00),
}
_FOREST, _WATER = 6, 7
_BANDS = ("blue", "green", "red", "nir")
_SOIL, _LEAF, _RIVER, _CLOUD = np.array(
    [
        [0.09, 0.12, 0.16, 0.24],
        [0.02, 0.07, 0.03, 0.48],
        [0.05, 0.06, 0.04, 0.02],
        [0.5, 0.5, 0.5, 0.55],
    ]
)[:, :, None, None]
_BARE, _CANOPY = np.array([[0.04, 0.004], [0.09, 0.035]])[:, :, None, None]  # VV and VH power
_LOOKS = 10


def generate(folder: Path, seed: int = 7) -> None:
    rng = np.random.default_rng(seed)
    (speckle,) = rng.spawn(1)
    parcels, codes = _land(rng)
    count = parcels.max() + 1
    shift, vigour, soil = (rng.normal(0, s, count)[parcels] for s in (7, 0.07, 0.1))
    peak, length, least, most = np.array([(0, 1, 0, 0), *(c[2:] for c in COVERS.values())]).T[
        :, codes
    ]
    texture = _smooth(rng, 96)
    for step in range(14):
        day = date(2024, 3, 10) + timedelta(16 * step + int(rng.integers(-3, 4)))
        season = np.exp(-(((day.timetuple().tm_yday - peak - shift) / length) ** 2))
        canopy = np.clip((least + (most - least) * season) * (1 + vigour + 0.05 * texture), 0, 1)
        ground = _SOIL * (1 + soil) * (1 - canopy) + _LEAF * canopy
        ground = np.where(codes == _WATER, _RIVER, ground * np.where(codes == _FOREST, 0.7, 1))
        thickness = np.clip(
            (_smooth(rng, 7) + 0.2 * _smooth(rng, 30) - rng.uniform(0.3, 2)) * 3, 0, 1
        )
        picture = ground + (_CLOUD - ground) * thickness + rng.normal(0, 0.006, ground.shape)
        stored = np.clip(picture * 10_000, 1, 10_000).astype(np.uint16)
        _write(folder / "scenes" / f"S2_{day}.tif", stored, _BANDS)
        cloudy = (thickness > 0).reshape(SIZE // 2, 2, SIZE // 2, 2).any(axis=(1, 3))
        _write(
            folder / "scenes" / f"SCL_{day}.tif",
            np.where(cloudy, 9, 4).astype(np.uint8)[None],
            ("SCL",),
        )
        power = np.where(codes == _WATER, _BARE / 8, _BARE + _CANOPY * canopy)
        power = (power * speckle.gamma(_LOOKS, 1 / _LOOKS, power.shape)).astype(np.float32)
        _write(folder / "sar" / f"S1_{day + timedelta(1)}.tif", power, ("vv", "vh"))
    surveyed = rng.random(count)[parcels] < 0.6
    labels = folder / "crops_2024.tif"
    _write(
        labels, np.where(surveyed | (codes == _WATER), codes, 0).astype(np.uint8)[None], ("crop",)
    )
    with rasterio.open(labels, "r+") as file:
        file.update_tags(1, **{f"CLASS_{code}": cover.name for code, cover in COVERS.items()})
        file.write_colormap(1, {code: cover.colour for code, cover in COVERS.items()})
    _farmyard(rng, folder / "farmyard_2024-06-20.laz")


def _land(rng: np.random.Generator) -> tuple[Array, Array]:
    """Parcel numbers and cover codes: slanted strips of fields, woods and a river."""
    y, x = np.mgrid[:SIZE, :SIZE].astype(float)
    along, across = x + 0.25 * y, y - 0.25 * x + SIZE / 4 + 3 * _smooth(rng, 3)
    strip = np.searchsorted(np.cumsum(rng.uniform(18, 36, 40)), across)
    width, start = rng.uniform(14, 34, 41)[strip], rng.uniform(0, 30, 41)[strip]
    parcels = strip * 64 + ((along + start) // width).astype(int)
    codes = rng.choice([1, 2, 3, 4, 5], parcels.max() + 1, p=[0.3, 0.22, 0.14, 0.12, 0.22])[parcels]
    codes[_smooth(rng, 7) + 0.2 * _smooth(rng, 30) > 1.2] = _FOREST
    from_river = abs(x - SIZE * 0.62 - 34 * np.sin(y / 47) - 9 * np.sin(y / 17))
    codes[from_river < 11] = 5
    codes[from_river < 4] = _WATER
    return parcels, codes


def _smooth(rng: np.random.Generator, cells: int) -> Array:
    """Noise of about unit spread, with `cells` bumps across the landscape."""
    coarse = Image.fromarray(rng.normal(size=(cells, cells)).astype(np.float32))
    return np.asarray(coarse.resize((SIZE, SIZE), Image.Resampling.BICUBIC))


def _write(path: Path, data: Array, names: tuple[str, ...]) -> None:
    count, height, width = data.shape
    path.parent.mkdir(parents=True, exist_ok=True)
    transform = TRANSFORM @ Affine.scale(SIZE // width)
    with rasterio.open(
        path, "w", "GTiff", width, height, count, CRS, transform, data.dtype, 0, compress="deflate"
    ) as file:
        file.write(data)
        file.descriptions = names
        file.update_tags(NOTE="Synthetic data from the Swath demo.")


def _farmyard(rng: np.random.Generator, path: Path) -> None:
    """120 m square: sloping ground, three barns and trees, in ASPRS classes."""
    x, y = rng.uniform(0, 120, (2, 150_000))
    height, classes = np.zeros(len(x)), np.full(len(x), 2, np.uint8)
    for east, north, radius in rng.uniform((4, 75, 2.5), (116, 116, 6), (36, 3)):
        crown = 2.4 * np.sqrt(np.maximum(radius**2 - (x - east) ** 2 - (y - north) ** 2, 0))
        hit = (crown > height) & (rng.random(len(x)) < 0.8)
        height[hit], classes[hit] = crown[hit], 5
    for east, north, length, width in ((35, 45, 18, 7), (80, 50, 14, 9), (60, 18, 24, 6)):
        roof = (abs(x - east) < length) & (abs(y - north) < width)
        height[roof], classes[roof] = 9 - 0.5 * abs(y[roof] - north), 6
    header = laspy.LasHeader(version="1.4", point_format=6)
    header.scales, header.offsets = [0.01] * 3, [601_000, 5_348_500, 0]
    header.system_identifier = "synthetic"
    header.add_crs(pyproj.CRS(CRS))
    cloud = laspy.LasData(header)
    cloud.x, cloud.y = x + 601_000, y + 5_348_500
    cloud.z = 80 + 0.02 * x + height + rng.normal(0, 0.03, len(x))
    cloud.classification = classes
    cloud.intensity = rng.integers(200, 1200, len(x))
    cloud.return_number = cloud.number_of_returns = np.ones(len(x), np.uint8)
    cloud.write(path)
