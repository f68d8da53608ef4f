import numpy as np
import pytest
from scipy import stats

from swath.nets import estimates


def test_areas_are_those_of_the_worked_example_of_olofsson_and_others():
    """Their tables 8 and 9 (2014), with 30 m pixels."""
    by_map = np.array([[66, 0, 5, 4], [0, 55, 8, 12], [1, 0, 153, 11], [2, 1, 9, 313]])
    found = estimates.areas(by_map.T, np.array([200_000, 150_000, 3_200_000, 6_450_000]) * 0.09)
    np.testing.assert_allclose(found.adjusted, [21_158, 11_686, 285_770, 581_386], atol=1)
    np.testing.assert_allclose(found.margins, [6158, 3756, 15_510, 16_282], atol=1)
    assert (found.accuracy, found.accuracy_margin) == pytest.approx((0.95, 0.02), abs=0.005)


def test_the_intervals_of_random_samples_hold_the_true_area_19_times_in_20():
    rng, mapped = np.random.default_rng(0), np.array([700.0, 250, 50])
    shares = np.array([[0.9, 0.07, 0.03], [0.2, 0.7, 0.1], [0.1, 0.3, 0.6]])
    found = [estimates.areas(rng.multinomial(400, shares).T, mapped) for _ in range(1000)]
    held = [abs(it.adjusted - mapped @ shares) <= it.margins for it in found]
    assert np.mean(held) == pytest.approx(0.95, abs=0.015)


def test_a_class_with_no_sample_keeps_its_mapped_area():
    assert estimates.areas(np.array([[5, 0], [5, 0]]), np.array([10, 3])).adjusted.tolist() == [
        5,
        8,
    ]


def test_mcnemar_agrees_with_scipy():
    assert estimates.mcnemar(121, 59) == pytest.approx((61**2 / 180, stats.chi2.sf(61**2 / 180, 1)))
    assert estimates.mcnemar(2, 11)[1] == pytest.approx(stats.binomtest(2, 13).pvalue)
    assert estimates.mcnemar(0, 0) == (0, 1)


def test_dissimilarity_follows_the_correlation():
    x, y = np.random.default_rng(0).random((2, 7, 3))
    correlation = stats.pearsonr(x.ravel(), y.ravel()).statistic
    assert estimates.dissimilarity(x, y) == pytest.approx(np.sqrt(2 * (1 - correlation)))
    assert np.isnan(estimates.dissimilarity(x, 0 * y + 0.1))
