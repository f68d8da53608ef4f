"""The parts of the point transformer, each against a plain implementation."""

from itertools import product

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional

from swath.nets import device, losses, muon, ptv3, sparse, training, voxels
from swath.store.checkpoints import Slot


def occupied(seed, side=9, share=0.3, blocks=2, start=0):
    """Rows of block, x, y and z in z-order, and their level."""
    mask = np.random.default_rng(seed).random((blocks, side, side, side)) < share
    mask[:, 0, 0, 0] = True
    places = torch.from_numpy(np.argwhere(mask))
    codes = voxels.z_order(places[:, 1:] + start) | voxels.first_code(places[:, 0])
    return places[codes.argsort()], voxels.Level.of(codes.sort().values)


def interleaved(*axes):
    return int("".join(map("".join, zip(*(f"{axis:018b}" for axis in axes), strict=True))), 2)


@given(st.lists(st.tuples(*[st.integers(0, 2**18 - 1)] * 3), min_size=1), st.integers(0, 63))
def test_codes_interleave_the_bits_of_the_coordinates(points, block):
    codes = voxels.z_order(torch.tensor(points), block)
    assert codes.tolist() == [interleaved(*point) + (block << 54) for point in points]
    swapped = [interleaved(y, x, z) + (block << 54) for x, y, z in points]
    assert voxels.transposed(codes).tolist() == swapped


@pytest.mark.parametrize("narrow", [0, 9999])
@pytest.mark.parametrize("kernel", [3, 5])
@pytest.mark.parametrize(("share", "start"), [(0, 0), (0.05, 0), (0.4, 87_380), (1, 2**17 - 3)])
def test_the_sparse_convolution_is_conv3d_on_the_occupied_voxels(
    narrow, kernel, share, start, monkeypatch
):
    monkeypatch.setattr(sparse, "_NARROW", narrow)
    monkeypatch.setattr(sparse, "_PIECE", {"cpu": 1})
    places, level = occupied(kernel, share=share, start=start)
    layer = sparse.Convolution(3, 4, kernel).double()
    nn.init.normal_(layer.bias)
    features = torch.randn(len(places), 3, dtype=torch.double, requires_grad=True)
    dense = features.new_zeros(2, 9, 9, 9, 3).index_put(tuple(places.T), features)
    weight = layer.weight.view(kernel, kernel, kernel, 3, 4).permute(4, 3, 0, 1, 2)
    expected = functional.conv3d(dense.permute(0, 4, 1, 2, 3), weight, layer.bias, padding="same")
    expected = expected.permute(0, 2, 3, 4, 1)[tuple(places.T)]
    found = layer(features, level.within(kernel))
    torch.testing.assert_close(found, expected)
    with torch.inference_mode():
        torch.testing.assert_close(layer(features, level.within(kernel)), expected)
    wanted, pull = (features, layer.weight, layer.bias), torch.randn_like(found)
    torch.testing.assert_close(*(torch.autograd.grad(y, wanted, pull) for y in (found, expected)))


@given(st.integers(0, 999), st.sampled_from(["amax", "mean"]))
def test_pooling_joins_the_voxels_of_each_cube_of_eight(seed, how):
    places, level = occupied(seed, side=5)
    features, cubes = torch.randn(len(places), 2), {}
    for (block, *xyz), row in zip(places.tolist(), features, strict=True):
        cubes.setdefault((block, interleaved(*(axis // 2 for axis in xyz))), []).append(row)
    expected = [getattr(torch.stack(cubes[key]), how)(0) for key in sorted(cubes)]
    found = sparse.pooled(features, level.parents, len(level.coarser.codes), how)
    torch.testing.assert_close(found, torch.stack(expected))


@given(st.integers(0, 999), st.sampled_from([4, 16, 256]))
def test_patches_follow_each_curve_and_stay_in_their_block(seed, size):
    places, level = occupied(seed, side=5, blocks=3)
    for patches, axes in zip(level.patches(size), ([1, 2, 3], [2, 1, 3]), strict=True):
        keys = [(row[0].item(), interleaved(*row[axes].tolist())) for row in places]
        assert patches.places.argsort().tolist() == sorted(range(len(keys)), key=keys.__getitem__)
        assert patches.rows.view(-1)[patches.places].tolist() == list(range(len(keys)))
        assert (places[patches.rows, 0].diff(dim=1) == 0).all()


def test_attention_is_torchs_own_within_each_patch():
    _, level = occupied(0, side=4, share=1, blocks=1)
    block, x = ptv3.Block(32, 16, 0), torch.randn(64, 32)
    peer = nn.MultiheadAttention(32, 2, batch_first=True)
    peer.in_proj_weight, peer.in_proj_bias = block.qkv[1].weight, block.qkv[1].bias
    peer.out_proj = block.project
    order = voxels.transposed(level.codes).argsort()
    groups = block.qkv[0](x[order]).view(4, 16, 32)
    expected = peer(groups, groups, groups)[0].reshape(64, 32)
    torch.testing.assert_close(block.attend(x, level.patches(16)[1])[order], expected)


def test_the_standard_network_has_46_million_parameters_and_128_features():
    net = ptv3.PointTransformer(ptv3.SIZES["standard"], 6, 10)
    assert sum(it.numel() for it in net.parameters()) // 10**6 == 46
    assert net.head.in_features == 128


@pytest.mark.parametrize("count", [1, 2, 700])
def test_logits_depend_neither_on_the_order_of_points_nor_on_other_blocks(count):
    with training.seeded(0):
        net = ptv3.PointTransformer(ptv3.SIZES["compact"], 5, 3).eval()
        inputs, grid = torch.randn(count + 300, 5), torch.randint(20, (count + 300, 3))
    codes = torch.cat([voxels.z_order(grid[:count]), voxels.z_order(grid[count:], 1)])
    alone, order = net(inputs[:count], codes[:count]), torch.randperm(len(codes))
    together = net(inputs[order], codes[order])[order.argsort()]
    torch.testing.assert_close(together[:count], alone, atol=1e-4, rtol=1e-4)


@pytest.mark.gpu
@pytest.mark.parametrize("size", ptv3.SIZES)
def test_a_gpu_gives_the_cpus_logits(size):
    net, gpu = ptv3.PointTransformer(ptv3.SIZES[size], 5, 3).eval(), device.pick()
    inputs, codes = torch.randn(3000, 5), voxels.z_order(torch.randint(40, (3000, 3)))
    expected = net(inputs, codes)
    with device.mixed(gpu):
        found = net.to(gpu)(inputs.to(gpu), codes.to(gpu))
    found.sum().backward()
    torch.testing.assert_close(found.cpu(), expected, atol=0.05, rtol=0.05)


@pytest.mark.parametrize(("gamma", "weighted"), list(product([0, 0.5, 2, 3], [False, True])))
def test_the_focal_loss_follows_its_formula(gamma, weighted):
    logits, targets = 3 * torch.randn(50, 4), torch.arange(50) % 4
    weights = np.array([0.5, 1, 2, 0.7] if weighted else [1] * 4, np.float32)
    chances = np.exp(logits.numpy()) / np.exp(logits.numpy()).sum(axis=1, keepdims=True)
    right = chances[np.arange(50), targets]
    expected = np.average(-((1 - right) ** gamma) * np.log(right), weights=weights[targets])
    given_weights = torch.from_numpy(weights) if weighted else None
    found = losses.focal(logits, targets, gamma=gamma, weights=given_weights)
    assert found.item() == pytest.approx(expected, rel=1e-5)


def test_with_no_gamma_the_loss_is_torchs_cross_entropy():
    logits, targets, weights = torch.randn(50, 4), torch.arange(50) % 4, torch.rand(4)
    found = (
        losses.focal(logits, targets, smoothing=0.1),
        losses.focal(logits, targets, weights=weights),
    )
    expected = (
        functional.cross_entropy(logits, targets, label_smoothing=0.1),
        functional.cross_entropy(logits, targets, weights),
    )
    torch.testing.assert_close(found, expected)


def test_a_certain_sample_has_a_finite_gradient():
    logits = torch.tensor([[90.0, -90.0]], requires_grad=True)
    losses.focal(logits, torch.tensor([0]), gamma=0.5).backward()
    assert logits.grad.isfinite().all()


@pytest.mark.parametrize(
    ("counts", "expected"),
    [([5, 5], [1, 1]), ([100, 225], [1.5, 1 / 1.5]), ([10, 1000, 100_000], [2, 1, 0.5])],
)
def test_class_weights_are_inverse_frequencies_between_a_half_and_two(counts, expected):
    assert losses.class_weights(torch.tensor(counts)).tolist() == pytest.approx(expected)


@pytest.mark.parametrize("shape", [(32, 96), (200, 40)])
def test_orthogonalising_comes_near_the_svds_answer(shape):
    with training.seeded(0):
        u, _, v = torch.linalg.svd(matrix := torch.randn(shape), full_matrices=False)
    found = u.T @ muon.orthogonalised(matrix).float() @ v.T
    assert (found - torch.eye(len(found))).abs().max() < 0.35


class Regression(training.Task):
    steps = 5

    def __init__(self, lives=99):
        self.lives = lives

    def batches(self):
        if (lives := self.lives) == 0:
            raise KeyboardInterrupt
        self.lives = lives - 1
        return ((torch.randn(8, 32),) for _ in range(self.steps))

    def loss(self, net, batch):
        return (net(batch[0]) - batch[0].sin()).square().mean()

    def validate(self, net, device):
        return -self.loss(net, [torch.eye(32)]).item()


@pytest.mark.parametrize("kind", ["muon", "sgd", "adversarial"])
def test_an_interrupted_run_resumes_to_the_very_same_weights(tmp_path, kind):
    def run(task, checkpoint):
        with training.seeded(1):
            net, recipe = nn.Linear(32, 32), training.Recipe(**{kind: True})
            history = training.fit(
                net,
                task,
                epochs=6,
                device=torch.device("cpu"),
                recipe=recipe,
                checkpoint=checkpoint,
            )
        return net.state_dict(), history

    (path := tmp_path / "state").write_bytes(b"cut short")
    with pytest.raises(KeyboardInterrupt):
        run(Regression(lives=4), Slot(path))
    (weights, history), (expected, whole) = (
        run(Regression(lives=5), Slot(path)),
        run(Regression(), None),
    )
    torch.testing.assert_close(weights, expected, atol=0, rtol=0)
    assert history == whole
