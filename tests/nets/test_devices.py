"""What a GPU does. Half precision and a lack of memory are also played out on the CPU."""

import subprocess
import sys

import pytest
import torch

from swath.nets import device, engine, memory, training
from swath.nets.patches import PatchTask
from tests import networks

CPU = torch.device("cpu")
PIXELS = ["attention", "cnn2d", "cnn3d", "svm", "fusion", "unet"]


def cramped(nets, most):
    """Has networks run out of memory on more than `most` values. Gives the sizes that they met."""
    sizes = []

    def check(_, inputs):
        sizes.append(inputs[0].numel())
        if sizes[-1] > most:
            raise torch.OutOfMemoryError

    for net in nets:
        net.register_forward_pre_hook(check)
    return sizes


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["mixed", "float32"])
@pytest.mark.parametrize("name", networks.NETWORKS)
def test_a_gpu_gives_what_the_cpu_does(name, precision, monkeypatch):
    monkeypatch.setenv("SWATH_PRECISION", precision)
    case = networks.case(name, 128)
    found, expected = case.by_engine(device.pick(), 6), case.plainly(CPU)
    assert networks.difference(found, expected) <= (
        case.tolerance if precision == "mixed" else 1e-3
    )


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
def test_a_full_gpu_maps_in_pieces():
    case, gpu = networks.case("cnn3d", 1024), torch.device("cuda")
    expected = case.by_engine(gpu)
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(2**30 / torch.cuda.mem_get_info()[1])
    try:
        assert networks.difference(case.by_engine(gpu), expected) <= case.tolerance
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)


@pytest.mark.parametrize("name", networks.NETWORKS)
def test_half_precision_changes_little(name, monkeypatch):
    monkeypatch.setattr(engine, "mixed", lambda *_, **__: torch.autocast("cpu", torch.float16))
    case = networks.case(name, 64)
    found, expected = case.by_engine(CPU), case.plainly(CPU)
    assert found.dtype == expected.dtype or not expected.is_floating_point()
    assert networks.difference(found, expected) <= case.tolerance


@pytest.mark.parametrize("name", PIXELS)
def test_a_block_that_does_not_fit_is_cut_and_later_ones_start_so(name):
    case = networks.case(name, 160 if name == "fusion" else 128)
    expected, most = case.plainly(CPU), case.inputs[0].numel() // 4
    sizes = cramped([case.own.net if case.own else case.net], most)
    assert networks.difference(case.by_engine(CPU), expected) <= 1e-3
    assert max(sizes) > most
    sizes.clear()
    case.by_engine(CPU)
    assert max(sizes) <= most


def test_batches_are_halved_until_they_fit_and_each_item_is_done_once():
    sizes = cramped([net := torch.nn.Identity()], 3)
    found = memory.in_batches(net, "photos", torch.arange(13), net)
    assert torch.cat(found).tolist() == list(range(13))
    assert sizes == [13, 6, 3, 3, 3, 3, 1]


def test_a_gpu_with_no_room_at_all_says_what_to_do():
    cramped([net := torch.nn.Identity()], 0)
    with pytest.raises(MemoryError, match="no room even for 1 photos.*SWATH_DEVICE=cpu"):
        memory.in_batches(net, "photos", torch.arange(4), net)


def test_a_batch_follows_the_free_memory(monkeypatch):
    for name in ("memory_reserved", "memory_allocated"):
        monkeypatch.setattr(torch.cuda, name, lambda _: 0)
    sizes = []
    for free in (0, 1 << 30, 1 << 40):
        monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _, free=free: (free, free))
        sizes.append(memory.batch_size(torch.device("cuda"), 4, 500, 1 << 20))
    assert sizes == [4, 128, 500]


def test_training_in_parts_learns_what_whole_batches_do():
    def weights(most):
        with training.seeded(0):
            net = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(12, 3))
            patches, targets = torch.randn(300, 4, 3, 1, 1), torch.arange(300) % 3
            task = PatchTask([patches], targets, targets < 0, augment=False)
            sizes = cramped([net], most)
            training.fit(net, task, epochs=1, device=CPU)
        return net[1].weight, sizes[-1]

    (whole, size), (parts, smaller) = weights(10_000), weights(500)
    assert (size, smaller) == (128 * 12, 32 * 12)
    torch.testing.assert_close(parts, whole)


def test_the_gpu_benchmark_needs_only_torch_and_numpy(request):
    banned = [
        "rasterio",
        "zarr",
        "xarray",
        "odc",
        "pydantic",
        "duckdb",
        "shapely",
        "sklearn",
        "timm",
    ]
    script = (
        f"import sys; sys.modules.update(dict.fromkeys({banned})); "
        "from tests.benchmarks import gpu; gpu.main(side=64, tiles=1)"
    )
    line = [sys.executable, "-c", script]
    done = subprocess.run(line, capture_output=True, text=True, cwd=request.config.rootpath)
    assert done.returncode == 0, done.stderr
    assert all(f"| {name} |" in done.stdout for name in PIXELS)
