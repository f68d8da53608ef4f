"""What the page shows besides STAC: a pixel's time series, lineage and scores."""

from __future__ import annotations

import math
from typing import Annotated

import numpy as np
import shapely
from fastapi import APIRouter, Request, Response
from fastapi import Query as Term

from swath import cells, scores
from swath.serve import drawings
from swath.serve.maps import Asked
from swath.serve.site import as_json, site_of
from swath.store import grids, mosaic, raster, threads
from swath.store.bands import NIR_BANDS, ndvi
from swath.store.grids import LONLAT, Window
from swath.store.raster import Raster
from swath_catalog.item import Json, Key

router = APIRouter(tags=["Page"])

MOST_DATES = 2000
_MOST_RELATIVES = 1000
_RELATIVES = f"""
(select true as input, role, input_collection as collection, input_id as id from lineage
 where collection = $collection and id = $id order by all limit {_MOST_RELATIVES})
union all
(select false, role, collection, id from lineage
 where input_collection = $collection and input_id = $id order by all limit {_MOST_RELATIVES})
"""


@router.get("/collections/{collection}/series")
def series(
    subject: Asked,
    lon: Annotated[float, Term(ge=-180, le=180)],
    lat: Annotated[float, Term(ge=-90, le=90)],
) -> Response:
    """The physical values of each scene's pixel at a place, oldest first. Cloud gives null."""
    site = subject.site
    site.index.require(subject.collection)
    items = subject.items(MOST_DATES, shapely.Point(lon, lat))[::-1]
    scenes = [
        Raster(it, dict(drawings.of(site, it).layers)) for it in items if it.kind in raster.KINDS
    ]
    found = threads.each(lambda it: _pixel(it, lon, lat), [it for it in scenes if it.layers])
    return as_json({"series": [row for row in found if row]})


def _pixel(scene: Raster, lon: float, lat: float) -> Json | None:
    col, row = (it[0] for it in grids.locate(scene.grid, np.array([lon]), np.array([lat]), LONLAT))
    if not (0 <= col < scene.grid.width and 0 <= row < scene.grid.height):
        return None
    grid = grids.subgrid(scene.grid, Window(int(row), int(col), 1, 1))
    bands = [it.band for it in scene.having("data", "classes")]
    found = mosaic.physical([scene], [it.name for it in bands], grid, np.empty((len(bands), 1, 1)))
    values: Json = dict(zip((it.name for it in bands), found.ravel().tolist(), strict=True))
    if "red" in values and (nir := next(filter(values.__contains__, NIR_BANDS), None)):
        values.setdefault("ndvi", ndvi(np.array(values[nir]), np.array(values["red"])).item())
    for band in (it for it in bands if it.classes and not math.isnan(values[it.name])):
        values[band.name] = {it.value: it.name for it in band.classes}.get(values[band.name])
    cloudy = mosaic.cloudy(scene, grid)
    return {
        "id": scene.item.id,
        "datetime": cells.plain(scene.item.datetime),
        "cloudy": cloudy is not None and bool(cloudy.any()),
        "values": cells.plain(values),
    }


@router.get("/collections/{collection}/items/{item}/details")
def details(request: Request, collection: str, item: str) -> Response:
    """What it was made from, what was made from it, and its scores as tables."""
    index = site_of(request).index
    fields = index.get(Key(collection, item)).properties
    relatives = index.rows(_RELATIVES, {"collection": collection, "id": item})
    tables = [it._asdict() for it in scores.tables(fields)]
    return as_json({"lineage": relatives, "scores": cells.plain(tables)})
