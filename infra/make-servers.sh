#!/bin/sh
# Builds .venv/servers. Without a conda client it stays empty, and the tests that need it skip.
set -eu
cd "$(dirname "$0")/.."
conda=$(command -v micromamba || command -v mamba || command -v conda || true)
rm -rf .venv/servers
if [ -n "$conda" ]; then
    "$conda" env create --quiet --yes --prefix "$PWD/.venv/servers" --file infra/servers.yml
fi
mkdir -p .venv/servers
