from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from swath import jobs
from swath.jobs import BatchError
from swath_catalog.errors import SwathError
from tests import make


def cut(path, share=0.6):
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * share)])
    return path


def big(path, **profile):
    return make.raster(path, make.noise((600, 600)), **profile)


BAD = {
    "missing": (lambda d: d / "2020-02-02.tif", "No such file"),
    "no match": (lambda d: d / "*.jp2", "No file matches"),
    "url": (lambda d: "ftp://127.0.0.1/a.tif", "Download it first"),
    "empty": (lambda d: cut(big(d / "2020-02-02.tif"), 0), "no format that Swath reads"),
    "cut strips": (lambda d: cut(big(d / "2020-02-02.tif")), "truncated"),
    "cut tiles": (
        lambda d: cut(big(d / "2020-02-02.tif", tiled=True, compress="lzw")),
        "truncated",
    ),
    "undated": (lambda d: make.band(d / "a.tif"), "no date.*--datetime"),
    "no crs": (lambda d: make.band(d / "2020-02-02.tif", crs=None), "--assume-crs"),
    "wrong crs": (lambda d: make.band(d / "2020-02-02.tif", crs="EPSG:4326"), "off the Earth"),
    "complex": (lambda d: make.band(d / "2020-02-02.tif", dtype="complex64"), "complex"),
    "cut laz": (lambda d: cut(make.cloud(d / "a.laz")), "truncated"),
    "cut las": (lambda d: cut(make.cloud(d / "a.las")), "truncated"),
    "cut header": (lambda d: cut(make.cloud(d / "a.las"), 0.001), "truncated"),
    "no points": (lambda d: make.cloud(d / "a.las", 0), "no points"),
    "cloud with no crs": (lambda d: make.cloud(d / "a.las", crs=None), "--assume-crs"),
}


@pytest.mark.parametrize(("write", "message"), BAD.values(), ids=BAD)
def test_a_bad_file_is_named_changes_nothing_and_spares_its_batch(ws, tmp_path, write, message):
    bad = write(tmp_path)
    with pytest.raises(BatchError, match=message):
        ws.ingest(bad, "c")
    assert not ws.root.exists()
    with pytest.raises(BatchError) as caught:
        ws.ingest([bad, make.band(tmp_path / "good_2020-01-01.tif")], "c")
    assert [failure.source for failure in caught.value.report.failed] == [str(bad)]
    assert [item.key for item in ws.search()] == [item.key for item in caught.value.report.written]
    before = make.contents(ws.root)
    with pytest.raises(BatchError):
        ws.ingest(bad, "other")
    assert make.contents(ws.root) == before


def test_a_truncated_replacement_leaves_the_stored_scene(ws, tmp_path):
    files = [big(tmp_path / f"{name}_2020-01-01.tif") for name in ("red", "nir")]
    ws.ingest(files, "c")
    before = make.contents(ws.root)
    cut(files[0])
    with pytest.raises(BatchError) as caught:
        ws.ingest(files, "c")
    assert (len(caught.value.report.unchanged), make.contents(ws.root)) == (1, before)


def test_a_file_that_changes_while_it_is_read_is_not_stored(ws, tmp_path):
    path = make.band(tmp_path / "2020-01-01.tif")

    def meddle(batch):
        make.band(path, value=2)
        return jobs.run_here(batch)

    with pytest.raises(BatchError, match="changed while it was read"):
        ws.running_on(meddle).ingest(path, "c")


def test_a_writer_that_loses_a_race_plans_again_and_keeps_both_bands(ws, tmp_path):
    red, nir = (make.band(tmp_path / f"{name}_2020-01-01.tif", name) for name in ("red", "nir"))

    def overtaken(batch):
        ws.ingest(nir, "c")
        return jobs.run_here(batch)

    ws.running_on(overtaken).ingest(red, "c")
    assert set(ws.cube("c")) == {"red", "nir"}
    assert len(list((ws.root / "assets/c").iterdir())) == 2  # the loser's first try is gone


def test_simultaneous_ingests_of_one_folder_store_each_scene_once(ws, tmp_path):
    folder = make.season(tmp_path / "in")
    with ThreadPoolExecutor(3) as pool:
        reports = list(pool.map(lambda _: ws.ingest(folder, "c"), range(3)))
    assert sum(len(report.written) for report in reports) == 6
    assert ws.sql("select count(*) from history").fetchall()[0] == (6,)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ([0.5, 1], "value 0.5"),
        ([-9999, 1], "value -9999"),
        ([70000, 1], "70000"),
        ([0, 0], "no labelled"),
    ],
)
def test_labels_are_whole_positive_numbers(ws, tmp_path, values, message):
    with pytest.raises(BatchError, match=message):
        ws.ingest(
            make.raster(tmp_path / "a.tif", np.array([values], "float32")), "c", kind="labels"
        )


@pytest.mark.parametrize("name", ["../up", "a/b", "..", "", "/tmp", "x" * 101, "models", "maps"])
def test_a_collection_name_cannot_leave_the_workspace_or_take_an_output(farm, tmp_path, name):
    with pytest.raises(SwathError, match="cannot name a collection|is for outputs"):
        farm.ingest(make.band(tmp_path / "2020-01-01.tif"), name)


def test_a_folder_that_holds_the_workspace_does_not_ingest_it(farm):
    with pytest.raises(BatchError) as caught:
        farm.ingest(farm.root.parent, "again")
    assert [f.source for f in caught.value.report.failed] == [str(farm.root.parent / "labels.tif")]
    assert len(farm.search("again")) == 7
