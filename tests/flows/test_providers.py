"""The example pipelines, on the providers' own items with synthetic pixels behind them."""

import json
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
import pytest
import shapely

from swath_flows import pipeline
from tests import make, server

PIPELINES = Path(__file__).parents[2] / "flows/pipelines"
PLACE = {"crs": "EPSG:32652", "transform": make.grid(299_000, 3_970_000, 100)}
SAVED = {
    "earth-search": ["earthsearch_v1_s2_items.json"],
    "planetary-computer": [
        "pc_s2_l2a_item.json",
        "pc_s1_rtc_items.json",
        "pc_landsat_c2_l2_items.json",
    ],
}


def moved(path, provider):
    content = json.loads(path.read_bytes())
    item = content[0] if isinstance(content, list) else content.get("features", [content])[0]
    item["geometry"] = shapely.geometry.mapping(shapely.box(126, 35, 127, 36))
    times = dict.fromkeys(("datetime", "start_datetime", "end_datetime"), "2024-06-01T02:00:00Z")
    item["properties"] |= times | {"eo:cloud_cover": 10}
    for key, asset in item["assets"].items():
        name = f"{item['id']}/{Path(urlsplit(asset['href']).path).name}"
        asset["href"] = f"{provider.url}/{name}"
        if name.lower().endswith((".tif", ".tiff")):
            kinds = {"scl": (4, "uint8"), "vv": (0.1, "float32"), "vh": (0.01, "float32")}
            value, dtype = kinds.get(key.lower(), (3000, "uint16"))
            make.band(provider.folder / name, None, value, (120, 120), dtype, **PLACE)
    return item


@pytest.mark.parametrize(("name", "red"), [("earth-search", 0.2), ("planetary-computer", 0.3)])
def test_the_example_runs(ws, data, tmp_path, monkeypatch, name, red):
    with server.serving(tmp_path / "served") as provider:
        provider.items = [moved(data / "stac" / file, provider) for file in SAVED[name]]
        monkeypatch.setenv("STAC_API", f"{provider.url}/api")
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        loaded = pipeline.load(PIPELINES / f"{name}.yaml")
        loaded.open(ws)
        assert [len(step.run(ws).written) for step in loaded.steps] == [1] * len(SAVED[name])
    optical = ws.cube("s2")
    assert set(optical) - {"swir16"} == {"blue", "green", "red", "nir", "scl"}
    np.testing.assert_allclose(optical.red, red, atol=1e-6)
    assert optical.sizes["x"] < 80
    if name == "planetary-computer":
        radar = ws.cube("s1")
        assert (radar.x.equals(optical.x), radar.y.equals(optical.y)) == (True, True)
        np.testing.assert_allclose(radar.vh, -20, atol=1e-4)
