"""Which raster files form one item, and which item that is."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from itertools import product

import shapely
from odc.geo.geobox import GeoBox

from swath.jobs import Failure
from swath.sources.dates import Dating
from swath.sources.rasters.file import RasterFile, is_visual
from swath.store import grids
from swath.store.bands import EO_NAMES, Band
from swath.store.grids import Window
from swath.store.raster import Layer, Raster, finest
from swath_catalog.errors import SwathError
from swath_catalog.item import Item, Json, fingerprint, safe_id

_VERSION = 1
# Files of one pass carry the time of the data take or of the tile, which differ by minutes.
_SAME_PASS = timedelta(minutes=20)


@dataclass(slots=True, eq=False)
class Scene:
    """An item as it will be: the current version, if any, and the files that join it."""

    family: str
    extent: GeoBox  # of its sources, whatever grid they are stored on
    current: Raster | None = None
    files: list[RasterFile] = field(default_factory=list)
    id: str = ""
    displaces: list[Item] = field(default_factory=list)  # what its files were stored as, wrongly

    @property
    def product(self) -> str | None:
        if self.files:
            return self.files[0].product.id if self.files[0].product else None
        return self.current.item.properties.get("swath:product") if self.current else None

    @property
    def kept(self) -> list[Layer]:
        """Stored bands that no file replaces."""
        names = {band.name for file in self.files for band in file.bands}
        layers = self.current.layers if self.current else {}
        for file, record in product(self.files, self._old_sources):
            if record["location"] != file.source.location:
                continue
            # A file saved over its earlier self takes back all that it gave, and so does the
            # very same band under a new name.
            edition = record["checksum"] != file.source.checksum and any(
                band.name in record["bands"] for band in file.bands
            )
            again = {band.source for band in file.bands}
            names |= {n for n in record["bands"] if edition or layers[n].band.source in again}
        kept = [layer for name, layer in layers.items() if name not in names]
        masks = {layer.band.mask for layer in kept}
        return [it for it in kept if it.band.role != "validity" or it.band.name in masks]

    @property
    def bands(self) -> list[tuple[Band, GeoBox]]:
        new = [(band, file.grid) for file in self.files for band in file.bands]
        return [(layer.band, layer.grid) for layer in self.kept] + new

    @property
    def sources(self) -> list[Json]:
        new = [
            file.source.record() | file.dating.record() | {"bands": [b.name for b in file.bands]}
            for file in self.files
        ]
        kept = {layer.band.name for layer in self.kept}
        old = [
            record | {"bands": names}
            for record in self._old_sources
            if (names := [name for name in record["bands"] if name in kept])
        ]
        return sorted(old + new, key=lambda record: record["name"])

    @property
    def _old_sources(self) -> list[Json]:
        return self.current.item.properties["swath:sources"] if self.current else []

    @property
    def dating(self) -> Dating:
        return min(map(Dating.from_record, self.sources), key=lambda d: (not d.timed, d.start))

    @property
    def fingerprint(self) -> str:
        dating = self.dating
        when = None if dating.origin == "file" else [str(dating.start), str(dating.end)]
        bands = {}
        for band, grid in self.bands:
            fields = {key: value for key, value in band.to_stac().items() if key != "statistics"}
            bands[band.name] = fields | grids.proj_fields(grid)
        said = next((file.product.properties for file in self.files if file.product), None)
        return fingerprint(f"ingest-{self.family or 'raster'}", _VERSION, [when, said], bands)

    def has_had(self, file: RasterFile) -> bool:
        """Whether the stored item came from this very path."""
        return any(record["location"] == file.source.location for record in self._old_sources)


def assemble(
    files: Sequence[RasterFile], current: Sequence[Raster]
) -> tuple[list[Scene], list[Failure]]:
    """The scenes that these files create or join, and the files that cannot be placed."""
    stored = [
        Scene(it.item.properties["swath:family"], extent_of(it), it, id=it.item.id)
        for it in current
    ]
    products = _of_products([f for f in files if f.product], [s for s in stored if s.product])
    plain, failed = _of_plain(
        [f for f in files if not f.product], [s for s in stored if not s.product]
    )
    for scene in products:
        failed += _drop_rivals(scene)
    return [scene for scene in products + plain if scene.files], failed


def extent_of(raster: Raster) -> GeoBox:
    fields = raster.item.properties.get("swath:source_grid")
    return grids.grid_from(fields) if fields else raster.grid


def _of_products(files: Sequence[RasterFile], stored: Sequence[Scene]) -> list[Scene]:
    """A product is one item under its own id. Each further cut of it has its place in the id."""
    cuts: dict[str | None, list[Scene]] = defaultdict(list)
    for scene in stored:
        cuts[scene.product].append(scene)
    groups = defaultdict(list)
    for file in files:
        assert file.product is not None
        groups[file.product].append(file)
    for made, members in groups.items():
        extent, known = finest(file.extent for file in members), cuts[made.id]
        names = {band.name for file in members for band in file.bands}
        # A wider cut takes the place of earlier ones, unless they have bands that it lacks.
        inside = [
            s for s in known if _covers(extent, s.extent) and names >= {b.name for b, _ in s.bands}
        ]
        same = (s for s in known if s.extent == extent or _same_extent(extent, s.extent))
        if not (joined := next(same, None) or next(iter(inside), None)):
            place = f"_{grids.grid_place(extent)}" if known else ""
            family = max(file.family for file in members)
            known.append(joined := Scene(family, extent, id=safe_id(made.id + place)))
        joined.files += members
        joined.displaces += [s.current.item for s in inside if s.current and not s.files]
    return [scene for scenes in cuts.values() for scene in scenes]


def _of_plain(
    files: Sequence[RasterFile], stored: Sequence[Scene]
) -> tuple[list[Scene], list[Failure]]:
    days: dict[tuple[str, str], tuple[list[Scene], list[RasterFile]]] = defaultdict(
        lambda: ([], [])
    )
    for file in sorted(files, key=_precedence):
        days[file.family, _stem(file.family, file.dating)][1].append(file)
    for scene in stored if days else ():
        if (key := (scene.family, _stem(scene.family, scene.dating))) in days:
            days[key][0].append(scene)
    scenes, failed = [], []
    for (_, stem), members in days.items():
        day = _Day(*members)
        for file in day.files:
            near = day.files_at(file.extent)
            simultaneous = [it for it in near if it.dating.start == file.dating.start]
            try:
                day.join(file, _scene_for(file, day.scenes_at(file.extent, file), simultaneous))
            except SwathError as error:
                failed.append(file.failure(str(error)))
        for scene in day.scenes:
            failed += _drop_rivals(scene)
        scenes += _named(day, stem)
    return scenes, failed


class _Day:
    """The stored scenes and the new files of a day, indexed by place: it may have many tiles."""

    def __init__(self, stored: list[Scene], files: list[RasterFile]) -> None:
        self.scenes, self.files = list(stored), files
        self._members: list[Scene | RasterFile] = [*stored, *files]
        self._tree = shapely.STRtree([_ground(it.extent) for it in self._members])
        self._order = {scene: number for number, scene in enumerate(stored)}
        self._homes: dict[Scene | RasterFile, Scene] = {scene: scene for scene in stored}
        self._had = defaultdict(list)
        for scene in stored:
            for record in scene.sources:
                self._had[record["location"]].append(scene)

    def join(self, file: RasterFile, scene: Scene | None) -> None:
        if scene is None:
            self._order[scene := Scene(file.family, file.extent)] = len(self.scenes)
            self.scenes.append(scene)
        scene.files.append(file)
        self._homes[file] = scene

    def files_at(self, extent: GeoBox) -> list[RasterFile]:
        return [it for it in self._at(extent) if isinstance(it, RasterFile)]

    def scenes_at(self, extent: GeoBox, file: RasterFile | None = None) -> list[Scene]:
        """Those that may have this extent, or have had the file."""
        found = {self._homes[it] for it in self._at(extent) if it in self._homes}
        found.update(self._had[file.source.location] if file else ())
        return sorted(found, key=self._order.__getitem__)

    def _at(self, extent: GeoBox) -> list[Scene | RasterFile]:
        return [self._members[number] for number in self._tree.query(_ground(extent).centroid)]


def _ground(extent: GeoBox) -> shapely.Geometry:
    """In its own CRS, with the pixel more by which another band may overhang it."""
    return grids.to_world(Window.of(extent).pad(1).box, extent)


def validity(dating: Dating) -> str:
    """When labels hold: `always`, in the season ending in a `year`, or in a `period`."""
    if dating.origin == "file":
        return "always"
    year = f"{dating.start:%Y}"
    whole = dating.end and f"{dating.start:%F}/{dating.end:%F}" == f"{year}-01-01/{year}-12-31"
    return "year" if whole else "period"


def _precedence(file: RasterFile) -> tuple[object, ...]:
    """Timed pictures found the scenes, which masks and files with only a date then join."""
    picture = any(band.role == "data" for band in file.bands)
    return not file.dating.timed, not picture, file.dating.start, file.path


def _stem(family: str, dating: Dating) -> str:
    if family == "labels" and validity(dating) != "period":
        return "labels" if dating.origin == "file" else f"labels_{dating.start:%Y}"
    period = f"{dating.start:%Y%m%d}" + (f"-{dating.end:%Y%m%d}" if dating.end else "")
    return f"{family}_{period}" if family else period


def _scene_for(
    file: RasterFile, day: Sequence[Scene], simultaneous: Sequence[RasterFile]
) -> Scene | None:
    here = [scene for scene in day if _same_extent(scene.extent, file.extent)]
    # A corrected file may be cut a little differently. Its path tells that it is a correction.
    here = here or [s for s in day if s.has_had(file) and _recut(s, file)]
    here = [s for s in here if s.has_had(file) or not _clashes(s, file)]
    timed = [scene for scene in here if scene.dating.timed]
    if not file.dating.timed:
        if len(timed) < 2:
            return next(iter(timed or here), None)
        if len(known := [scene for scene in timed if scene.has_had(file)]) == 1:
            return known[0]
        times = " and ".join(f"{scene.dating.start:%H:%M:%S}" for scene in timed)
        raise SwathError(
            f"It has only a date, and that day has scenes at {times}. "
            "Put the time in its name, or give it with --datetime."
        )
    fellows = (other for other in simultaneous if timed and _same_extent(other.extent, file.extent))
    names = {band.name for other in fellows for band in other.bands}
    for scene in sorted(timed, key=lambda scene: abs(scene.dating.start - file.dating.start)):
        times_of = [Dating.from_record(record).start for record in scene.sources]
        gap = min(abs(moment - file.dating.start) for moment in times_of)
        rival = names & {band.name for band, _ in scene.bands}
        if gap < timedelta(seconds=1) or (gap <= _SAME_PASS and (not rival or scene.has_had(file))):
            return scene
    retimed = (scene for scene in timed if scene.has_had(file) and file.named_for_its_date)
    return next(retimed, None) or next((scene for scene in here if scene not in timed), None)


def _recut(scene: Scene, file: RasterFile) -> bool:
    if any(record["checksum"] == file.source.checksum for record in scene.sources):
        return _covers(file.extent, scene.extent)  # only --bbox has changed
    return _overlap(scene.extent, file.extent) > 0.5


def _clashes(scene: Scene, file: RasterFile) -> bool:
    """A survey's colour mosaic and its reflectance both have a `red`, and are two items."""
    bands = [band for band, _ in scene.bands]
    if is_visual(bands) == file.visual:
        return False
    others = [band for band in (bands if file.visual else file.bands) if band.role == "data"]
    return any(band.name in EO_NAMES and band.dtype != "uint8" for band in others)


def _drop_rivals(scene: Scene) -> list[Failure]:
    """Neither of two files that claim one band is used, unless they are copies."""
    copies = {tuple((b.name, b.source) for b in file.bands): file for file in scene.files[::-1]}
    files = list(copies.values())[::-1]
    failed, scene.files = [], []
    for file in files:
        names = {band.name for band in file.bands}
        rivals = [(o, b) for o in files if o is not file for b in o.bands if b.name in names]
        if not rivals:
            scene.files.append(file)
            continue
        other, band = rivals[0]
        message = (
            f"It and {other.source.label} both hold the band '{band.name}' for one time and place. "
            "Leave one out, or ingest them apart with another --bands, --datetime or collection."
        )
        failed.append(file.failure(message))
    return failed


def _named(day: _Day, stem: str) -> list[Scene]:
    """Ids hold the day and the place, and the time only where a place has several scenes a day."""
    scenes = [scene for scene in day.scenes if scene.files or scene.current]
    for scene in scenes:
        if not scene.id:
            scene.extent = finest(file.extent for file in scene.files)
    ids = {scene.id for scene in scenes}
    words = {word for name in ids for word in name.split("_")}
    for scene in scenes:
        if not scene.id:
            place = grids.grid_place(scene.extent)
            others = (it for it in day.scenes_at(scene.extent) if it.files or it.current)
            # An item that was cut anew still has the id of its first extent.
            shared = place in words or any(
                other is not scene and _same_extent(other.extent, scene.extent) for other in others
            )
            clock = f"T{scene.dating.start:%H%M%S}" if shared else ""
            name = f"{stem}{clock}_{place}"
            visual = shared and is_visual(band for band, _ in scene.bands)
            scene.id = f"{name}_visual" if visual or name in ids else name
            ids.add(scene.id)
            words.add(place)
    return scenes


def _same_extent(one: GeoBox, other: GeoBox) -> bool:
    """Equal, but for the part of a pixel by which a coarser band may overhang a finer one."""
    if grids.crs_of(one) != grids.crs_of(other):
        return False
    fine, coarse = sorted((one, other), key=grids.pixel_size)
    slack = max(1 - grids.pixel_size(fine) / grids.pixel_size(coarse), 0) + 0.01
    corners = [~coarse.affine @ (fine.affine @ xy) for xy in ((0, 0), (fine.width, fine.height))]
    (left, right), (top, bottom) = map(sorted, zip(*corners, strict=True))
    return max(map(abs, (left, top, right - coarse.width, bottom - coarse.height))) <= slack


def _covers(new: GeoBox, old: GeoBox) -> bool:
    own = Window.of(old).box
    return shapely.area(own & grids.outline(new, old)) > 0.99 * own.area


def _overlap(one: GeoBox, other: GeoBox) -> float:
    own, shape = Window.of(one).box, grids.outline(other, one)
    return shapely.area(own & shape) / shapely.area(own | shape)
