import numpy as np
import pytest
from scipy import stats

from sslr_jax.evaluation.statistics import compute_paired_interval, compute_wilson_interval


@pytest.mark.parametrize(("correct_count", "clip_count"), [(0, 20), (61, 100), (258, 258)])
def test_compute_wilson_interval_matches_scipy(correct_count, clip_count):
    expected = stats.binomtest(correct_count, clip_count).proportion_ci(method="wilson")
    assert compute_wilson_interval(correct_count / clip_count, clip_count) == pytest.approx(tuple(expected), abs=1e-9)


@pytest.mark.parametrize(("seed_std", "clip_std"), [(0, 0), (0, 0.3), (0.05, 0.15)])
def test_compute_paired_interval_has_about_95_percent_coverage(seed_std, clip_std):
    rng = np.random.default_rng(0)
    trials = (
        0.05 + rng.normal(0, seed_std, (3, 1)) + rng.normal(0, clip_std, (1, 100)) + rng.normal(0, 0.3, (3, 100))
        for _ in range(600)
    )
    coverage = np.mean([low <= 0.05 <= high for low, high in map(compute_paired_interval, trials)])
    assert 0.9 < coverage < 0.99


def test_compute_paired_interval_is_unchanged_by_identical_seeds():
    differences = np.array([[1.0] * 3 + [-1.0] * 2 + [0.0] * 15])
    assert compute_paired_interval(np.tile(differences, (50, 1))) == pytest.approx(compute_paired_interval(differences))


def test_compute_paired_interval_has_positive_width_when_all_differences_are_zero():
    low, high = compute_paired_interval(np.zeros((3, 20)))
    assert low < 0 < high
