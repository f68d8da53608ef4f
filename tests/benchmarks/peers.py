"""What Swath is timed against. Run as a script, it is the peer of `swath ingest`."""

import sys
import warnings

# Tried in every run, and the fastest counts: chunk side, Zarr codec pipeline, compressor.
SETTINGS = [
    (chunk, pipeline, codec)
    for chunk in (1024, 2048)
    for pipeline in ("zarr.core.codec_pipeline.BatchedCodecPipeline", "zarrs.ZarrsCodecPipeline")
    for codec in ("zstd", "blosc")
]


def rioxarray_to_zarr(paths, out, chunk, pipeline, codec):
    """Pixels only: no overviews, statistics, checksum, footprint, preview or catalog."""
    import rioxarray
    import zarr

    blosc = zarr.codecs.BloscCodec(cname="lz4", clevel=5, shuffle="shuffle", typesize=2)
    encoding = {"data": {"compressors": [blosc]}} if codec == "blosc" else None
    with zarr.config.set({"codec_pipeline.path": pipeline}), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for number, path in enumerate(paths):
            chunks = {"band": -1, "y": int(chunk), "x": int(chunk)}
            with rioxarray.open_rasterio(path, chunks=chunks, lock=False) as array:
                dataset = array.to_dataset(name="data")
                dataset.to_zarr(f"{out}/{number}.zarr", mode="w", encoding=encoding)


if __name__ == "__main__":
    rioxarray_to_zarr(sys.argv[5:], *sys.argv[1:5])
