import json
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pystac
import pytest
import shapely

from swath.jobs import BatchError
from swath.sources import web
from swath_catalog import stac
from swath_catalog.errors import SwathError
from tests import make, products, server

SECRET = "s3cr3t"
TIFF = "image/tiff; application=geotiff; profile=cloud-optimized"


@pytest.fixture
def provider(tmp_path, monkeypatch):
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.setattr("urllib3.Retry.get_backoff_time", lambda _: 0)
    with server.serving(tmp_path / "served") as running:
        yield running


def scene(folder, base, day=1, *, side=8, left=make.LEFT, query="", collection="sat", **fields):
    """Writes red, nir and scl, and gives their STAC 1.0 item."""
    name, assets = f"scene-{day}", {}
    for seed, key in enumerate(("B04", "B08", "scl")):
        data = (
            np.full((side, side), 4, "u1") if key == "scl" else make.noise((side, side), seed=seed)
        )
        make.raster(folder / name / f"{key}.tif", data, transform=make.grid(left), tiled=True)
        assets[key] = {"href": f"{base}/{name}/{key}.tif{query}", "type": TIFF, "roles": ["data"]}
        if key != "scl":
            assets[key]["eo:bands"] = [{"name": key, "common_name": ("red", "nir")[seed]}]
            assets[key]["raster:bands"] = [{"scale": 0.5, "offset": -1, "nodata": 0}]
    assets["thumbnail"] = {"href": f"{base}/none.tif", "roles": ["thumbnail"]}
    box = make.lonlat_box(left, make.TOP - 10 * side, left + 10 * side, make.TOP)
    return {
        **{"type": "Feature", "stac_version": "1.0.0", "id": name, "collection": collection},
        **{"bbox": box, "geometry": shapely.geometry.mapping(shapely.box(*box)), "assets": assets},
        "properties": {"datetime": f"2020-01-{day:02}T10:00:00Z", "proj:epsg": 32633, **fields},
        "links": [],
    }


def offer(provider, days=(1,), **keywords):
    provider.items += [scene(provider.folder, provider.url, day, **keywords) for day in days]
    return f"{provider.url}/api"


def holds_secret(ws):
    files = b"".join(path.read_bytes() for path in ws.root.rglob("*") if path.is_file())
    return SECRET in str(ws.sql("from history").fetchall()) or SECRET.encode() in files


@pytest.mark.parametrize("method", ["POST", "GET"])
@pytest.mark.parametrize(
    "path", ["", "/collections/sat", "/collections/sat/items", "/search?collections=sat"]
)
def test_a_search_is_paged_and_its_items_stored_in_their_units(ws, provider, path, method):
    provider.method = method
    report = ws.ingest(offer(provider, range(1, 6)) + path, "c")
    assert [item.id for item in report.items] == [f"scene-{day}" for day in range(1, 6)]
    cube = ws.cube("c")
    assert set(cube) == {"red", "nir", "scl"}
    np.testing.assert_array_equal(cube.nir[4], make.noise((8, 8), seed=1) * 0.5 - 1)


def test_only_the_windows_and_bands_asked_for_are_fetched(ws, provider):
    offer(provider, [2], left=0)
    api = offer(provider, side=2000)
    box = make.LEFT + 3000, make.TOP - 4000, make.LEFT + 3500, make.TOP - 3000
    ws.ingest(api, "c", bbox=box, bbox_crs=make.CRS, bands="red")
    layers = make.stored(ws)
    np.testing.assert_array_equal(
        make.pixels(layers["red"]), make.noise((2000, 2000))[300:400, 300:350]
    )
    assert set(layers) == {"red", "scl"}
    assert (provider.sent("B08.tif"), provider.sent("scene-2/B04.tif")) == (0, 0)
    assert provider.sent("B04.tif") < (provider.folder / "scene-1/B04.tif").stat().st_size / 20


def test_time_and_filter_hold_though_the_server_ignores_them(ws, provider):
    for day, cover in enumerate((5, 50, 10, 5), 1):
        api = offer(provider, [day], **{"eo:cloud_cover": cover})
    report = ws.ingest(api, "c", datetime="2020-01-01/2020-01-03", filter="eo:cloud_cover < 20")
    assert [(item.id, item.datetime.day) for item in report.items] == [
        ("scene-1", 1),
        ("scene-3", 3),
    ]
    assert "matches the selection" in ws.ingest(api, "c", datetime="2019").notes[0]
    with pytest.raises(BatchError, match="No item has the property 'clouds'"):
        ws.ingest(api, "c", filter="clouds < 20")


def test_a_rerun_writes_nothing_and_a_replaced_asset_is_seen(ws, provider):
    ws.ingest(api := offer(provider), "c")
    before = make.contents(ws.root)
    assert (len(ws.ingest(api, "c").unchanged), make.contents(ws.root)) == (1, before)
    make.band(provider.folder / "scene-1/B04.tif", None, 22, tiled=True)
    assert (ws.ingest(api, "c").written[0].version, ws.cube("c").red.mean()) == (2, 10)


def test_a_busy_server_is_tried_again(ws, provider):
    provider.failures = {"/api": [503], "search": [429, 502], "B04.tif": [500, 503]}
    assert len(ws.ingest(offer(provider), "c").written) == 1
    assert not any(provider.failures.values())


def test_a_fault_is_reported_without_its_signature_and_spares_the_other_items(ws, provider):
    provider.signature = SECRET
    api = offer(provider, [1, 2, 3], query=f"?sig={SECRET}")
    (provider.folder / "scene-2/B04.tif").unlink()
    path = provider.folder / "scene-3/B04.tif"
    path.write_bytes(path.read_bytes()[:60])
    with pytest.raises(
        BatchError, match="(?s)scene-2/B04.tif: .*HTTP 404.*scene-3/B04.tif: .*damaged"
    ) as caught:
        ws.ingest(api, "c")
    assert SECRET not in str(caught.value)
    assert [item.id for item in ws.search()] == ["scene-1"]


@pytest.mark.parametrize("index_only", [False, True])
def test_no_credential_or_signature_is_stored(ws, provider, index_only):
    provider.signature = provider.key = SECRET
    fields = {"source": f"https://me:{SECRET}@127.0.0.1/a?token={SECRET}", "x:api_key": SECRET}
    fields |= {"sig": SECRET, "other": {"href": f"./a.tif?sig={SECRET}"}}
    api = offer(provider, range(1, 4), query=f"?sig={SECRET}", **fields)
    provider.items[0]["assets"]["B04"]["alternate"] = {"s3": {"href": f"s3://b/k?X-Amz={SECRET}"}}
    url = api.replace("//", f"//me:{SECRET}@") + f"?key={SECRET}"
    assert len(ws.ingest(url, "c", index_only=index_only).written) == 3
    assert not holds_secret(ws)
    provider.signature = "fresh"
    provider.items = json.loads(json.dumps(provider.items).replace(SECRET, "fresh"))
    assert len(ws.ingest(url, "c", index_only=index_only).unchanged) == 3


def test_planetary_computer_assets_are_signed_once_for_each_container(provider, monkeypatch):
    monkeypatch.setenv("PC_SDK_SAS_URL", f"{provider.url}/sas")
    provider.signature = SECRET
    from swath.sources.stac.entries import Entry

    links = [{"rel": "root", "href": "https://planetarycomputer.microsoft.com/api/stac/v1"}]
    blob = "https://account.blob.core.windows.net/container/a.tif"
    for listed, expected in (
        ([], blob),
        (links, f"{blob}?sig={SECRET}"),
        (links, f"{blob}?sig={SECRET}"),
    ):
        place = Entry({"links": listed}, provider.folder / "items.json", True).resolve(blob)
        assert (place.signed(), str(place)) == (expected, blob)  # which is never requested here
    assert [path for path, _ in provider.log] == ["/sas/account/container"]


def test_indexing_copies_nothing_and_pixels_can_follow(ws, provider):
    api = offer(provider, [1, 2], **{"eo:cloud_cover": 7})
    ws.ingest(api, "c", index_only=True)
    assert (provider.sent(".tif"), (ws.root / "assets").exists()) == (0, False)
    document = stac.item_document(ws.search("c", filter="eo:cloud_cover = 7")[0], ws.root)
    asset = pystac.Item.from_dict(document).to_dict(transform_hrefs=False)["assets"]["B04"]
    assert asset["href"] == f"{provider.url}/scene-1/B04.tif"
    assert (asset["bands"][0]["raster:scale"], document["properties"]["proj:code"]) == (
        0.5,
        make.CRS,
    )
    with pytest.raises(SwathError, match="without --index-only"):
        ws.cube("c")
    ws.ingest(api, "c", datetime="2020-01-01")
    ws.ingest(api, "c", index_only=True)
    assert [(item.kind, item.version) for item in ws.search()] == [("raster", 2), ("remote", 1)]


def test_a_search_names_its_collection_and_has_a_limit(ws, provider):
    offer(provider, [1], collection="a")
    api = offer(provider, [2], collection="b")
    assert [item.id for item in ws.ingest(api, "b").written] == ["scene-2"]
    with pytest.raises(BatchError, match="Name one of its collections.*It has a, b"):
        ws.ingest(api, "c")
    provider.matched = 10_001
    with pytest.raises(BatchError, match="over 10,000 items.*--bbox"):
        ws.ingest(api, "a")


def as_parquet(path, items):
    top = ("id", "stac_version", "assets", "collection")
    rows = [
        {key: item[key] for key in top}
        | item["properties"]
        | {"geometry": shapely.geometry.shape(item["geometry"]).wkb}
        for item in items
    ]
    pq.write_table(pa.Table.from_pylist(rows), path)


def as_catalog(path, items):
    for item in items:
        products.write(path.with_name(f"{item['id']}.json"), item)
    links = [{"rel": "item", "href": f"./{item['id']}.json"} for item in items]
    loop = {"rel": "child", "href": path.name}
    products.write(path, {"type": "Catalog", "stac_version": "1.1.0", "links": [loop, *links]})


def as_version_1_1(path, items):
    for asset in (asset for item in items for asset in item["assets"].values()):
        if "eo:bands" in asset:
            asset["bands"] = [{"eo:common_name": asset.pop("eo:bands")[0]["common_name"]}]
            asset |= {"raster:scale": asset.pop("raster:bands")[0]["scale"], "raster:offset": -1}
    products.write(path, items)


FORMS = {
    "array.json": products.write,
    "collection.geojson": lambda path, items: products.write(path, {"features": items}),
    "lines.ndjson": lambda path, items: products.write(path, "\r\n\n".join(map(json.dumps, items))),
    "items.parquet": as_parquet,
    "catalog.json": as_catalog,
    "new.json": as_version_1_1,
}


@pytest.mark.parametrize("name", FORMS)
@pytest.mark.parametrize("way", ["file", "folder", "url", "zip"])
def test_every_form_of_item_file_gives_the_same_scenes(ws, tmp_path, provider, name, way):
    folder = provider.folder
    FORMS[name](folder / name, [scene(folder, ".", day) for day in (1, 2)])
    sources = {"file": folder / name, "folder": folder, "url": f"{provider.url}/{name}"}
    source = sources.get(way) or shutil.make_archive(tmp_path / "all", "zip", folder)
    assert [item.id for item in ws.ingest(source, "c").items] == ["scene-1", "scene-2"]
    np.testing.assert_array_equal(ws.cube("c").red[1], make.noise((8, 8)) * 0.5 - 1)


@pytest.mark.parametrize(
    ("fields", "listed", "expected"),
    [
        ({"s2:processing_baseline": "05.09"}, False, 0.2),  # as the Planetary Computer has it
        ({"s2:processing_baseline": "02.12"}, False, 0.3),
        ({"s2:processing_baseline": "05.09"}, True, 0.2),
        ({"s2:processing_baseline": "05.09", "earthsearch:boa_offset_applied": True}, True, 0.3),
    ],
)
def test_sentinel2_items_get_their_offset_once(ws, tmp_path, fields, listed, expected):
    item = scene(tmp_path, ".", constellation="sentinel-2", **fields)
    make.band(tmp_path / "scene-1/B04.tif", None, 3000)
    item["assets"]["B04"]["raster:bands"] = [{"scale": 0.0001, "offset": -0.1}] * listed
    ws.ingest(products.write(tmp_path / "item.json", item), "c", bands="red")
    assert ws.cube("c").red.mean().values == pytest.approx(expected)


def test_a_footprint_that_is_not_split_at_the_antimeridian_is_found_only_there(ws, tmp_path):
    item = scene(tmp_path, ".")
    item["geometry"]["coordinates"] = [[(179, 0), (-179, 0), (-179, 1), (179, 1), (179, 0)]]
    ws.ingest(products.write(tmp_path / "item.json", item), "c", index_only=True)
    assert [len(ws.search(bbox=(lon, 0, lon + 0.1, 1))) for lon in (179.5, -179.5, 0)] == [1, 1, 0]


def test_an_item_cannot_escape_the_workspace_or_reach_this_machines_files(ws, tmp_path, provider):
    api = offer(provider, [1, 2, 3])
    private = make.band(tmp_path / "private.tif", None, 77)
    provider.items[0]["id"] = "../../up"
    provider.items[1]["assets"]["B04"]["href"] = private.as_uri()
    source = f"<SimpleSource><SourceFilename>{private}</SourceFilename></SimpleSource>"
    products.write(
        provider.folder / "scene-3/B04.tif",
        f'<VRTDataset rasterXSize="8" rasterYSize="8"><VRTRasterBand>{source}'
        "</VRTRasterBand></VRTDataset>",
    )
    with pytest.raises(BatchError, match="(?s)reads http, https.*in no format that Swath reads"):
        ws.ingest(api, "c")
    (item,) = ws.search()
    assert item.id.startswith("up_")
    assert (ws.root / item.assets["data"]["href"]).resolve().is_relative_to(ws.root / "assets/c")


def test_a_bad_item_is_named_and_spares_the_rest(ws, tmp_path):
    items = [scene(tmp_path, ".", day) for day in (1, 2, 3)]
    del items[0]["assets"], items[1]["properties"]["datetime"]
    with pytest.raises(
        BatchError, match="(?s)item scene-2: .*start_datetime.*item scene-1: .*assets"
    ):
        ws.ingest(products.write(tmp_path / "items.json", items), "c")
    assert [item.id for item in ws.search()] == ["scene-3"]
    with pytest.raises(BatchError, match="It is not STAC"):
        ws.ingest(tmp_path / "scene-3/B04.tif", "c", index_only=True)


@pytest.mark.parametrize("ranges", [True, False])
def test_files_and_archives_are_read_from_their_urls(ws, provider, ranges):
    provider.ranges, provider.signature = ranges, SECRET
    make.band(provider.folder / "red 2020-01-01.tif", value=5)
    make.cloud(provider.folder / "a.laz")
    shutil.make_archive(provider.folder / "s2", "zip", products.safe(provider.folder / "s2").parent)
    urls = [f"{provider.url}/{n}?sig={SECRET}" for n in ("red%202020-01-01.tif", "a.laz", "s2.zip")]
    assert sorted(item.kind for item in ws.ingest(urls, "c").written) == [
        "points",
        "raster",
        "raster",
    ]
    assert (ws.cube("c", datetime="2020").red.mean(), holds_secret(ws)) == (5, False)
    provider.log.clear()
    assert len(ws.ingest(urls, "c").unchanged) == 3
    assert not ranges or provider.sent("s2.zip") == 1


def test_a_server_that_is_gone_gives_one_message(ws, provider):
    provider.shutdown()
    provider.server_close()
    with pytest.raises(BatchError, match=r"/api: The server cannot be reached \(ConnectionError\)"):
        ws.ingest(f"{provider.url}/api?key={SECRET}", "c")


@pytest.mark.parametrize(
    ("text", "kept"),
    [
        ("https://me:p%40ss@host/a.tif?sig=1#x", "https://host/a.tif"),
        ("see s3://bucket/a@2x.tif?x=1 or ask", "see s3://bucket/a@2x.tif or ask"),
        ("http://me:pa/ss#1@host:80/a.tif", "http://host:80/a.tif"),
        ("why? because", "why? because"),
    ],
)
def test_scrubbing_takes_only_secrets(text, kept):
    assert web.scrub(text) == kept


@pytest.mark.parametrize("name", ["a.copc.laz", "a.laz"])
def test_of_a_copc_asset_only_the_nodes_in_the_box_are_fetched(ws, tmp_path, provider, name):
    api = offer(provider)
    source = make.cloud(tmp_path / "source.laz", 600_000, side=80)
    ws.ingest(source, "whole")
    ws.export("whole", provider.folder / name)
    provider.items[0]["assets"] = {"data": {"href": f"{provider.url}/{name}"}}
    where = {"bbox": (make.LEFT, make.TOP - 9, make.LEFT + 9, make.TOP), "bbox_crs": make.CRS}
    (item,) = ws.ingest(api, "c", **where).written
    found, expected = (ws.points(c, **where).read_all()["z"].to_pylist() for c in ("c", "whole"))
    assert (sorted(found), item.properties["pc:count"]) == (sorted(expected), len(expected))
    share = provider.sent(name) / (provider.folder / name).stat().st_size
    assert (share < 0.6, f"{item.datetime:%F}") == ("copc" in name, "2020-01-01")
    provider.log.clear()
    assert (len(ws.ingest(api, "c", **where).unchanged), provider.sent(name)) == (1, 1)


def test_an_api_needs_no_list_of_collections(ws, provider):
    provider.failures = {"/collections": [404]}
    assert len(ws.ingest(offer(provider, [1, 2, 3]), "c").written) == 3


def test_a_key_goes_to_its_own_server_alone(ws, provider, tmp_path):
    with server.serving(tmp_path / "other") as other:  # which refuses any key
        offer(other, [1, 2, 3])
        search = {"rel": "search", "href": f"{other.url}/api/search"}
        products.write(provider.folder / "v1", {"stac_version": "1.0.0", "links": [search]})
        assert len(ws.ingest(f"{provider.url}/v1?key={SECRET}", "c").written) == 3


def test_a_grd_item_is_calibrated_by_the_tables_among_its_assets(ws, provider):
    api = offer(provider)
    folder = products.grd(provider.folder, np.full((40, 40), 55, "uint16"))
    patterns = {
        "vv": "measurement/*",
        "schema-calibration-vv": "annotation/calibration/*",
        "schema-product-vv": "annotation/*.xml",
    }
    provider.items[0]["assets"] = {
        key: {"href": f"{provider.url}/{next(folder.glob(pattern)).relative_to(provider.folder)}"}
        for key, pattern in patterns.items()
    }
    ws.ingest(api, "c")
    assert ws.cube("c").vv.mean().values == pytest.approx(20 * np.log10(55 / 529), abs=0.02)
    assert len(ws.ingest(api, "c").unchanged) == 1


def test_an_empty_page_or_a_relative_link_does_not_end_a_search(ws, provider):
    offer(provider, [1, 2])
    pages = {
        "search": (provider.items[:1], "two"),
        "two": ([], "three"),
        "three": (provider.items, ""),
    }
    for name, (items, following) in pages.items():
        links = [{"rel": "next", "href": following}] * bool(following)
        products.write(provider.folder / name, {"features": items, "links": links})
    provider.signature = SECRET  # which each page and asset needs, and no link has
    assert len(ws.ingest(f"{provider.url}/search?sig={SECRET}", "c").written) == 2


def test_a_dead_link_spares_the_items_after_it(ws, tmp_path):
    as_catalog(tmp_path / "catalog.json", [scene(tmp_path, ".", day) for day in (1, 2)])
    (tmp_path / "scene-1.json").unlink()
    with pytest.raises(BatchError, match="scene-1.json: It cannot be read"):
        ws.ingest(tmp_path / "catalog.json", "c")
    assert [item.id for item in ws.search()] == ["scene-2"]


def test_assets_are_neither_dropped_nor_misread_for_their_keys(ws, tmp_path):
    item = scene(tmp_path, ".")
    red = {"eo:bands": [{"common_name": "red"}]}
    classes = {"classification:classes": [{"value": 10, "name": "tree"}, {"value": 80}]}
    assets = {
        "before": (1, red),
        "after": (2, red),
        "0_VV": (0.1, {}),
        "cover": ([10, 80], classes),
    }
    item["assets"] = {
        key: {
            "href": str(make.raster(tmp_path / f"{n}.tif", np.resize(value, (2, 2)).astype("f4")))
        }
        | more
        for n, (key, (value, more)) in enumerate(assets.items())
    }
    ws.ingest(products.write(tmp_path / "item.json", item), "c", resolution=20)
    found = {name: float(band.mean()) for name, band in ws.cube("c").items()}
    assert found == pytest.approx({"before": 1, "after": 2, "vv": -10, "cover": 80})


def test_the_bands_of_an_asset_that_lists_none_can_be_named(ws, tmp_path):
    item = scene(tmp_path, ".")
    item["assets"] = {"image": {"href": str(make.band(tmp_path / "a.tif", ",,,"))}}
    path = products.write(tmp_path / "item.json", item)
    assert ws.ingest(path, "c", bands="blue,green,red,nir").written[0].bands == [
        "blue",
        "green",
        "red",
        "nir",
    ]


def test_urls_that_differ_in_more_than_their_signature_are_other_files():
    one, signed, other = (web.Url(f"http://h/get?file={q}").identity for q in ("a", "a&sig=1", "b"))
    assert one == signed != other
