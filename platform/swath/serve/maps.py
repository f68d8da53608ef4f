"""XYZ tiles, TileJSON and WMTS, of items and of collections."""

from __future__ import annotations

from dataclasses import dataclass
from importlib.resources import files
from typing import Annotated
from urllib.parse import urlencode

import jinja2
import shapely
from fastapi import APIRouter, Depends, Request, Response

from swath.serve import drawings, tiles
from swath.serve.documents import DRAWN
from swath.serve.drawings import Drawing
from swath.serve.site import Site, as_json, site_of, url
from swath.serve.tiles import Tile
from swath_catalog import cql
from swath_catalog.errors import NotFoundError
from swath_catalog.geometry import Box, bounds, box_shape
from swath_catalog.item import Item, Json, Key
from swath_catalog.query import Query
from swath_catalog.times import Period

router = APIRouter(tags=["Maps"])

MOST_ITEMS = 100  # in one tile of a mosaic
_SAMPLE = 20  # newest items of a collection, which give it its styles
_COLLECTION = "/collections/{collection}"
_ITEM = _COLLECTION + "/items/{item}"
_TILE = "/tiles/{z}/{x}/{y}.png"


@dataclass(frozen=True, slots=True)
class Subject:
    """An item, or the mosaic of a collection's items, the newest on top."""

    site: Site
    collection: str
    item: str | None
    style: str | None = None
    datetime: str | None = None
    filter: str | None = None

    def items(self, limit: int, shape: shapely.Geometry | None = None) -> list[Item]:
        if self.item:
            return [self.site.index.get(Key(self.collection, self.item))]
        query = Query(
            collections=[self.collection],
            shape=shape,
            period=Period.parse(self.datetime),
            filter=cql.Filter(self.filter) if self.filter else None,
        )
        return self.site.index.page(query, limit)[0]

    def models(self) -> dict[str, Drawing]:
        """For each style, the clearest recent item that has it. A selection changes no colour."""
        found: dict[str, Drawing] = {}
        everything = Subject(self.site, self.collection, self.item)
        kinds = set()
        for item in sorted(everything.items(_SAMPLE), key=_cloudiness):
            if drawings.can_draw(item) and (kind := (item.kind, *item.bands)) not in kinds:
                kinds.add(kind)
                drawing = drawings.of(self.site, item)
                found |= {name: drawing for name in drawing.styles if name not in found}
        if not found:
            raise NotFoundError(f"There is nothing to draw in '{self.collection}'.")
        return found

    def model(self) -> Drawing:
        models = self.models()
        return models.get(self.style or "") or next(iter(models.values()))

    @property
    def box(self) -> Box:
        """Across the antimeridian, it spans the whole map."""
        west, south, east, north = (
            bounds(self.items(1)[0].geometry)
            if self.item
            else self.site.index.collection(self.collection).box
        )
        return (west, south, east, north) if west <= east else (-180, south, 180, north)

    def template(self, request: Request, style: str | None) -> str:
        words = "collections", self.collection, *(("items", self.item) if self.item else ())
        terms = {"style": style, "datetime": self.datetime, "filter": self.filter}
        query = urlencode({key: value for key, value in terms.items() if value})
        return url(request, *words) + _TILE + f"?{query}" * bool(query)


def _cloudiness(item: Item) -> float:
    return item.properties.get("eo:cloud_cover") or 0


async def _subject(
    request: Request,
    style: str | None = None,
    datetime: str | None = None,
    filter: str | None = None,
) -> Subject:
    named = request.path_params
    return Subject(
        site_of(request), named["collection"], named.get("item"), style, datetime, filter
    )


Asked = Annotated[Subject, Depends(_subject)]


@router.get(_COLLECTION + _TILE)
@router.get(_ITEM + _TILE)
def tile(subject: Asked, z: int, x: int, y: int) -> Response:
    if not (0 <= z <= tiles.DEEPEST and 0 <= min(x, y) <= max(x, y) < 1 << z):
        raise NotFoundError(f"There is no such tile. Zoom levels go up to {tiles.DEEPEST}.")
    place, model = Tile(z, x, y), subject.model()
    items = [model.item] if subject.item else subject.items(MOST_ITEMS, box_shape(place.box))
    picture = drawings.tile(subject.site, items, model.style(subject.style), place)
    return Response(
        picture, headers={"Cache-Control": "private, max-age=10"}, media_type="image/png"
    )


@router.get(_COLLECTION + "/tilejson.json")
@router.get(_ITEM + "/tilejson.json")
def tilejson(request: Request, subject: Asked) -> Response:
    """With `swath:styles`: the name, title and legend of each way to draw it."""
    models, model = subject.models(), subject.model()
    subject.items(1)  # which refuses a selection that the tiles would
    listed = (drawing.styles[name] for name, drawing in models.items())
    return as_json(
        {
            "tilejson": "3.0.0",
            "name": "/".join(filter(None, [subject.collection, subject.item])),
            "tiles": [subject.template(request, model.style(subject.style).name)],
            "bounds": subject.box,
            "minzoom": 0,
            "maxzoom": tiles.finest_zoom(model.layers.values(), model.item.geometry),
            "swath:styles": [{"name": it.name, "title": it.title, **it.legend()} for it in listed],
        }
    )


@router.get("/WMTSCapabilities.xml")
def every_collection(request: Request) -> Response:
    site = site_of(request)
    drawn = (it.name for it in site.index.collections() if DRAWN & {*it.kinds})
    return _capabilities(request, [Subject(site, name, None) for name in drawn])


@router.get(_COLLECTION + "/WMTSCapabilities.xml")
@router.get(_ITEM + "/WMTSCapabilities.xml")
def capabilities(request: Request, subject: Asked) -> Response:
    subject.models()
    return _capabilities(request, [subject])


def _capabilities(request: Request, subjects: list[Subject]) -> Response:
    layers: list[Json] = []
    for subject in subjects:
        try:
            models = subject.models()
        except NotFoundError:  # such as clouds with no place on Earth
            continue
        name = "_".join(filter(None, [subject.collection, subject.item]))
        for style in (drawing.styles[it] for it, drawing in models.items()):
            template = subject.template(request, style.name).replace(
                "{z}/{x}/{y}", "{TileMatrix}/{TileCol}/{TileRow}"
            )
            layers.append(
                {
                    "id": f"{name}_{style.name}",
                    "title": f"{name}: {style.title}",
                    "box": subject.box,
                    "template": template,
                }
            )
    text = files("swath.serve").joinpath("wmts.xml").read_text()
    document = jinja2.Template(text, autoescape=True).render(
        layers=layers, own=str(request.url), half=tiles.HALF, levels=range(tiles.DEEPEST + 1)
    )
    return Response(document, media_type="application/xml")
