"""Class files, heights above the ground, and the variation of samples."""

import numpy as np
import pytest

from swath import SwathError
from swath.stages.points import relief, traits, variation
from swath.stages.points.landscaping import Roles
from swath.stages.points.reading import ABSENT, Points
from swath.stages.points.schemes import Scheme
from swath.store.points import Cloud
from tests import clouds, make


def scheme(tmp_path, text):
    (path := tmp_path / "classes.yaml").write_text(text, "utf-8")
    return Scheme.load(str(path))


@pytest.mark.parametrize(
    "text",
    [
        "Ground: [2]\n숲: [5, 3]\nno: [010]",
        "\ufeff# Ours\r\n\r\nGround: 2\r\n숲: 5, 3\r\nno: '10'\r\n",
        "Ground:\n  - 2.0\n숲: [5; 3]\nno: 10",
        '{"Ground": [2], "숲": [5, 3, 5], "no": [10]}',
    ],
)
def test_a_class_file_may_be_written_in_many_ways(tmp_path, text):
    assert scheme(tmp_path, text).codes == {"Ground": [2], "숲": [5, 3], "no": [10]}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "not a class file"),
        ("- ground", "not a class file"),
        ("2: ground", ":1: '2' needs whole codes"),
        ("a: [1]\nb: []", ":2: 'b' needs whole codes"),
        ("a: [1]\nb: [2.5]", ":2: 'b' needs whole codes"),
        ("a: [1]\nb: [256]", ":2: LAS has no code 256"),
        ("a: [1]\nb: [2, 1]", ":2: The code 1 belongs to an earlier class"),
        ("a: [1]\nA: [2]", ":2: The class 'A' appears twice"),
        ("classes:\n  a: [1]", ":1: This is nested too deeply"),
        ("a: [1", "not valid YAML"),
    ],
)
def test_a_bad_class_file_is_refused_with_its_line(tmp_path, text, message):
    with pytest.raises(SwathError, match=message):
        scheme(tmp_path, text)


def test_names_from_ingest_outrank_a_ready_schemes_codes(ws, tmp_path):
    path = clouds.las(
        tmp_path / "a.las", [make.LEFT] * 4, [make.TOP] * 4, range(4), classification=[0, 2, 6, 66]
    )
    (item,) = ws.ingest(path, "c", class_names={0: "bridge", 2: "Reservoir"}).items
    rural = Scheme.load("rural")
    *known, virtual = rural.lookup(item)[[0, 2, 6, 66]]
    assert [list(rural.codes)[n] for n in known] == ["Bridge", "Reservoir", "House"]
    assert (virtual, len(rural.codes)) == (ABSENT, 10)
    assert rural.roles == Roles(ground=[4, 5], water=[1], bridge=[0], building=[8])


def test_eight_and_sixteen_bit_colours_give_the_same_traits(ws, tmp_path):
    cloud, found = clouds.village(side=15), []
    red = np.random.default_rng(0).integers(1, 256, 900)
    for factor in (1, 256):
        path = clouds.las(tmp_path / f"{factor}.las", point_format=7, red=red * factor, **cloud)
        opened = Cloud.open(ws.root, ws.ingest(path, f"c{factor}").items[0])
        found.append(traits.Scales.of(opened, ("colour",)).read(opened, slice(None), 900))
    assert (found[0] == found[1]).all()
    assert np.ptp(found[0][:, 7].astype(int)) > 190


def test_the_ground_runs_under_roofs_and_over_stray_points():
    x, y, z, codes = clouds.yard()
    xyz = (np.array([x - make.LEFT, y - make.TOP, z]) * 1000).astype(np.float32)
    xyz[2, ::50] -= np.random.default_rng(0).uniform(4000, 60_000, 800)
    errors = relief.ground(xyz, 500) / 1000 - clouds.slope(x, y)
    inner = (abs(xyz[:2] - 50_000) < 30_000).all(axis=0)
    assert abs(errors[inner & (codes == 2)]).max() < 0.3
    assert abs(errors[codes == 6]).max() < 1.2


def test_synthetic_water_is_level_and_synthetic_bridges_stand_above_the_ground():
    cloud, made, heights = clouds.village(side=45), set(), []
    centred = np.array([cloud[axis] - cloud[axis].mean() for axis in "xyz"], np.float32) * 1000
    for seed in range(60):
        labels = (cloud["classification"] != 2).astype(np.int16)
        points = Points(centred.copy(), np.zeros((len(labels), traits.COUNT), np.int8), labels)
        variation.vary(points, 500, Roles([0], [2], [3], []), np.random.default_rng(seed))
        made |= set(labels.tolist())
        if (labels == 2).any():
            assert points.xyz[2, labels == 2].std() < 200
        if (labels == 3).any():
            xyz = points.xyz[:, labels != ABSENT]
            heights.append((xyz[2] - relief.ground(xyz, 500))[labels[labels != ABSENT] == 3].max())
    assert made >= {0, 1, 2, 3}
    assert np.median(heights) > 2000
