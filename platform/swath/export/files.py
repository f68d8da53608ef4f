"""The export step: which files to write, and writing each one whole or not at all."""

from __future__ import annotations

import glob
import secrets
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from swath import progress
from swath.export import cog, copc, laz, page, table, vector
from swath.store import features, raster
from swath_catalog.errors import SwathError
from swath_catalog.item import Item, fingerprint
from swath_catalog.places import Place

_VERSION = 1
_COPC = ".copc.laz"
_FORMATS: dict[str, tuple[str, ...]] = {
    **dict.fromkeys([".tif", ".tiff"], raster.KINDS),
    **dict.fromkeys([".laz", ".las"], ("points",)),
    ".gpkg": ("vector", *table.KINDS),
    ".parquet": ("vector",),
    ".csv": table.KINDS,
    ".html": ("evaluation",),
}
_ENDINGS = (
    "Rasters go to .tif, points to .copc.laz, .laz or .las, vectors to .gpkg or .parquet, photos "
    "and diagnoses to .gpkg or .csv, and evaluations to .html."
)


@dataclass(slots=True)
class Exported:
    written: list[Path] = field(default_factory=list)
    unchanged: list[Path] = field(default_factory=list)
    removed: list[Path] = field(default_factory=list)

    @property
    def paths(self) -> list[Path]:
        return sorted(self.written + self.unchanged)


@dataclass(frozen=True, slots=True)
class _File:
    path: Path
    mark: str
    write: Callable[[Path, str], None]


def check_format(output: Path) -> tuple[str, ...]:
    """The kinds of item that a file of this name can hold."""
    if output.suffix.lower() not in _FORMATS:
        raise SwathError(f"Cannot export to '{output.name}'. {_ENDINGS}")
    return _FORMATS[output.suffix.lower()]


def export(
    root: Place,
    items: Sequence[Item],
    output: Path,
    *,
    bands: Sequence[str] | None,
    overwrite: bool,
    retired: Sequence[str],
    dry: bool = False,
) -> Exported:
    """One item goes to `output`; of several, each gets its id added to the name.

    Photos and diagnoses are the rows of one file. Earlier exports of the `retired` ids go, so that
    they do not lie over their successors.
    """
    kinds = check_format(output)
    if not (chosen := [item for item in items if _form(item) in kinds]):
        raise SwathError(
            f"'{items[0].collection}' holds {_form(items[0])} items, which a {output.suffix} file "
            f"cannot. {_ENDINGS}"
        )
    if bands:  # such as the optical scenes of a collection that also has SAR
        chosen = [item for item in chosen if set(bands) <= set(item.bands)] or chosen
    if bands and kinds != raster.KINDS:
        raise SwathError("Only rasters have bands to choose from. Leave out --bands.")
    rows = [item for item in chosen if item.kind in table.KINDS]
    files = [_File(output, table.mark_for(rows), partial(table.write, rows))] if rows else []
    for item in (item for item in chosen if item.kind not in table.KINDS):
        files += _files(root, item, _beside(output, item.id) if chosen[1:] else output, bands)
    readers = {"points": laz, "vector": vector, "photo": table, "evaluation": page}
    mark_of = readers.get(kinds[0], cog).mark_of
    marks = {f.path: mark_of(f.path) for f in files if f.path.is_file() and f.path.stat().st_size}
    if not overwrite and (foreign := [path for path, mark in marks.items() if mark is None]):
        raise SwathError(
            f"{foreign[0]} exists, and Swath did not write it. "
            "Choose another name, or use --overwrite."
        )
    result = Exported()
    with progress.bar("Exporting", len(files)) as advance:
        for file in files:
            if marks.get(file.path) == file.mark and not overwrite:
                result.unchanged.append(file.path)
            else:
                if not dry:
                    _replace(file)
                result.written.append(file.path)
            advance(1)
    for name in retired:
        stem, ending = _split(_beside(output, name))
        earlier = output.parent.glob(f"{glob.escape(stem)}*{ending}")
        result.removed += [path for path in earlier if _split(path)[1] == ending and mark_of(path)]
    for path in () if dry else result.removed:
        path.unlink()
    return result


def _files(root: Place, item: Item, path: Path, bands: Sequence[str] | None) -> list[_File]:
    def mark(names: Sequence[str]) -> str:
        return fingerprint("export", _VERSION, names, item.fingerprint)

    if _form(item) not in raster.KINDS:
        cloud = copc if path.name.lower().endswith(_COPC) else laz
        write = {"points": cloud, "evaluation": page}.get(item.kind, vector).write
        return [_File(path, mark([]), partial(write, root, item))]
    return [
        _File(
            _beside(path, layers[0].band.name) if number else path,
            mark([layer.band.name for layer in layers]),
            partial(cog.write, item, layers),
        )
        for number, layers in enumerate(cog.parts(raster.layers_of(root, item.assets), bands))
    ]


def _form(item: Item) -> str:
    return "vector" if features.ASSET in item.assets else item.kind


def _split(path: Path) -> tuple[str, str]:
    length = len(_COPC if path.name.lower().endswith(_COPC) else path.suffix)
    return path.name[:-length], path.name[-length:]


def _beside(path: Path, word: str) -> Path:
    stem, ending = _split(path)
    return path.with_name(f"{stem}_{word}{ending}")


def _replace(file: _File) -> None:
    file.path.parent.mkdir(parents=True, exist_ok=True)
    draft = file.path.with_name(f".{secrets.token_hex(4)}{file.path.suffix}")
    try:
        draft.touch()  # an unwritable folder fails here, with a plain error
        file.write(draft, file.mark)
        draft.replace(file.path)
    finally:
        draft.unlink(missing_ok=True)
