from datetime import date

import cql2
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st

import swath
from swath_catalog import stac
from swath_catalog.commit import Change, commit
from swath_catalog.errors import SwathError
from swath_catalog.geometry import box_shape, enclosing_box
from tests import make


@pytest.fixture(scope="module")
def ws(tmp_path_factory):
    ws = swath.open(tmp_path_factory.mktemp("search"))

    def about(cloud, platform, orbit):
        return {"properties": {"eo:cloud_cover": cloud, "platform": platform, "orbit": orbit}}

    triangle = shapely.Polygon([(10, 10), (12, 10), (10, 12)])
    fiji = box_shape((179, -17, -179, -16))
    items = [
        make.item("a", day="2019-04-01", **about(5, "it's", 9)),
        make.item("b", day="2019-09-30T23:59:59", geometry=triangle, **about(50, "S2B", 100)),
        make.item("fiji", day="2019-10-01", geometry=fiji, **about(0, "s2a", 20)),
    ]
    commit(ws.catalog, [Change(items)])
    return ws


def ids(items):
    return " ".join(item.id for item in items)


@pytest.mark.parametrize(
    ("when", "found"),
    [
        ("2019", "a b fiji"),
        ("2019-04/2019-09", "a b"),
        ("2019-09-30", "b"),
        ("20190930", "b"),
        ("../2019-04-01", "a"),
        ("2019-10-01T01:00:00+02:00/", "b fiji"),
        ((date(2019, 9, 30), None), "b fiji"),
        ("2018", ""),
    ],
)
def test_a_year_month_or_day_stands_for_the_whole_of_it(ws, when, found):
    assert ids(ws.search(datetime=when)) == found


@pytest.mark.parametrize(
    ("box", "found"),
    [
        ("11.5,11.5,12,12", ""),
        ("10.2,10.2,10.2,10.2", "b"),
        ("179.5,-20,179.9,0", "fiji"),
        ("-179.9,-20,-179.5,0", "fiji"),
        ("170,-20,-170,20", "fiji"),
        ("-100,-20,100,-1", ""),
    ],
)
def test_boxes_meet_true_footprints_across_the_antimeridian_too(ws, box, found):
    assert ids(ws.search(bbox=box)) == found


@pytest.mark.parametrize(
    "text",
    [
        "eo:cloud_cover < 10",
        "orbit > 10",
        "orbit between 9 and 20 and not id = 'a'",
        "platform = 'it''s' or orbit + 1 = 101",
        "platform like 's2%'",
        "casei(platform) = casei('s2b')",
        "platform in ('S2B', 's2a')",
        "s_intersects(geometry, point(10.5 10.5))",
        "s_disjoint(geometry, polygon((0 0, 2 0, 2 2, 0 0)))",
        "t_after(datetime, timestamp('2019-05-01T00:00:00Z'))",
        "t_intersects(datetime, interval('2019-05-01T00:00:00Z', '..'))",
    ],
)
def test_filters_agree_with_the_reference_evaluator(ws, text):
    expression = cql2.Expr(text)
    wanted = [item for item in ws.search() if expression.matches(stac.item_document(item, ws.root))]
    assert 0 < len(wanted) < 3
    assert ids(ws.search(filter=text)) == ids(ws.search(filter=expression.to_json())) == ids(wanted)


def test_a_date_in_a_filter_is_the_whole_day(ws):
    assert ids(ws.search(filter="datetime = date('2019-09-30')")) == "b"


def test_text_in_a_filter_or_name_stays_text(ws):
    assert ws.search(filter="platform = 'x'') or true --'") == []
    with pytest.raises(SwathError, match="no collection"):
        ws.search("c' or true --")


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"collection": "cc"}, "Did you mean 'c'"),
        ({"filter": "cloudcover < 10"}, "No item has the property 'cloudcover'"),
        ({"filter": "fingerprint = 'a'"}, "Did you mean 'swath:fingerprint'"),
        ({"filter": "stale = true"}, "from items where stale"),
        ({"filter": "a <"}, "not valid CQL2"),
        ({"filter": "getenv('HOME') = 'x'"}, "'getenv', which Swath does not support"),
        ({"filter": "datetime > 3"}, "cannot be applied"),
        ({"bbox": "1,2,3"}, "four numbers"),
        ({"bbox": "0,5,1,4"}, "order"),
        ({"bbox": (500000, 0, 500100, 1)}, "--bbox-crs"),
        ({"datetime": "01/02/2019"}, "not a date"),
        ({"datetime": "2019-13"}, "not a date"),
        ({"datetime": "2020/2019"}, "ends before"),
    ],
)
def test_a_mistake_is_named(ws, keywords, message):
    with pytest.raises(SwathError, match=message):
        ws.search(**keywords)


@given(st.lists(st.tuples(st.integers(-179, 179), st.integers(-179, 179)), min_size=1, max_size=5))
def test_the_enclosing_box_holds_every_box(spans):
    boxes = [(west, 0, east, 1) for west, east in spans]
    assert all(box_shape(enclosing_box(boxes)).covers(box_shape(box)) for box in boxes)
