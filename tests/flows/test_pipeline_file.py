from pathlib import Path

import pytest

from swath_catalog.errors import SwathError
from swath_flows import pipeline

GOOD = """\
steps:
  - ingest:
      sources: in
      collection: s2
      datetime: 2020-01-01
  - train:
      stage: crops
      collection: s2
      labels: s2
      name: m
      season_start: 04-01
  - export:
      collection: s2
      output: out/a.tif
"""


def load(tmp_path, text, encoding="utf-8"):
    (tmp_path / "p.yaml").write_bytes(text.encode(encoding))
    return pipeline.load(tmp_path / "p.yaml")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (
            "datetime:",
            "datetme:",
            r"p.yaml:5: steps\[0\].ingest.datetme: No such key. Did you mean 'datetime'",
        ),
        ("2020-01-01", "01/02/2020", r":5: steps\[0\].ingest.datetime: .*not a date"),
        ("      name: m\n", "", r":6: steps\[1\].train.name: This key is required"),
        (
            "name: m",
            "name: m\n      epochs: many",
            r":11: steps\[1\].train.epochs: .*integer.*'many'",
        ),
        ("name: m", "name: m\n      bbox: [1, 2, 3]", r"train.bbox: .*four numbers"),
        ("name: m", "name: m\n      bbox_crs: EPSG:0", r"train.bbox_crs: .*not a known CRS"),
        (
            "name: m",
            "name: m\n      name: n",
            r":11: steps\[1\].train.name: This key appears twice",
        ),
        ("04-01", "13-01", r"train.season_start: .*MM-DD"),
        ("- export", "- publish", r":12: steps\[2\].publish: No such step"),
        ("a.tif", "a.png", r":14: steps\[2\].export.output: Cannot export"),
        (
            "sources: in",
            "sources: ${SWATH_UNSET}/in",
            r"ingest.sources\[0\]: .*SWATH_UNSET is not set",
        ),
        (
            "labels: s2",
            "labels: truth",
            r":9: steps\[1\].train.labels: No earlier step writes 'truth'",
        ),
        ("      sources", "\tsources", r"p.yaml:3: This is not valid YAML"),
        ("steps:", "step:", r":1: step: No such key"),
        (GOOD, "", "has the key 'steps'"),
        (GOOD, "steps: &a [*a]", "refers to itself"),
    ],
)
def test_a_mistake_is_reported_with_its_line_and_key(ws, tmp_path, old, new, message):
    with pytest.raises(SwathError, match=message):
        load(tmp_path, GOOD.replace(old, new)).check_against(ws)


def test_all_mistakes_are_reported_at_once(tmp_path):
    with pytest.raises(SwathError) as caught:
        load(tmp_path, GOOD.replace("collection: s2", "collection: a/b"))
    assert len(str(caught.value).splitlines()) == 3


def test_a_file_that_expands_without_end_is_refused(tmp_path):
    lines = [f"k{n}: &k{n} [{', '.join([f'*k{n - 1}' if n else 'x'] * 9)}]" for n in range(12)]
    with pytest.raises(SwathError, match="expands to over"):
        load(tmp_path, "\n".join(lines))


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (GOOD.replace("\n", "\r\n"), "utf-8-sig"),
        (GOOD, "utf-16"),
        (GOOD.replace("crops", "Crops"), "utf-8"),
        ("# A title\n---\n" + GOOD.replace("\n", "  \n\n"), "utf-8"),
        (GOOD.replace("season_start", "Season-Start").replace("in\n", "[in]\n"), "utf-8"),
    ],
)
def test_a_file_as_people_save_it_means_the_same(tmp_path, text, encoding):
    assert load(tmp_path, text, encoding).steps == load(tmp_path, GOOD).steps


@pytest.mark.parametrize("name", ["no", "010", "2020", "1.10"])
def test_a_name_stays_as_it_is_written(tmp_path, name):
    assert load(tmp_path, GOOD.replace("s2", name)).steps[0].collection == name


def test_paths_count_from_the_file_or_for_a_variable_from_here(tmp_path, monkeypatch):
    monkeypatch.setenv("DROP", "drop")
    text = GOOD.replace("sources: in", "sources: [in, '${DROP}/a', '${SWATH_UNSET:-../b}']")
    wanted = [tmp_path / "in", Path.cwd() / "drop/a", tmp_path.parent / "b"]
    assert load(tmp_path, text).steps[0].sources == list(map(str, wanted))
