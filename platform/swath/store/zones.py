"""Which pixels belong to which features. A pixel counts for every feature that it lies in."""

from __future__ import annotations

import numpy as np
import shapely
from odc.geo.geobox import GeoBox

from swath.store import features, grids
from swath.store.features import Features
from swath.store.grids import Array, Window


def members(
    stored: Features, index: shapely.STRtree, whole: GeoBox, window: Window
) -> tuple[Array, Array]:
    """Pairs of a shape's number in `index` and a pixel's in the flattened window.

    A polygon takes the pixels whose centres it holds. One too small to hold any, and a point, takes
    the pixel that it lies in.
    """
    grid, found = grids.subgrid(whole, window), [np.empty((2, 0), int)]
    for box in stored.boxes(grid):
        if not len(near := index.query(box)):
            continue
        shapes = stored.placed(index.geometries[near], box, grid)
        parts, owners = features.parts_of(shapes)
        areal = shapely.get_dimensions(parts) == 2
        numbers = owners[areal] + 1
        last, first = features.rasterised(parts[areal], numbers, window.shape, "int32")
        alone, shared = np.flatnonzero((last == first) & (last != 0)), np.flatnonzero(last != first)
        found.append(np.stack([near[last.ravel()[alone] - 1], alone]))
        rows, cols = np.divmod(shared, window.width)
        centres = shapely.points(cols + 0.5, rows + 0.5)
        pixels, holders = shapely.STRtree(shapes).query(centres, "intersects")
        found.append(np.stack([near[holders], shared[pixels]]))
        bare = np.ones(len(near), bool)
        bare[last[last != 0] - 1] = bare[holders] = False
        found.append(_lying_in(near, shapes, bare, window))
    return tuple(np.concatenate(found, axis=1))


def _lying_in(numbers: Array, shapes: Array, bare: Array, window: Window) -> Array:
    """For those with no centre in the window, unless they have one beyond it."""
    bare = np.flatnonzero(bare & ~shapely.is_empty(shapes))
    x, y = np.floor(shapely.get_coordinates(shapely.point_on_surface(shapes[bare]))).astype(int).T
    inside = (x >= 0) & (x < window.width) & (y >= 0) & (y < window.height)
    frame = shapely.box(0, 0, window.width, window.height)
    for place in np.flatnonzero(inside & ~shapely.covers(frame, shapes[bare])):
        around = Window.around(shapes[bare[place]].bounds)
        inside[place] = not grids.burn(shapes[bare[place]], around).any()
    return np.stack([numbers[bare], y * window.width + x])[:, inside]
