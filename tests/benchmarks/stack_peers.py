"""Reading a series of COGs with odc-stac, stackstac, lazycogs and TorchGeo."""

from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pyarrow as pa
import pystac
import rasterio
import shapely
from rasterio.warp import transform_bounds

from swath.store.threads import CORES
from tests.benchmarks.inputs import BANDS, CRS, SCALE

_GDAL = {"GDAL_DISABLE_READDIR_ON_OPEN": "EMPTY_DIR"}


@dataclass
class Series:
    """A folder of `inputs.series`, whose items are in memory. No peer pays for a search."""

    folder: Path

    @cached_property
    def profile(self):
        with rasterio.open(next(self.folder.iterdir())) as file:
            return {"shape": file.shape, "transform": file.transform, "bounds": tuple(file.bounds)}

    @cached_property
    def documents(self):
        box = transform_bounds(CRS, 4326, *self.profile["bounds"])
        grid = {"proj:code": CRS, "proj:epsg": int(CRS[5:]), "proj:shape": self.profile["shape"]}
        grid["proj:transform"] = self.profile["transform"][:6]
        days = sorted({path.name.split("_")[1] for path in self.folder.iterdir()})
        return [
            {
                "type": "Feature",
                "stac_version": "1.1.0",
                "stac_extensions": [
                    "https://stac-extensions.github.io/projection/v2.0.0/schema.json",
                    "https://stac-extensions.github.io/raster/v1.1.0/schema.json",
                ],
                "id": day,
                "geometry": shapely.geometry.mapping(shapely.box(*box)),
                "bbox": box,
                "properties": {"datetime": f"{day}T10:00:00Z", **grid},
                "links": [],
                "assets": {
                    band: {
                        "href": (self.folder / f"S2_{day}_{band}.tif").absolute().as_uri(),
                        "type": "image/tiff; application=geotiff; profile=cloud-optimized",
                        "roles": ["data"],
                        "raster:bands": [{"nodata": 0, "data_type": "uint16"}],
                    }
                    for band in BANDS
                },
            }
            for day in days
        ]

    @cached_property
    def items(self):
        return [pystac.Item.from_dict(it) for it in self.documents]

    def odc(self, bounds, physical, chunk):
        """Without a `chunk`, it reads with threads and no dask."""
        import odc.stac
        from odc.geo.geobox import GeoBox

        way = {"chunks": {"x": chunk, "y": chunk}} if chunk else {"pool": CORES}
        if physical:
            way |= {"dtype": "float32", "nodata": np.nan}
        odc.stac.configure_rio(**_GDAL)
        return odc.stac.load(self.items, geobox=GeoBox.from_bbox(bounds, CRS, resolution=10), **way)

    def odc_stac(self, bounds, physical, chunk):
        found = [it.values for it in self.odc(bounds, physical, chunk).load().data_vars.values()]
        return [np.multiply(it, SCALE, out=it) for it in found] if physical else found

    def stackstac(self, bounds, physical, chunk):
        import pandas
        import stackstac

        fill = np.float32("nan") if physical else np.uint16(0)
        parse = pandas.to_datetime  # stackstac gives it an argument that pandas 3 has dropped
        with patch("pandas.to_datetime", lambda times, **_: parse(times)):
            lazy = stackstac.stack(
                self.documents, epsg=int(CRS[5:]), resolution=10, bounds=bounds, chunksize=chunk,
                dtype=fill.dtype, fill_value=fill, rescale=False, properties=False,
                band_coords=False,
            )  # fmt: skip
        found = lazy.values.swapaxes(0, 1)
        return np.multiply(found, SCALE, out=found) if physical else found

    def lazycogs(self, bounds, physical, chunk):
        import lazycogs

        lazy = lazycogs.open(
            "items.parquet", bbox=bounds, crs=CRS, resolution=10, bands=list(BANDS),
            chunks=chunk and {"time": chunk}, duckdb_client=_Found(self.documents),
        )  # fmt: skip
        found = lazy.values
        if physical:
            found, missing = np.multiply(found, SCALE, dtype=np.float32), found == 0
            np.copyto(found, np.nan, where=missing)
        return found

    def torchgeo(self, side, count, workers):
        from torch.utils.data import DataLoader
        from torchgeo.datasets import RasterDataset, stack_samples
        from torchgeo.samplers import RandomPatchSampler, RandomTimestampSampler

        class Scenes(RasterDataset):
            filename_glob, date_format = "*_blue.tif", "%Y-%m-%d"
            filename_regex = r"S2_(?P<date>[\d-]+)_(?P<band>[a-z]+)\.tif"
            separate_files, all_bands = True, BANDS

        with rasterio.Env(**_GDAL):
            scenes = Scenes(self.folder)
            places = RandomPatchSampler(scenes, size=side, length=count)
            sampler = places @ RandomTimestampSampler(scenes)
            loader = DataLoader(
                scenes, 16, sampler=sampler, num_workers=workers, collate_fn=stack_samples,
                multiprocessing_context="fork" if workers else None,
            )  # fmt: skip
            shapes = [batch["image"].shape for batch in loader]
        assert shapes == [(16, len(BANDS), side, side)] * (count // 16), shapes

    def zonal(self, fields):
        """The count, mean, deviation, least and greatest value of each field, band and date."""
        from rasterio.features import rasterize

        numbered = zip(fields, range(1, len(fields) + 1), strict=True)
        zones = rasterize(
            numbered, self.profile["shape"], transform=self.profile["transform"]
        ).ravel()
        inside = np.flatnonzero(zones)
        inside = inside[zones[inside].argsort(kind="stable")]
        starts = np.flatnonzero(np.diff(zones[inside], prepend=0))
        found = []
        for band in self.odc_stac(self.profile["bounds"], True, 4096):
            values = band.reshape(len(band), -1).take(inside, 1)
            clear = np.nan_to_num(values).astype(float)
            sums = [
                np.add.reduceat(it, starts, 1, "f8") for it in (values == values, clear, clear**2)
            ]
            found.append([*sums, *(end.reduceat(values, starts, 1) for end in (np.fmin, np.fmax))])
        return found

    def to_zarr(self, path):
        self.odc(self.profile["bounds"], True, 2048).to_zarr(path)

    def ways(self, bounds, physical):
        """Each peer with each of the settings that may suit it."""
        tried = {"odc-stac": (None, 4096), "stackstac": (4096,), "lazycogs": (None, 1)}
        return [
            (name, partial(getattr(self, name.replace("-", "_")), bounds, physical, chunk))
            for name, chunks in tried.items()
            for chunk in chunks
        ]


class _Found:
    """Stands in for lazycogs' DuckDB search, which needs an extension that is a download."""

    def __init__(self, documents):
        self.days = {it["id"]: it for it in documents}

    def search(self, _, datetime=None, **terms):
        return [self.days[datetime[:10]]] if datetime else list(self.days.values())[:1]

    def search_to_arrow(self, _, **terms):
        return pa.table({"datetime": [it["properties"]["datetime"] for it in self.days.values()]})
