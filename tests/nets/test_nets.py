import threading

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as reference
from sklearn.svm import SVC

from swath.nets import classifier, device, engine, metrics, training
from swath.nets.attention import Attention
from swath.nets.cnn import Cnn2d, Cnn3d
from swath.nets.patches import PatchTask
from swath.nets.svm import Svm

CPU = torch.device("cpu")


def network(kind=Cnn2d, patch=5, kernel=3):
    if kind is Attention:
        net = Attention(range(0, 90, 10), [3], 4, patch=patch, filters=(8, 12))
    else:
        net = kind(9, 3, 4, patch=patch, kernel=kernel, filters=(8, 12), depth=5)
    net(*inputs(kind, torch.randn(16, 9, 3, patch + 4, patch + 4) + 1))  # for the normalisations
    return net.eval()


def inputs(kind, x):
    return [x, torch.arange(x.shape[1]).expand(len(x), -1) * 10.0][: 1 + (kind is Attention)]


@pytest.mark.parametrize("kind", [Cnn2d, Cnn3d, Attention])
@pytest.mark.parametrize(("patch", "kernel"), [(1, 3), (3, 3), (7, 5), (11, 3)])
@torch.no_grad()
def test_a_window_gives_what_each_of_its_patches_does(kind, patch, kernel):
    with training.seeded(0):
        net, window = network(kind, patch, kernel), torch.randn(1, 9, 3, 8 + patch, 6 + patch)
    patches = (
        window[0].unfold(2, patch, 1).unfold(3, patch, 1).permute(2, 3, 0, 1, 4, 5).flatten(0, 1)
    )
    whole = net.folded()(*inputs(kind, window))[0].flatten(1).T
    torch.testing.assert_close(whole, net(*inputs(kind, patches)).flatten(1))


@torch.no_grad()
def test_attention_is_blind_to_cloudy_dates_and_to_their_order():
    net, (x, days) = network(Attention), inputs(Attention, torch.randn(2, 9, 3, 5, 5))
    x[:, 4, 1] = torch.nan
    clear = [8, 0, 1, 7, 2, 3, 5, 6]
    torch.testing.assert_close(net(x, days), net(x[:, clear], days[:, clear]))
    assert not torch.allclose(net(x, days), net(x, days + 10), atol=1e-4)


@pytest.mark.parametrize(
    ("classes", "c", "gamma"), [(2, 1, 0.1), (5, 1e4, 0.001), (5, 100, 1e-4), (7, 10, 2)]
)
def test_the_svm_gives_the_labels_of_scikit_learn_even_in_ties(classes, c, gamma):
    rng = np.random.default_rng(0)
    x, pixels = (rng.normal(size=(n, 6)).astype("f4") for n in (300, 20_000))
    fitted = SVC(C=c, gamma=gamma).fit(
        x, (x[:, 0] + rng.normal(size=300)).argsort().argsort() * classes // 300
    )
    found, _ = engine.Classify(Svm.of(fitted, 3))(
        torch.from_numpy(pixels.T).reshape(1, 3, 2, 100, 200)
    )
    np.testing.assert_array_equal(found.ravel(), fitted.predict(pixels))


def test_the_svm_makes_its_operands_once_for_each_set_of_weights():
    x = np.random.default_rng(0).normal(size=(60, 6))
    net, pixels = Svm.of(SVC(gamma=0.1).fit(x, x[:, 0] > 0), 3), torch.ones(1, 3, 2, 1, 1)
    first, operands = net(pixels), net._operands(torch.ones(1, 6))
    assert net._operands(torch.zeros(9, 6)) is operands
    net.load_state_dict(net.state_dict() | {"biases": net.biases + 1})
    assert not torch.equal(net(pixels), first)


def test_the_temperature_undoes_overconfidence():
    with training.seeded(0):
        logits = 2 * torch.randn(20_000, 4)
        targets = torch.multinomial(logits.softmax(1), 1)[:, 0]
    assert classifier.temperature(2.5 * logits, targets) == pytest.approx(2.5, 0.07)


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
        patches = torch.randn(400, 9, 3, 5, 5) + 2 * targets.view(-1, 1, 1, 1, 1)
        task, net = PatchTask([patches], targets, torch.arange(400) >= 320), network()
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


@pytest.mark.gpu
def test_a_gpu_learns_and_predicts_as_the_cpu_does():
    net, history = fitted(0, device.pick())
    assert history[-1].score > 0.9
    window, found = np.random.default_rng(0).normal(3, 2, (9, 3, 200, 200)).astype("f4"), []
    for where in (device.pick(), CPU):
        read, write = (
            (lambda _: ([window], None)),
            (lambda _, __, outputs: found.append(outputs[0])),
        )
        engine.run(engine.Classify(net), [0], read, write, device=where)
    assert (found[0] == found[1]).mean() > 0.997
