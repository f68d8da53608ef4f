#!/bin/sh
# Installs Swath as a user would, far from the checkout, and runs its demo.
set -eu
repository=$(cd "$(dirname "$0")/.." && pwd)
uv=$repository/.venv/bin/uv
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
unset SWATH_WORKSPACE PREFECT_API_URL PYTHONPATH

"$uv" build --quiet --wheel --out-dir dist "$repository"
python=$(command -v python3.11 || echo "$repository/.venv/bin/python")
"$python" -m venv plain
plain/bin/python --version
plain/bin/pip install --quiet --constraint "$repository/infra/constraints.txt" torch
"$uv" pip install --quiet --python plain/bin/python dist/swath-*.whl
plain/bin/swath demo from-wheel
test -s from-wheel/out/crops.tif

"$uv" pip uninstall --quiet --python plain/bin/python swath
plain/bin/pip install --quiet "git+file://$repository"
plain/bin/swath demo from-git
test -s from-git/out/crops.tif
