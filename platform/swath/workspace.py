"""The public Python API. Each method imports what it needs, so that none pays for another."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from swath_catalog import places
from swath_catalog.catalog import Catalog
from swath_catalog.errors import SwathError
from swath_catalog.item import Item, Json, Key
from swath_catalog.places import Place
from swath_catalog.times import Period, When

if TYPE_CHECKING:
    import duckdb
    import pyarrow as pa
    import xarray as xr
    from numpy.typing import NDArray

    from swath.export.files import Exported
    from swath.jobs import Plan, Planner, Report, Runner
    from swath.store.patches import Patches
    from swath.upkeep.collecting import Collected
    from swath.upkeep.verifying import Verified

PathLike = str | os.PathLike[str]
BoxLike = str | Sequence[float]


@dataclass(frozen=True, slots=True)
class Workspace:
    """A folder, or a prefix in object storage, with a catalog and the data that it lists.

    Boxes are (west, south, east, north) in degrees, unless `bbox_crs` names another CRS. Times are
    a year, month, day or instant, or two of these as "START/END". Mistakes raise `SwathError`.
    """

    catalog: Catalog
    runner: Runner | None = None  # what runs the jobs of a step; by default, threads here
    dry: bool = False  # whether steps only tell what they would do

    @classmethod
    def at(cls, path: PathLike | Place | None) -> Workspace:
        location = str(path or os.environ.get("SWATH_WORKSPACE") or "workspace")
        return cls(Catalog(places.at(location)))

    @property
    def root(self) -> Place:
        return self.catalog.root

    def running_on(self, runner: Runner) -> Workspace:
        return replace(self, runner=runner)

    def ingest(
        self, sources: PathLike | Iterable[PathLike], collection: str, **settings: Any
    ) -> Report:
        """Store files, folders, archives, globs, URLs and STAC searches, unless they are stored.

        `settings` are the options of `swath ingest`. If some files fail, the rest are committed
        and `BatchError` lists the failures.
        """
        from swath import options
        from swath.sources import ingest

        arriving = options.Arriving.of(**{k: settings.pop(k, None) for k in ("watch", "settle")})
        checked = options.Ingest.of(**settings)
        paths = [sources] if isinstance(sources, str | os.PathLike) else list(sources)
        if not paths:
            raise SwathError("There is nothing to ingest: the list of sources is empty.")
        return ingest.run(
            self.catalog,
            paths,
            collection,
            checked,
            lambda it: self._execute(it, "Ingesting"),
            arriving,
            dry=self.dry,
        )

    def search(
        self,
        collection: str | None = None,
        *,
        bbox: BoxLike | None = None,
        bbox_crs: str | None = None,
        datetime: When | None = None,
        filter: str | Json | None = None,
        intersects: Any = None,
        as_of: When | None = None,
    ) -> list[Item]:
        """The items that are current, or were `as_of` a time, in time order.

        `filter` is CQL2, and `intersects` a shapely geometry, WKT or GeoJSON.
        """
        from swath_catalog.geometry import parse_box, parse_shape

        shape = None if intersects is None else parse_shape(intersects)
        box = None
        if bbox is not None and bbox_crs:
            from swath.store.footprint import Region

            box = Region.of(bbox, bbox_crs).search_box
        elif bbox is not None:
            box = parse_box(bbox)
        return self.catalog.at(as_of).search(
            collection, box=box, shape=shape, period=Period.parse(datetime), filter=filter
        )

    def sql(self, query: str, *, as_of: When | None = None) -> duckdb.DuckDBPyRelation:
        """Query the views: `items`, `lineage`, `class_stats`, `metrics` and the others."""
        return self.catalog.at(as_of).sql(query)

    def show(self, name: str | None = None) -> Json:
        """As STAC: the item `COLLECTION/ITEM`, a collection, or else a list of all collections."""
        from swath_catalog import stac, summaries

        if name and "/" in name:
            return stac.item_document(self._named(name)[0], self.root)
        self.catalog.require(name) if name else self.catalog.require_workspace()
        found = summaries.read(self.catalog.rows, [name] if name else None)
        documents = list(map(stac.collection_document, found))
        return documents[0] if name else {"collections": documents, "links": []}

    def cube(
        self,
        collection: str,
        *,
        bbox: BoxLike | None = None,
        bbox_crs: str | None = None,
        datetime: When | None = None,
        filter: str | Json | None = None,
        bands: str | Sequence[str] | None = None,
        crs: str | int | None = None,
        resolution: float | None = None,
        raw: bool = False,
    ) -> xr.Dataset:
        """A lazy (time, y, x) Dataset with a variable per band and a step per solar day.

        Values are physical, and NaN where missing or cloudy. `raw` gives the stored ones.
        """
        from swath.store import cube, raster
        from swath.store.footprint import Region
        from swath.store.layout import Layout

        region, period = Region.parse(bbox, bbox_crs), Period.parse(datetime)
        scenes = raster.open_all(
            self.catalog, collection, *raster.KINDS, region=region, period=period, filter=filter
        )
        layout = Layout.of(scenes, _listed(bands), region, crs, resolution, masks=raw)
        return cube.cube(layout, raw=raw)

    def patches(self, collection: str, **settings: Any) -> Patches:
        """Batches of random patches, for a training loop of your own. Each pass draws new ones.

        `settings` are `size`, `count`, `batch`, `bands`, `labels`, `series`, `seed`, `filter`,
        `bbox`, `bbox_crs` and `datetime`.
        """
        from swath import options
        from swath.store import labels, patches, raster

        it = options.Patches.of(**settings)
        region, period = it.region, it.period
        scenes = raster.open_all(
            self.catalog, collection, "raster", region=region, period=period, filter=it.filter
        )
        known = labels.open_labels(self.catalog, it.labels) if it.labels else []
        drawing = it.model_dump(include={"bands", "size", "count", "batch", "series", "seed"})
        return patches.Patches(scenes, known, region, **drawing)

    def points(
        self,
        collection: str,
        *,
        bbox: BoxLike | None = None,
        bbox_crs: str | None = None,
        datetime: When | None = None,
        filter: str | Json | None = None,
        columns: str | Sequence[str] | None = None,
        crs: str | int | None = None,
    ) -> pa.RecordBatchReader:
        """The points inside a box, streamed: x, y, z and every other dimension.

        For clouds with no place on Earth, a box has `bbox_crs="local"`.
        """
        from swath.store import point_stream, points, selection

        region, period = points.region_of(bbox, bbox_crs), Period.parse(datetime)
        items = selection.select(self.catalog, collection, "points", period=period, filter=filter)
        clouds = point_stream.near(self.root, items, region)
        return point_stream.stream(clouds, region=region, columns=_listed(columns), crs=crs)

    def terrain(self, collection: str, *, to: str, **settings: Any) -> Report:
        """Write a raster of `dtm`, `dsm` and `chm` for each cloud, unless it is up to date.

        `settings` are the options of `swath terrain`.
        """
        from swath import options
        from swath.stages.terrain import planning

        checked = options.Terrain.of(**settings)
        return self._execute(
            lambda _: planning.plan(self.catalog, collection, to, checked), "Gridding"
        )

    def photo(
        self, item: Item | str, *, side: int | None = None, rgb: bool = False
    ) -> NDArray[Any]:
        """The upright (y, x, channel) pixels of an item, or of `COLLECTION/ITEM`.

        `side` allows a smaller copy that is at least so large. `rgb` gives 8-bit colour.
        """
        from swath.store import photos

        found = self._named(item)[0] if isinstance(item, str) else item
        return photos.read(self.root, found, side=side, rgb=rgb)

    def train(
        self, stage: str, collection: str, *, name: str, retrain: bool = True, **settings: Any
    ) -> Report:
        """Train the model `name`, unless it has these very settings and inputs already.

        `settings` are the options of `swath train STAGE`. With `retrain=False`, changed inputs
        alone leave an existing model as it is.
        """
        from swath import options

        if stage not in options.TRAIN:
            raise SwathError(f"There is no stage '{stage}'. Use {', '.join(options.TRAIN)}.")
        checked, plan = options.TRAIN[stage].of(**settings), _planner(stage, "train")
        return self._execute(
            lambda _: plan(self.catalog, collection, name, checked, retrain=retrain), "Training"
        )

    def predict(self, model: str, collection: str, *, to: str, **settings: Any) -> Report:
        """Write maps, restored scenes, segmented clouds or diagnoses, unless they are up to date.

        `settings` are the options of `swath predict`.
        """
        from swath import options
        from swath.stages import models

        checked, found = options.Predict.of(**settings), models.find(self.catalog, model)
        plan = _planner(found.properties["swath:stage"], "predict")
        return self._execute(
            lambda _: plan(self.catalog, found, collection, to, checked), "Predicting"
        )

    def evaluate(self, output: str, *, truth: str, **settings: Any) -> Report:
        """Score maps, clouds or diagnoses against labels, or restored scenes against clear ones.

        `settings` are the options of `swath evaluate`. The scores are an item with a report.
        """
        from swath import options

        checked = options.Evaluate.of(**settings)
        stage = _maker(self.catalog.current(output))
        if stage != "points":
            checked.refuse(f"'{output}' holds no clouds", "classes")
        plan = _planner(stage, "evaluate")
        return self._execute(lambda _: plan(self.catalog, output, truth, checked), "Scoring")

    def parcels(self, maps: str, *, parcels: str, to: str, **settings: Any) -> Report:
        """Write each parcel's majority class, with its share and confidence, for each season.

        `settings` are `bbox`, `bbox_crs` and `datetime`.
        """
        from swath import options

        checked, plan = options.Selection.of(**settings), _planner("crops", "parcels")
        return self._execute(lambda _: plan(self.catalog, maps, parcels, to, checked), "Parcels")

    def zonal(self, collection: str, *, zones: str, to: str, **settings: Any) -> Report:
        """Write each polygon's statistics for each day and band, which `zonal_stats` then lists.

        `settings` are `bands`, `bbox`, `bbox_crs` and `datetime`.
        """
        from swath import options
        from swath.stages import zonal

        checked = options.Zonal.of(**settings)
        return self._execute(
            lambda _: zonal.plan(self.catalog, collection, zones, to, checked), "Measuring"
        )

    def export(self, name: str, output: PathLike, **settings: Any) -> Exported:
        """Write `COLLECTION` or `COLLECTION/ITEM` in the format that the file's ending names.

        `settings` are the options of `swath export`.
        """
        from swath import options
        from swath.export import files

        if "://" in str(output):
            raise SwathError("Exports go to this machine. Name a path, and upload it afterwards.")
        checked, items = options.Export.of(**settings), self._named(name)
        terms = checked.where_and_when() | {"filter": checked.filter}
        if str(checked.bbox_crs).lower() == "local":  # no footprint, so only the points can tell
            terms |= {"bbox": None, "bbox_crs": None}
        if any(terms.values()):
            keys = {it.key for it in self.search(items[0].collection, **terms)}
            if not (items := [item for item in items if item.key in keys]):
                raise SwathError(f"Nothing of '{name}' matches the selection.")
        path = Path(output).expanduser()
        return files.export(self.catalog, name, items, path, checked, dry=self.dry)

    def remove(self, name: str) -> Report:
        """Retire `COLLECTION` or `COLLECTION/ITEM`. Its files stay until `gc` takes them."""
        from swath.upkeep import removing

        if name.endswith("/"):  # as a script writes it whose variable is empty
            raise SwathError(f"'{name}' lacks its item. For all of them, leave out the '/'.")
        items = self._named(name)
        return self._execute(lambda _: removing.plan(self.catalog, items), "Removing")

    def verify(self, collection: str | None = None, *, quick: bool = False) -> Verified:
        """Check the files of current items against their checksums, or if `quick` their sizes."""
        from swath.upkeep import verifying

        return verifying.verify(self.catalog, collection, quick=quick)

    def gc(self, *, keep: str | timedelta = "30d", dry_run: bool = False) -> Collected:
        """Delete what no item refers to, and what was superseded more than `keep` ago."""
        from swath import options
        from swath.upkeep import collecting

        checked = options.Collect.of(keep=keep)
        return collecting.collect(self.catalog, checked.keep, dry=dry_run)

    def _named(self, name: str) -> list[Item]:
        collection, _, item = name.partition("/")
        return (
            [self.catalog.get(Key(collection, item))] if item else self.catalog.search(collection)
        )

    def _execute(self, planner: Planner, description: str) -> Report:
        from swath import jobs

        if self.dry:
            return jobs.preview(planner)
        return jobs.execute(self.catalog, planner, self.runner or jobs.run_here, description)


def _maker(outputs: Sequence[Item]) -> str:
    """The stage whose outputs these are."""
    if outputs and (stage := {"points": "points", "diagnosis": "leaves"}.get(outputs[0].kind)):
        return stage
    return "restore" if any("swath:filled" in it.properties for it in outputs) else "crops"


def _planner(stage: str, step: str) -> Callable[..., Plan]:
    return import_module(f"swath.stages.{stage}.{step}").plan


def _listed(names: str | Sequence[str] | None) -> list[str] | None:
    if isinstance(names, str):
        return [name.strip() for name in names.split(",")]
    return None if names is None else list(names)
