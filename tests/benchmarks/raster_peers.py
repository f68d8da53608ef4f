"""What raster ingest and export are timed against. Each imports only what it uses."""

import warnings
from concurrent.futures import ThreadPoolExecutor
from itertools import product

CHUNKS = (1024, 2048, 4096)  # all are tried in every run, and the fastest counts
_PIPELINES = {
    "default": "zarr.core.codec_pipeline.BatchedCodecPipeline",
    "tuned": "zarrs.ZarrsCodecPipeline",
}


def rioxarray_to_zarr(paths, out, chunk, codecs="default", overviews=False):
    """Pixels only, unless `overviews`; never a checksum, footprint, preview or catalog."""
    import dask
    import rioxarray
    import zarr

    blosc = zarr.codecs.BloscCodec(cname="lz4", clevel=1, shuffle="bitshuffle", typesize=2)
    encoding = {"data": {"compressors": [blosc]}} if codecs == "tuned" else None
    chunks = {"band": -1, "y": int(chunk), "x": int(chunk)}
    with zarr.config.set({"codec_pipeline.path": _PIPELINES[codecs]}), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        work = []
        for number, path in enumerate(paths):
            levels = [rioxarray.open_rasterio(path, chunks=chunks, lock=False)]
            while overviews and levels[-1].sizes["x"] > 256:
                step = 2 if levels[1:] else 4
                coarse = levels[-1].coarsen(x=step, y=step, boundary="trim").mean()
                levels.append(coarse.astype("uint16"))
            for level, array in enumerate(levels):
                dataset, store = array.to_dataset(name="data"), f"{out}/{number}_{level}.zarr"
                work.append(dataset.to_zarr(store, encoding=encoding, compute=False))
            if overviews:
                measures = ("min", "max", "mean", "std")
                work += [getattr(levels[0], name)(["y", "x"]).data for name in measures]
        dask.compute(*work)


def rioxarray_reprojected(path, out, chunk, way, grid, how):
    """Onto the same grid, by each of the ways that rioxarray's users have."""
    import odc.geo.xr  # noqa: F401
    import rasterio
    import rioxarray
    import zarr
    from rasterio.enums import Resampling
    from rasterio.vrt import WarpedVRT

    from swath.store.threads import CORES

    chunks = {"band": -1, "y": chunk, "x": chunk}
    target = {"transform": grid.affine, "resampling": Resampling[how]}
    default = {"codec_pipeline.path": _PIPELINES["default"]}
    with zarr.config.set(default), warnings.catch_warnings(action="ignore"):
        array = rioxarray.open_rasterio(path, chunks=chunks, lock=False)
        if way == "WarpedVRT":
            size = {"width": grid.width, "height": grid.height}
            with (
                rasterio.open(path) as file,
                WarpedVRT(file, crs=str(grid.crs), **size, **target) as vrt,
            ):
                array = rioxarray.open_rasterio(vrt, chunks=chunks, lock=False)
        elif way == "odc-geo":
            array = array.odc.reproject(grid, resampling=how, chunks=(chunk, chunk))
        else:
            array = array.rio.reproject(
                str(grid.crs), shape=tuple(grid.shape), num_threads=CORES, **target
            )
        array.chunk(chunks).to_dataset(name="data").to_zarr(f"{out}/0.zarr")


def rioxarray_to_cog(workspace, path):
    import rioxarray  # noqa: F401
    import xarray
    import zarr

    (store,) = workspace.glob("assets/*/*/data.zarr")
    with zarr.config.set({"codec_pipeline.path": _PIPELINES["tuned"]}):
        scene = xarray.open_zarr(store, mask_and_scale=False, decode_coords="all").to_dataarray()
        scene.load().rio.to_raster(
            path, driver="COG", compress="deflate", level=4, predictor="yes", resampling="average",
            num_threads="all_cpus",
        )  # fmt: skip


def decode(paths, side, out=None):
    """With `out`, it also compresses the chunks as Swath does, and writes them as they come."""
    import numpy as np
    import rasterio
    from numcodecs import blosc

    from swath.store.grids import Window
    from swath.store.threads import CORES

    def read(task):
        number, (path, window) = task
        with rasterio.open(path) as file:
            data = file.read(window=rasterio.windows.Window.from_slices(*window.slices))
        if out:
            chunks = product(data, Window(0, 0, *window.shape).split(256))
            parts = (np.ascontiguousarray(band[chunk.slices]) for band, chunk in chunks)
            packed = (blosc.compress(it, b"lz4", 1, blosc.BITSHUFFLE) for it in parts)
            (out / str(number)).write_bytes(b"".join(packed))

    with rasterio.open(paths[0]) as file:
        across = file.width if file.block_shapes[0][1] == file.width else side
        windows = list(Window(0, 0, *file.shape).split(side, across))
    with ThreadPoolExecutor(CORES) as pool:
        list(pool.map(read, enumerate(product(paths, windows))))
