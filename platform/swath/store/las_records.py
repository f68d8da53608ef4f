"""LAS point records as plain columns, and back, bit for bit.

Columns are as a point format stores them. A table has physical values, whatever the format:
scales are applied, and `scan_angle` is in degrees.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import laspy
import numpy as np
import pyproj
from laspy.point.dims import COMPOSED_FIELDS
from laspy.vlrs.known import WktCoordinateSystemVlr
from laspy.vlrs.vlrlist import VLRList

from swath.store import axes, threads
from swath.store.grids import Array
from swath.store.points import Scaling
from swath_catalog.item import Item
from swath_catalog.places import Place

Table = dict[str, Array]

_ANGLE_STEP = 0.006  # degrees, from point format 6 on
_BLOCK = 1 << 16  # records that stay in the processor's cache while their fields are parted


def to_columns(
    records: Array, point_format: laspy.PointFormat, order: Array | None = None
) -> dict[str, Array]:
    """Bit fields are unpacked; nothing is scaled. With an `order`, this uses every core."""
    names = records.dtype.names or ()
    if order is not None:
        return _sorted(records, point_format, order)
    columns = {name: records[name] for name in names}
    for packed, parts in COMPOSED_FIELDS[point_format.id].items():
        whole = np.ascontiguousarray(columns[packed])
        for name, mask in parts:
            columns[name] = (whole & mask) // (mask & -mask)
    return {name: columns[name] for name in point_format.dimension_names}


def _sorted(records: Array, point_format: laspy.PointFormat, order: Array) -> dict[str, Array]:
    kind, empty = records.dtype, to_columns(records[:0], point_format)
    columns = {name: np.empty((len(order), *it.shape[1:]), it.dtype) for name, it in empty.items()}
    opaque = records.view(f"V{kind.itemsize}")  # which NumPy copies whole, not field by field

    def gather(span: slice) -> None:
        block = to_columns(opaque.take(order[span]).view(kind), point_format)
        for name, column in columns.items():
            column[span] = block[name]

    threads.each(gather, [slice(start, start + _BLOCK) for start in range(0, len(order), _BLOCK)])
    return columns


def empty_columns(header: laspy.LasHeader) -> dict[str, Array]:
    point_format = header.point_format
    return to_columns(np.empty(0, point_format.dtype()), point_format)


def from_columns(columns: Mapping[str, Array], header: laspy.LasHeader) -> laspy.PackedPointRecord:
    """Coordinates that are kept as floating point are rounded to the header's scales."""
    points = laspy.PackedPointRecord.zeros(len(columns["X"]), header.point_format)
    for name, values in columns.items():
        if name in ("X", "Y", "Z") and values.dtype.kind == "f":
            axis = "XYZ".index(name)
            values = np.rint((values - header.offsets[axis]) / header.scales[axis])
        (points.array if name in points.array.dtype.names else points)[name] = values
    return points


def to_table(columns: Mapping[str, Array], scaled: Scaling) -> Table:
    table = dict(columns)
    for name, (scales, offsets) in scaled.items():
        table[name] = table[name] * np.array(scales) + np.array(offsets)
    if "scan_angle_rank" in table:
        table["scan_angle"] = table.pop("scan_angle_rank").astype(np.float32)
    else:
        table["scan_angle"] = table["scan_angle"] * np.float32(_ANGLE_STEP)
    return table


def from_table(table: Mapping[str, Array], header: laspy.LasHeader) -> dict[str, Array]:
    """The header's columns. What the table lacks is zero, and so is NaN among integers."""
    scaled = {**scaling(header), "scan_angle": ([_ANGLE_STEP], [0.0])}
    columns = {}
    for name, sample in empty_columns(header).items():
        values = table.get("scan_angle" if name == "scan_angle_rank" else name)
        if values is None:
            values = np.zeros((len(table["X"]), *sample.shape[1:]), sample.dtype)
        elif name in scaled:
            values = (values - np.array(scaled[name][1])) / np.array(scaled[name][0])
        if values.dtype.kind == "f" and sample.dtype.kind != "f":
            values = np.rint(np.nan_to_num(values))
        columns[name] = values.astype(sample.dtype, copy=False)
    return columns


def scaling(header: laspy.LasHeader) -> Scaling:
    found = {
        axis: ([float(header.scales[n])], [float(header.offsets[n])])
        for n, axis in enumerate("XYZ")
    }
    for extra in header.point_format.extra_dimensions:
        if extra.scales is not None and ((extra.scales != 1).any() or extra.offsets.any()):
            found[extra.name] = extra.scales.tolist(), extra.offsets.tolist()
    return found


def extras(header: laspy.LasHeader) -> list[laspy.ExtraBytesParams]:
    records = header.vlrs.get("ExtraBytesVlr")
    missing = {
        entry.format_name(): entry.no_data
        for record in records
        for entry in record.extra_bytes_structs
        if entry.data_type
    }
    return [
        laspy.ExtraBytesParams(
            it.name, it.dtype, it.description, it.offsets, it.scales, missing.get(it.name)
        )
        for it in header.point_format.extra_dimensions
    ]


def reformat(header: laspy.LasHeader, number: int, extra: Sequence[laspy.ExtraBytesParams]) -> None:
    """Give a header another point format and other extra dimensions."""
    version = header.version if number == header.point_format.id else laspy.header.Version(1, 4)
    header.set_version_and_point_format(version, laspy.PointFormat(number))
    header.add_extra_dims(list(extra))


def widen(header: laspy.LasHeader, crs: str) -> None:
    """COPC has point formats 6 to 8 only, so waveform fields become extra dimensions."""
    columns = empty_columns(header)
    standard = list(header.point_format.standard_dimension_names)
    number = 8 if "nir" in standard else 7 if "red" in standard else 6
    held = {*laspy.PointFormat(number).dimension_names, "scan_angle_rank"}
    more = [laspy.ExtraBytesParams(it, columns[it].dtype) for it in standard if it not in held]
    kept = [extra for extra in extras(header) if extra.name not in held]
    reformat(header, number, kept + more)
    set_crs(header, crs)
    header.global_encoding.waveform_data_packets_internal = False
    header.start_of_waveform_data_packet_record = 0
    header.extra_header_bytes = header.extra_vlr_bytes = b""


def set_crs(header: laspy.LasHeader, crs: str) -> None:
    """As GeoTIFF keys where the format wants them and can hold the CRS, else as WKT 1."""
    parsed = axes.parsed(crs)
    for records in (header.vlrs, header.evlrs or []):
        records[:] = [vlr for vlr in records if vlr.user_id not in ("LASF_Projection", "liblas")]
    if header.point_format.id < 6 and crs.startswith("EPSG:") and not axes.has_heights(crs):
        header.add_crs(parsed)
        header.global_encoding.wkt = False
        return
    try:
        text = parsed.to_wkt("WKT1_GDAL")
    except pyproj.exceptions.CRSError:  # such as one with ellipsoidal heights
        text = parsed.to_wkt()
    header.vlrs.append(WktCoordinateSystemVlr(text))
    header.global_encoding.wkt = header.version.minor >= 4


def template(root: Place, item: Item) -> laspy.LasHeader:
    """A stored cloud's header."""
    with laspy.open((root / item.assets["header"]["href"]).read_bytes()) as file:
        return file.header


@contextmanager
def writing(path: Path, header: laspy.LasHeader) -> Iterator[laspy.LasWriter]:
    """A `.laz` path is compressed. The extended records follow the points."""
    with laspy.open(path, "w", header=header, encoding_errors="ignore") as writer:
        yield writer
        if header.evlrs:
            writer.write_evlrs(VLRList(header.evlrs))
