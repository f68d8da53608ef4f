"""NetCDF variables as bands, time by time.

GDAL reads these too, but takes the last two dimensions for y and x, and trusts a stale transform.
"""

from __future__ import annotations

import math
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import time
from itertools import product
from pathlib import Path
from typing import Any

import netCDF4
import numpy as np
from netCDF4 import Dataset, Variable

from swath import options
from swath.jobs import SourceError
from swath.sources import dates
from swath.sources.dates import Dating
from swath.sources.files import Source
from swath.sources.rasters import band_names, cf, gdal, headers, limits, placing
from swath.sources.rasters.file import RasterFile
from swath.sources.rasters.gdal import Block
from swath.sources.rasters.placing import Placement
from swath.store.bands import Band
from swath.store.footprint import grid_footprint
from swath.store.grids import Array, Window
from swath_catalog.errors import SwathError

_library = threading.Lock()  # it is not thread-safe


@dataclass(frozen=True, slots=True)
class Slices:
    """Planes of one variable. A band's number counts them from 1."""

    path: Path
    variable: str
    axes: tuple[str, str]
    flipped: bool
    places: Mapping[int, Mapping[str, int]]  # by number, the index along each other dimension
    also_missing: tuple[float, ...]  # values that become the band's nodata

    def read(self, bands: Sequence[Band], window: Window) -> Iterator[Block]:
        masks = {b.name: np.full(window.shape, 255, "u1") for b in bands if b.role == "validity"}
        for band in bands:
            data = masks[band.name] if band.name in masks else self._plane(band, window)
            yield band, data, masks.get(band.mask or "")

    def sample(self, band: Band, window: Window) -> Array:
        data = self._plane(band, window, max(window.shape) // 256 + 1)
        return data[band.valid(data)]

    def _plane(self, band: Band, window: Window, step: int = 1) -> Array:
        with _opened(self.path) as file:
            variable, (y, x) = file[self.variable], self.axes
            variable.set_auto_maskandscale(False)
            if self.flipped:
                window = window._replace(row=len(file.dimensions[y]) - window.row - window.height)
            rows, cols = (slice(span.start, span.stop, step) for span in window.slices)
            index = {**self.places[gdal.number(band)], y: rows, x: cols}
            data = variable[tuple(index[name] for name in variable.dimensions)]
            if variable.dimensions.index(y) > variable.dimensions.index(x):
                data = data.T
        data = np.ascontiguousarray(data[::-1] if self.flipped else data).astype(band.dtype)
        data[np.isin(data, self.also_missing)] = band.fill
        return data


def probe(path: Path, settings: options.Ingest, known: Mapping[str, str]) -> list[RasterFile]:
    """One for each variable and time; none where the file lies outside the selection."""
    source = Source.identify(path, [path], known)
    found: list[RasterFile] = []
    errors: dict[str, SwathError] = {}
    with _opened(path) as file:
        if file.file_format.startswith(
            "NETCDF3"
        ):  # of which the library gives zeros for a lost end
            declared = sum(it.size * it.dtype.itemsize for it in file.variables.values())
            if path.stat().st_size < declared:
                raise OSError("it is shorter than its header says")
        # Coordinates in two dimensions, as of a curved grid, are not measurements.
        listed = " ".join(str(getattr(it, "coordinates", "")) for it in file.variables.values())
        gridded = {
            name: axes
            for name, it in file.variables.items()
            if (axes := cf.axes(file, it))
            and name not in listed.split()
            and np.dtype(it.dtype).kind in "iuf"
        }
        timed = any(cf.times(file, file[name])[1] for name in gridded)
        for name, axes in gridded.items():
            try:
                found += _of_variable(file, file[name], axes, source, settings, timed)
            except SwathError as error:
                errors[name] = error
    if len(errors) == len(gridded):
        nothing = SwathError("No variable of it has x and y axes. Put it on a regular grid first.")
        raise next(iter(errors.values()), nothing)
    remarks = tuple(f"has a variable '{name}', left out: {why}" for name, why in errors.items())
    return [replace(it, remarks=remarks) for it in found]


@contextmanager
def _opened(path: Path) -> Iterator[Dataset]:
    try:
        with _library, Dataset(path.absolute()) as file:
            file.set_auto_mask(False)
            yield file
    except (OSError, RuntimeError) as error:
        cause = getattr(error, "strerror", None) or error
        raise SourceError(path, f"It is truncated or damaged ({cause}). Copy it again.") from None


def _of_variable(
    file: Dataset,
    variable: Variable[Any],
    axes: tuple[str, str],
    source: Source,
    settings: options.Ingest,
    among_timed: bool,
) -> list[RasterFile]:
    clock, moments = cf.times(file, variable)
    if among_timed and not moments:
        raise SwathError("It has no time, and the others have. Save it to a file of its own.")
    others = [name for name in variable.dimensions if name not in (*axes, clock)]
    limits.check_bands(math.prod(len(file.dimensions[name]) for name in others))
    limits.check_steps(len(moments))
    grid, flipped = cf.grid(file, variable, *axes, settings.assume_crs)
    grid_footprint(grid)  # fails where the grid has no place on Earth
    if not (extent := placing.cut(grid, settings.region)):
        return []
    template, also_missing = _template(variable)
    depth = variable.size // (grid.height * grid.width) * np.dtype(template.dtype).itemsize
    held = source.path.stat().st_size
    limits.check_size((extent.height, extent.width), depth, held)
    layers = list(product(*(enumerate(cf.labels(file, name)) for name in others)))
    names = band_names.common([_name(variable.name, layer) for layer in layers], source.path)
    if len(set(moments)) < len(moments) or len(set(names)) < len(names):
        raise SwathError("An axis has the same value twice. Drop the repeated steps.")
    timed = any(moment.time() != time() for moment in moments)
    datings = [Dating(moment, "metadata", timed) for moment in moments]
    if clock is None:
        tags = {
            key.replace("time_coverage_start", "acquired"): str(file.getncattr(key))
            for key in file.ncattrs()
            if key != "date"
        }
        datings = [
            dates.from_option(settings.datetime)
            or next(iter(datings), None)
            or headers.dating(source.path, settings, tags)
        ]
    found = []
    for step, dating in enumerate(datings):
        if clock and dating.start not in settings.period:
            continue
        places = {
            step * len(layers) + number: {clock or "": step}
            | {name: n for name, (n, _) in zip(others, layer, strict=True)}
            for number, layer in enumerate(layers, 1)
        }
        bands = (
            replace(template, name=name, role=band_names.role(name), source=(source.checksum, n))
            for name, n in zip(names, places, strict=True)
        )
        found.append(
            RasterFile(
                source=replace(source, section=f"{variable.name} {dating.start if clock else ''}"),
                pixels=Slices(source.path, variable.name, axes, flipped, places, also_missing),
                placement=Placement((grid.height, grid.width), grid),
                extent=extent,
                grid=extent,
                bands=tuple(bands),
                declared=tuple(names),
                dating=dating,
                striped=False,
            )
        )
    return found


def _name(variable: str, layer: Sequence[tuple[int, str]]) -> str:
    """`temperature_850` for a level, and `B04` alone where the axis has words."""
    steps = [label for _, label in layer]
    if len(steps) == 1 and steps[0][:1].isalpha():
        return steps[0]
    return "_".join(["band" if variable.startswith("__xarray") else variable, *steps])


def _template(variable: Variable[Any]) -> tuple[Band, tuple[float, ...]]:
    dtype = np.dtype(variable.dtype).newbyteorder("=")
    listed = [np.atleast_1d(getattr(variable, key, ())) for key in ("_FillValue", "missing_value")]
    if not listed[0].size and dtype.itemsize > 1:
        listed.append(np.atleast_1d(netCDF4.default_fillvals[dtype.str[1:]]))
    with np.errstate(all="ignore"):
        missing = np.concatenate([v.astype(dtype) for v in listed if v.dtype.kind in "iuf"])
    if dtype.kind == "i" and str(getattr(variable, "_Unsigned", "")).lower() == "true":
        missing = missing.view(dtype := np.dtype(f"u{dtype.itemsize}"))
    scale, offset = (
        float(getattr(variable, *it)) for it in (("scale_factor", 1), ("add_offset", 0))
    )
    band = Band(
        name="",
        dtype=dtype.name,
        nodata=missing[0].item() if missing.size else None,
        scale=None if (scale, offset) == (1, 0) else scale,
        offset=offset,
        unit=str(getattr(variable, "units", "")) or band_names.unit(variable.name),
    )
    return band, tuple(missing[1:].tolist())
