import netCDF4
import numpy as np
import pytest
import rasterio
import rasterio.shutil
import rioxarray  # noqa: F401
import xarray as xr
from rasterio.control import GroundControlPoint
from scipy.io import netcdf_file

from swath.jobs import BatchError
from swath_catalog.errors import SwathError
from tests import make

NAME = "2020-01-01.tif"


def netcdf(path, times, units="days since 2020-01-01", calendar="standard", levels=()):
    """`rain` is its step's number plus the row, from the south; `wind` is 100 more."""
    with netcdf_file(path, "w") as file:
        axes = (
            {"time": (times, units), "level": (levels, "hPa")}
            if levels
            else {"time": (times, units)}
        )
        axes |= {
            "lat": ([10, 11, 12], "degrees_north"),
            "lon": ([200, 201, 202, 203], "degrees_east"),
        }
        for name, (values, unit) in axes.items():
            file.createDimension(name, len(values))
            axis = file.createVariable(name, "f8", (name,))
            axis[:], axis.units = values, unit
        file.variables["time"].calendar = calendar
        file.createDimension("ends", 2)
        file.createVariable("time_bounds", "f8", ("time", "ends"))[:] = 0
        for name, base in (("rain", 0), ("wind", 100)):
            variable = file.createVariable(name, "f4", tuple(axes))
            for step in range(len(times)):
                variable[step] = base + step + np.arange(3)[:, None]
            variable.units = "mm"
    return path


def test_netcdf_gives_an_item_for_each_time_with_all_its_variables(ws, tmp_path):
    path = netcdf(tmp_path / "weather_2021-05-05.nc", [0, 1, 31])
    assert [f"{i.datetime:%m-%d}" for i in ws.ingest(path, "c").items] == [
        "01-01",
        "01-02",
        "02-01",
    ]
    cube = ws.cube("c", bbox=(-160.4, 11.6, -159.6, 12.4))
    assert (cube.rain.values.ravel().tolist(), cube.wind.max(), cube.rain.units) == (
        [2, 3, 4],
        104,
        "mm",
    )
    assert len(ws.ingest(path, "c").unchanged) == 3


def test_steps_minutes_apart_stay_apart_when_the_file_grows(ws, tmp_path):
    for steps in (3, 5):
        path = netcdf(tmp_path / "2020-01-01.nc", 10 * np.arange(steps), "minutes since 2020-01-01")
        ws.ingest(path, "c")
    assert [item.datetime.minute for item in ws.search()] == [0, 10, 20, 30, 40]
    assert [make.pixels(make.stored(ws, item)["rain"]).min() for item in ws.search()] == [
        0,
        1,
        2,
        3,
        4,
    ]


@pytest.mark.parametrize(
    ("units", "calendar", "expected"),
    [
        ("days since 2020-01-01", "noleap", "2020-03-02"),
        ("months since 2015-01-15", "standard", "2020-01-15"),
        ("hours since 2020-01-01 00:00:00 +02:00", "gregorian", "2020-01-03"),
    ],
)
def test_netcdf_calendars(ws, tmp_path, units, calendar, expected):
    (item,) = ws.ingest(netcdf(tmp_path / "a.nc", [60], units, calendar), "c").written
    assert f"{item.datetime:%F}" == expected


def test_options_select_netcdf_times_and_variables(ws, tmp_path):
    path = netcdf(tmp_path / "a.nc", [0, 1, 31], levels=[850, 500])
    (item,) = ws.ingest(path, "c", datetime="2020-02", bands="wind_500").written
    assert (item.bands, item.datetime.month) == (["wind_500"], 2)
    with pytest.raises(BatchError, match="not all real dates"):
        ws.ingest(netcdf(path, [59], calendar="360_day"), "c")


def test_control_points_on_a_line_are_refused(ws, tmp_path):
    points = [GroundControlPoint(n, n, make.LEFT + n, make.TOP - n) for n in range(4)]
    with rasterio.open(
        tmp_path / NAME, "w", "GTiff", 8, 8, 1, dtype="uint8", gcps=points, crs=make.CRS
    ):
        pass
    with pytest.raises(BatchError, match="do not span an area"):
        ws.ingest(tmp_path / NAME, "c")


@pytest.mark.parametrize(
    ("fourth", "tagged", "name"),
    [
        ("mask", False, "alpha"),
        ("mask", True, "alpha"),
        ("noise", True, "band4"),
        ("noise", False, "band4"),
    ],
)
def test_a_fourth_band_is_alpha_only_if_it_looks_like_it(ws, tmp_path, fourth, tagged, name):
    data = make.noise((4, 30, 30), "uint8")
    if fourth == "mask":
        data[3] = 255 * (data[3] > 60)
    path = make.raster(
        tmp_path / NAME, data, photometric="rgb", alpha="yes" if tagged else "unspecified"
    )
    assert sorted(ws.ingest(path, "c").written[0].bands) == sorted(["red", "green", "blue", name])
    assert ws.cube("c").red.isnull().sum() == (data[3] == 0).sum()


def test_pix4d_band_files_with_their_own_alpha_form_one_scene(ws, tmp_path):
    for value, band in enumerate(("green", "red edge", "nir"), 1):
        data = np.stack([np.full((4, 4), value, "uint16"), np.tri(4, k=-value, dtype="uint16")])
        make.raster(tmp_path / f"in/farm_20200101_transparent_mosaic_{band}.tif", data, alpha="yes")
    ws.ingest(tmp_path / "in", "c")
    assert {name: int(band.count()) for name, band in ws.cube("c").items()} == {
        "green": 6,
        "rededge": 3,
        "nir": 1,
    }


def test_a_picture_with_a_world_file_is_a_raster_and_a_bare_preview_is_passed_over(ws, tmp_path):
    source = make.raster(tmp_path / "a.tif", make.noise((3, 8, 8), "uint8"))
    (folder := tmp_path / "in").mkdir()
    with rasterio.Env(GDAL_PAM_ENABLED=False):
        rasterio.shutil.copy(source, folder / "2020-01-01.png", driver="PNG", worldfile=True)
        rasterio.shutil.copy(source, folder / "preview.png", driver="PNG")
    report = ws.ingest(folder, "c", assume_crs=make.CRS)
    assert ([item.kind for item in report.written], report.notes) == (
        ["raster"],
        ["Passed over 1 picture that no camera signed (--kind photos takes them): preview.png"],
    )


@pytest.mark.parametrize(
    ("width", "height", "count", "message"),
    [
        (600_000, 16, 1, "500,000 a side"),
        (100_000, 100_000, 1, "2,000 times a file's size"),
        (16, 16, 1025, "limit is 1,024"),
    ],
)
def test_a_header_past_the_limits_is_refused(ws, tmp_path, width, height, count, message):
    layout = {"tiled": True, "blockxsize": 1024, "blockysize": 1024, "sparse_ok": True}
    with rasterio.open(
        tmp_path / NAME,
        "w",
        "GTiff",
        width,
        height,
        count,
        make.CRS,
        make.grid(size=1),
        "uint8",
        **layout,
    ):
        pass
    with pytest.raises(BatchError, match=message):
        ws.ingest(tmp_path / NAME, "c")
    if count == 1:
        box = make.LEFT, make.TOP - 9, make.LEFT + 9, make.TOP
        assert ws.ingest(tmp_path / NAME, "c", bbox=box, bbox_crs=make.CRS).written


def dataset():
    values = make.noise((2, 6, 8), "float32")
    axes = {"time": np.array(["2020-01-01", "2020-01-02"], "datetime64[ns]")}
    axes |= {"y": make.TOP - 5 - 10.0 * np.arange(6), "x": make.LEFT + 5 + 10.0 * np.arange(8)}
    found = xr.Dataset({"ndvi": (("time", "y", "x"), values)}, axes)
    return found.rio.write_crs(make.CRS).rio.write_transform()


CHANGES = {
    "plain": lambda d: d,
    "cut": lambda d: d.isel(x=slice(3, None), y=slice(2, None)),
    "coarsened": lambda d: d.coarsen(x=2, y=2).mean(),
    "south up": lambda d: d.sortby("y"),
    "transposed": lambda d: d.transpose("x", "y", "time"),
    "one time": lambda d: d.isel(time=1),
    "one row": lambda d: d.isel(y=[2]),
}


@pytest.mark.parametrize("change", CHANGES)
def test_netcdf_lies_where_xarray_has_it(ws, tmp_path, change):
    (saved := CHANGES[change](dataset())).to_netcdf(tmp_path / "a.nc")
    ws.ingest(tmp_path / "a.nc", "c")
    expected = saved.ndvi.expand_dims("time") if change == "one time" else saved.ndvi
    expected = expected.transpose("time", "y", "x").sortby("y", ascending=False)
    xr.testing.assert_allclose(*(a.drop_vars("spatial_ref") for a in (ws.cube("c").ndvi, expected)))


def test_netcdf_kilometres_missing_values_and_variables_without_time(ws, tmp_path):
    saved = dataset().assign(height=lambda d: d.ndvi.isel(time=0, drop=True))
    saved = saved.assign_coords({a: (a, saved[a].values / 1000, {"units": "km"}) for a in "xy"})
    saved.ndvi[:, 0] = -999
    saved.to_netcdf(tmp_path / "a.nc")
    with netCDF4.Dataset(tmp_path / "a.nc", "a") as file:
        file["ndvi"].missing_value = np.float32(-999)
    assert "has a variable 'height', left out" in ws.ingest(tmp_path / "a.nc", "c").notes[0]
    cube = ws.cube("c")
    assert (cube.x[0], cube.ndvi.isnull().sum()) == (make.LEFT + 5, 2 * 8)


@pytest.mark.parametrize("form", ["NETCDF4", "NETCDF3_CLASSIC"])
def test_netcdf_that_is_cut_short_or_uneven_is_refused(ws, tmp_path, form):
    large = dataset().interp(x=make.LEFT + np.linspace(5, 75, 900))
    large.to_netcdf(path := tmp_path / "a.nc", format=form)
    path.write_bytes(path.read_bytes()[:-30_000])
    with pytest.raises(BatchError, match="truncated or damaged"):
        ws.ingest(path, "c")
    dataset().isel(x=[0, 1, 5]).to_netcdf(path, format=form)
    with pytest.raises(BatchError, match="'x' is not evenly spaced"):
        ws.ingest(path, "c")


@pytest.mark.parametrize(
    ("name", "count", "bands"),
    [
        ("dsm_from_point_cloud", 1, "dsm"),
        ("Green_Farm_survey", 1, "band1"),
        ("field_S1_ortho", 2, "band1 band2"),
        ("S1A_coh_VV", 1, "sar_coh"),
        ("OPERA_L2_RTC-S1_T001_20200101_mask", 1, "sar_mask"),
    ],
)
def test_a_word_in_a_name_does_not_make_a_mask_or_backscatter(ws, tmp_path, name, count, bands):
    path = make.raster(tmp_path / f"{name}.tif", np.full((count, 4, 4), 0.5, "float32"))
    ws.ingest(path, "c", datetime="2020-01-01")
    assert {name: float(b.mean()) for name, b in ws.cube("c").items()} == dict.fromkeys(
        bands.split(), 0.5
    )


def test_a_survey_keeps_its_colour_mosaic_and_its_reflectance_apart(ws, tmp_path):
    for name in ("3_dsm_ortho/2_mosaic/mosaic", "3_dsm_ortho/2_mosaic/tiles/mosaic_1_1"):
        make.raster(tmp_path / f"in/{name}.tif", make.noise((3, 8, 8), "uint8"))
    for value, name in enumerate(("4_index/reflectance/a_red", "4_index/indices/red/index_red"), 1):
        make.band(tmp_path / f"in/{name}.tif", None, value / 10, dtype="float32")
    assert len(ws.ingest(tmp_path / "in", "c", datetime="2020-01-01").written) == 2
    with pytest.raises(SwathError, match="8-bit colour in some scenes and a measurement in others"):
        ws.cube("c")
    assert ws.cube("c", filter="id not like '%visual'").red.max() == np.float32(0.1)


def test_a_mixed_folder_gives_the_label_field_to_its_vectors(ws, tmp_path):
    make.band(tmp_path / f"in/{NAME}")
    make.cloud(tmp_path / "in/a.laz")
    (tmp_path / "in/samples.csv").write_text("lon,lat,one,other\n15,45,rye,oats\n")
    report = ws.ingest(tmp_path / "in", "c", label_field="other")
    assert sorted(item.kind for item in report.written) == ["labels", "points", "raster"]
