"""Temperature scaling (Guo et al., 2017): one scalar that fits confidence to accuracy and changes no ranking."""

import numpy as np

from sslr_jax.inference.predictions import softmax
from sslr_jax.storage.results import Calibration

_MIN_TEMPERATURE = 0.1
_MAX_TEMPERATURE = 10.0
_BISECTION_STEP_COUNT = 12
_BIN_COUNT = 10
_FOLD_COUNT = 5
_MIN_CLIP_COUNT = 10


def compute_calibration_error(probabilities: np.ndarray, labels: np.ndarray) -> float:
    """Returns the expected calibration error, in ten bins, of `probabilities` [clips, classes] for `labels` [clips]."""
    confidence = probabilities.max(1)
    is_correct = probabilities.argmax(1) == labels
    bins = np.minimum(confidence * _BIN_COUNT, _BIN_COUNT - 1).astype(int)
    return float(np.abs(np.bincount(bins, confidence - is_correct)).sum() / len(labels))


def fit_temperature(logits: np.ndarray, labels: np.ndarray) -> float:
    """Returns the temperature that minimises the cross-entropy of `logits` [clips, classes] for `labels` [clips].

    One misclassified pseudo-observation is added. Without it, a few validation clips that are all classified correctly
    would drive every confidence to 1.
    """
    mean_second_logit = np.partition(logits, -2, 1)[:, -2].mean()
    target = (logits[np.arange(len(labels)), labels].sum() + mean_second_logit) / (len(labels) + 1)
    # At the minimum, the expected logit equals `target`. It decreases as the temperature increases.
    low, high = _MIN_TEMPERATURE, _MAX_TEMPERATURE
    for _ in range(_BISECTION_STEP_COUNT):
        middle = (low * high) ** 0.5
        is_overconfident = (softmax(logits / middle) * logits).sum(1).mean() > target
        low, high = (middle, high) if is_overconfident else (low, middle)
    return (low * high) ** 0.5


def fit_calibration(logits: np.ndarray, labels: np.ndarray) -> Calibration | None:
    """Fits the temperature on validation clips.

    Args:
      logits: [clips, classes].
      labels: int [clips]. Clips with a negative label are ignored.

    Returns:
      The temperature, and the calibration error without it and, cross-validated, with it. None if there are fewer than
      ten labelled clips or two classes.
    """
    logits, labels = logits[labels >= 0], labels[labels >= 0]
    if len(labels) < _MIN_CLIP_COUNT or logits.shape[1] < 2:
        return None
    folds = np.arange(len(labels)) % _FOLD_COUNT
    fold_temperatures = np.array(
        [fit_temperature(logits[folds != fold], labels[folds != fold]) for fold in range(_FOLD_COUNT)]
    )
    return {
        "temperature": fit_temperature(logits, labels),
        "error_before": compute_calibration_error(softmax(logits), labels),
        "error_after": compute_calibration_error(softmax(logits / fold_temperatures[folds, None]), labels),
    }
