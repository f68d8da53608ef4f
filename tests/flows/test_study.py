import json

import pytest

import swath
from swath import SwathError
from swath.stages.crops.lesson import Lesson
from swath_flows import run_study
from tests import make, make_restore

STUDY = """\
train:
  stage: crops
  collection: scenes
  labels: labels
  epochs: 1
  bbox: [500000, 4999700, 500700, 5000000]
  bbox_crs: EPSG:32633
evaluate:
  truth: labels
  bbox: [500000, 4999400, 500700, 4999650]
  bbox_crs: EPSG:32633
grid:
  - arch: svm
  - arch: cnn2d
    patch: [1, 9]
fractions: [0.05, 0.2]
"""


def written(tmp_path, text=STUDY):
    (path := tmp_path / "trial.yaml").write_text(text)
    return path


def test_a_study_resumes_and_its_scores_and_tests_can_be_queried(
    farm, tmp_path, monkeypatch, command
):
    trained, train = [], Lesson.train

    def interrupted(lesson):
        if trained.append(lesson.key) or len(trained) == 3:
            raise KeyboardInterrupt
        return train(lesson)

    monkeypatch.setattr(Lesson, "train", interrupted)
    with pytest.raises(KeyboardInterrupt):
        run_study(written(tmp_path), farm.root)
    item = run_study(written(tmp_path), farm.root)
    assert (len(trained), len(set(trained))) == (7, 6)
    assert set(item.assets) == {"by_arch", "by_patch", "by_fraction", "report"}
    query = """select count(*) from studies s join metrics m using (model, split, metric, value)
               where metric = 'macro_f1' and split = 'test' and (settings ->> 'arch') = 'cnn2d'"""
    assert farm.sql(query).fetchall() == [(4,)]
    tests = farm.sql("select model, other_model, wins, losses from mcnemar").fetchall()
    assert len(tests) == 2
    for *names, wins, losses in tests:
        one, other = (farm.cube(it)["class"].values == make.cover()[35:] for it in names)
        assert (wins, losses) == ((one & ~other).sum(), (other & ~one).sum())
    before = make.contents(farm.root)
    done = command("-w", farm.root, "study", tmp_path / "trial.yaml")
    assert "McNemar" in done.stdout and "report.html" in done.stderr
    assert make.contents(farm.root) == before


def test_the_command_and_python_both_use_the_workspace_that_the_file_names(farm, tmp_path, command):
    one = STUDY.partition("evaluate:")[0] + "grid: {arch: cnn2d}"
    path = written(tmp_path, f"workspace: {farm.root}\n{one}")
    report = farm.root / run_study(path).assets["report"]["href"]
    assert str(report) in command("study", path, cwd=tmp_path).stderr


def test_a_study_of_restoration_goes_on_past_a_run_that_fails(tmp_path):
    ws = make_restore.archive(swath.open(tmp_path / "ws"), tmp_path, range(2))
    train = {"stage": "restore", "collection": "s2", "epochs": 1, "filters": 4, "patch": 16}
    study = {"train": train, "grid": {"bands": ["nir", "red,nir", "swir16"]}, "fractions": 0.5}
    with pytest.raises(SwathError, match=r"(?s)1 of 3 runs failed.*no band 'swir16'"):
        run_study(written(tmp_path, json.dumps(study)), ws.root)
    query = "select split, count(*) from studies where metric = 'filled_rmse' group by 1"
    assert ws.sql(query).fetchall() == [("validation", 2)]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("[1, 9]", "[1, 8]", r"trial.yaml:15: grid\[1\].patch: 8 is even[^\n]*$"),
        ("patch:", "pach:", r":15: grid\[1\].pach: No such key. Did you mean 'patch'"),
        ("0.2]", "20]", r":16: fractions: .*less than or equal to 1"),
        ("epochs: 1", "name: m", r":5: train.name: The study sets this key itself"),
        ("truth: labels", "truth: other", r":9: evaluate.truth: .*'other'[^\n]*$"),
        ("fractions:", f"seeds: {list(range(200))}\nfractions:", "over 1000 runs"),
        (STUDY, "- a", "has the keys 'train' and 'grid'"),
    ],
)
def test_a_mistake_is_reported_with_its_line_before_any_run(farm, tmp_path, old, new, message):
    before = make.contents(farm.root)
    with pytest.raises(SwathError, match=message):
        run_study(written(tmp_path, STUDY.replace(old, new)), farm.root)
    assert make.contents(farm.root) == before
