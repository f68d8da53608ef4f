# What has no wheel on PyPI (PDAL), and what must share its C++ runtime (torch, Arrow).
# Everything else comes from PyPI at the versions in constraints.txt.
name: swath
channels:
  - conda-forge
dependencies:
  - python=3.12
  - pip
  - python-pdal=3.5
  - libpdal-e57
  - sqlite>=3.45  # GDAL fails to load against an older one
  - pytorch-cpu=2.13
  - torchvision=0.28
  - libgdal-core>=3.13  # its gdalinfo reads the store, which the tests check
  - pyarrow=25  # the PyPI build, imported first, breaks this torch and PDAL
