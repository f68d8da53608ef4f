#!/bin/sh
# Builds .venv: from conda-forge where a conda client is on the PATH, else as a plain environment.
set -eu
cd "$(dirname "$0")/.."
conda=$(command -v micromamba || command -v mamba || command -v conda || true)

if [ -n "$conda" ]; then
    spec=$(mktemp -d)/environment.yml
    if command -v nvidia-smi > /dev/null && nvidia-smi > /dev/null; then
        sed s/pytorch-cpu/pytorch-gpu/ infra/environment.yml > "$spec"
    else
        cp infra/environment.yml "$spec"
    fi
    if ! cmp -s "$spec" .venv/environment.yml; then
        rm -rf .venv
        "$conda" env create --quiet --yes --prefix "$PWD/.venv" --file "$spec"
        cp "$spec" .venv/environment.yml
    fi
    rm -r "$(dirname "$spec")"
elif [ ! -x .venv/bin/python ]; then
    echo "No micromamba, mamba or conda: building a plain environment, without PDAL." >&2
    "${PYTHON:-python3}" -m venv .venv
fi

pip=".venv/bin/python -m pip install --quiet --disable-pip-version-check"
export PIP_ROOT_USER_ACTION=ignore
$pip --constraint infra/constraints.txt uv
if [ ! -d .venv/conda-meta ]; then
    # By pip, which honours the user's own source of torch builds.
    $pip --constraint infra/constraints.txt torch torchvision
fi
.venv/bin/uv pip install --quiet --python .venv/bin/python --compile-bytecode \
    --constraint infra/constraints.txt --editable ".[dev,leaves]"
