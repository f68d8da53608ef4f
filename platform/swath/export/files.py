"""The export step: which files to write, and writing each one whole or not at all."""

from __future__ import annotations

import glob
import secrets
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from swath import options, progress
from swath.export import (
    cog,
    copc,
    cubes,
    geoparquet,
    laz,
    page,
    polygons,
    seals,
    static,
    table,
    vector,
)
from swath.store import features, raster
from swath.store.footprint import Region
from swath.store.layout import Layout
from swath.store.points import Cloud, region_of
from swath.store.raster import Layer, Raster
from swath_catalog import stac, summaries
from swath_catalog.catalog import Catalog
from swath_catalog.errors import SwathError, explain
from swath_catalog.item import Item, Json, fingerprint
from swath_catalog.places import Place

_VERSION = 3
_COPC, _STAC = ".copc.laz", ".stac.parquet"
_Mark = Callable[[Path], str | None]
# By ending: the forms of item that it can hold, and how to tell a file of Swath's.
_FORMATS: dict[str, tuple[tuple[str, ...] | None, _Mark]] = {
    **dict.fromkeys([".tif", ".tiff"], (raster.KINDS, cog.mark_of)),
    ".zarr": (raster.KINDS, cubes.mark_of),
    **dict.fromkeys([".laz", ".las"], (("points",), laz.mark_of)),
    ".gpkg": (("vector", "map", "labels", *table.PHOTOS), vector.mark_of),
    ".csv": (table.KINDS, table.mark_of),
    ".html": (("evaluation",), page.mark_of),
    ".parquet": (None, vector.mark_of),
    ".json": (None, static.mark_of),
}
_ENDINGS = (
    "Rasters go to .tif or .zarr, points to .copc.laz, .laz or .las, vectors to .gpkg or .parquet, "
    "class maps also to .gpkg, photos and diagnoses to .gpkg, .parquet or .csv, zonal statistics "
    "to .parquet or .csv, evaluations to .html, and the items of any collection to .stac.parquet "
    "or catalog.json."
)


@dataclass(slots=True)
class Exported:
    written: list[Path] = field(default_factory=list)
    unchanged: list[Path] = field(default_factory=list)
    removed: list[Path] = field(default_factory=list)
    kept: list[Path] = field(default_factory=list)  # due for removal, but edited since
    renamed: set[Path] = field(default_factory=set)  # of these two, those not of a retired item

    @property
    def paths(self) -> list[Path]:
        return sorted(self.written + self.unchanged)

    @property
    def notes(self) -> list[str]:
        return [
            *(f"Removed {path}: {self.why(path)}." for path in self.removed),
            *(
                f"Kept {path}, which has been edited, though {self.why(path)}."
                for path in self.kept
            ),
        ]

    def why(self, path: Path) -> str:
        """Of a file that is due for removal."""
        return "the export now has other names" if path in self.renamed else "its item is retired"


@dataclass(frozen=True, slots=True)
class _File:
    path: Path
    mark: str
    write: Callable[[Path, str], None]
    # The name that it would have alone, if it is one of several, and the other way round.
    alone: Path | None = None
    among: Path | None = None


def check_format(output: Path) -> tuple[tuple[str, ...] | None, _Mark]:
    if output.suffix.lower() not in _FORMATS:
        raise SwathError(f"Cannot export to '{output.name}'. {_ENDINGS}")
    return _FORMATS[output.suffix.lower()]


def export(
    catalog: Catalog,
    name: str,
    items: Sequence[Item],
    output: Path,
    settings: options.Export,
    *,
    dry: bool = False,
) -> Exported:
    """One item goes to `output`; of several, each gets its id added to the name.

    Photos, diagnoses and statistics are the rows of one file. Earlier exports of retired items
    go, and those that have other names now, so that they do not lie over their successors.
    """
    kinds, mark_of = check_format(output)
    items = _reaching(catalog.root, _chosen(items, kinds, output, settings), settings)
    try:
        if output.suffix.lower() == ".json":
            return _catalog(catalog, name, items, output, settings, dry)
        files = _planned(catalog, items, output, settings)
        result = Exported(renamed=set(_renamed(files, mark_of)))
        for file in files:
            due = _is_due(file, mark_of, settings.overwrite)
            (result.written if due else result.unchanged).append(file.path)
        for path in sorted(
            {*_of_retired(catalog, name, output), *result.renamed} - {*result.paths}
        ):
            if found := mark_of(path):
                intact = settings.overwrite or seals.is_intact(path, found)
                (result.removed if intact else result.kept).append(path)
        if not dry:
            _apply(files, result)
        return result
    except OSError as error:
        raise SwathError(f"Cannot export to {output}: {explain(error)}") from None


def _is_due(file: _File, mark_of: _Mark, overwrite: bool) -> bool:
    """Refuses to write over what is the user's."""
    if not _holds_something(path := file.path):
        return True
    if (found := mark_of(path)) is None:
        if not overwrite:
            raise seals.foreign(path)
        if path.is_dir() and not (path / "zarr.json").exists():
            raise seals.foreign(path, "It is a folder and no Zarr store, so choose another name.")
    elif not overwrite:
        if found.startswith(file.mark):
            return False
        if not seals.is_intact(path, found):
            raise seals.edited(path)
    return True


def _of_retired(catalog: Catalog, name: str, output: Path) -> Iterator[Path]:
    for retired in catalog.retired(name):
        stem, ending = _split(_beside(output, retired))
        earlier = output.parent.glob(f"{glob.escape(stem)}*{ending}")
        yield from (path for path in earlier if _split(path)[1] == ending)


def _renamed(files: Sequence[_File], mark_of: _Mark) -> Iterator[Path]:
    """A file of one among several stays while it is right: this may be a narrower selection."""
    for file in files:
        if file.alone and _holds_something(file.alone):
            yield file.alone
        found = file.among and _holds_something(file.among) and mark_of(file.among)
        if file.among and found and not found.startswith(file.mark):
            yield file.among


def _apply(files: Sequence[_File], result: Exported) -> None:
    due = set(result.written)
    with progress.bar("Exporting", len(due)) as advance:
        for file in (file for file in files if file.path in due):
            _replace(file)
            advance(1)
    for path in result.removed:
        _remove(path)


def _catalog(
    catalog: Catalog,
    name: str,
    items: Sequence[Item],
    output: Path,
    settings: options.Export,
    dry: bool,
) -> Exported:
    whole = "/" not in name and not settings.filter and not any(settings.where_and_when().values())
    update = static.plan(
        items, _collection(catalog, items), output, whole=whole, overwrite=settings.overwrite
    )
    if not dry:
        update.write(catalog.root)
    result = Exported(removed=update.removed, kept=update.kept)
    (result.written if update.items or update.documents else result.unchanged).append(output)
    return result


def _chosen(
    items: Sequence[Item], kinds: Sequence[str] | None, output: Path, settings: options.Export
) -> Sequence[Item]:
    if not (chosen := [item for item in items if not kinds or _form(item) in kinds]):
        raise SwathError(
            f"'{items[0].collection}' holds {_form(items[0])} items, which a {output.suffix} file "
            f"cannot. {_ENDINGS}"
        )
    if kinds != raster.KINDS:
        settings.refuse(f"A {output.suffix} file holds no rasters", "bands", "crs", "resolution")
    if bands := settings.bands:  # such as the optical scenes of a collection that also has SAR
        return [item for item in chosen if set(bands) <= set(item.bands)] or chosen
    return chosen


def _reaching(root: Place, items: Sequence[Item], settings: options.Export) -> Sequence[Item]:
    """A cloud's footprint may meet a box that holds none of its points."""
    if not (region := region_of(settings.bbox, settings.bbox_crs)):
        return items
    if found := [it for it in items if it.kind != "points" or Cloud.open(root, it).reaches(region)]:
        return found
    name = items[0].collection
    raise SwathError(f"No point of '{name}' lies in the box. See `swath show {name}`.")


def _planned(
    catalog: Catalog, items: Sequence[Item], output: Path, settings: options.Export
) -> list[_File]:
    root, suffix = catalog.root, output.suffix.lower()
    tabular = [item for item in items if _form(item) in ("vector", *table.KINDS)]
    if _split(output)[1].lower() == _STAC or (suffix == ".parquet" and not tabular):
        mark = fingerprint("export", _VERSION, str(root), [(i.fingerprint, i.stale) for i in items])
        return [
            _File(output, mark, partial(geoparquet.write, root, items, _collection(catalog, items)))
        ]
    regridded = settings.bbox or settings.crs or settings.resolution
    if suffix == ".zarr" or (regridded and suffix in (".tif", ".tiff")):
        return _of_cube([Raster.open(root, item) for item in items], output, settings)
    items = tabular if suffix == ".parquet" else items
    rows = [item for item in items if item.kind in table.KINDS]
    if settings.bbox and any(item.kind == table.STATISTICS for item in rows):
        raise SwathError("Statistics have no shapes to cut. Give --bbox to `swath zonal` instead.")
    mark = fingerprint("export", _VERSION, [], [item.fingerprint for item in rows])
    files = [_File(output, mark, partial(table.write, root, rows))] if rows else []
    region = region_of(settings.bbox, settings.bbox_crs)
    for item in (item for item in items if item.kind not in table.KINDS):
        own = _files(root, item, output, settings.bands, region)
        files += _named(own, output, item.id, several=len(items) > 1)
    return files


def _named(files: Sequence[_File], output: Path, word: str, *, several: bool) -> Iterator[_File]:
    """The files of one item or day, which as one of several gets its `word` after the stem."""
    stem = _split(output)[0]
    for file in files:
        among = output.with_name(f"{stem}_{word}{file.path.name.removeprefix(stem)}")
        yield replace(file, path=among, alone=file.path) if several else replace(file, among=among)


def _files(
    root: Place, item: Item, path: Path, bands: Sequence[str] | None, region: Region | None
) -> list[_File]:
    if path.suffix.lower() in (".tif", ".tiff"):
        return _cogs(item, raster.layers_of(root, item.assets), bands, path, item.fingerprint)
    if item.kind == "evaluation":
        region, write = None, partial(page.write, root, item)
    else:
        cloud = copc if path.name.lower().endswith(_COPC) else laz
        module = {"points": cloud, "vector": vector}.get(_form(item), polygons)
        write = partial(module.write, root, item, region=region)
    box = [region.box, region.crs] if region else []
    return [_File(path, fingerprint("export", _VERSION, box, item.fingerprint), write)]


def _cogs(
    item: Item, layers: dict[str, Layer], bands: Sequence[str] | None, path: Path, content: str
) -> list[_File]:
    return [
        _File(
            _beside(path, part[0].band.name) if number else path,
            fingerprint("export", _VERSION, [layer.band.name for layer in part], content),
            partial(cog.write, item, part),
        )
        for number, part in enumerate(cog.parts(layers, bands))
    ]


def _of_cube(scenes: Sequence[Raster], output: Path, settings: options.Export) -> list[_File]:
    region = settings.region
    layout = Layout.of(scenes, settings.bands, region, settings.crs, settings.resolution)
    if not region:
        cubes.refuse_scattered(layout)
    if output.suffix.lower() == ".zarr":
        return [_File(output, cubes.mark_for(layout, scenes), partial(cubes.write_zarr, layout))]
    files: list[_File] = []
    for day, layers in cubes.days(layout):
        own = _cogs(day[0].item, layers, settings.bands, output, cubes.mark_for(layout, day))
        files += _named(own, output, f"{day[0].day:%Y%m%d}", several=len(layout.days) > 1)
    return files


def _collection(catalog: Catalog, items: Sequence[Item]) -> Json:
    return stac.collection_document(*summaries.read(catalog.rows, [items[0].collection]))


def _form(item: Item) -> str:
    return "vector" if features.ASSET in item.assets else item.kind


def _split(path: Path) -> tuple[str, str]:
    length = len(next((it for it in (_COPC, _STAC) if path.name.lower().endswith(it)), path.suffix))
    return path.name[:-length], path.name[-length:]


def _beside(path: Path, word: str) -> Path:
    stem, ending = _split(path)
    return path.with_name(f"{stem}_{word}{ending}")


def _holds_something(path: Path) -> bool:
    if path.is_dir():
        return path.suffix.lower() == ".zarr" and any(path.iterdir())
    return path.is_file() and path.stat().st_size > 0


def _replace(file: _File) -> None:
    path, store = file.path, file.path.suffix.lower() == ".zarr"
    path.parent.mkdir(parents=True, exist_ok=True)
    draft, earlier = (path.with_name(f".{secrets.token_hex(4)}{path.suffix}") for _ in range(2))
    try:
        draft.mkdir() if store else draft.touch()  # an unwritable folder fails here, plainly
        file.write(draft, file.mark + seals.BLANK)
        seals.seal(draft, file.mark)
        if store and path.exists():
            path.rename(earlier)
        draft.replace(path)
        _sidecar(path).unlink(missing_ok=True)  # a GIS has left the old file's statistics there
        with suppress(FileNotFoundError):
            _sidecar(draft).replace(_sidecar(path))
    finally:
        _remove(draft)
        _remove(earlier)


def _remove(path: Path) -> None:
    shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink(missing_ok=True)
    _sidecar(path).unlink(missing_ok=True)


def _sidecar(path: Path) -> Path:
    return Path(f"{path}{cog.SIDECAR}")
