import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import f1_score

from sslr_jax.evaluation import metrics
from sslr_jax.inference.calibration import fit_calibration
from sslr_jax.inference.predictions import softmax


@given(st.lists(st.tuples(st.integers(0, 5), st.integers(0, 5)), min_size=1))
def test_compute_macro_f1_matches_scikit_learn(pairs):
    predicted_classes, true_classes = np.array(pairs).T
    expected = f1_score(true_classes, predicted_classes, average="macro")
    assert metrics.compute_macro_f1(predicted_classes, true_classes) == pytest.approx(expected)


def test_compute_scores_counts_unseen_glosses_and_missing_predictions_as_errors():
    top_k_classes = metrics.get_top_k_classes(np.tile([2.0, 1], (4, 1)), np.array([True, True, True, False]))
    scores = metrics.compute_scores(top_k_classes, np.array([0, 1, -1, 0]), np.array(["a", "b", "new", "a"]))
    assert scores == {"top1": 0.25, "top5": 0.5, "macro_f1": pytest.approx(0.4 / 3), "clips": 4}


def test_fit_calibration_recovers_known_temperature():
    rng = np.random.default_rng(0)
    logits = 2 * rng.normal(size=(3000, 8))
    calibration = fit_calibration(3 * logits, (logits + rng.gumbel(size=logits.shape)).argmax(1))
    assert calibration["temperature"] == pytest.approx(3, rel=0.06)
    assert calibration["error_before"] > 0.2
    assert calibration["error_after"] < 0.04


def test_fit_calibration_limits_confidence_when_few_clips_are_all_correct():
    logits = np.tile([3.0, 0, 0], (12, 1))
    temperature = fit_calibration(logits, np.zeros(12, int))["temperature"]
    assert softmax(logits / temperature).max() < 0.95


def test_fit_calibration_returns_none_for_five_clips():
    assert fit_calibration(np.tile([3.0, 0, 0], (5, 1)), np.zeros(5, int)) is None
