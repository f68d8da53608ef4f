"""Workspaces and sources on a real S3 server."""

import json

import numpy as np
import pytest
import xarray as xr
from PIL import Image

import swath
from swath import SwathError
from swath.jobs import BatchError
from swath.sources import web
from swath_catalog import places
from tests import make


def fill(ws, folder):
    ws.ingest(folder / "scenes", "scenes", scale=0.0001)
    ws.ingest(folder / "labels.tif", "labels", kind="labels", datetime="2020")
    ws.ingest(folder / "fields.geojson", "fields", label_field="crop", datetime="2020")
    ws.ingest(folder / "cloud.laz", "lidar")
    ws.ingest(folder / "leaf.png", "photos")
    ws.terrain("lidar", to="terrain")
    ws.train("crops", "scenes", labels="labels", name="cnn", epochs=2)
    ws.predict("cnn", "scenes", to="maps")
    ws.evaluate("maps", truth="fields")
    ws.parcels("maps", parcels="fields", to="parcels")
    return ws


def test_every_command_gives_the_same_in_a_bucket(ws, s3, farm, command, tmp_path):
    folder = farm.root.parent
    west, south, east, north = farm.search("scenes")[0].geometry.buffer(-0.001).bounds
    ring = [[west, south], [east, south], [east, north], [west, south]]
    field = {"type": "Polygon", "coordinates": [ring]}
    feature = {"type": "Feature", "geometry": field, "properties": {"crop": 1}}
    (folder / "fields.geojson").write_text(json.dumps(feature))
    Image.fromarray(make.noise((40, 50, 3), "uint8")).save(folder / "leaf.png")
    local, remote = fill(ws, folder), fill(swath.open(s3.url()), folder)
    assert make.digest(remote) == make.digest(local)
    assert not list(places.staging(remote.root).rglob("*.zarr"))
    xr.testing.assert_identical(remote.cube("scenes").load(), local.cube("scenes").load())
    assert remote.points("lidar").read_all().to_pandas().equals(local.points("lidar").read_pandas())
    photo = str(local.search("photos")[0].key)
    assert np.array_equal(remote.photo(photo), local.photo(photo))
    for name, file in [("maps", "m.tif"), ("lidar", "l.copc.laz"), ("parcels", "p.parquet")]:
        ours, theirs = (
            it.export(name, tmp_path / str(n) / file) for n, it in enumerate((local, remote))
        )
        assert ours.paths[0].read_bytes() == theirs.paths[0].read_bytes()
    assert remote.export("evaluations", tmp_path / "report.html").written
    shown = command("-w", remote.root, "show", "maps").stdout
    assert f"{remote.root}/assets/maps/" in shown

    before = places.below(remote.root)
    assert places.below(fill(remote, folder).root) == before
    remote.remove("photos")
    assert [it.reason for it in remote.gc(keep="0").removed] == ["superseded"]
    assert not places.below(remote.root / "assets/photos")
    assert remote.verify().faults == []
    shard = remote.root / remote.search("lidar")[0].assets["data"]["href"] / "X/c.0"
    places.put(shard, bytes(len(shard.read_bytes())))
    assert [it.problem for it in remote.verify().faults] == ["damaged"]
    with pytest.raises(SwathError, match="is damaged"):
        remote.points("lidar").read_all()


def test_a_private_prefix_is_watched(ws, s3, tmp_path, monkeypatch):
    monkeypatch.setattr("swath.sources.ledger.WORTH", 1)
    prefix = places.at(s3.url())
    paths = [*sorted(make.season(tmp_path / "in").iterdir()), make.cloud(tmp_path / "c.laz")]
    assert str(ws.ingest(f"{prefix}/", "s2", watch=True)) == "nothing to do"
    with pytest.raises(BatchError, match="holds no file"):
        ws.ingest(f"{prefix}/", "s2")
    for path in paths:
        places.upload(path, prefix / "2020" / path.name)
    places.put(prefix / "README.md", b"")
    assert str(ws.ingest(str(prefix), "s2")) == "7 new"
    assert str(ws.ingest(f"{prefix}/*/S2_*-05-*.tif", "may")) == "2 new"
    assert str(ws.ingest(f"{prefix}/2020/{paths[-2].name}", "one")) == "1 new"

    asked, request = set(), web.request
    monkeypatch.setattr(
        web, "request", lambda url, *a, **k: asked.add(url.name) or request(url, *a, **k)
    )
    make.season(tmp_path / "in", dates=1, seed=1)
    places.upload(tmp_path / "in/S2_2020-04-01.tif", prefix / "2020/S2_2020-04-01.tif")
    assert str(ws.ingest(str(prefix), "s2")) == "1 replaced, 6 unchanged"
    assert asked == {"S2_2020-04-01.tif", "CLM_2020-04-01.tif", "c.laz"}
    secret = s3.settings["AWS_SECRET_ACCESS_KEY"]
    assert not any(it in str(ws.sql("from history").fetchall()) for it in ("X-Amz", secret))


def test_a_mistake_in_the_bucket_or_its_key_is_told(s3, command, tmp_path, monkeypatch):
    scene = make.band(tmp_path / "a_2020-01-01.tif")
    done = command("-w", "s3://other/ws", "ingest", scene, "-c", "a")
    assert "Check the bucket" in done.stderr and len(done.stderr.splitlines()) == 1
    assert "There is no workspace" in command("-w", s3.url(), "search").stderr
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong-secret")
    done = command("-w", s3.url(), "search")
    assert "403 Forbidden" in done.stderr and "wrong-secret" not in done.stderr
    with pytest.raises(SwathError, match="s3://BUCKET/PATH") as caught:
        swath.open("s3://me:secret@bucket/ws")
    assert "secret" not in str(caught.value)
