# What has no wheel on PyPI (PDAL), and what must share its C++ runtime (torch, Arrow).
# Everything else comes from PyPI at the versions in constraints.txt.
name: swath
channels:
  - conda-forge
dependencies:
  - python=3.12
  - pip
  - python-pdal
  - libpdal-e57
  - sqlite>=3.45  # GDAL fails to load against an older one
  - pytorch-cpu
  - torchvision
  - pyarrow  # the PyPI build, imported first, breaks this torch and PDAL
