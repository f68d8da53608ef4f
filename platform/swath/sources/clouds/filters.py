"""The user's PDAL filters: reading their pipeline file, and passing points through them."""

from __future__ import annotations

import json
import math
import re
import warnings
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from swath.sources.clouds import dimensions, pdal_process
from swath.sources.clouds.packing import Spool
from swath.sources.files import Source
from swath.store import axes, grids
from swath.store.las_records import Table
from swath_catalog.errors import SwathError
from swath_catalog.item import Json

_MOST_BYTES = 16 << 20
_COMMENTS = re.compile(r'("(?:\\.|[^"\\])*")|//[^\n]*|/\*.*?\*/', re.DOTALL)  # PDAL allows them
_OUTPUTS = ("log", "dir", "density", "boundary")  # options with which filters write files
_PLACE = "SwathPlace"  # a point's number, from 1; a point that a filter makes has 0
_PLY_HEADER = 1 << 15  # bytes kept free for it, as it counts the points
_STANDARD = {theirs: ours for ours, theirs in dimensions.PDAL_NAMES.items()}


@dataclass(frozen=True, slots=True)
class Filters:
    stages: list[Json]  # with absolute paths
    content: list[Json]  # the same with checksums in their place
    sources: list[Source]  # the files that they read
    rasters: dict[str, str]  # path -> CRS
    notes: list[str]

    @classmethod
    def load(cls, path: Path, known: Mapping[str, str]) -> Filters:
        pdal_process.require("--pdal")
        stages, left_out = _stages(path)
        sources: dict[str, Source] = {}
        rasters = {}

        def locate(key: str, text: str) -> str:
            places = path.parent / text, Path(text).expanduser()
            named = len(text) < 250 and (key == "raster" or Path(text).suffix)
            if not (file := named and next((it for it in places if it.is_file()), None)):
                if key == "raster":
                    raise SwathError(f"{path}: There is no raster '{text}'. Name a local file.")
                return text
            parts = [file := file.absolute()]
            if key == "raster":
                parts, rasters[str(file)] = _raster(file)
            elif file.suffix.lower() == ".shp":
                parts += filter(Path.exists, map(file.with_suffix, (".dbf", ".prj")))
            sources[str(file)] = Source.identify(file, parts, known)
            return str(file)

        stages = _mapped(stages, locate)
        content = _mapped(stages, lambda _, it: sources[it].checksum if it in sources else it)
        notes = [f"Only the filters of {path.name} run. Left out: {', '.join(left_out)}."]
        return cls(stages, content, [*sources.values()], rasters, notes * bool(left_out))

    def crs_after(self, crs: str, x: float, y: float) -> str:
        """The CRS of points near x and y in `crs`. Each raster must be in that of its moment."""
        start = crs
        for number, stage in enumerate(self.stages):
            wanted = self.rasters.get(stage.get("raster", ""))
            if wanted and not _alike(crs, wanted, start, x, y):
                raise SwathError(
                    f"{Path(stage['raster']).name} is in {axes.parsed(wanted).name}, the cloud is "
                    f"in {axes.parsed(crs).name}, and PDAL does not convert between them. "
                    "Give the raster's CRS as --crs."
                )
            if "out_srs" in stage:
                unit, crs = axes.units(crs)[1], grids.canonical_crs(stage["out_srs"])
                scaled = any(it["type"] == "filters.transformation" for it in self.stages[number:])
                if not axes.has_heights(crs) and not scaled:  # PDAL leaves z as it was
                    crs = axes.with_height_unit(crs, unit)
        return crs

    def apply(self, tables: Iterable[Table], crs: str, scratch: Path) -> Iterator[Table]:
        """What PDAL cannot hold, such as arrays, goes round it and rejoins each point after."""
        sent, aside = Spool(scratch / "sent.ply", _PLY_HEADER), Spool(scratch / "aside")
        names: dict[str, str] = {}  # PDAL's -> ours
        for table in tables:
            names = names or _sendable(table)
            places = np.arange(1.0, len(table["X"]) + 1) + sent.count
            sent.append({theirs: table[ours] for theirs, ours in names.items()} | {_PLACE: places})
            if rest := {name: table[name] for name in table if name not in names.values()}:
                aside.append(rest)
        if not sent.count:
            return
        with sent.path.open("r+b") as file:
            file.write(_ply_header(sent))
        reader = {"type": "readers.ply", "filename": str(sent.path)}
        if not axes.is_local(crs):
            reader["override_srs"] = crs
        complaint = "PDAL could not apply the filters ({}). Check the pipeline file."
        # PDAL respells the names that it knows.
        ours = {theirs.lower(): name for theirs, name in (_STANDARD | names).items()}
        for points in pdal_process.run([reader, *self.stages], complaint):
            table = aside.take(points[_PLACE].astype(np.int64) - 1) if aside.count else {}
            for name in points.dtype.names or ():
                if name != _PLACE:
                    table[ours.get(name.lower(), name)] = points[name]
            yield table
        for source in self.sources:
            source.confirm()


def _stages(path: Path) -> tuple[list[Json], list[str]]:
    """The filters of a pipeline file, and what else it has."""
    try:
        if path.stat().st_size > _MOST_BYTES:
            raise ValueError(f"it has over {_MOST_BYTES >> 20} MiB")
        text = path.read_text("utf-8-sig")
        found = json.loads(_COMMENTS.sub(lambda it: it[1] or "\n" * it[0].count("\n"), text))
    except OSError as error:
        raise SwathError(f"{path}: {error.strerror}. Check the path given as --pdal.") from None
    except (ValueError, RecursionError) as error:
        raise SwathError(f"{path} is not a PDAL pipeline ({error}). Correct its JSON.") from None
    found = found.get("pipeline", [found]) if isinstance(found, dict) else found
    stages, left_out, readers, tag = [], [], 0, None
    for number, stage in enumerate(found if isinstance(found, list) else ()):
        stage = stage if isinstance(stage, dict) else {"filename": stage}
        kind = str(stage.get("type", ""))
        readers += kind.startswith("readers.") or (not kind and number < len(found) - 1)
        if readers > 1 or stage.get("inputs", tag) not in (tag, [tag]):
            raise SwathError(
                f"{path} has several readers or branches. Make it one chain of filters."
            )
        tag = stage.get("tag")
        if kind.startswith(("readers.", "writers.")) or (not kind and "filename" in stage):
            left_out.append(kind or Path(str(stage["filename"])).name)
        elif kind.startswith("filters."):
            left_out += [f"'{key}' of {kind}" for key in stage if key in _OUTPUTS]
            stages.append({k: v for k, v in stage.items() if k not in ("tag", "inputs", *_OUTPUTS)})
        else:
            raise SwathError(f"{path}: Stage {number + 1} needs a type, such as filters.smrf.")
    if not stages:
        raise SwathError(f'{path} has no filters. List them as [{{"type": "filters.smrf"}}].')
    return stages, left_out


def _mapped(value: Any, change: Any, key: str = "") -> Any:
    """JSON with `change(key, text)` in place of each text."""
    if isinstance(value, dict):
        return {name: _mapped(inner, change, name) for name, inner in value.items()}
    if isinstance(value, list):
        return [_mapped(inner, change, key) for inner in value]
    return change(key, value) if isinstance(value, str) and key != "type" else value


def _raster(path: Path) -> tuple[list[Path], str]:
    """Its files, and its CRS if it has one."""
    import rasterio

    try:
        with warnings.catch_warnings(action="ignore"), rasterio.open(path) as file:
            parts = [Path(name) for name in file.files if not name.endswith(".ovr")]
            return [*filter(Path.is_file, parts)], file.crs.to_wkt() if file.crs else ""
    except rasterio.errors.RasterioError:
        raise SwathError(f"{path} is not a raster that GDAL reads. Check the file.") from None


def _alike(one: str, other: str, crs: str, x: float, y: float) -> bool:
    """Whether two CRSs give a place the same coordinates, whatever their names."""
    if any(map(axes.is_local, (one, other, crs))):
        return True
    here, there = (grids.transformer(crs, it).transform(x, y) for it in (one, other))
    return math.dist(here, there) * axes.metres(one, here[1])[1] < 0.1


def _sendable(table: Table) -> dict[str, str]:
    names = {theirs: ours for theirs, ours in _STANDARD.items() if ours in table}
    for name, values in table.items():
        taken = {it.lower() for it in (*_STANDARD, *_STANDARD.values(), *names)}
        exact = values.dtype.kind == "f" or values.itemsize < 8
        valid = re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII) and name.lower() not in taken
        if valid and exact and values.ndim == 1:
            names[name] = name
    return names


def _ply_header(spool: Spool) -> bytes:
    lines = ["ply", "format binary_little_endian 1.0", f"element vertex {spool.count}"]
    lines += [f"property {spool.dtype[name]} {name}" for name in spool.dtype.names or ()]
    end = b"\nend_header\n"
    return "\n".join([*lines, "comment"]).encode().ljust(_PLY_HEADER - len(end)) + end
