import json
import shutil
import sqlite3
import zipfile
from contextlib import closing
from datetime import date
from itertools import count

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pyproj
import pytest
import rasterio.shutil
import shapely
from PIL import Image

import swath
from swath import options
from swath.sources import vectors
from swath.sources.vectors import layers, tables
from swath.store import classes
from swath_catalog.errors import SwathError
from swath_catalog.geometry import bounds
from tests import make
from tests.make_vectors import moved, square, stats, stored, text, vector

SHAPES = [square(), square(200, 0, 200), shapely.MultiPolygon([square(0, 300), square(200, 300)])]
CROPS = {"parcel": ["007", "008", "009"], "crop": ["벼", "Maïs", "벼"]}


def one(ws, path, **settings):
    (item,) = ws.ingest(path, "labels", **settings).items
    return item


@pytest.mark.parametrize("suffix", [".gpkg", ".shp", ".geojson", ".parquet", ".csv", ".fgb"])
@pytest.mark.parametrize("crs", [make.CRS, "EPSG:4326", "EPSG:3857"])
def test_every_format_and_crs_gives_the_same_labels(ws, tmp_path, suffix, crs):
    path = vector(tmp_path / "in" / f"fields{suffix}", moved(SHAPES, crs), CROPS, crs=crs)
    item = one(ws, path.parent)
    assert (item.kind, item.properties["proj:code"]) == ("labels", crs)
    assert stats(item) == {"벼": 2, "Maïs": 1}
    assert stats(item, "hectares") == pytest.approx({"벼": 3, "Maïs": 4}, rel=1e-3)
    assert item.geometry.covers(shapely.union_all(moved(SHAPES, "EPSG:4326")))
    query = "select parcel, swath_class_name, st_aswkb(geometry) from read_parquet(?) order by 1"
    rows = duckdb.execute(query, [str(ws.root / item.assets["features"]["href"])]).fetchall()
    assert [row[:2] for row in rows] == list(zip(*CROPS.values(), strict=True))
    found = shapely.from_wkb([row[2] for row in rows])
    assert shapely.hausdorff_distance(found, moved(SHAPES, crs)).max() < 1e-7
    colours = {rgba for _, rgba in Image.open(ws.root / item.assets["preview"]["href"]).getcolors()}
    assert len(colours) == 3
    before = make.contents(ws.root)
    assert ws.ingest(path, "labels").unchanged
    assert ws.ingest(shutil.copytree(path.parent, tmp_path / "copy"), "labels", label_field="CROP")
    assert make.contents(ws.root) == before


def test_a_rerun_opens_no_layer(ws, tmp_path, monkeypatch):
    first = one(ws, path := vector(tmp_path / "a.gpkg", SHAPES, CROPS))
    monkeypatch.delattr(tables, "open_all")
    assert one(ws, path).version == first.version


@pytest.mark.parametrize("marked", ["cpg", "language", "ansi", "nothing"])
def test_korean_shapefiles_are_read_however_they_are_marked(ws, tmp_path, marked):
    columns = {"작물명": ["벼", "똠방콩", "벼"]}
    path = vector(tmp_path / "in" / "필지.shp", SHAPES, columns, encoding="CP949")
    if marked != "cpg":
        path.with_suffix(".cpg").unlink()
        with path.with_suffix(".dbf").open("r+b") as file:
            file.seek(29)
            file.write({"language": b"\x4e", "ansi": b"\x57", "nothing": b"\0"}[marked])
    assert stats(one(ws, path.parent.rename(tmp_path / "!자료"))) == {"벼": 2, "똠방콩": 1}


@pytest.mark.parametrize(
    ("encoding", "name"),
    [
        *(("cp949", "벼"), ("utf-8-sig", "벼"), ("utf-16", "벼"), ("cp1252", "Plantação")),
        ("utf-8", "30°"),
    ],
)
def test_a_csv_is_read_as_windows_saves_it(ws, tmp_path, encoding, name):
    rows = ["127.1,36.2,soy"] * 3000
    path = text(
        tmp_path / "a.csv", "lon,lat,label", *rows, f"127,36,{name}", *rows, encoding=encoding
    )
    assert stats(one(ws, path)) == {"soy": 6000, name: 1}


@pytest.mark.parametrize(
    "lines",
    [
        ["Latitude,LONGITUDE,Class", "36.25,127.5,rice"],
        ["위도,경도,작물", "36.25,127.5,rice"],
        ["Survey", "", "Lng (°);Lat (°);crop_type;", ";;;", "127,5; 36,25 ; rice ;", "Total;;;"],
        ["id\tlong\tlat\tanything", "1\t127.5\t36.25\trice"],
        ["lon,lat,altitude,label", "127.5,36.25,80,rice", "0,0,0,rice", ",,,rice"],
        ["lon,lat,label", "127.5,36.25,rice", "-9999,-9999,soy", "127,-999,soy"],
    ],
)
def test_a_csv_may_be_laid_out_in_many_ways(ws, tmp_path, lines):
    found = stored(ws, one(ws, text(tmp_path / "a.CSV", *lines)))
    assert found["swath_class_name"] == ["rice"]
    assert shapely.from_wkb(found["geometry"][0]) == shapely.Point(127.5, 36.25)


def test_an_assumed_crs_is_for_files_that_need_one(ws, tmp_path):
    text(tmp_path / "in/xy.csv", "X,Y,label", '"200,000.5",500000,a')
    text(tmp_path / "in/degrees.csv", "lon,lat,label", "127,36,a")
    vector(tmp_path / "in/bare.shp", SHAPES, CROPS).with_suffix(".prj").unlink()
    vector(tmp_path / "in/own.gpkg", SHAPES, CROPS)
    vector(tmp_path / "in/null.parquet", SHAPES, CROPS, crs=None)
    path = vector(tmp_path / "in/metres.geojson", SHAPES, CROPS)
    path.write_text(
        json.dumps({k: v for k, v in json.loads(path.read_text()).items() if k != "crs"})
    )
    with pytest.raises(SwathError, match="not degrees.*--assume-crs") as error:
        ws.ingest(tmp_path / "in", "labels")
    assert len(error.value.report.failed) == 4
    items = ws.ingest(tmp_path / "in", "labels", assume_crs=5186).items
    found = {i.properties["swath:sources"][0]["name"]: i.properties["proj:code"] for i in items}
    assert (found.pop("degrees.csv"), found.pop("own.gpkg")) == ("EPSG:4326", make.CRS)
    assert list(found.values()) == ["EPSG:5186"] * 4
    assert len(ws.ingest(tmp_path / "in", "labels", assume_crs=make.CRS).written) == 4
    assert len(ws.search("labels")) == 6


def test_odd_geometries_are_mended_or_left_out(ws, tmp_path):
    x, y = make.LEFT, make.TOP
    line = shapely.LineString([(x, y), (x + 9, y)])
    shapes = {
        "high": shapely.force_3d(square(), 7),
        "bow": shapely.Polygon([(x, y), (x + 100, y + 100), (x + 100, y), (x, y + 100)]),
        "mixed": shapely.GeometryCollection([square(), line]),
        "points": shapely.MultiPoint([(x, y), (x + 1, y)]),
        **{"line": line, "null": None, "empty": shapely.Polygon()},
        **{"0": square(), "": square(), "N/A": square()},
    }
    path = vector(tmp_path / "a.gpkg", list(shapes.values()), {"label": list(shapes)})
    report = ws.ingest(path, "labels")
    assert stats(report.items[0], "hectares") == {"high": 1, "bow": 0.5, "mixed": 1, "points": 0}
    assert [note.endswith("3 features.") for note in report.notes] == [True, True]
    found = shapely.from_wkb(stored(ws, report.items[0])["geometry"])
    assert len(found) == 7 and shapely.is_valid(found).all() and not shapely.has_z(found).any()


def test_arcs_become_polygons(ws, tmp_path, program):
    circle = "CIRCULARSTRING(500000 5000000,500200 5000000,500000 5000000)"
    source = text(tmp_path / "a.csv", "WKT,label", f'"CURVEPOLYGON({circle})",pivot')
    program("ogr2ogr", "-a_srs", make.CRS, tmp_path / "a.gpkg", source)
    assert stats(one(ws, tmp_path / "a.gpkg"), "hectares")["pivot"] == pytest.approx(3.14, 0.01)


@pytest.mark.parametrize("version", ["V1", "V2", "NONE", "geoarrow", "columns"])
def test_parquet_may_hold_its_geometry_in_any_way(ws, tmp_path, version):
    path, point = tmp_path / "a.parquet", {"x": 127.5, "y": 36.25}
    if version == "columns":
        pq.write_table(pa.table({"lat": [36.25], "lon": [127.5], "label": ["a"]}), path)
    elif version == "geoarrow":
        geo = {"primary_column": "g", "columns": {"g": {"encoding": "multipoint"}}}
        table = pa.table({"g": [None, [point]], "label": ["b", "a"]})
        pq.write_table(table.replace_schema_metadata({"geo": json.dumps(geo)}), path)
    else:
        query = "select 'POINT(127.5 36.25)'::geometry as g, 'a' as label"
        duckdb.sql(f"copy ({query}) to '{path}' (geoparquet_version '{version}')")
    item = one(ws, path)
    assert stats(item) == {"a": 1} and item.geometry.contains(shapely.Point(127.5, 36.25))


@pytest.mark.parametrize("crs", ["EPSG:4326", "EPSG:32760"])
def test_labels_across_the_antimeridian_stay_small(ws, tmp_path, crs):
    corners = [(179.99, -17), (-179.99, -17), (-179.99, -16.99), (179.99, -16.99)]
    project = pyproj.Transformer.from_crs(4326, crs, always_xy=True).transform
    shape = shapely.Polygon([project(*corner) for corner in corners])
    path = vector(tmp_path / "a.gpkg", [shape], {"label": ["taro"]}, crs=crs)
    item = one(ws, path, bbox=(-179.995, -18, -179, -16))
    assert bounds(item.geometry) == pytest.approx((179.99, -17, -179.99, -16.99), abs=1e-4)
    area, _ = pyproj.Geod(ellps="WGS84").polygon_area_perimeter(*zip(*corners, strict=True))
    assert stats(item, "hectares")["taro"] == pytest.approx(area / 1e4, rel=0.003)
    assert not ws.search("labels", bbox=(0, -18, 10, -16))


def test_each_layer_is_an_item_and_goes_when_the_file_drops_it(ws, tmp_path):
    path = tmp_path / "register.gpkg"
    vector(path, SHAPES, CROPS, layer="crops_2019")
    vector(path, SHAPES, CROPS, layer="crops_2020")
    vector(path, SHAPES[:1], {"name": ["farm"]}, layer="boundary")
    report = ws.ingest(path, "labels")
    assert [item.id[:11] for item in report.items] == ["labels_2019", "labels_2020"]
    assert "'boundary'" in report.notes[0]
    path.unlink()
    vector(path, SHAPES[:1], {"crop": ["벼"]}, layer='the "parcels"')
    ws.ingest(path, "labels")
    assert [stats(item) for item in ws.search("labels")] == [{"벼": 1}]


def test_a_correction_supersedes_and_namesakes_do_not(ws, tmp_path):
    first = one(ws, path := vector(tmp_path / "a/f.shp", SHAPES, CROPS))
    table = path.with_suffix(".dbf")
    table.write_bytes(table.read_bytes().replace("벼".encode(), "콩".encode()))
    second = one(ws, path)
    assert (second.id, second.version, stats(second)["콩"]) == (first.id, 2, 2)
    assert one(ws, vector(path, SHAPES[:1], {"crop": ["벼"]})).id == first.id
    ws.ingest(vector(tmp_path / "b/f.shp", [square(9000)], {"crop": ["벼"]}), "labels")
    assert len(ws.search("labels")) == 2
    for name in "cd":
        vector(tmp_path / "in" / name / "f.shp", SHAPES, {"crop": [name] * 3})
    assert len(ws.ingest(tmp_path / "in", "twins").written) == 2
    assert len(ws.ingest(tmp_path / "in", "twins").unchanged) == 2


def codes(ws):
    rows = (row for item in ws.search() for row in item.properties["swath:class_stats"])
    return {(row["name"].casefold(), row["class"]) for row in rows}


def test_a_name_has_one_code_whatever_the_order_batch_or_collection(tmp_path):
    files = [
        text(tmp_path / f"{n}.csv", "lon,lat,label", *(f"{n + 1},1,{name}" for name in names))
        for n, names in enumerate([["wheat", "벼"], ["barley", " WHEAT"], ["\u1107\u1167", "7"]])
    ]
    together, apart = swath.open(tmp_path / "together"), swath.open(tmp_path / "apart")
    together.ingest(files, "labels")
    for file, collection in zip(files[::-1], "aab", strict=True):
        apart.ingest(file, collection)
    assert codes(together) == codes(apart) and len(codes(apart)) == 4
    assert ("7", 7) in codes(apart)


def test_names_that_would_share_a_code_do_not(ws, tmp_path):
    seen = {}
    for name in (f"crop {n}" for n in count()):
        if (rival := seen.setdefault(classes.code_for(name, ()), name)) != name:
            break
    for n, names in enumerate([[name], [rival, name], [rival]]):
        one(ws, text(tmp_path / f"{n}.csv", "lon,lat,label", *(f"1,1,{it}" for it in names)))
    assert len(codes(ws)) == len(dict(map(reversed, codes(ws)))) == 2


def test_class_names_name_codes_and_give_names_their_codes(ws, tmp_path):
    path = text(tmp_path / "a.csv", "lon,lat,label", "1,1,1.0", "1,2,Wheat", "1,3,02", "1,4,maize")
    item = one(ws, path, kind="labels", class_names="1=wheat,5=maize")
    assert stored(ws, item)["swath_class"] == [1, 1, 2, 5]
    assert stats(item) == {"wheat": 2, "2": 1, "maize": 1}


@pytest.mark.parametrize(
    ("header", "cells", "first", "last"),
    [
        ("from,to", "2019-09-01,2020-08-31", date(2019, 9, 1), date(2020, 8, 31)),
        ("Start Date,End Date", "01/09/2019,31/08/2020", date(2019, 9, 1), date(2020, 8, 31)),
        ("valid_from,valid_to", "9/1/2019,8/31/2020 0:00", date(2019, 9, 1), date(2020, 8, 31)),
        ("시작일,종료일", "2019. 9. 1.,2020년 8월 31일", date(2019, 9, 1), date(2020, 8, 31)),
        ("from,to", "1 Sep 2019,20200831", date(2019, 9, 1), date(2020, 8, 31)),
        ("from,to", "2019,2020-02", date(2019, 1, 1), date(2020, 2, 29)),
        ("from,to", "2019-09-01T00:00:00+09:00,", date(2019, 9, 1), None),
        ("from,to", "2019-09-01,9999-12-31", date(2019, 9, 1), None),
        ("from,to", "NA,2020-08-31", None, date(2020, 8, 31)),
    ],
)
def test_dates_are_read_as_people_write_them(ws, tmp_path, header, cells, first, last):
    path = text(tmp_path / "a_2007_2013.csv", f"lon,lat,label,{header}", f"1,1,a,{cells}")
    found = stored(ws, one(ws, path))
    assert (found["swath_from"], found["swath_to"]) == ([first], [last])
    assert bool(ws.search("labels", datetime="2030")) == (last is None)
    assert bool(ws.search("labels", datetime="2000")) == (first is None)


def test_labels_are_dated_by_the_option_else_their_rows_else_their_name(ws, tmp_path):
    path = text(tmp_path / "a_2018-19.csv", "lon,lat,label,year", "1,1,a,2015", "1,2,a,")
    assert stored(ws, one(ws, path))["swath_year"] == [2015, 2019]
    report = ws.ingest(path, "labels", datetime="2021")
    assert stored(ws, report.items[0])["swath_year"] == [2021, 2021]
    assert report.notes[0].endswith("takes the place of its columns year.")
    assert len(ws.search("labels")) == 2
    plain = text(tmp_path / "b.csv", "lon,lat,label", "1,1,a")
    assert one(ws, plain).properties["swath:validity"] == "always"
    assert one(ws, plain, datetime="2021").properties["swath:validity"] == "year"
    assert len(ws.search("labels")) == 3


def test_a_box_keeps_the_features_that_meet_it(ws, tmp_path):
    vector(tmp_path / "in/near.gpkg", SHAPES, CROPS)
    vector(tmp_path / "in/far.gpkg", [square(9000)], {"crop": ["벼"]})
    item = one(ws, tmp_path / "in", bbox=square(50, 50, 200).bounds, bbox_crs=make.CRS)
    assert stored(ws, item)["parcel"] == ["007", "008"]


@pytest.mark.parametrize(
    ("lines", "settings", "message"),
    [
        (["lon,lat,crop,class", "1,1,a,b"], {}, "crop or class.*--label-field"),
        (["lon,lat,a,b", "1,1,a,b"], {}, "--label-field: a, b"),
        (["lon,lat,a", "1,1,a"], {"label_field": "b"}, "no column 'b'.*lon, lat, a"),
        (["lon,lat", "1,1"], {}, "no column of classes"),
        (["lon,lat,label"], {}, "no features"),
        (["lon,lat,label", "1,1,0"], {}, "all 0 or empty"),
        (["lon,lat,label", "1,1,0.37"], {}, "0.37 is not a class"),
        (["lon,lat,label", "1,1,-1"], {}, "-1 is not a class"),
        (["lon,lat,label", "36.2,127.1,a"], {}, "off the Earth.*longitude comes first"),
        (["lon,lat,label", "1,12x,a"], {}, "'lat', '12x' is not a plain number"),
        (["lon,lat,label", "1,1,a,b"], {}, "Line 2 .*4 cells"),
        (["lon,lat,label", '1,1,"a', "1,2,b"], {}, "Line 3 cannot be read"),
        (["x,y,label", "127,36,a"], {}, "--assume-crs EPSG:4326"),
        (["x,y,label", "127,36,a"], {"assume_crs": 5186}, "look like degrees"),
        (["x;y;label", "500,123;400,123;a"], {"assume_crs": 5186}, "not a plain number"),
        (["wkt,label", "POINT(1,a"], {}, "is not WKT"),
        (["wkt,label", '"LINESTRING(1 1,2 2)",a'], {"assume_crs": 4326}, "buffer them"),
        (["lon,lat,label,from", "1,1,a,01/09/2019"], {}, "day-month or month-day"),
        (["lon,lat,label,from", "1,1,a,43709"], {}, "'43709' is not a date"),
        (["lon,lat,label,from", "1,1,a,2019-02-30"], {}, "not a date"),
        (["lon,lat,label,from,to", "1,1,a,2020,2019"], {}, "ends before it starts"),
        (["lon,lat,class_id,class_name", "1,1,0,a", "1,2,1,b"], {}, "class_id or class_name"),
        (["lon,lat,crop_id,crop_name", "1,1,1,a", "1,2,2,a"], {}, "crop_id or crop_name"),
        (["lon,lat,crop_id,crop_name", "1,1,1,a", "1,2,1,b"], {}, "crop_id or crop_name"),
        (["lon,lat,alt,class", "1,1,9,2"], {}, "--kind points or --kind labels"),
        (["SourceFile,GPSLatitude,GPSLongitude", "a.jpg,1,1"], {}, "list of photos.*--kind"),
        (["lon,lat,label", *(f"1,1,n{n}" for n in range(5001))], {}, "over 5000 different"),
    ],
)
def test_a_table_that_cannot_be_labels_says_why(ws, tmp_path, lines, settings, message):
    with pytest.raises(SwathError, match=f"a.csv: .*{message}"):
        ws.ingest(text(tmp_path / "a.csv", *lines), "labels", **settings)
    assert not ws.root.exists()


@pytest.mark.parametrize("part", [".gpkg", ".geojson", ".shp", ".shx", ".dbf", ".parquet"])
@pytest.mark.parametrize("share", [0, 0.8])
def test_a_cut_file_is_refused(ws, tmp_path, part, share):
    suffix = ".shp" if part in (".shx", ".dbf") else part
    path = vector(tmp_path / f"a{suffix}", SHAPES * 50, {"label": ["a", "b", "c"] * 50})
    whole = path.with_suffix(part).read_bytes()
    path.with_suffix(part).write_bytes(whole[: int(share * len(whole))])
    with pytest.raises(SwathError, match="again"):
        ws.ingest(path, "labels")
    assert not ws.root.exists()


def test_too_many_features_are_refused_from_the_header(ws, tmp_path, monkeypatch):
    monkeypatch.setattr(layers, "MOST_FEATURES", 2)
    monkeypatch.delattr(layers, "survey")
    with pytest.raises(SwathError, match="over 2 features"):
        ws.ingest(vector(tmp_path / "a.gpkg", SHAPES, CROPS), "labels")


def test_clouds_metadata_and_pictures_are_not_claimed(tmp_path):
    feature = '{"type": "Feature", "geometry": null, "properties": {"%s": "x"}}'
    rasterio.shutil.copy(make.band(tmp_path / "a.tif", dtype="uint8"), tmp_path / "tiles.gpkg")
    cloud = text(tmp_path / "cloud.csv", "X,Y,Z,Classification", "1,2,3,2")
    text(tmp_path / "photos.csv", "filename,lat,lon,alt", "a.jpg,1,2,3")
    text(tmp_path / "geotags.csv", "label,latitude,longitude,altitude", "DJI_1.JPG,1,2,3")
    text(tmp_path / "exif.csv", "SourceFile,GPSLatitude,GPSLongitude", "a.jpg,1,2")
    text(tmp_path / "harvest.csv", "lon,lat,yield", "1,2,512")
    text(tmp_path / "ground_control_points.geojson", feature % "error")
    text(tmp_path / "legend.csv", "code,label", "1,wheat")
    text(tmp_path / "scene_metadata.json", feature % "acquired")
    text(tmp_path / "item.geojson", feature % "stac_version")
    text(tmp_path / "pipeline.json", '[{"type": "filters.smrf"}]')
    text(tmp_path / "empty.csv")
    assert not [path for path in tmp_path.iterdir() if vectors.recognises(path, options.Ingest())]
    assert vectors.recognises(cloud, options.Ingest(kind="labels"))


def test_of_the_real_samples_just_the_labels_are_claimed(data):
    claimed = [path for path in data.rglob("*") if vectors.recognises(path, options.Ingest())]
    assert sorted(path.parent.name for path in claimed) == ["mato_grosso", "sinop", "slovenia"]


def test_real_samples_have_their_published_counts(ws, data):
    assert stats(one(ws, data / "crops/mato_grosso/samples.csv")) == {
        **{"Forest": 138, "Soybean-millet": 184, "Soybean-maize": 134},
        **{"Soybean-cotton": 79, "Cotton-fallow": 68},
    }
    sinop = one(ws, data / "crops/sinop/samples.csv")
    assert stats(sinop) == {"Soy_Corn": 8, "Pasture": 4, "Forest": 3, "Cerrado": 3}
    assert f"{sinop.datetime:%F}/{sinop.end_datetime:%F}" == "2013-09-14/2014-08-29"


def test_a_geopackage_is_read_once_it_is_closed_and_nothing_is_left_beside_it(ws, tmp_path):
    path = vector(tmp_path / "in/a.gpkg", SHAPES, CROPS, dataset_metadata={"by": "me"})
    with closing(sqlite3.connect(path, isolation_level=None)) as editor:
        editor.execute("pragma journal_mode = wal")
        editor.execute("delete from a where parcel = '008'")
        with pytest.raises(SwathError, match="Close it"):
            ws.ingest(path, "labels")
    path = shutil.copy(path, tmp_path / "closed.gpkg")
    assert stats(one(ws, path)) == {"벼": 2}
    assert list(tmp_path.glob("closed*")) == [path]


def held(ws):
    return sorted(name for item in ws.search("labels") for name in stats(item))


@pytest.mark.parametrize(
    ("names", "crops", "years"),
    [
        (["crops_2022", "crops_2023"], "ab", [2022, 2023]),
        (["crops_2022", "crops_2023"], "aa", [2022, 2023]),
        (["north", "download-20240115T101010Z"], "ab", [None, None]),
    ],
)
def test_namesakes_in_archives_are_items_of_their_own(ws, tmp_path, names, crops, years):
    paths = [tmp_path / f"{name}.zip" for name in names]
    for path, crop in zip(paths, crops, strict=True):
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr("crops.csv", f"lon,lat,crop\n1,1,{crop}\n")
    assert [stored(ws, it)["swath_year"][0] for it in ws.ingest(paths, "labels").items] == years
    assert held(ws) == list(crops)
    assert not ws.ingest(paths[::-1], "labels").written


@pytest.mark.parametrize(("name", "kept"), [("f.csv", ["a", "b"]), ("f_2022.csv", ["b"])])
def test_a_file_from_elsewhere_supersedes_only_with_the_same_true_dates(ws, tmp_path, name, kept):
    for crop in "ab":
        one(ws, text(tmp_path / crop / name, "lon,lat,crop", f"1,1,{crop}"))
    assert held(ws) == kept


def test_each_season_of_a_file_is_kept_and_corrected_apart(ws, tmp_path):
    seasons = {"winter": "2020-10-15/2021-06-10", "summer": "2021-06-01/2021-10-30"}
    for cells in ("a,b,x", "c,d,x"):
        path = text(tmp_path / "a.csv", "lon,lat,winter,summer,other", f"1,1,{cells}")
        for column, period in seasons.items():
            one(ws, path, label_field=column, datetime=period)
        assert held(ws) == cells.split(",")[:2]
    one(ws, path, label_field="other", datetime=seasons["summer"])
    assert held(ws) == ["c", "x"]


def test_each_box_of_a_file_is_kept_until_one_holds_them(ws, tmp_path):
    path = text(tmp_path / "a.csv", "lon,lat,crop", "1,1,a", "3,1,b")
    one(ws, path, bbox=(0, 0, 2, 2))
    one(ws, path, bbox=(2, 0, 4, 2))
    assert held(ws) == ["a", "b"]
    assert [one(ws, path).id] == [it.id for it in ws.search("labels")]


def test_a_file_outside_the_box_is_passed_over(ws, tmp_path):
    path = text(tmp_path / "a.csv", "lon,lat,crop", "1,1,a")
    report = ws.ingest(path, "labels", bbox=(5, 5, 6, 6))
    assert not report.items and "in the box" in report.notes[0]


@pytest.mark.parametrize("name", ["a.csv", "a_2022.csv"])
def test_a_file_saved_over_itself_supersedes_wherever_it_now_lies(ws, tmp_path, name):
    for header in ("lon,lat,crop", "lat,lon,crop"):
        one(ws, text(tmp_path / name, header, "36,27,a"))
    (item,) = ws.search("labels")
    assert item.geometry.contains(shapely.Point(27, 36))


@pytest.mark.parametrize(
    "header",
    [
        *("Easting,Northing,Elevation,Classification", "Longitude,Latitude,Z,Classification"),
        *("x,y,h", "POINT_X,POINT_Y,POINT_Z", "X,Y,Elev,Intensity"),
    ],
)
def test_a_table_of_numbers_with_heights_is_a_cloud(ws, tmp_path, header):
    rows = (",".join([f"{n + 1}.5", "2.5", "30", "2"][: header.count(",") + 1]) for n in range(12))
    path = text(tmp_path / "a.csv", header, *rows)
    assert not vectors.recognises(path, options.Ingest())
    assert one(ws, path, assume_crs=4326 if "Lat" in header else 2154).kind == "points"


def test_a_table_with_heights_and_named_classes_is_labels(ws, tmp_path):
    path = text(tmp_path / "in/a.csv", "x,y,z,crop", "200000,400000,12.5,rice")
    assert stats(one(ws, path.parent, assume_crs=5186)) == {"rice": 1}


def test_a_guessed_class_column_is_named_in_a_note(ws, tmp_path):
    path = text(tmp_path / "in/a.csv", "lon,lat,cultivar", "1,1,Fuji")
    assert "'cultivar' for the classes" in ws.ingest(path.parent, "labels").notes[0]


def test_a_season_or_the_day_of_a_visit_dates_a_point(ws, tmp_path):
    seasons = text(tmp_path / "a.csv", "lon,lat,season,crop", "1,1,2021,a", "1,1,2021/22,b")
    assert stored(ws, one(ws, seasons))["swath_year"] == [2021, 2022]
    found = stored(ws, one(ws, text(tmp_path / "b.csv", "lon,lat,Date,crop", "1,1,2021-06-01,a")))
    assert found["swath_from"] == found["swath_to"] == [date(2021, 6, 1)]


@pytest.mark.parametrize(("column", "cell"), [("season", "winter"), ("DATE", "2018-02-02")])
def test_a_column_that_does_not_date_polygons_is_named_in_a_note(ws, tmp_path, column, cell):
    report = ws.ingest(vector(tmp_path / "a.gpkg", SHAPES, CROPS | {column: [cell] * 3}), "labels")
    assert report.items[0].properties["swath:validity"] == "always"
    assert f"'{column}' does not date its labels, which hold always" in report.notes[0]


def test_a_code_beside_its_name_is_one_class(ws, tmp_path):
    path = text(tmp_path / "a.csv", "lon,lat,class_name,class_id", "1,1,rice,3", "1,2,,0")
    item = one(ws, path)
    assert (stored(ws, item)["swath_class"], stats(item)) == ([3, None], {"rice": 1})


def test_class_zero_is_a_class_once_it_has_a_name(ws, tmp_path):
    path = text(tmp_path / "a.csv", "lon,lat,class", "1,1,0", "1,2,1", "1,3,")
    found = stored(ws, one(ws, path, class_names="0=water,1=rice"))
    assert found["swath_class_name"] == ["water", "rice", None]
    assert found["swath_class"] == [classes.code_for("water", ()), 1, None]


def feature(crop, kind="Feature"):
    point = {"type": "Point", "coordinates": [127, 36]}
    return {"type": kind, "geometry": point, "properties": {"crop": crop}}


def test_plain_geojson_stays_in_wgs84_whatever_is_assumed(ws, tmp_path):
    path = text(tmp_path / "a.geojson", json.dumps(feature("a"), indent=1))
    assert one(ws, path, assume_crs=4162).properties["proj:code"] == "EPSG:4326"


@pytest.mark.parametrize("suffix", [".ndjson", ".jsonl", ".geojson", ".json", ".geojsons"])
def test_geojson_may_have_a_feature_to_a_line(ws, tmp_path, suffix):
    lines = ("\x1e" * (suffix == ".geojsons") + json.dumps(feature(crop)) for crop in "ab")
    assert stats(one(ws, text(tmp_path / f"in/a{suffix}", *lines).parent)) == {"a": 1, "b": 1}


@pytest.mark.parametrize("kind", [None, "Featrue"])
def test_a_feature_that_would_be_dropped_is_refused(ws, tmp_path, kind):
    whole = {"type": "FeatureCollection", "features": [feature("a"), feature("b", kind)]}
    with pytest.raises(SwathError, match="Only 1 of its 2 features"):
        ws.ingest(text(tmp_path / "a.geojson", json.dumps(whole)), "labels")


@pytest.mark.parametrize(
    "page", ["949", "ANSI 949", "x-windows-949", "ks_c_5601-1987", "System", ""]
)
def test_a_code_page_may_be_spelt_in_many_ways(ws, tmp_path, page):
    path = vector(tmp_path / "a.shp", SHAPES, {"작물": ["벼", "콩", "벼"]}, encoding="CP949")
    text(path.with_suffix(".cpg"), page)
    assert stats(one(ws, path)) == {"벼": 2, "콩": 1}
