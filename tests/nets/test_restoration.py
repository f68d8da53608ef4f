import numpy as np
import pytest
import torch
from skimage import metrics as reference
from sklearn.metrics import r2_score

from swath.nets import engine, fusion, gans, metrics, training
from tests import networks


def images(seed=0):
    rng = np.random.default_rng(seed)
    truth = rng.uniform(0.02, 0.5, (3, 40, 50))
    return truth, truth + rng.normal(0.01, 0.04, truth.shape)


def test_image_scores_agree_with_scikit():
    truth, restored = images()
    likeness = metrics.Likeness(3, 1.0)
    likeness.add(truth, restored, np.ones((40, 50), bool))
    found, overall = likeness.per_band(), likeness.overall()
    for band, (x, y) in enumerate(zip(truth, restored, strict=True)):
        assert [found[name][band] for name in ("ssim", "psnr", "rrmse", "r2")] == pytest.approx(
            [
                reference.structural_similarity(x, y, data_range=1),
                reference.peak_signal_noise_ratio(x, y, data_range=1),
                reference.normalized_root_mse(x, y, normalization="mean"),
                r2_score(x.ravel(), y.ravel()),
            ]
        )
    assert overall["rmse"] == pytest.approx(reference.mean_squared_error(truth, restored) ** 0.5)
    cosines = torch.cosine_similarity(torch.tensor(truth), torch.tensor(restored), dim=0)
    assert overall["sam"] == pytest.approx(cosines.acos().rad2deg().mean().item())


def test_image_scores_do_not_depend_on_the_windows_and_skip_the_unknown():
    truth, restored = images()
    truth[:, 10:14, 20:30] = np.nan
    whole, parts = metrics.Likeness(3, 1.0), metrics.Likeness(3, 1.0)
    whole.add(truth, restored, np.ones((40, 50), bool))
    left = np.indices((40, 50))[1] < 25
    parts.add(truth[..., :28], restored[..., :28], left[:, :28])
    parts.add(truth[..., 22:], restored[..., 22:], ~left[:, 22:])
    assert whole.count == 2000 - 40
    assert parts.overall() == pytest.approx(whole.overall())


def fusion_inputs(side):
    with training.seeded(0):
        return networks.fusion_inputs(side)


def scrambled():
    with training.seeded(0):
        net = fusion.Fusion(3, 2, filters=8)
        for weights in net.parameters():
            torch.nn.init.normal_(weights, 0, 0.15)
    return net.eval().requires_grad_(False)


def test_fusion_starts_as_the_linear_interpolation():
    references, trust, gaps, nearby, *others = fusion_inputs(16)
    trust[:], gaps[:, 0], gaps[:, 2] = torch.tensor([1.0, 0, 1, 0])[:, None, None], 9, 29
    found, _ = fusion.Fusion(3, 2, filters=8)(references, trust, gaps, 0 * nearby, *others)
    expected = 0.75 * references[:, 0] + 0.25 * references[:, 2]
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=0)


def test_fusion_with_no_credit_is_the_interpolation_whatever_it_has_learnt():
    references, trust, gaps, nearby, *others = fusion_inputs(16)
    trust[:], gaps[:] = torch.tensor([1.0, 0, 1, 0])[:, None, None], 9
    (net := scrambled()).credit.zero_()
    found, _ = net(references, trust, gaps, 0 * nearby, *others)
    torch.testing.assert_close(found, references[:, ::2].mean(1), atol=1e-4, rtol=0)


def test_fusion_in_pieces_equals_the_whole():
    inputs, net = fusion_inputs(396), scrambled()
    torch.testing.assert_close(
        engine.in_pieces(net, net, inputs, halo=fusion.REACH, cached=fusion.PIECE), net(*inputs)
    )


def test_the_generator_and_discriminator_are_those_of_pix2pix():
    """The published networks have 54.4 and 2.77 million weights, and give 30 x 30 logits."""
    with torch.device("meta"):
        net = gans.Pix2Pix(3, 3, patch=256, filters=64)
        assert net.generator(torch.empty(2, 3, 256, 512)).shape == (2, 3, 256, 512)
        assert net.critic(torch.empty(2, 6, 256, 256)).shape == (2, 1, 30, 30)
    counts = [sum(w.numel() for w in part.parameters()) for part in (net.generator, net.critic)]
    assert counts == pytest.approx([54.41e6, 2.769e6], rel=1e-3)


def test_each_player_gets_the_gradient_of_its_own_loss_alone():
    with training.seeded(0):
        net = gans.Pix2Pix(1, 2, patch=16, filters=4)
        x, y = torch.randn(2, 1, 16, 16), torch.randn(2, 2, 16, 16)
    net.loss(x, y, torch.ones(2, 1, 16, 16)).backward()
    fake = net.generator(x)
    on_fake, on_real = (net.critic(torch.cat([x, image], 1)).sigmoid() for image in (fake, y))
    losses = {
        net.generator: -on_fake.log().mean() + 100 * (fake - y).abs().mean(),
        net.critic: -(on_real.log().mean() + (1 - on_fake).log().mean()) / 2,
    }
    for player, loss in losses.items():
        expected = torch.autograd.grad(loss, list(player.parameters()), retain_graph=True)
        found = [weights.grad for weights in player.parameters()]
        torch.testing.assert_close(found, list(expected), atol=1e-4, rtol=1e-3)


def test_cyclegan_weighs_both_round_trips():
    with training.seeded(0):
        net = gans.CycleGan(1, 2, patch=16, filters=4).eval()
        x, y, known = torch.randn(2, 1, 16, 16), torch.randn(2, 2, 16, 16), torch.ones(1)
    trips = net.inverse(net.generator(x)) - x, net.generator(net.inverse(y)) - y
    with_cycle, net.weight = net.loss(x, y, known), 0
    expected = 10 * sum(trip.abs().mean() for trip in trips)
    torch.testing.assert_close(with_cycle - net.loss(x, y, known), expected)
