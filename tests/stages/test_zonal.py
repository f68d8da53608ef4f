import json

import numpy as np
import pyproj
import pytest
import shapely
from rasterio.features import geometry_mask

from swath import SwathError
from tests import make


@pytest.fixture
def fields(ws, tmp_path):
    """The first two overlap, the third lies across two shards and tiles, the last beyond all."""
    make.season(tmp_path / "in", shape=(30, 2100), dates=2)
    make.season(
        tmp_path / "in/east", shape=(30, 40), dates=2, transform=make.grid(make.LEFT + 21_000)
    )
    ws.ingest(tmp_path / "in", "s2", scale=0.0001)
    spans = (23, 254), (111, 403), (20_011, 21_207), (30_000, 30_100)
    shapes = [
        shapely.box(make.LEFT + a, make.TOP - 283, make.LEFT + b, make.TOP - 21) for a, b in spans
    ]
    project = pyproj.Transformer.from_crs(make.CRS, 4326, always_xy=True).transform
    outlines = shapely.to_geojson(shapely.transform(shapes, project, interleaved=False))
    features = [
        {"type": "Feature", "geometry": json.loads(it), "properties": {"crop": "rye", "Mean": n}}
        for n, it in enumerate(outlines)
    ]
    (path := tmp_path / "f.geojson").write_text(
        json.dumps({"type": "FeatureCollection", "features": features})
    )
    ws.ingest(path, "fields", label_field="crop")
    return shapes


def test_statistics_are_those_of_the_clear_pixels_in_each_polygon(ws, fields):
    assert str(ws.zonal("s2", zones="fields", to="stats")) == "2 new"
    cube = ws.cube("s2").load()
    cube["ndvi"] = (cube.nir - cube.red) / (cube.nir + cube.red)
    rows = ws.sql("from zonal_stats").df()
    assert (len(rows), set(rows.zone), set(rows.crop)) == (18, {1, 2, 3}, {"rye"})
    for row in rows.itertuples():
        inside = geometry_mask(
            [fields[row.zone_Mean]], cube.red.shape[1:], cube.rio.transform(), invert=True
        )
        values = cube[row.band].sel(time=row.date).values[inside].astype(float)
        clear = values[np.isfinite(values)]
        expected = clear.mean(), clear.min(), clear.max(), clear.std(), len(clear) / len(values)
        assert (row.mean, row.min, row.max, row.stddev, row.clear) == pytest.approx(expected, 1e-5)


def test_only_the_day_of_a_new_scene_is_measured(ws, fields, tmp_path):
    ws.zonal("s2", zones="fields", to="stats", bands="ndvi")
    ws.ingest(make.season(tmp_path / "late", year=2021, dates=1), "s2", scale=0.0001)
    assert str(ws.zonal("s2", zones="fields", to="stats", bands="ndvi")) == "1 new, 2 unchanged"
    assert ws.sql("select distinct band from zonal_stats").fetchall() == [("ndvi",)]
    with pytest.raises(SwathError, match="They have red, nir, ndvi"):
        ws.zonal("s2", zones="fields", to="other", bands="blue")
    with pytest.raises(SwathError, match="not for statistics"):
        ws.zonal("s2", zones="fields", to="s2")


def test_statistics_export_as_one_table_of_all_days(ws, fields, tmp_path):
    ws.zonal("s2", zones="fields", to="stats")
    query = "select zone, date, band, mean, crop from {} order by all"
    for name in ("a.csv", "a.parquet"):
        (path,) = ws.export("stats", tmp_path / name).written
        found, wanted = (ws.sql(query.format(it)).fetchall() for it in (f"'{path}'", "zonal_stats"))
        assert found == wanted and ws.export("stats", path).unchanged
    with pytest.raises(SwathError, match="Give --bbox to `swath zonal`"):
        ws.export("stats", path, bbox=ws.search("stats")[0].geometry.bounds)
