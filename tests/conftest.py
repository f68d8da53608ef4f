import os
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
from hypothesis import settings

import swath
from tests import make, services

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")

if "PYTEST_XDIST_WORKER" in os.environ:  # the workers have the cores between them
    os.environ.setdefault("OMP_NUM_THREADS", "1")

PROGRAMS = Path(sys.executable).parent


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        from swath.nets import device

        if device.pick().type == "cpu":
            pytest.skip("needs a GPU")


@pytest.fixture(autouse=True)
def _own_settings(monkeypatch):
    for name in ("SWATH_WORKSPACE", "SWATH_TOKEN", "PREFECT_API_URL"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture(scope="session")
def _s3(tmp_path_factory):
    with services.S3(tmp_path_factory.mktemp("s3")) as server:
        yield server


@pytest.fixture
def s3(_s3, monkeypatch):
    """A real S3 server, which the environment names."""
    for name, value in _s3.settings.items():
        monkeypatch.setenv(name, value)
    return _s3


@pytest.fixture(scope="session")
def prefect(tmp_path_factory):
    """A Prefect server of the user's own."""
    with services.prefect(tmp_path_factory.mktemp("prefect")) as server:
        yield server


@pytest.fixture
def serving(tmp_path, monkeypatch):
    """Starts `swath serve` for a workspace, and gives an HTTP client of it."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    with ExitStack() as stack:
        yield lambda ws, token=None: stack.enter_context(services.swath(ws, token))


@pytest.fixture
def ws(tmp_path):
    return swath.open(tmp_path / "workspace")


@pytest.fixture(scope="session")
def data():
    default = Path(__file__).parents[2] / "shared" / "data"
    folder = Path(os.environ.get("SWATH_TEST_DATA", default)).resolve()
    if not folder.is_dir():
        pytest.skip("needs the sample data: set SWATH_TEST_DATA")
    return folder


@pytest.fixture(scope="session")
def program():
    """Runs one of conda-forge's programs, such as gdalinfo or pdal, and gives its output."""

    def run(name, *arguments):
        if not (path := shutil.which(name, path=PROGRAMS)):
            pytest.skip(f"needs {name} from the conda environment")
        done = subprocess.run([path, *map(str, arguments)], capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


@pytest.fixture(scope="session")
def command():
    """Runs `swath` in a process of its own."""

    def run(*arguments, **keywords):
        line = [PROGRAMS / "swath", *map(str, arguments)]
        done = subprocess.run(line, capture_output=True, text=True, timeout=400, **keywords)
        assert "Traceback" not in done.stderr, done.stderr
        return done

    return run


@pytest.fixture(scope="session")
def _farm(tmp_path_factory):
    folder = tmp_path_factory.mktemp("farm")
    ws = swath.open(folder / "workspace")
    ws.ingest(make.season(folder / "scenes"), "scenes", scale=0.0001)
    names = {1: "wheat", 2: "옥수수", 3: "=grass"}
    ws.ingest(make.labels(folder / "labels.tif"), "labels", kind="labels", class_names=names)
    ws.ingest(make.cloud(folder / "cloud.laz"), "lidar")
    ws.train("crops", "scenes", labels="labels", name="cnn", epochs=4)
    ws.predict("cnn", "scenes", to="maps")
    ws.evaluate("maps", truth="labels")
    return folder


@pytest.fixture
def farm(_farm, tmp_path):
    """A moved copy of a workspace with an item of every kind. Its sources lie beside it."""
    return swath.open(shutil.copytree(_farm, tmp_path / "farm") / "workspace")
