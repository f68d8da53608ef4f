"""Writing a cloud into the tiled point store."""

from __future__ import annotations

import re
from collections.abc import Mapping
from pathlib import Path

import laspy
import numpy as np

from swath.store import arrays, assets, grids, las_records, threads
from swath.store.grids import Array
from swath.store.points import INDEX, ORDER, TILE, Scaling
from swath_catalog.item import Json
from swath_catalog.places import Place

_SAMPLE = 600_000  # points at most
_TYPES = {"f": "floating", "i": "signed", "u": "unsigned"}


class PointWriter:
    """`append` whole runs and then the rest, in order; then `finish`."""

    def __init__(self, folder: Path, scaling: Scaling) -> None:
        self.count = 0
        self.sample = np.empty((4, 0))  # x, y, z and class of evenly many points from each run
        self._group = folder / "points.zarr"
        self._scaling = scaling
        self._step = 1
        self._classes = np.zeros(256, np.int64)
        self._schemas: list[Json] = []
        self._bounds: list[Array] = []
        self._paths: dict[str, str] = {}
        self._nodes: dict[str, Json] = {}

    def append(self, columns: Mapping[str, Array], order: Array) -> None:
        """The columns are sorted by `order`, which comes from `curve_order`."""
        span = slice(self.count, self.count + len(order))
        columns = {**columns, ORDER: order.astype(np.uint32)}
        if not self.count:
            self._lay_out(columns)
        self.count = span.stop

        def write(name: str) -> None:
            path = self._paths[name]
            self._nodes[path]["shape"][0] = span.stop
            corner = [span.start, 0][: columns[name].ndim]
            arrays.write_shard(self._group / path, self._nodes[path], corner, columns[name])

        def physical(axis: str, values: Array) -> Array:
            (scale,), (offset,) = self._scaling[axis]
            return values * scale + offset

        threads.each(write, list(self._paths))
        starts = np.arange(0, len(order), TILE)
        ends = [
            [physical(axis, end.reduceat(columns[axis], starts)) for axis in "XYZ"]
            for end in (np.minimum, np.maximum)
        ]
        self._bounds.append(np.sort(np.transpose(ends, (2, 0, 1)), axis=1))
        while self.count > _SAMPLE * self._step:
            self._step, self.sample = 2 * self._step, self.sample[:, ::2]
        more = [physical(axis, columns[axis][:: self._step]) for axis in "XYZ"]
        self.sample = np.hstack([self.sample, [*more, columns["classification"][:: self._step]]])
        self._classes += np.bincount(columns["classification"], minlength=256)

    def finish(self, crs: str) -> Array:
        """Gives the bounds of the whole cloud as (least, greatest) by (x, y, z)."""
        index = np.concatenate(self._bounds)
        dimensions = {name: path for name, path in self._paths.items() if name != ORDER}
        nodes = {
            "": arrays.group_metadata({**grids.crs_fields(crs), "dimensions": dimensions}),
            INDEX: arrays.array_metadata(index.shape, "float64", ["tile", "end", "axis"]),
        }
        arrays.write_metadata(self._group, nodes | self._nodes)
        arrays.write_plain(self._group / INDEX, index)
        return np.stack([index[:, 0].min(axis=0), index[:, 1].max(axis=0)])

    def fields(self, names: Mapping[int, str]) -> Json:
        """What was measured on the way, as properties."""
        return {
            "pc:count": self.count,
            "pc:type": "lidar",
            "pc:schemas": self._schemas,
            "swath:class_stats": [
                {"class": code, "name": names.get(code, str(code)), "count": count}
                for code, count in enumerate(self._classes.tolist())
                if count
            ],
        }

    def assets(self, root: Place, header: laspy.LasHeader) -> Json:
        """With `preview.png`. A LAS file with no points keeps the header for export."""
        # Changed in place: given a new list, laspy rewrites the records that name extra dimensions.
        for records in (header.vlrs, header.evlrs or []):
            records[:] = [vlr for vlr in records if vlr.user_id != "copc"]
        with las_records.writing(template := self._group.with_name("header.las"), header):
            pass
        href = assets.href(root, self._group)
        return {
            "data": {"href": href, "type": arrays.MEDIA_TYPE, "roles": ["data"]},
            "header": assets.file_asset(root, template, "application/vnd.las", "metadata"),
            **assets.preview_asset(root, self._group.with_name("preview.png")),
        }

    def _lay_out(self, first: Mapping[str, Array]) -> None:
        count = len(first[ORDER])
        tile = min(TILE, count)
        self._schemas = [
            {"name": name, "size": values.itemsize, "type": _TYPES[values.dtype.kind]}
            for name, values in first.items()
            if name != ORDER
        ]
        for number, (name, values) in enumerate(first.items()):
            # Dimension names are the file's own text, so they do not go into paths unchecked.
            plain = re.fullmatch("[XYZ]|[a-z][a-z0-9_]+", name) and name != INDEX
            self._paths[name] = name if plain else f"{number}_extra"
            attributes: Json = {"long_name": name}
            if name in self._scaling:
                attributes["scales"], attributes["offsets"] = map(list, self._scaling[name])
            more = values.shape[1:]
            self._nodes[self._paths[name]] = arrays.array_metadata(
                values.shape,
                values.dtype.name,
                ["point", *(f"element_{size}" for size in more)],
                chunk=(tile, *more),
                shard=(-(-count // tile) * tile, *more),
                attributes=attributes,
            )
