"""Workspaces of the SAR and optical samples, in which some dates are replaced by full cloud."""

import os
import re
import shutil
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import rasterio

import swath

DATA = Path(os.environ.get("SWATH_TEST_DATA", Path(__file__).parents[3] / "shared/data")).resolve()
FULL_CLOUD = {"SCL": 9, "CLP": 100}
SCL_CLOUD = (3, 8, 9, 10)


@dataclass(frozen=True)
class Trial:
    name: str
    folders: dict  # each with a pattern for its withheld dates, or None

    def files(self, data):
        """Each file, and whether it is withheld."""
        for folder, pattern in self.folders.items():
            for path in sorted((data / "sar_optical" / folder).glob("*.tif")):
                optical = "S1_" not in path.name
                yield path, bool(pattern and optical and re.search(pattern, path.name))

    def workspace(self, data, folder):
        """With `s2` and `s1`. The pixels of the withheld dates are never read into it."""
        for path, withheld in self.files(data):
            target = folder / ("s1" if "S1_" in path.name else "s2") / path.parent.name / path.name
            target.parent.mkdir(parents=True, exist_ok=True)
            if withheld:
                _cloud_over(path, target)
            else:
                shutil.copyfile(path, target)
        ws = swath.open(folder / "workspace")
        ws.ingest(folder / "s2", "s2", scale=0.0001)
        ws.ingest(folder / "s1", "s1")
        return ws

    def truths(self, data):
        """The four-band files of the withheld dates that are under 1% cloudy."""
        for path, withheld in self.files(data):
            if withheld and "S2_" in path.name and cloud_mask(path).mean() < 0.01:
                yield path


def cloud_mask(path):
    """By the provider, on the picture's grid."""
    with rasterio.open(path) as picture:
        shape = picture.shape
    for kind in FULL_CLOUD:
        if (mask := path.with_name(path.name.replace("S2_", f"{kind}_"))).exists():
            with rasterio.open(mask) as file:
                codes = file.read(1, out_shape=shape)
            return np.isin(codes, SCL_CLOUD) if kind == "SCL" else codes >= 50
    return np.zeros(shape, bool)


def _cloud_over(source, target):
    with rasterio.open(source) as file:
        profile, tags, names = file.profile, file.tags(), file.descriptions
    kind = source.name.partition("_")[0]
    _write(target, profile, tags, names, FULL_CLOUD.get(kind, 8000))
    if kind not in FULL_CLOUD and not any(source.parent.glob("[SC][CL][LP]_*")):
        mask = profile | {"count": 1, "dtype": "uint8", "nodata": None}
        _write(target.with_name(source.name.replace("S2_", "CLM_")), mask, tags, ["cloud"], 1)


def _write(path, profile, tags, names, value):
    with rasterio.open(path, "w", **profile) as file:
        file.update_tags(**tags)
        file.descriptions = names
        file.write(np.full((file.count, *file.shape), value, profile["dtype"]))
