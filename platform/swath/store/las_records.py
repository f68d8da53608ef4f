"""LAS point records as plain columns, and back, bit for bit."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import laspy
import numpy as np
import pyproj
from laspy.vlrs.known import WktCoordinateSystemVlr
from laspy.vlrs.vlrlist import VLRList

from swath.store.grids import Array
from swath.store.points import Scaling


def to_columns(points: laspy.PackedPointRecord) -> dict[str, Array]:
    """Bit fields are unpacked; nothing is scaled."""
    whole = points.array.dtype.names
    return {
        name: points.array[name] if name in whole else np.asarray(points[name])
        for name in points.point_format.dimension_names
    }


def empty_columns(header: laspy.LasHeader) -> dict[str, Array]:
    return to_columns(laspy.PackedPointRecord.zeros(0, header.point_format))


def from_columns(columns: Mapping[str, Array], header: laspy.LasHeader) -> laspy.PackedPointRecord:
    points = laspy.PackedPointRecord.zeros(len(columns["X"]), header.point_format)
    for name, values in columns.items():
        (points.array if name in points.array.dtype.names else points)[name] = values
    return points


def scaling(header: laspy.LasHeader) -> Scaling:
    found = {
        axis: ([float(header.scales[n])], [float(header.offsets[n])])
        for n, axis in enumerate("XYZ")
    }
    for extra in header.point_format.extra_dimensions:
        if extra.scales is not None and ((extra.scales != 1).any() or extra.offsets.any()):
            found[extra.name] = extra.scales.tolist(), extra.offsets.tolist()
    return found


def set_crs(header: laspy.LasHeader, crs: str) -> None:
    """As GeoTIFF keys where the format wants them and can hold the CRS, else as WKT 1."""
    parsed = pyproj.CRS.from_user_input(crs)
    header.vlrs[:] = [vlr for vlr in header.vlrs if vlr.user_id != "LASF_Projection"]
    if header.point_format.id < 6 and crs.startswith("EPSG:") and not parsed.is_compound:
        header.add_crs(parsed)
    else:
        header.vlrs.append(WktCoordinateSystemVlr(parsed.to_wkt("WKT1_GDAL") or parsed.to_wkt()))
        header.global_encoding.wkt = header.version.minor >= 4


@contextmanager
def writing(
    path: Path, header: laspy.LasHeader, extended: Sequence[laspy.VLR]
) -> Iterator[laspy.LasWriter]:
    """A `.laz` path is compressed. The extended records follow the points."""
    with laspy.open(path, "w", header=header, encoding_errors="ignore") as writer:
        yield writer
        if extended:
            writer.write_evlrs(VLRList(extended))
