import json
import random
import subprocess
import sys

import cql2
import pystac.validation
import pystac_client
import pytest
import shapely

from swath_catalog import commit
from swath_catalog.geometry import box_shape
from tests import make


def put(ws, *items, retire=()):
    expect = {it.key: it.fingerprint for it in ws.search()} if ws.root.exists() else {}
    commit.commit(ws.catalog, [commit.Change(items, retire, expect)])


@pytest.fixture
def many(ws):
    """Triangles all over the world, many of one time, and some with no cloud cover."""
    rng, items = random.Random(0), []
    for n in range(150):
        x, y = rng.uniform(-180, 160), rng.uniform(-60, 50)
        shape = shapely.Polygon([(x, y), (x + 20, y), (x, y + 20)])
        fields = {"eo:cloud_cover": float(n % 7), "platform": "ab"[n % 2]} if n % 5 else {}
        items.append(
            make.item(
                f"i{n}",
                "cd"[n % 3 == 0],
                geometry=shape if n else box_shape((175, 0, -175, 5)),
                day=f"2020-01-{n % 9 + 1:02}",
                properties=fields | {"gsd": n % 12},
            )
        )
    put(ws, *items)
    return ws


def ids(found):
    return [it.id for it in found]


@pytest.mark.parametrize("method", ["GET", "POST"])
def test_pystac_client_pages_through_what_the_workspace_finds(many, serving, method):
    client = pystac_client.Client.open(serving(many).url)
    ring = [[170, -40], [-150, -40], [-150, 40], [170, 40], [170, -40]]
    for terms in (
        {},
        {"bbox": (0, 0, 60, 30)},
        {"bbox": (150, -50, -120, 50), "datetime": "2020-01-01/2020-01-05"},
        {"filter": "eo:cloud_cover < 3 and platform = 'a'"},
        {"intersects": {"type": "Polygon", "coordinates": [ring]}},
        {"intersects": {"type": "LineString", "coordinates": [[-100, -50], [100, 50]]}},
    ):
        expected = ids(many.search(**terms))
        if method == "POST" and "filter" in terms:
            terms["filter"] = cql2.Expr(terms["filter"]).to_json()
        found = ids(client.search(method=method, limit=7, **terms).items())
        assert sorted(found) == sorted(expected) and len(found) > 1
    assert "i0" in ids(many.search(intersects="POINT (181 2)"))
    assert ids(client.search(method=method, ids=["i3", "i4"], collections="d").items()) == ["i3"]
    assert ids(client.get_collections()) == ["c", "d"]
    assert client.get_merged_queryables(["c"])["properties"]["gsd"] == {"type": "number"}


@pytest.mark.parametrize("order", ["-datetime", "eo:cloud_cover", "-platform,gsd", "-gsd,-id"])
def test_sorted_pages_are_stable_while_items_come_and_go(many, serving, order):
    def key(field):
        name = field.lstrip("-")
        return lambda it: ({"id": it.id, "datetime": it.datetime} | it.properties).get(name)

    expected = sorted(many.search(), key=lambda it: it.key)
    for field in order.split(",")[::-1]:
        having = [it for it in expected if key(field)(it) is not None]
        having.sort(key=key(field), reverse=field[0] == "-")
        expected = having + [it for it in expected if it not in having]
    search = pystac_client.Client.open(serving(many).url).search(sortby=order, limit=13)
    found = []
    for number, page in enumerate(search.pages()):
        found += ids(page)
        newcomer = make.item(f"new{number}", day="2020-01-05", properties={"gsd": 5})
        put(many, newcomer, retire=[expected[number]])
    assert [it for it in found if it[0] == "i"] == ids(expected)


def test_the_index_follows_commits_and_compaction(many, serving):
    api = serving(many)
    for number in range(25):
        put(many, make.item("i1", mark=str(number)), make.item(f"n{number}", "e"))
        fields = api.get("/collections/c/items/i1").json()["properties"]
        assert fields["swath:version"] == number + 2
    many.remove("d")
    served = api.get("/collections").json()["collections"]
    assert [it["description"] for it in served] == ["100 raster items", "25 raster items"]
    assert api.get("/collections/d/items").status_code == 404
    assert api.get("/search?limit=99999").json()["numberReturned"] == 125


def test_fields(many, serving):
    api = serving(many)

    def first(**fields):
        return api.post("/search", json={"ids": ["i1"], "fields": fields}).json()["features"][0]

    assert first(include=["properties.gsd"])["properties"] == {"gsd": 1}
    assert "geometry" not in first(include=["gsd"])
    assert list(first()["properties"]) == ["datetime"]
    found = first(exclude=["geometry", "properties.gsd"])
    assert ("geometry" in found, {"gsd", "platform"} & {*found["properties"]}) == (
        False,
        {"platform"},
    )


def test_served_documents_are_valid_stac_and_their_links_lead_somewhere(farm, serving):
    api = serving(farm)
    documents = [api.get("/").json(), *api.get("/collections").json()["collections"]]
    documents += api.get("/search?limit=100").json()["features"]
    for document in documents:
        assert pystac.validation.validate_dict(document, extensions=[])
    links = {it["href"] for own in documents for it in own["links"] if it["rel"] != "xyz"}
    assert {api.get(href).status_code for href in links} == {200}
    assert api.get("/", headers={"Accept": "text/html"}).headers["location"].endswith("/map/")


VALIDATING = """
import json, sys, pytest_socket
pytest_socket.socket_allow_hosts(["127.0.0.1"])
from stac_api_validator import validations
for name in ("stac_check", "stac_validate"):  # these two fetch schemas from the internet
    setattr(validations, name, lambda *_, **__: None)
import pystac
pystac.Item.validate = pystac.Collection.validate = pystac.Catalog.validate = lambda *_, **__: []
url, geometry = sys.argv[1:]
classes = ["core", "collections", "features", "item-search", "filter"]
classes += [f"{a}#{b}" for a in ("item-search", "features") for b in ("sort", "fields", "filter")]
_, errors = validations.validate_api(
    url, classes, "scenes", geometry, None, None, "properties.eo:cloud_cover", True,
    validations.QueryConfig(*[None] * len(validations.QueryConfig.__dataclass_fields__)),
    None, None,
)
print(json.dumps(list(errors)))
"""


def test_stac_api_validator_finds_no_error(farm, serving, tmp_path):
    for year in range(2021, 2025):
        make.season(tmp_path / "more", year=year, shape=(8, 8))
    farm.ingest(tmp_path / "more", "scenes")
    geometry = shapely.to_geojson(farm.search("scenes")[0].geometry)
    line = [sys.executable, "-c", VALIDATING, serving(farm).url, geometry]
    done = subprocess.run(line, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr[-3000:]
    assert not (errors := json.loads(done.stdout.splitlines()[-1])), "\n".join(errors)


@pytest.mark.parametrize(
    ("terms", "cause"),
    [
        ({"filter": "(" * 5000 + "gsd = 1" + ")" * 5000}, "16 levels"),
        ({"filter": "NOT " * 9000 + "gsd = 1"}, "terms"),
        ({"filter": "gsd = 1" + " OR gsd = 1" * 3000}, "terms"),
        ({"filter": "read_text('x') = 'y'"}, "does not support"),
        ({"filter": "datetime > 'soon'"}, "cannot be applied"),
        ({"token": "abc"}, "token"),
        ({"token": "WyJ4IiwgIngiLCAieCJd"}, "token"),
        ({"sortby": "a,b,c,d,e,f"}, "5 fields"),
        ({"bbox": "0,9,1,1"}, "order"),
        ({"intersects": "{"}, "GeoJSON"),
        ({"intersects": "POINT (500000 5000000)"}, "degrees"),
        ({"ids": ",".join("a" * 1001)}, "1000 ids"),
        ({"limit": 0}, "limit"),
    ],
)
def test_what_is_wrong_or_past_a_limit_is_refused(many, serving, terms, cause):
    answer = serving(many).get("/search", params=terms)
    assert (answer.status_code, cause in answer.text) == (400, True), answer.text


def test_text_stays_text(many, serving):
    api, odd = serving(many), "x'); drop table latest; --"
    quoted = odd.replace("'", "''")
    for terms in ({"ids": odd}, {"collections": odd}, {"filter": f"platform = '{quoted}'"}):
        assert api.get("/search", params=terms).json()["features"] == []
    assert api.get("/search", params={"sortby": odd}).json()["numberReturned"] == 10
    circle = json.loads(shapely.to_geojson(shapely.Point(0, 0).buffer(1, 3000)))
    assert "vertices" in api.post("/search", json={"intersects": circle}).text
    assert api.post("/search", content=b" " * (2 << 20)).status_code == 413
