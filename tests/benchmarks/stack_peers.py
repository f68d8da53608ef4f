"""Reading a series of COGs with odc-stac, stackstac, lazycogs and TorchGeo."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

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
        import stackstac

        fill = np.float32("nan") if physical else np.uint16(0)
        found = stackstac.stack(
            self.documents, epsg=int(CRS[5:]), resolution=10, bounds=bounds, chunksize=chunk,
            dtype=fill.dtype, fill_value=fill, rescale=False, properties=False, band_coords=False,
        ).values.swapaxes(0, 1)  # fmt: skip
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

    def ways(self, bounds, physical):
        """Each peer with each of the settings that may suit it."""
        from functools import partial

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
