"""What `--bands`, `--scale`, `--offset` and `--kind labels` do to a file's bands."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from swath import options
from swath.jobs import Failure
from swath.sources.rasters import band_names, gdal
from swath.sources.rasters.file import RasterFile
from swath.store.bands import Band, Category
from swath_catalog.errors import SwathError


@dataclass(slots=True)
class Configured:
    files: list[RasterFile] = field(default_factory=list)  # as they will be stored
    failed: list[Failure] = field(default_factory=list)
    passed: list[Path] = field(default_factory=list)  # those with none of the bands asked for
    notes: list[str] = field(default_factory=list)


def configure(files: Sequence[RasterFile], settings: options.Ingest) -> Configured:
    # `--bands` picks from a batch that already has all those names, and otherwise names bands.
    plain = [file for file in files if not file.part or file.part.unsettled]
    select = all(
        any(band_names.common([name], file.path)[0] in file.declared for file in plain)
        for name in settings.bands or ()
    )
    result = Configured()
    for file in files:
        try:
            if ready := _apply(file, settings, select=select):
                result.files.append(ready)
            else:
                result.passed.append(file.path)
        except SwathError as error:
            result.failed.append(file.failure(str(error)))
    used = {file.path for file in result.files}
    result.passed = [path for path in dict.fromkeys(result.passed) if path not in used]
    bands = [band for file in result.files for band in file.bands]
    if result.failed and all(band.role not in ("data", "classes") for band in bands):
        result.passed += [file.path for file in result.files]  # masks of no picture
        result.files = []
    return result


def _apply(file: RasterFile, settings: options.Ingest, *, select: bool) -> RasterFile | None:
    bands = list(file.bands)
    if (
        settings.bands
        and (not file.part or file.part.unsettled)
        and any(band.role == "data" for band in bands)
    ):
        asked = band_names.common(settings.bands, file.path)
        bands = _select(bands, asked) if select else _name(file, asked)
        if all(band.role == "validity" for band in bands):
            return None
    if settings.kind == "labels":
        bands = _as_labels(bands, settings.class_names)
    elif settings.class_names or settings.label_field:
        raise SwathError("A raster has classes only if it is labels. Add --kind labels.")
    else:
        radar = band_names.is_sar([b.name for b in bands if b.role != "validity"], file.path)
        scaling = options.Ingest() if radar else settings  # `radar.understood` sees to those
        bands = [_scaled(band, scaling) for band in bands]
    # A file's own mask is named after its first band, so that each file of a scene can have one.
    single = sum(band.role != "validity" for band in bands) == 1
    bands = [
        replace(band, name=f"{bands[0].name}_{band.name}")
        if band.role == "validity" and (single or gdal.number(band) == gdal.MASK)
        else band
        for band in bands
    ]
    mask = next((band.name for band in reversed(bands) if band.role == "validity"), None)
    bands = [band if band.role == "validity" else replace(band, mask=mask) for band in bands]
    names = [band.name for band in bands]
    if "" in names or len(set(names)) < len(names):
        raise SwathError(
            f"Its bands would be {', '.join(names)}. Give each its own name in --bands."
        )
    return replace(file, bands=tuple(bands))


def _select(bands: Sequence[Band], asked: Sequence[str]) -> list[Band]:
    return [band for band in bands if band.name in asked or band.role in ("cloud", "validity")]


def _name(file: RasterFile, asked: Sequence[str]) -> list[Band]:
    own = [band for band in file.bands if gdal.number(band) != gdal.MASK]
    for named in (own, [band for band in own if band.role == "data"]):
        if len(named) != len(asked):
            continue
        pairs = list(zip(named, asked, strict=True))
        # What a file itself calls `red` or `vv` is that. Other names may be replaced.
        if any(
            b.name != name
            and b.name in file.declared
            and (b.name in asked or band_names.is_known(b.name))
            for b, name in pairs
        ):
            break
        renamed = {
            band.source: replace(band, name=name, role=band_names.role(name))
            for band, name in pairs
        }
        return [renamed.get(band.source, band) for band in file.bands]
    if set(asked) <= {band.name for band in own}:
        return _select(file.bands, asked)
    raise SwathError(
        f"It has the bands {', '.join(band.name for band in own)}, and --bands asks for "
        f"{', '.join(asked)}. Pick from those, or give one name for each, in order."
    )


def _scaled(band: Band, settings: options.Ingest) -> Band:
    if band.role == "quality":
        return band
    if band.role != "data":
        return replace(band, scale=None, offset=0.0)
    if settings.scale is None and settings.offset is None:
        return band
    offset = band.offset if settings.offset is None else settings.offset
    return replace(band, scale=settings.scale or band.scale or 1.0, offset=offset)


def _as_labels(bands: Sequence[Band], class_names: dict[int, str]) -> list[Band]:
    if 0 in class_names:
        raise SwathError("In a label raster, 0 means unlabelled. Give --class-names from 1 up.")
    label, *others = (band for band in bands if band.role != "validity")
    if others:
        raise SwathError(
            f"It has {len(others) + 1} bands, and labels have one. Pick it with --bands."
        )
    names = {category.value: category.name for category in label.classes} | class_names
    classes = tuple(Category(value, name, "") for value, name in sorted(names.items()))
    label = replace(label, name="label", role="classes", scale=None, offset=0.0, classes=classes)
    return [label, *(band for band in bands if band.role == "validity")]
