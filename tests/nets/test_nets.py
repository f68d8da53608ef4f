import threading

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as reference

from swath.nets import device, engine, metrics, training
from swath.nets.cnn2d import Cnn2d
from swath.nets.patches import PatchTask

CPU = torch.device("cpu")


def network(patch=5, kernel=3):
    net = Cnn2d(3, 4, patch=patch, kernel=kernel, filters=(8, 12), depth=5)
    net(torch.randn(16, 3, patch + 4, patch + 4) + 1)  # gives the normalisations statistics
    return net.eval()


@pytest.mark.parametrize(("patch", "kernel"), [(1, 3), (5, 3), (7, 5), (11, 3)])
@torch.no_grad()
def test_a_window_gives_what_each_of_its_patches_does(patch, kernel):
    with training.seeded(0):
        net, window = network(patch, kernel), torch.randn(1, 3, 8 + patch, 6 + patch)
    patches = window.unfold(2, patch, 1).unfold(3, patch, 1).permute(0, 2, 3, 1, 4, 5).flatten(0, 2)
    torch.testing.assert_close(net.folded()(window)[0].flatten(1).T, net(patches).flatten(1))


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 4)), min_size=1))
def test_scores_are_those_of_scikit_learn(pairs):
    truth, predicted = np.array([*pairs, (0, 1)]).T
    scores = metrics.scores(metrics.confusion(truth, predicted, 5))
    each, present = (
        {"labels": range(5), "zero_division": 0, "average": None},
        {"labels": np.unique(truth), "average": "macro"},
    )
    wanted = reference.precision_recall_fscore_support(truth, predicted, **each)
    np.testing.assert_allclose([scores.precision, scores.recall, scores.f1, scores.support], wanted)
    assert [
        scores.overall_accuracy,
        scores.kappa,
        scores.macro_f1,
        scores.mean_iou,
    ] == pytest.approx(
        [
            reference.accuracy_score(truth, predicted),
            reference.cohen_kappa_score(truth, predicted),
            reference.f1_score(truth, predicted, **present),
            reference.jaccard_score(truth, predicted, **present),
        ]
    )


def fitted(seed, where=CPU):
    with training.seeded(seed):
        targets = torch.arange(400) % 4
        patches = torch.randn(400, 3, 5, 5) + 2 * targets[:, None, None, None]
        task, net = PatchTask(patches, targets, torch.arange(400) >= 320, 4), network()
        return net, training.fit(net, task, epochs=4, device=where)


def test_training_learns_repeatably_and_leaves_the_callers_random_numbers():
    state = torch.get_rng_state()
    (_, history), (_, again), (_, other) = fitted(1), fitted(1), fitted(2)
    assert history == again != other
    assert history[-1].score > 0.9
    assert (torch.get_rng_state() == state).all()


def test_the_engine_reads_and_writes_while_it_computes():
    """Each part waits for the two others to be at work, which no serial engine gets past."""
    meeting, written = threading.Barrier(3, timeout=30), []

    class Net(torch.nn.Module):
        def forward(self, x):
            if x.item() == 1:
                meeting.wait()
            return (x * 10,)

    def read(tile):
        if tile == 2:
            meeting.wait()
        return None if tile == 3 else [np.array([tile])], -tile

    def write(tile, context, outputs):
        if tile == 0:
            meeting.wait()
        written.append((context, outputs and outputs[0].item()))

    engine.run(Net(), range(5), read, write, device=CPU)
    assert written == [(0, 0), (-1, 10), (-2, 20), (-3, None), (-4, 40)]


@pytest.mark.parametrize("failing", ["read", "write"])
def test_the_engine_passes_on_a_failure(failing):
    def step(name, tile):
        if (name, tile) == (failing, 4):
            raise OSError(name)
        return None, None

    with pytest.raises(OSError, match=failing):
        read, write = (lambda t: step("read", t)), (lambda t, *_: step("write", t))
        engine.run(torch.nn.Identity(), range(5), read, write, device=CPU)


@pytest.mark.skipif(device.pick() == CPU, reason="needs a GPU")
def test_a_gpu_learns_and_predicts_as_the_cpu_does():
    net, history = fitted(0, device.pick())
    assert history[-1].score > 0.9
    window, found = np.random.default_rng(0).normal(3, 2, (3, 200, 200)).astype("f4"), []
    for where in (device.pick(), CPU):
        read, write = (
            (lambda _: ([window], None)),
            (lambda _, __, outputs: found.append(outputs[0])),
        )
        engine.run(engine.Classify(net.folded(), net.halo), [0], read, write, device=where)
    assert (found[0] == found[1]).mean() > 0.9999
