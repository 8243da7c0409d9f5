"""Assessing a pool before any of it is selected: which clips are of known signs, and whether they cover the glosses.

Only the supervised model can do this. Once it has trained on another sign, every clip like that one looks familiar.
"""

from typing import NamedTuple

import numpy as np

from sslr_jax.inference.open_set import compute_familiarity
from sslr_jax.storage.results import UnknownRule

_RUNNER_UP_QUANTILE = 0.9
_MIN_THRESHOLD = 0.3
_UNKNOWN_FRACTION_OFFSET = 0.25
# Each range runs from a bad pool (other signs, or half the glosses missing) to one that gets full weight.
_PLAUSIBLE_FRACTION_RANGE = (0.44, 0.52)
_COVERAGE_RANGE = (0.8, 0.92)
_MIN_AVERAGING_WEIGHT = 0.3


class PoolFilter(NamedTuple):
    """How far a pool may be used.

    Attributes:
      in_distribution_mask: bool [pool], whether each clip may get a pseudo-label at all.
      alignment_strength: from 0 to 1, how far the classes may be balanced.
      averaging_weight: up to 1, how far the cycles may move the model.
    """

    in_distribution_mask: np.ndarray
    alignment_strength: float
    averaging_weight: float


def fit_pool_filter(logits: np.ndarray, unknown_rule: UnknownRule) -> PoolFilter:
    """Assesses a pool from its `logits` [pool, classes], and the `unknown_rule` of the labelled clips."""
    familiarity, unknown_threshold = compute_familiarity(logits, unknown_rule), unknown_rule["threshold"]
    # A clip's second-best gloss shows how familiar a wrong gloss can look to this model, in this language.
    runner_up = familiarity - np.ptp(np.partition(logits, -2, 1)[:, -2:], axis=1) / unknown_rule["typical_lead"]
    chance_level = np.quantile(runner_up, _RUNNER_UP_QUANTILE)
    # With few glosses that estimate is poor, so the threshold also rises with the fraction of unknown clips.
    threshold = max(chance_level, np.mean(familiarity < unknown_threshold) - _UNKNOWN_FRACTION_OFFSET, _MIN_THRESHOLD)
    # A weak model calls many clips of its own signs unknown, but they still score above the chance level.
    plausible_fraction = np.mean(familiarity >= min(chance_level, unknown_threshold))
    purity = np.interp(plausible_fraction, _PLAUSIBLE_FRACTION_RANGE, (0, 1)).item()
    # Glosses that gain clips grow at the cost of those that gain none.
    evenness = np.interp(_compute_coverage(logits), _COVERAGE_RANGE, (0, 1)).item()
    return PoolFilter(familiarity >= threshold, evenness, max(min(purity, evenness), _MIN_AVERAGING_WEIGHT))


def _compute_coverage(logits: np.ndarray) -> float:
    """Returns the number of classes that are predicted, over the number that as many uniform draws would reach."""
    pool_size, class_count = logits.shape
    return len(np.unique(logits.argmax(1))) / (class_count * (1 - (1 - 1 / class_count) ** pool_size))
