import shutil

import numpy as np
import pytest

from tests import clouds, make

X, Y, Z, _ = clouds.yard(50)


def survey(path, lift=0, **more):
    return clouds.las(path, X, Y, Z + lift, **more)


def ids(report):
    return {item.properties["swath:sources"][0]["checksum"]: item.id for item in report.items}


@pytest.mark.parametrize("together", [True, False])
def test_other_points_of_one_extent_are_an_item_of_their_own(ws, tmp_path, together):
    paths = [survey(tmp_path / f"{n}/tile.laz", n) for n in range(3)]
    for batch in [paths] if together else paths:
        report = ws.ingest(batch, "c")
    assert "cover another's ground on one date" in report.notes[0]
    assert [item.version for item in ws.search()] == [1, 1, 1]
    before = ids(report := ws.ingest(paths[::-1], "c"))
    assert (str(report), report.notes) == ("3 unchanged", [])
    survey(paths[1], 9)
    assert str(report := ws.ingest(paths, "c")) == "1 replaced, 2 unchanged"
    assert sorted(ids(report).values()) == sorted(before.values())


def test_a_file_of_the_same_name_date_and_extent_supersedes_from_another_path(ws, tmp_path):
    names = "a/2020-01-01.laz", "b/2020-01-01.laz", "b/veg_2020-01-01.laz", "c/2020-01-02.laz"
    reports = [ws.ingest(survey(tmp_path / name, n), "c") for n, name in enumerate(names)]
    assert list(map(str, reports)) == ["1 new", "1 replaced", "1 new", "1 new"]


@pytest.mark.parametrize("name", ["tile.laz", "2020-01-01.laz"])
def test_same_named_clouds_of_two_archives_both_stay(ws, tmp_path, name):
    folders = [survey(tmp_path / str(n) / name, n).parent for n in range(2)]
    archives = [shutil.make_archive(folder, "zip", folder) for folder in folders]
    assert [str(ws.ingest(archives, "c")) for _ in range(2)] == ["2 new", "2 unchanged"]


@pytest.mark.parametrize("crs", [None, make.CRS])
def test_of_one_cloud_in_several_formats_the_richest_goes_in(ws, tmp_path, crs):
    ws.ingest(survey(tmp_path / "plain.las"), "plain")
    survey(tmp_path / "in/m.laz", point_format=1, label=np.uint8(3))
    ws.export("plain", tmp_path / "in/m.copc.laz")
    np.savetxt(tmp_path / "in/m.xyz", np.column_stack([X, Y, Z]), "%.2f")
    report = ws.ingest(tmp_path / "in", "c", assume_crs=crs)
    assert [item.properties["swath:sources"][0]["name"] for item in report.items] == ["m.laz"]
    assert report.notes == ["Passed over for a richer file of the same name: m.copc.laz, m.xyz"]


def test_files_that_share_only_a_name_are_no_twins(ws, tmp_path):
    survey(tmp_path / "in/m.las")
    survey(tmp_path / "in/m.laz", 1)
    np.savetxt(tmp_path / "in/m.xyz", np.column_stack([X + 500, Y, Z]))
    np.savetxt(tmp_path / "in/m.txt", np.column_stack([X, Y, Z])[:20])
    assert str(ws.ingest(tmp_path / "in", "c", assume_crs=make.CRS)) == "4 new"
