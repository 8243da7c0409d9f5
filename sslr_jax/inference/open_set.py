"""Open-set recognition: scores how much a clip resembles any sign in the model's vocabulary.

The default recipe also trains on movements that are none of its signs, with a loss that favours no gloss for them
(`augmentation/non_signs.py`). That fixes the zero of the familiarity scale, and the labelled clips fix its one. So a
threshold has the same meaning for a vocabulary of four glosses and of a thousand.
"""

from typing import cast

import jax
import numpy as np

from sslr_jax.storage.results import UnknownRule

BACKGROUND_LABEL = "_none"  # of clips that are examples of none of the glosses
DEFAULT_THRESHOLD = 0.5
_MIN_RECALL = 0.85  # among the validation clips that the model classifies correctly
_MIN_VALIDATION_CLIP_COUNT = 20
_MAX_SAMPLED_CLIP_COUNT = 512


def compute_logit_margin[Array: (np.ndarray, jax.Array)](logits: Array) -> Array:
    """Returns [...]: the maximum minus the mean of `logits` [..., classes]."""
    return cast(Array, logits.max(-1) - logits.mean(-1))


def subsample_rows(labeled_rows: np.ndarray) -> np.ndarray:
    """Returns at most 512 evenly spaced `labeled_rows`, which suffice for `fit_unknown_rule`."""
    return labeled_rows[:: -(-len(labeled_rows) // _MAX_SAMPLED_CLIP_COUNT)]


def fit_unknown_rule(labeled_logits: np.ndarray) -> UnknownRule:
    """Returns the default threshold, and the median margin of the training clips' `labeled_logits` [clips, classes]."""
    median_margin = float(np.median(compute_logit_margin(labeled_logits)))
    return {"typical_lead": max(median_margin, 1e-6), "threshold": DEFAULT_THRESHOLD}


def compute_familiarity[Array: (np.ndarray, jax.Array)](logits: Array, rule: UnknownRule) -> Array:
    """Scores clips against the vocabulary.

    Args:
      logits: [..., classes].
      rule: the model's margins, which set the scale.

    Returns:
      [...]: about 1 for a training clip, and closer to 0 the less a clip resembles any gloss.
    """
    if "taught" not in rule:
        return compute_logit_margin(logits) / rule["typical_lead"]
    trained_count, taught_margin = rule["taught"]["first"], rule["taught"]["typical"]
    # The taught logit of an unrelated sign equals the mean trained logit, or 0 if there is no trained class.
    baseline = logits[..., :trained_count].mean(-1) if trained_count else 0
    scale = logits.__array_namespace__().where(logits.argmax(-1) < trained_count, rule["typical_lead"], taught_margin)
    return (logits.max(-1) - baseline) / scale


def tune_threshold(rule: UnknownRule, val_logits: np.ndarray, val_labels: np.ndarray) -> UnknownRule:
    """Lowers the threshold for a model so weak that its known signs score as unfamiliar. It never raises it.

    Args:
      rule: the rule to tune.
      val_logits: [clips, classes], of validation clips.
      val_labels: int [clips].

    Returns:
      A rule that accepts at least 85% of the correctly classified clips, or `rule` if those are fewer than 20.
    """
    scores = compute_familiarity(val_logits[val_logits.argmax(1) == val_labels], rule)
    if len(scores) < _MIN_VALIDATION_CLIP_COUNT:
        return rule
    return {**rule, "threshold": min(rule["threshold"], float(np.quantile(scores, 1 - _MIN_RECALL)))}
