import io
import shutil
import tarfile
import zipfile

import pytest

from swath.jobs import BatchError
from swath.sources import archives
from tests import make, products


def zipped(path, members):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return path


def tarred(path, members):
    with tarfile.open(path, "w:gz" if path.suffix == ".gz" else "w") as archive:
        for name, content in members.items():
            entry = tarfile.TarInfo(name)
            if isinstance(content, bytes):
                entry.size = len(content)
            else:
                entry.type, entry.linkname, content = tarfile.SYMTYPE, str(content), b""
            archive.addfile(entry, io.BytesIO(content))
    return path


PACKERS = {"a.zip": zipped, "a.tar": tarred, "a.tar.gz": tarred}


@pytest.fixture
def picture(tmp_path):
    return make.band(tmp_path / "2020-01-01.tif").read_bytes()


def test_an_archive_is_a_folder_and_stays_shut_once_it_is_stored(ws, tmp_path, monkeypatch):
    make.cloud(make.season(tmp_path / "in", dates=2) / "a.laz")
    archive = shutil.make_archive(tmp_path / "all", "zip", tmp_path / "in")
    assert len(ws.ingest(archive, "c").written) == 3
    assert len(ws.ingest(archive, "c", scale=0.5).written) == 2
    ws.ingest(archive, "other")
    monkeypatch.delattr(archives, "unpack")
    assert len(ws.ingest(archive, "other").unchanged) == 3


def test_a_corrected_archive_supersedes_its_items(ws, tmp_path):
    for rows in (20, 19):
        content = make.band(tmp_path / "a.tif", shape=(rows, 20)).read_bytes()
        ws.ingest(zipped(tmp_path / "a.zip", {"x/2020-01-01.tif": content}), "c")
    assert [item.version for item in ws.search()] == [2]


def test_a_bad_member_is_named_by_its_archive_every_time(ws, tmp_path, picture):
    archive = zipped(tmp_path / "a.zip", {"2020-01-01.tif": picture, "x/undated.tif": picture})
    for _ in range(2):
        with pytest.raises(BatchError, match=f"^{archive}/x/undated.tif: It has no date"):
            ws.ingest(archive, "c")
    assert len(ws.search()) == 1


@pytest.mark.parametrize("name", PACKERS)
@pytest.mark.parametrize("entry", ["../../../{}", "a/../../{}", "..\\{}", "/{}"])
def test_an_archive_cannot_write_outside_its_folder(
    ws, tmp_path, monkeypatch, picture, name, entry
):
    (temporary := tmp_path / "deep/down/tmp").mkdir(parents=True)
    monkeypatch.setattr("tempfile.tempdir", str(temporary))
    target = str(tmp_path / "escaped.tif")[1:] if entry[0] == "/" else "escaped.tif"
    archive = PACKERS[name](tmp_path / name, {entry.format(target): picture})
    with pytest.raises(BatchError, match="points outside the archive"):
        ws.ingest(archive, "c")
    assert (list(tmp_path.rglob("*escaped*")), list(temporary.iterdir())) == ([], [])


def test_links_in_an_archive_lead_nowhere(ws, tmp_path, picture):
    (outside := tmp_path / "outside").mkdir()
    members = {
        "door": outside,
        "door/2020-01-02.tif": picture,
        "2020-01-01.tif": tmp_path / "2020-01-01.tif",
    }
    ws.ingest(tarred(tmp_path / "a.tar", members), "c")
    assert ([item.datetime.day for item in ws.search()], list(outside.iterdir())) == ([2], [])


def test_a_stac_item_in_an_archive_cannot_read_files_outside_it(ws, tmp_path, picture):
    item = {
        "stac_version": "1.0.0",
        "id": "a",
        "geometry": None,
        "properties": {"datetime": "2020-01-01"},
    }
    item["assets"] = {"red": {"href": str(tmp_path / "2020-01-01.tif")}}
    content = products.write(tmp_path / "item.json", item).read_bytes()
    with pytest.raises(BatchError, match="points outside its archive"):
        ws.ingest(zipped(tmp_path / "a.zip", {"item.json": content}), "c")


@pytest.mark.parametrize("name", ["a.zip", "a.tar.gz"])
def test_an_archive_that_expands_past_the_limit_is_refused(ws, tmp_path, monkeypatch, name):
    monkeypatch.setattr(archives, "SMALL", 1 << 20)
    with pytest.raises(BatchError, match="expands past the limit of 200 times"):
        ws.ingest(PACKERS[name](tmp_path / name, {"a.tif": bytes(4 << 20)}), "c")


@pytest.mark.parametrize("name", PACKERS)
def test_a_truncated_archive_is_refused(ws, tmp_path, name):
    content = make.raster(tmp_path / "a.tif", make.noise((200, 200))).read_bytes()
    archive = PACKERS[name](tmp_path / name, {"2020-01-01.tif": content})
    archive.write_bytes(archive.read_bytes()[:20_000])
    with pytest.raises(BatchError, match=f"{name}: It is truncated or damaged"):
        ws.ingest(archive, "c")
    assert not ws.root.exists()


def test_an_archive_in_an_archive_is_not_opened(ws, tmp_path, picture):
    inner = zipped(tmp_path / "inner.zip", {"2020-01-02.tif": picture}).read_bytes()
    report = ws.ingest(zipped(tmp_path / "a.zip", {"2020-01-01.tif": picture, "b.zip": inner}), "c")
    assert (len(report.written), report.notes) == (1, ["Passed over 1 other file: b.zip"])
    with pytest.raises(BatchError, match="holds no file that Swath reads"):
        ws.ingest(zipped(tmp_path / "a.zip", {"b.zip": inner}), "c")


def test_a_tar_that_is_cut_between_its_members_is_refused(ws, tmp_path, picture):
    archive = tarred(tmp_path / "a.tar", {"2020-01-01.tif": picture, "mask.tif": picture})
    archive.write_bytes(archive.read_bytes()[: archive.read_bytes().index(b"mask.tif")])
    with pytest.raises(BatchError, match="its end is missing"):
        ws.ingest(archive, "c")


def test_two_archives_add_to_one_scene_but_never_take_turns_in_it(ws, tmp_path):
    for name, band, value in (("a", "red", 1), ("b", "red", 2), ("c", "nir", 3)):
        content = make.band(tmp_path / "x.tif", band, value).read_bytes()
        zipped(tmp_path / f"{name}.zip", {f"{name}_2020-01-01.tif": content})
    for _ in range(2):
        with pytest.raises(BatchError, match="b.zip: It and another source both give c/2020"):
            ws.ingest(tmp_path / "*.zip", "c")
        assert (ws.cube("c").red.mean(), ws.cube("c").nir.mean(), ws.search()[0].version) == (
            1,
            3,
            2,
        )
    assert len(list((ws.root / "assets/c").iterdir())) == 2
