"""LAS and LAZ, with the source's header, records and point order."""

from __future__ import annotations

from pathlib import Path

import laspy
import numpy as np

from swath import progress
from swath.store import las_records
from swath.store.footprint import Region
from swath.store.points import Cloud
from swath_catalog.errors import SwathError
from swath_catalog.item import Item
from swath_catalog.places import Place

_USER = "swath"


def marked_header(root: Place, item: Item, mark: str) -> laspy.LasHeader:
    header = las_records.template(root, item)
    header.vlrs[:] = [vlr for vlr in header.vlrs if vlr.user_id != _USER]
    header.vlrs.append(laspy.VLR(_USER, 1, "Export fingerprint", mark.encode()))
    return header


def write(root: Place, item: Item, path: Path, mark: str, region: Region | None = None) -> None:
    cloud, header = Cloud.open(root, item), marked_header(root, item, mark)
    channels: set[int] = set()
    with (
        las_records.writing(path, header) as writer,
        progress.bar(item.id, cloud.extent(region)[0]) as advance,
    ):
        for columns in cloud.runs(region):
            if path.suffix.lower() == ".laz" and header.point_format.id >= 9:
                channels.update(np.unique(columns["scanner_channel"]).tolist())
            if len(channels) > 1:  # lazrs then changes the waveform fields
                raise SwathError(
                    f"{item.key} has waveforms from several scanner channels, which LAZ would "
                    "alter. Export it as .las."
                )
            writer.write_points(las_records.from_columns(columns, header))
            advance(len(columns["X"]))


def mark_of(path: Path) -> str | None:
    """What `write` marked a file with, or None if it is not Swath's."""
    try:
        with laspy.open(path) as file:
            records = file.header.vlrs.get_by_id(_USER)
    except (laspy.LaspyException, ValueError):
        return None
    return records[0].record_data.decode(errors="replace") if records else None
