"""Traps in mixing conda-forge's builds with wheels."""

import importlib.util
import subprocess
import sys

import pytest
import rasterio


def test_gdal_loads_and_is_new_enough_for_geozarr(program):
    version = program("gdalinfo", "--version").split()[1]
    assert tuple(map(int, version.split(".")[:2])) >= (3, 13)


@pytest.mark.skipif(not importlib.util.find_spec("pdal"), reason="needs the conda environment")
def test_torch_and_pdal_load_after_pyarrow():
    assert subprocess.run([sys.executable, "-c", "import pyarrow, torch, pdal"]).returncode == 0


def test_rasterio_reads_jpeg_2000():
    with rasterio.Env() as gdal:
        assert "JP2OpenJPEG" in gdal.drivers()
