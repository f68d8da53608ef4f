"""The page in headless Chromium, on the demo's workspace with restored scenes and diagnoses."""

import io
import shutil
from dataclasses import replace

import numpy as np
import pytest
import shapely
from PIL import Image
from playwright.sync_api import expect, sync_playwright

import swath
from swath_catalog import commit
from swath_flows import demo, pipeline
from tests import make

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
TITLE = "<img src=x onerror=alert(1)>.jpg"


@pytest.fixture
def page():
    if not (path := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("needs Chromium on the PATH")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=QUIET)
        expect.set_options(timeout=60_000)
        yield browser.new_page(viewport={"width": 1400, "height": 860})
        browser.close()


@pytest.fixture
def filled(tmp_path, monkeypatch):
    monkeypatch.setattr("swath.stages.restore.credit._PLENTY", 0)
    ws = swath.open(tmp_path / "ws")
    path = demo.prepare(tmp_path)
    path.write_text(path.read_text().replace("epochs: 8", "epochs: 1"))
    for step in pipeline.load(path).steps[:-2]:
        step.run(ws)
    cloudy = ws.search("farm-scenes", filter="eo:cloud_cover between 10 and 70")[0]
    ws.train("restore", "farm-scenes", name="r", epochs=1, filters=8, patch=16)
    ws.predict("r", "farm-scenes", to="restored", datetime=f"{cloudy.datetime:%F}")
    fields = {"title": TITLE, "swath:label": "leaf mould", "swath:probabilities": {"leaf mould": 1}}
    leaf = make.item("p", "diagnoses", geometry=shapely.Point(4.4, 48.3), properties=fields)
    commit.commit(ws.catalog, [commit.Change([replace(leaf, kind="diagnosis")])])
    return ws


def test_an_analyst_looks_through_the_demo(page, filled, serving, tmp_path):
    url, faults = serving(filled).url, []
    page.on("pageerror", faults.append)
    page.on("dialog", faults.append)
    page.on("console", lambda it: it.type == "error" and faults.append(it.text))
    page.on("request", lambda it: it.url.startswith((url, "data:")) or faults.append(it.url))

    def choose(collection):
        page.locator("#collections").get_by_text(collection, exact=True).click()
        expect(page.locator("aside h3")).to_have_text(collection)
        page.locator("#items a").first.click()
        expect(page.locator("aside")).to_contain_text(f"{collection}, version 1")

    def shot(name):
        expect(page.locator(".leaflet-tile:not(.leaflet-tile-loaded)")).to_have_count(0)
        page.screenshot(path=tmp_path / f"{name}.png")
        return np.asarray(Image.open(io.BytesIO(page.locator("#map").screenshot())).convert("RGB"))

    page.goto(url)
    expect(page.locator("#count")).to_have_text("14 items")
    page.locator("[name=cloud]").fill("5")
    page.locator("[name=from]").fill("2024-06-01")
    clear = filled.search("farm-scenes", filter="eo:cloud_cover <= 5", datetime="2024-06/..")
    expect(page.locator("#items li")).to_have_count(len(clear))
    page.locator("[name=cloud]").fill("100")
    page.locator("[name=from]").fill("")
    page.get_by_role("button", name="NDVI").click()
    expect(page.locator("#legend")).to_contain_text("NDVI")
    page.locator("#map").click()
    expect(page.locator("#series circle")).to_have_count(14)
    shot("series")

    choose("restored")
    expect(page.locator("#swipe")).to_contain_text("CloudyRestored")
    white = []
    for place in ("0", "1000"):
        page.get_by_label("Swipe", exact=True).fill(place)
        white.append((shot("swipe").min(axis=2) > 235).mean())
    assert white[0] < 0.03 and white[1] > 0.06

    choose("farm-crops")
    expect(page.locator("#legend")).to_contain_text("wheat")
    classes = filled.search("farm-crops")[0].assets["data"]["bands"][0]["classification:classes"]
    picture = shot("map")
    assert all(
        (picture == list(bytes.fromhex(it["color_hint"]))).all(axis=2).sum() > 500 for it in classes
    )
    with page.expect_download() as download:
        page.locator("aside").get_by_role("link", name="cog", exact=True).click()
    assert download.value.path().read_bytes()[:2] == b"II"
    page.locator("aside").get_by_role("link", name="models/farm-model").click()
    expect(page.locator("aside")).to_contain_text("macro F1")

    choose("farm-lidar")
    expect(page.locator("#legend")).to_contain_text("ground")
    shot("cloud")
    choose("diagnoses")
    expect(page.locator("aside h3")).to_have_text(TITLE)
    expect(page.locator("#legend")).to_contain_text("leaf mould")
    expect(page.locator("#message")).to_be_hidden()
    assert faults == []
