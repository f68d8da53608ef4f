BIN := .venv/bin

.PHONY: env servers soak demo test lint wheel-test bench bench-gpu accuracy pins

env: .venv/.ready

.venv/.ready: pyproject.toml infra/environment.yml infra/constraints.txt infra/make-env.sh
	sh infra/make-env.sh
	touch $@

demo: env
	$(BIN)/swath demo

# The servers that tests start, which only conda provides.
servers: env .venv/servers/.ready

.venv/servers/.ready: infra/servers.yml | .venv/.ready
	sh infra/make-servers.sh
	touch $@

test: servers
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadgroup

lint: env
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

# Runs the demo outside the checkout on plain Python 3.11: from a wheel, then from a git URL.
wheel-test: env
	sh infra/wheel-test.sh

bench: env
	$(BIN)/uv pip install --quiet --python $(BIN)/python --constraint infra/constraints.txt --editable ".[bench]"
	$(BIN)/python -m tests.benchmarks $(ONLY)

bench-gpu: env
	$(BIN)/python -m tests.benchmarks.gpu

soak: servers
	SWATH_KILLS=200 $(BIN)/pytest -s tests/upkeep/test_crashes.py

accuracy: env
	$(BIN)/python -m tests.benchmarks.restoration_accuracy
	$(BIN)/python -m tests.benchmarks.crop_accuracy
	$(BIN)/python -m tests.benchmarks.point_accuracy
	$(BIN)/python -m tests.benchmarks.leaf_accuracy

# Records the versions now in .venv as the ones to install.
pins: env
	$(BIN)/python infra/pins.py > infra/constraints.txt
