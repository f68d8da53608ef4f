import numpy as np
import pyproj
import pytest
import shapely
from affine import Affine
from hypothesis import given
from hypothesis import strategies as st
from odc.geo.geobox import GeoBox

from swath.store import grids
from swath.store.footprint import Region, grid_footprint
from swath.store.grids import Window
from swath_catalog.geometry import bounds
from tests import make

sizes = st.integers(1, 60)


@given(sizes, sizes, sizes, sizes)
def test_windows_cover_each_pixel_once(height, width, rows, cols):
    hits = np.zeros((height + 5, width + 9), int)
    for window in Window(2, 3, height, width).split(rows, cols):
        hits[window.slices] += 1
    assert (hits[2 : 2 + height, 3 : 3 + width] == 1).all()
    assert hits.sum() == height * width


@given(
    st.integers(-99, 99), st.integers(-99, 99), sizes, sizes, st.floats(0.03, 500), st.floats(0, 90)
)
def test_a_union_of_aligned_grids_gains_no_row(row, col, height, width, size, angle):
    transform = make.grid(size=size) @ Affine.rotation(angle)
    anchor = GeoBox((10, 10), transform, make.CRS)
    other = grids.subgrid(anchor, Window(row, col, height, width))
    assert grids.union(anchor, [other]) == other


@given(st.floats(-5, 30), st.floats(-5, 30), st.floats(0.3, 20))
def test_a_shape_burns_the_pixels_whose_centres_it_holds(x, y, radius):
    shape = shapely.Point(x + 1e-3, y + 2e-3).buffer(radius)
    cols, rows = np.meshgrid(np.arange(20) + 0.5, np.arange(3, 18) + 0.5)
    assert (grids.burn(shape, Window(3, 0, 15, 20)) == shapely.contains_xy(shape, cols, rows)).all()


def test_a_footprint_across_the_antimeridian_is_split():
    footprint = grid_footprint(GeoBox((100, 300), make.grid(600_000, 5e6, 1000), "EPSG:32660"))
    west, _, east, _ = bounds(footprint)
    assert len(footprint.geoms) == 2
    assert (round(west), round(east)) == (178, -178)


def test_a_footprint_round_a_pole_holds_the_pole():
    footprint = grid_footprint(GeoBox((100, 100), make.grid(-5e5, 5e5, 1e4), "EPSG:3031"))
    assert all(footprint.intersects(shapely.Point(lon, -89)) for lon in range(-180, 181, 30))
    assert not footprint.intersects(shapely.Point(0, -80))


@pytest.mark.parametrize("west", [-180, 0])
def test_a_global_grid_covers_the_globe(west):
    grid = GeoBox((180, 360), make.grid(west, 90, 1), "EPSG:4326")
    assert grid_footprint(grid).area == pytest.approx(360 * 180)
    assert Region.of("-20,0,-10,10").on(grid).area == pytest.approx(100)
    assert Region.of("-10,0,10,10").on(grid).area == pytest.approx(200)
    assert Region.of("170,0,-170,10").on(grid).area == pytest.approx(200)
    assert Region.of("-180,-90,180,90").on(grid).area == pytest.approx(360 * 180)


def test_a_box_round_the_world_takes_a_whole_tile():
    grid = GeoBox((50, 60), make.grid(), make.CRS)
    assert Region.of("-180,-90,180,90").on(grid).area == pytest.approx(50 * 60)


@pytest.mark.parametrize(
    ("crs", "transform"),
    [
        ("EPSG:4326", make.grid(10, 60, 0.01)),
        ("EPSG:3857", make.grid(1e6, 8e6, 100)),
        ("EPSG:2263", make.grid(1e6, 2e5, 30)),
    ],
)
def test_pixel_areas_are_those_on_the_ground(crs, transform):
    grid = GeoBox((40, 40), transform, crs)
    true = abs(pyproj.Geod(ellps="WGS84").geometry_area_perimeter(grid_footprint(grid))[0])
    assert grids.pixel_areas(grid).sum() * 40 == pytest.approx(true, rel=2e-4)
