"""The user's PDAL filters: reading their pipeline file, and passing points through them."""

from __future__ import annotations

import json
import math
import re
import warnings
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import shapely

from swath.sources.clouds import dimensions, pdal_process, placing
from swath.sources.clouds.file import bounds_of
from swath.sources.clouds.packing import Spool
from swath.sources.files import Source
from swath.store import axes, grids
from swath.store.grids import Array
from swath.store.las_records import Table
from swath_catalog.errors import SwathError
from swath_catalog.item import Json

_MOST_BYTES = 16 << 20
_COMMENTS = re.compile(r'("(?:\\.|[^"\\])*")|//[^\n]*|/\*.*?\*/', re.DOTALL)  # PDAL allows them
_OUTPUTS = ("log", "dir", "density", "boundary")  # options with which filters write files
_SHIFTS = ("filters.transformation", "filters.projpipeline")
_PLACE = "SwathPlace"  # a point's number, from 1; a point that a filter makes has 0
_PLY_HEADER = 1 << 15  # bytes kept free for it, as it counts the points
_STANDARD = {theirs: ours for ours, theirs in dimensions.PDAL_NAMES.items()}


class _Raster(NamedTuple):
    crs: str  # empty if it has none
    box: shapely.Polygon


@dataclass(frozen=True, slots=True)
class Filters:
    stages: list[Json]  # with absolute paths
    content: list[Json]  # the same with checksums in their place
    sources: list[Source]  # the files that they read
    rasters: dict[str, _Raster]  # by path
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

    def crs_after(self, crs: str, table: Table, scratch: Path) -> str:
        """The CRS that the points of a table have after the filters."""
        if not (targets := [stage["out_srs"] for stage in self.stages if "out_srs" in stage]):
            return crs
        target = grids.canonical_crs(targets[-1])
        before, wanted = axes.units(crs)[1], axes.units(target)[1]
        if before.matches(wanted):
            return target
        size = before.size / (self._stretch(crs, table, scratch) or math.nan)
        if math.isclose(size, wanted.size, rel_tol=1e-3):
            return target
        if math.isclose(size, before.size, rel_tol=1e-3) and not axes.has_heights(target):
            return axes.with_height_unit(target, before)
        raise SwathError(
            f"The unit of its heights is the {before.name}, and the filters do not convert them "
            f"to the {wanted.name} of {axes.parsed(target).name}. "
            "Take the reprojection out of the pipeline file, and give --crs."
        )

    def _stretch(self, crs: str, table: Table, scratch: Path) -> float:
        """What the filters multiply heights by, measured on a point and one above it."""
        pair = {name: values[[0, 0]] for name, values in table.items()}
        pair["Z"] = pair["Z"] + [0, 100]
        moving = replace(self, stages=[*filter(_moves, self.stages)])
        try:
            low, high = (z for it in moving.apply([pair], crs, scratch) for z in it["Z"])
        except (SwathError, ValueError):  # they need what other filters add
            return math.nan
        return float(high - low) / 100

    def _check_rasters(self, crs: str, bounds: Array) -> None:
        """Each must be in the CRS of its moment, and reach the points: PDAL would give zeros."""
        start, placed = crs, True
        for stage in self.stages:
            if raster := self.rasters.get(stage.get("raster", "")):
                name, (x, y, _) = Path(stage["raster"]).name, bounds.mean(axis=0)
                if raster.crs and not placing.alike(crs, raster.crs, start, x, y):
                    raise SwathError(
                        f"{name} is in {axes.parsed(raster.crs).name}, the cloud is in "
                        f"{axes.parsed(crs).name}, and PDAL does not convert between them. "
                        "Give the raster's CRS as --crs."
                    )
                box = tuple(bounds[:, :2].ravel())
                if crs != start and not axes.is_local(start):
                    box = grids.transformer(start, crs).transform_bounds(*box)
                if placed and not raster.box.intersects(shapely.box(*box)):
                    raise SwathError(
                        f"{name} covers none of its points. Name a raster of the same ground."
                    )
            crs = grids.canonical_crs(stage["out_srs"]) if "out_srs" in stage else crs
            placed &= stage["type"] not in _SHIFTS

    def apply(self, tables: Iterable[Table], crs: str, scratch: Path) -> Iterator[Table]:
        """What PDAL cannot hold, such as arrays, goes round it and rejoins each point after."""
        sent, aside = Spool(scratch / "sent.ply", _PLY_HEADER), Spool(scratch / "aside")
        names: dict[str, str] = {}  # PDAL's -> ours
        ends = []
        for table in tables:
            ends.append(bounds_of(table))
            names = names or _sendable(table)
            places = np.arange(1.0, len(table["X"]) + 1) + sent.count
            sent.append({theirs: table[ours] for theirs, ours in names.items()} | {_PLACE: places})
            if rest := {name: table[name] for name in table if name not in names.values()}:
                aside.append(rest)
        if not sent.count:
            return
        self._check_rasters(crs, np.array([np.min(ends, (0, 1)), np.max(ends, (0, 1))]))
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


def _moves(stage: Json) -> bool:
    assigns = stage["type"] == "filters.assign" and re.search(r"\bZ *=(?!=)", json.dumps(stage))
    return bool(assigns) or "out_srs" in stage or stage["type"] in _SHIFTS


def _mapped(value: Any, change: Any, key: str = "") -> Any:
    """JSON with `change(key, text)` in place of each text."""
    if isinstance(value, dict):
        return {name: _mapped(inner, change, name) for name, inner in value.items()}
    if isinstance(value, list):
        return [_mapped(inner, change, key) for inner in value]
    return change(key, value) if isinstance(value, str) and key != "type" else value


def _raster(path: Path) -> tuple[list[Path], _Raster]:
    """With its files."""
    import rasterio

    try:
        with warnings.catch_warnings(action="ignore"), rasterio.open(path) as file:
            parts = [Path(name) for name in file.files if not name.endswith(".ovr")]
            crs = file.crs.to_wkt() if file.crs else ""
            return [*filter(Path.is_file, parts)], _Raster(crs, shapely.box(*file.bounds))
    except rasterio.errors.RasterioError:
        raise SwathError(f"{path} is not a raster that GDAL reads. Check the file.") from None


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
