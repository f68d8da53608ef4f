import numpy as np
import pyproj
import pytest
from scipy import ndimage

from swath.jobs import BatchError
from swath_catalog.errors import SwathError
from tests import make, products

POWER = np.random.default_rng(0).gamma(4.4, 0.1 / 4.4, (40, 50)).astype("float32")
DECIBELS = 10 * np.log10(POWER)


@pytest.mark.parametrize(
    ("file", "name", "data", "options", "band"),
    [
        ("a", "VV", POWER, {}, "vv"),
        ("a", "Sigma0_HH", POWER, {}, "hh"),
        ("a", "Gamma0_VH_db", DECIBELS, {}, "vh"),
        ("a", "Amplitude_VV", np.sqrt(POWER), {}, "vv"),
        ("a", "VV", (DECIBELS * 100).round().astype("int16"), {"scale": 0.01}, "vv"),
        ("a", None, POWER, {"bands": "hh"}, "hh"),
        ("S1A_IW_RTC30_G_gpuned_VH", None, POWER, {}, "vh"),
        ("CSKS2_GTC_B_HI_05_HH_RA", None, DECIBELS, {}, "hh"),
        ("S1A_IW_RTC30_G_gauned_VH", None, np.sqrt(POWER), {}, "vh"),
        ("a", "VV", DECIBELS * 100, {"scale": 0.01}, "vv"),
        ("a", "VV", POWER, {"scale": 0.0001}, "vv"),  # meant for the optical scenes beside it
        ("cosmo_sigma0", None, POWER, {}, "band1"),
    ],
)
def test_backscatter_is_presented_in_decibels(ws, tmp_path, file, name, data, options, band):
    ws.ingest(make.raster(tmp_path / f"{file}_20200101.tif", data, names=name), "c", **options)
    found = ws.cube("c")[band]
    np.testing.assert_allclose(found[0], DECIBELS, atol=0.006)
    assert found.units == "dB"


def test_bright_decibels_are_not_taken_for_power(ws, tmp_path):
    ws.ingest(make.raster(tmp_path / "20200101.tif", DECIBELS + 14, names="HH"), "c")
    np.testing.assert_array_equal(ws.cube("c").hh[0], DECIBELS + 14)


@pytest.mark.parametrize("fill", [0, -9999, np.nan])
@pytest.mark.parametrize("values", [POWER, DECIBELS])
def test_a_margin_that_is_not_declared_is_missing(ws, tmp_path, values, fill):
    data = values.copy()
    data[:30] = fill
    ws.ingest(make.raster(tmp_path / "20200101.tif", data, names="VV"), "c")
    expected = np.where(np.arange(40)[:, None] < 30, np.nan, DECIBELS)
    np.testing.assert_allclose(ws.cube("c").vv[0], expected, atol=1e-4)


def test_hundredths_of_a_decibel_need_their_scale(ws, tmp_path):
    with pytest.raises(BatchError, match="--scale"):
        ws.ingest(make.band(tmp_path / "20200101.tif", "VV", -1200, dtype="int16"), "c")


@pytest.mark.parametrize("data", [POWER, DECIBELS])
def test_sar_is_averaged_as_power(ws, tmp_path, data):
    ws.ingest(make.raster(tmp_path / "20200101.tif", data, names="VV"), "c", resolution=50)
    expected = 10 * np.log10(POWER.reshape(8, 5, 10, 5).mean(axis=(1, 3)))
    np.testing.assert_allclose(ws.cube("c").vv[0], expected, atol=1e-4)


def test_the_speckle_filter_is_lees_and_has_no_seam(ws, tmp_path):
    power = np.random.default_rng(0).gamma(4.4, 0.1 / 4.4, (20, 2100))
    power[10, 30] = 500
    path = make.raster(tmp_path / "20200101.tif", power.astype("f4"), names="VV", tiled=True)
    ws.ingest(path, "c")
    assert ws.ingest(path, "c", despeckle=5).written[0].version == 2
    found = 10 ** (ws.cube("c").vv[0].values / 10)
    mean, squares = (ndimage.uniform_filter(values, 5) for values in (power, power**2))
    weight = np.clip(1 - mean**2 / 4.4 / (squares - mean**2), 0, 1)
    np.testing.assert_allclose(
        found[2:-2, 2:-2], (mean + weight * (power - mean))[2:-2, 2:-2], 1e-4
    )
    assert found[:, 50:].std() < power[:, 50:].std() / 3
    assert found[10, 30] > 450


def on_ground(layer, col, row, lon=10.0):
    """The stored values under these pixels of the product."""
    to_grid = pyproj.Transformer.from_crs(4326, str(layer.grid.crs), always_xy=True)
    cols, rows = ~layer.grid.affine @ to_grid.transform(*products.grd_position(col, row, lon))
    return ndimage.map_coordinates(
        make.pixels(layer).astype(float), [rows - 0.5, cols - 0.5], order=1
    )


@pytest.mark.parametrize(("shrunk", "lon"), [(1, 10.0), (4, 10.0), (1, 179.995)])
def test_a_grd_product_is_calibrated_and_geocoded(ws, tmp_path, shrunk, lon):
    rows, cols = np.mgrid[:60, :80]
    counts = (100 + 2 * cols + rows).astype("uint16")
    folder = products.grd(tmp_path, counts, size=(60 * shrunk, 80 * shrunk), lon=lon)
    (item,) = ws.ingest(folder, "c").written
    layer = make.stored(ws)["vv"]
    gain = 500 + ((cols + 0.5) * shrunk - 0.5) + ((rows + 0.5) * shrunk - 0.5) / 2
    inner = np.s_[3:-3, 3:-3]
    found = on_ground(layer, cols[inner] + 0.5, rows[inner] + 0.5, lon)
    np.testing.assert_allclose(found, 20 * np.log10(counts / gain)[inner], atol=0.01)
    assert (item.id, layer.band.unit, layer.grid.affine.a) == (products.GRD, "dB", 10)
    assert layer.band.processing == "resampled from control points, sigma nought"
    assert layer.band.statistics["count"] == pytest.approx(60 * 80, rel=0.01)
    assert item.properties["sat:orbit_state"] == "ascending"
    assert item.geometry.area < 1e-4


def test_uncalibrated_counts_are_marked_and_models_refuse_them(ws, tmp_path):
    for day in ("0809", "0821"):
        counts = np.full((60, 80), 200, "uint16")
        products.grd(tmp_path / "in", counts, tables=False, name=products.GRD.replace("0809", day))
    assert "is not calibrated" in ws.ingest(tmp_path / "in", "c").notes[0]
    cube = ws.cube("c")
    assert (cube.vv.units, cube.vv.max()) == ("uncalibrated", 200)
    where = {"crs": cube.rio.crs, "transform": cube.rio.transform()}
    ws.ingest(make.labels(tmp_path / "labels.tif", **where), "labels", kind="labels")
    with pytest.raises(SwathError, match="uncalibrated SAR counts"):
        ws.train("crops", "c", labels="labels", name="m")
    ws.ingest(products.grd(tmp_path, counts, name=products.GRD.replace("0809", "0902")), "c")
    with pytest.raises(SwathError, match="'dB' in some scenes and in the unit 'uncalibrated'"):
        ws.cube("c")


def test_complex_data_is_refused_with_what_to_do_first(ws, tmp_path):
    folder = products.grd(tmp_path, np.ones((9, 9), "complex64"))
    with pytest.raises(BatchError, match="SLC.*Calibrate it and correct it for terrain first"):
        ws.ingest(folder, "c")


def test_a_damaged_table_is_named(ws, tmp_path):
    folder = products.grd(tmp_path, np.ones((9, 9), "uint16"))
    products.write(next(folder.glob("annotation/calibration/*")), "<x/>")
    with pytest.raises(BatchError, match=r"\.tiff: .*calibration-s1a.*no calibrationVector"):
        ws.ingest(folder, "c")
