import csv
import io
import json
import os
import pty
import subprocess
import sys

import pystac
import pytest
from typer.testing import CliRunner

from swath.cli import app
from tests import make


@pytest.fixture
def swath(command, farm):
    def run(*arguments, status=0):
        done = command("-w", farm.root, *arguments)
        assert done.returncode == status, done.stderr
        return done

    return run


def test_from_files_to_a_scored_map(command, tmp_path):
    make.season(tmp_path / "in")
    make.labels(tmp_path / "labels.tif")
    lines = (
        "ingest in -c s2 --scale 0.0001",
        "ingest labels.tif -c truth --kind labels --class-names 1=rye",
        "train crops -c s2 --labels truth --name m --arch cnn2d --epochs 4 --filters 16,16",
        "predict m -c s2 --to crops --datetime 2020",
        "export crops -o crops.tif",
        "evaluate crops --truth truth --format json",
    )
    for line in lines:
        done = command(*line.split(), cwd=tmp_path)
        assert done.returncode == 0, done.stderr
        assert "\x1b" not in done.stderr and len(done.stderr.splitlines()) <= 1
    scores = json.loads(done.stdout)
    assert scores["overall_accuracy"] > 0.9
    assert scores["classes"][0]["name"] == "rye"
    assert (tmp_path / "workspace/swath.json").exists() and (tmp_path / "crops.tif").exists()


def test_search_prints_every_match_as_stac(swath):
    found = swath("search", "-c", "scenes", "--filter", "eo:cloud_cover = 0", "--format", "json")
    items = pystac.ItemCollection.from_dict(json.loads(found.stdout))
    assert [item.datetime.month for item in items] == [4, 5, 7]
    assert len(swath("search", "--datetime", "2020-04", "-c", "scenes").stdout.splitlines()) == 3


def test_sql_gives_row_objects_with_plain_values(swath):
    query = "select *, 1.5 as d, 'nan'::double as n, 2 as d from items where collection = 'maps'"
    (row,) = json.loads(swath("sql", query, "--format", "json").stdout)
    assert (row["datetime"], row["d"], row["d_1"], row["n"]) == (
        "2020-04-01T00:00:00Z",
        1.5,
        2,
        None,
    )
    assert row["geometry"].startswith("POLYGON") and row["properties"]["swath:model"] == "cnn"


def test_csv_keeps_text_from_becoming_a_formula(swath):
    query = "select name, -1 as n from class_stats"
    rows = list(csv.reader(io.StringIO(swath("sql", query, "--format", "csv").stdout)))
    assert rows == [["name", "n"], ["wheat", "-1"], ["옥수수", "-1"], ["'=grass", "-1"]]


def test_show_covers_every_kind(swath):
    wanted = {
        "": "6 raster items",
        "scenes": "red, nir, cloud",
        "labels": "옥수수",
        "lidar": "5000",
        "models/cnn": "Overall accuracy",
        "maps": "6 items of scenes (imagery)",
        "evaluations": "macro F1",
    }
    for name, text in wanted.items():
        assert text in swath("show", *filter(None, [name])).stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["search", "-c", "sceens"], "Did you mean 'scenes'"),
        (["predict", "nope", "-c", "scenes", "--to", "x"], "no 'nope'"),
        (["export", "maps", "-o", "/proc/none/a.tif"], "/proc/none"),
        (["sql", "select nope from items"], "nope"),
        (["sql", "select id::int from items"], "Conversion"),
        (["ingest", "a.tif", "-c", "x", "--datetime", "soon"], "datetime: 'soon' is not a date"),
    ],
)
def test_a_mistake_gives_one_message_and_changes_nothing(swath, farm, arguments, message):
    before = make.contents(farm.root)
    done = swath(*arguments, status=1)
    assert done.stderr.startswith("Error: ") and message in done.stderr
    assert (done.stdout, make.contents(farm.root)) == ("", before)


@pytest.mark.parametrize(
    ("line", "hint"),
    [
        ("sql query -w ws", "swath -w WORKSPACE sql"),
        ("train crops --workspace ws", "swath --workspace WORKSPACE train"),
        ("export -c crops -o a.tif", "swath export COLLECTION"),
    ],
)
def test_a_misplaced_option_is_told_its_place(line, hint):
    result = CliRunner().invoke(app, line.split())
    assert result.exit_code == 2 and hint in result.output


def test_only_a_table_cuts_long_cells(farm):
    line = ["-w", str(farm.root), "sql", "select repeat('x', 999), range(999)", "--format"]
    table, whole = (CliRunner().invoke(app, [*line, it]).output for it in ("table", "csv"))
    assert max(map(len, table.splitlines())) == 162 and "x" * 999 in whole


def test_a_mixed_batch_commits_the_good_and_lists_the_bad(swath, farm, tmp_path):
    good, undated = make.band(tmp_path / "2020-01-01.tif"), make.band(tmp_path / "a.tif")
    cut = make.raster(
        tmp_path / "2020-01-02.tif", make.noise((600, 600)), compress="lzw", tiled=True
    )
    cut.write_bytes(cut.read_bytes()[:100_000])
    done = swath("ingest", good, undated, cut, tmp_path / "gone.tif", "-c", "new", status=1)
    summary, *failures = done.stderr.splitlines()
    assert (summary, len(failures), len(farm.search("new"))) == ("new: 1 new, 3 failed", 3, 1)


@pytest.mark.parametrize(
    ("arguments", "unwanted"), [(["--help"], "duckdb"), (["sql", "select 1"], "pandas")]
)
def test_quick_commands_import_nothing_slow(command, farm, arguments, unwanted):
    done = command("-w", farm.root, *arguments, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {unwanted, "torch", "prefect", "xarray", "zarr", "rasterio"}


def test_a_terminal_gets_a_progress_bar():
    script = (
        "import time; from swath import progress\n"
        "with progress.bar('[Copying]', 2) as advance: time.sleep(0.6); advance(1); time.sleep(0.5)"
    )
    ours, theirs = pty.openpty()
    subprocess.run(
        [sys.executable, "-c", script], stderr=theirs, env=os.environ | {"TERM": "xterm"}
    )
    shown = os.read(ours, 1 << 16).decode()
    os.close(ours), os.close(theirs)
    assert "[Copying]" in shown and "50%" in shown
