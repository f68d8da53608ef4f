from pathlib import Path

import pytest

from swath.sources import dates
from swath_catalog.errors import SwathError


@pytest.mark.parametrize(
    ("name", "moment"),
    [
        *[
            (f"ndvi_{text}_v2", "2019-04-15 00:00:00")
            for text in (
                *("2019-04-15", "20190415", "2019_04_15", "2019.4.15", "15-04-2019", "04_15_2019"),
                *("15Apr2019", "15 April 2019", "2019-APR-15", "April 15, 2019", "A2019105"),
            )
        ],
        ("S2A_MSIL2A_20190415T103021_N0211_20190416T120000", "2019-04-15 10:30:21"),
        ("LC08_L2SP_008059_20190415_20200825_02_T1", "2019-04-15 00:00:00"),
        ("20190415_172754_101c", "2019-04-15 17:27:54"),
        ("DJI_20190415103021_0001", "2019-04-15 10:30:21"),
        ("TERRA_MODIS_012010_NDVI_2019-04-15", "2019-04-15 00:00:00"),
        ("tile_20191399_20190415", "2019-04-15 00:00:00"),
        ("plot_12_15_2019-04-15", "2019-04-15 00:00:00"),
        ("T31_06_2019_04_15", "2019-04-15 00:00:00"),
        ("ndvi_2019-04-15_2019-05-01", "2019-04-15 00:00:00"),
        ("04-04-2019", "2019-04-04 00:00:00"),
    ],
)
def test_dates_are_read_from_names(name, moment):
    assert f"{dates.from_text(name, 'name').start:%F %T}" == moment


@pytest.mark.parametrize("name", ["city_77050_627755", "0292_6833", "site_2019", "120190415"])
def test_other_digits_are_no_date(name):
    assert dates.from_text(name, "name") is None


def test_a_date_that_reads_two_ways_is_refused():
    with pytest.raises(SwathError, match="'01-02-2024' could be day-month or month-day"):
        dates.from_text("ndvi_01-02-2024", "name")


def test_the_option_outranks_metadata_which_outranks_the_name():
    path, tags = Path("2001-01-01.tif"), {"Acquired": "2002-02-02T01:00:00+02:00"}
    assert f"{dates.acquired(path, '2003-03-03', tags).start:%F}" == "2003-03-03"
    assert f"{dates.acquired(path, None, tags).start:%F %H}" == "2002-02-01 23"
    written = {"TIFFTAG_DATETIME": "2024:01:01 10:00:00"}
    assert f"{dates.acquired(path, None, written).start:%F}" == "2001-01-01"


@pytest.mark.parametrize(
    ("name", "year"),
    [
        ("site_2018_crop", 2018),
        ("crops2018-19", 2019),
        ("2018_2019", 2019),
        ("crops_2019_20m", 2019),
        ("tile_2048", None),
    ],
)
def test_the_year_of_labels(name, year):
    assert dates.year_in_name(Path(f"{name}.tif")) == year
