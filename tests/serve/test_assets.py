"""Other programs reading what is served, and what must not be."""

import json
import os
import re
import signal
import time

import httpx
import numpy as np
import odc.stac
import pystac_client
import pytest
import xarray as xr
from obstore.store import HTTPStore
from zarr.storage import ObjectStore

import swath
from swath.serve import derived
from tests import make, services

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")


def assets(api, collection):
    return api.get(f"/collections/{collection}/items").json()["features"][0]["assets"]


@pytest.mark.parametrize("where", ["folder", "bucket"])
def test_gdal_pdal_odc_and_xarray_read_by_url(farm, serving, program, request, where):
    ws = farm
    if where == "bucket":
        ws = swath.open(request.getfixturevalue("s3").url())
        ws.ingest(farm.root.parent / "scenes", "scenes", scale=0.0001)
        ws.ingest(farm.root.parent / "cloud.laz", "lidar")
    before, api = make.contents(farm.root), serving(ws)
    items = pystac_client.Client.open(api.url).search(collections="scenes").item_collection()
    expected = farm.cube("scenes", raw=True)
    loaded = odc.stac.load(items, bands=["red", "nir"])
    assert np.array_equal(loaded.nir, expected.nir) and np.array_equal(loaded.x, expected.x)
    assert {"red", "nir", "cloud"} <= set(odc.stac.load(items[:1]))

    own = assets(api, "scenes")
    assert own["cog"]["type"] == "image/tiff; application=geotiff; profile=cloud-optimized"
    info = json.loads(program("gdalinfo", "-json", f"/vsicurl/{own['cog']['href']}"))
    assert [band["description"] for band in info["bands"]] == ["red", "nir"]
    assert info["metadata"]["IMAGE_STRUCTURE"]["LAYOUT"] == "COG"
    program("gdalinfo", f'ZARR:"/vsicurl/{own["data"]["href"]}":/red')
    store = zarr_over_http(own["data"]["href"])
    assert np.array_equal(xr.open_zarr(store, mask_and_scale=False).red, expected.red[-1])
    cloud = assets(api, "lidar")["copc"]
    assert cloud["type"] == "application/vnd.laszip+copc"
    statistics = json.loads(program("pdal", "info", "--stats", cloud["href"]))["stats"]
    assert statistics["statistic"][0]["count"] == 5000

    for href in (own["preview"]["href"], cloud["href"]):
        whole, head = api.get(href).content, api.head(href).headers
        assert (int(head["content-length"]), head["accept-ranges"]) == (len(whole), "bytes")
        for text, part in {"5-9": whole[5:10], "-7": whole[-7:], "9-": whole[9:]}.items():
            answer = api.get(href, headers={"Range": f"bytes={text}"})
            assert (answer.status_code, answer.content) == (206, part)
        assert api.get(href, headers={"Range": "bytes=99999999-"}).status_code == 416
    assert make.contents(farm.root) == before


def zarr_over_http(href):
    return ObjectStore(HTTPStore(href, client_options={"allow_http": True}), read_only=True)


@pytest.mark.parametrize("collection", ["maps", "labels"])
def test_a_served_class_map_has_its_names(farm, serving, program, collection):
    href = assets(serving(farm), collection)["cog"]["href"]
    assert "옥수수" in program("gdalinfo", f"/vsicurl/{href}")


def test_nothing_but_current_assets_is_served(farm, serving, tmp_path):
    api = serving(farm)
    href = assets(api, "lidar")["preview"]["href"]
    folder = farm.root / href.removeprefix(api.url + "/").rpartition("/")[0]
    (folder / "notes.txt").write_text("private")
    (tmp_path / "secret").write_text("private")
    (folder / "header.las").unlink()
    (folder / "header.las").symlink_to(tmp_path / "secret")
    up = "%2e%2e/" * 3
    for name in (
        "notes.txt",
        "header.las",
        f"{up}swath.json",
        f"gis/{up}x",
        "%2Fetc%2Fpasswd",
        "%00",
    ):
        assert api.get(href.replace("preview.png", name)).status_code == 404
    for path in ("/swath.json", "/catalog.delta/", f"/map/{up}app.py", "/assets/a/b/c"):
        assert api.get(path).status_code == 404
    assert (
        "sandbox"
        in api.get(assets(api, "evaluations")["report"]["href"]).headers["content-security-policy"]
    )
    for method in ("PUT", "DELETE", "PATCH", "POST"):
        assert api.request(method, "/collections/lidar/items").status_code == 405
    farm.remove("lidar")
    assert api.get(href).status_code == 404


def test_other_hosts_and_sites_are_refused_unless_there_is_a_token(farm, serving):
    api, token = serving(farm), "a long enough secret"
    assert api.get("/search", headers={"Host": "localhost:1"}).status_code == 200
    for host in ("evil.example", "localhost.evil.example", "127.0.0.1.evil.example"):
        assert api.get("/search", headers={"Host": host}).status_code == 403
    assert api.get("/search", headers={"Sec-Fetch-Site": "cross-site"}).status_code == 403
    answer = api.get("/", headers={"Origin": "http://evil.example", "X-Forwarded-Host": "evil"})
    assert "access-control-allow-origin" not in answer.headers and "evil" not in answer.text
    api = serving(farm, token)
    for path in ("/", "/map/", "/api", "/collections/maps/tiles/0/0/0.png"):
        assert api.get(path).status_code == api.get(path, auth=(token, "")).status_code == 401
        assert api.get(path, auth=("me", token), headers={"Host": "maps.example"}).is_success
        assert api.get(path, headers={"Authorization": f"Bearer {token}"}).is_success


def test_the_command_serves_until_it_is_stopped(farm, command, tmp_path):
    assert "Set SWATH_TOKEN" in command("-w", farm.root, "serve", "--host", "0.0.0.0").stderr
    assert "no workspace" in command("-w", tmp_path / "none", "serve", "--port", 0).stderr
    line = [services.PROGRAMS / "swath", "-w", farm.root, "serve", "--port", 0]
    environment = os.environ | {"TMPDIR": str(tmp_path), "XDG_CACHE_HOME": str(tmp_path)}
    with services.running(line, log := tmp_path / "log", env=environment) as process:
        url = services.until(lambda: re.search(r"http://[\d.:]+", log.read_text()))[0]
        assert httpx.get(f"{url}/collections", trust_env=False).is_success
        process.send_signal(signal.SIGTERM)
        assert process.wait(30) == 0
    assert (len(log.read_text().splitlines()), list(tmp_path.glob("swath-index*"))) == (1, [])


def test_the_cache_drops_what_was_used_longest_ago(ws, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(derived, "_IN_USE", -1)
    cache, made = derived.Cache(ws.root, 250_000), []
    for name in "abacab":
        cache.folder(name, lambda it: made.append(name) or (it / "f").write_bytes(bytes(100_000)))  # noqa: B023
        time.sleep(0.02)
    assert made == list("abcb")
