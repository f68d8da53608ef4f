"""A crop map as it is made without Swath: odc-stac, dask, a network per patch, and rioxarray."""

import dask.array
import numpy as np
import torch

from tests.benchmarks.inputs import SCALE


def by_patch(net, values, days, batch):
    """The labels of (date, band, y, x) values that have their halo."""
    side = 2 * net.halo + 1
    patches = values.unfold(2, side, 1).unfold(3, side, 1).permute(2, 3, 0, 1, 4, 5)
    rows = max(batch // patches.shape[1], 1)
    parts = (it.flatten(0, 1) for some in patches.split(rows) for it in some.split(batch, 1))
    found = [net(it, *(day.expand(len(it), -1) for day in days)).argmax(1) for it in parts]
    return torch.cat(found).reshape(patches.shape[:2])


def crop_map(files, net, spec, batch, path):
    """Each of dask's threads has a block, and one thread of torch."""
    import rioxarray  # noqa: F401

    cube = files.odc(files.profile["bounds"], True, 512)
    first = spec.cycle.season(cube.time.dt.date.values[0]).first
    days = torch.tensor([[(day - first).days for day in cube.time.dt.date.values]]).float()
    mean, deviation = np.array([spec.mean, spec.deviation], np.float32)[..., None, None]

    @torch.inference_mode()
    def classify(block):
        torch.set_num_threads(1)
        values = torch.from_numpy((block * np.float32(SCALE) - mean) / deviation)
        return by_patch(net, values, [days], batch).numpy().astype(np.uint8)

    stack = dask.array.stack([cube[band].data for band in spec.bands], 1).rechunk({0: -1, 1: -1})
    padded = dask.array.overlap.overlap(stack, {2: net.halo, 3: net.halo}, "nearest")
    labels = padded.map_blocks(classify, drop_axis=(0, 1), chunks=stack.chunks[2:], dtype="u1")
    cores, like = torch.get_num_threads(), cube[spec.bands[0]][0].drop_attrs(deep=False)
    result = like.copy(data=labels.compute()).rio.write_crs(cube.odc.crs.wkt)
    torch.set_num_threads(cores)
    result.rio.to_raster(path, driver="COG", compress="deflate", num_threads="all_cpus")
