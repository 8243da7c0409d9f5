"""Our algorithm: class-balanced pseudo-labels, from probabilities that are averaged over the cycles."""

import dataclasses
import math

import numpy as np

from sslr_jax.inference import open_set
from sslr_jax.numerics import compute_class_ranks
from sslr_jax.options import Fraction, NonNegativeInt, PositiveFloat, PositiveInt
from sslr_jax.registry import register_ssl_algorithm
from sslr_jax.ssl.base import NO_LABEL, CycleContext, PseudoLabelState, SslAlgorithm
from sslr_jax.ssl.pool_filter import fit_pool_filter

# The keys of `PseudoLabelState.extras`. Checkpoints store the arrays under them, so they cannot change.
TOP_K_CLASSES = "likely"  # int32 [pool, kept_classes]
EMA_PROBABILITIES = "belief"  # float32 [pool, kept_classes]: of those classes, averaged over the cycles
IN_DISTRIBUTION_MASK = "screening.familiar"  # bool [pool]
ALIGNMENT_STRENGTH = "screening.evenness"  # a float32 scalar

_CHUNK_CLIP_COUNT = 4096


@register_ssl_algorithm("balanced")
class ClassBalanced(SslAlgorithm):
    """The classes take turns to select their most confident clips, more in each cycle, up to a quota.

    The quota keeps easy classes from taking the whole pool. It is only an upper limit: a class with no plausible clip
    takes none. Every clip is judged again in each cycle, so a wrong pseudo-label can be corrected.
    """

    # balanced: guard against other signs in the pool, and against an uneven one
    screen: bool = True
    # balanced: a gloss gets at most this many times an even part of the pool
    quota: PositiveFloat = 2.0
    # balanced: the weight of the previous cycle's probabilities against the latest
    memory: Fraction = 0.7
    # balanced: probabilities kept per clip, whatever the size of the vocabulary
    kept_classes: PositiveInt = 8
    # balanced: the steps that compute the weights in favour of glosses that the model seldom predicts
    sinkhorn_steps: NonNegativeInt = 5
    # balanced: the largest such weight
    max_tilt: PositiveFloat = 4.0

    def create_extras(self, pool_size: int) -> dict[str, np.ndarray]:
        return {
            TOP_K_CLASSES: np.zeros((pool_size, self.kept_classes), np.int32),
            EMA_PROBABILITIES: np.zeros((pool_size, self.kept_classes), np.float32),
            IN_DISTRIBUTION_MASK: np.ones(pool_size, bool),
            ALIGNMENT_STRENGTH: np.array(1.0, np.float32),
        }

    def select_pseudo_labels(self, state: PseudoLabelState, context: CycleContext) -> PseudoLabelState | None:
        if context.cycle == 1 and self.screen:
            state = _filter_pool(state, context)
        pool_size, class_count = context.outputs.logits.shape
        top_k_classes, ema_probabilities = _update_moving_average(state, context, self.memory)
        max_weight = self.max_tilt ** float(state.extras[ALIGNMENT_STRENGTH])
        aligned = _align_distribution(top_k_classes, ema_probabilities, class_count, max_weight, self.sinkhorn_steps)
        best = np.arange(pool_size), aligned.argmax(1)
        predictions, scores = top_k_classes[best], aligned[best]

        is_plausible = state.extras[IN_DISTRIBUTION_MASK]
        ranks = compute_class_ranks(np.where(is_plausible, predictions, NO_LABEL), scores)
        eligible = np.flatnonzero(is_plausible & (ranks < self.quota * is_plausible.sum() / class_count))
        round_robin = eligible[np.lexsort((-scores[eligible], ranks[eligible]))]
        selected = round_robin[: math.ceil(len(eligible) * context.cycle / self.settings.cycles)]
        labels = np.full(pool_size, NO_LABEL, np.int32)
        labels[selected] = predictions[selected]
        if not len(selected) or (len(selected) == len(eligible) and (labels == state.labels).all()):
            return None  # more training on the same clips would only reinforce their errors
        extras = state.extras | {TOP_K_CLASSES: top_k_classes, EMA_PROBABILITIES: ema_probabilities}
        return dataclasses.replace(state.replace_labels(labels, ema_probabilities[best], context.cycle), extras=extras)


def _filter_pool(state: PseudoLabelState, context: CycleContext) -> PseudoLabelState:
    labeled_logits = context.predict_labeled(open_set.subsample_rows(np.arange(len(context.labels)))).logits
    pool_filter = fit_pool_filter(context.outputs.logits, open_set.fit_unknown_rule(labeled_logits))
    extras = state.extras | {
        IN_DISTRIBUTION_MASK: pool_filter.in_distribution_mask,
        ALIGNMENT_STRENGTH: np.array(pool_filter.alignment_strength, np.float32),
    }
    return dataclasses.replace(state, averaging_weight=pool_filter.averaging_weight, extras=extras)


def _update_moving_average(
    state: PseudoLabelState, context: CycleContext, decay: float
) -> tuple[np.ndarray, np.ndarray]:
    """Mixes this cycle's probabilities into the average. Returns its top k classes and their values, both [pool, k]."""
    previous_classes, previous_probabilities = state.extras[TOP_K_CLASSES], state.extras[EMA_PROBABILITIES]
    previous_weight = sum(decay**age for age in range(1, context.cycle))
    probabilities = context.probabilities
    k = min(previous_classes.shape[1], probabilities.shape[1])
    top_k_classes, top_k_probabilities = np.zeros_like(previous_classes), np.zeros_like(previous_probabilities)
    for start in range(0, len(probabilities), _CHUNK_CLIP_COUNT):
        chunk = slice(start, start + _CHUNK_CLIP_COUNT)
        average = probabilities[chunk] / (1 + previous_weight)
        previous_part = previous_probabilities[chunk] * (previous_weight / (1 + previous_weight))
        np.add.at(average, (np.arange(len(average))[:, None], previous_classes[chunk]), previous_part)
        top_k_classes[chunk, :k] = np.argpartition(-average, k - 1, 1)[:, :k]
        top_k_probabilities[chunk, :k] = np.take_along_axis(average, top_k_classes[chunk, :k], 1)
    return top_k_classes, top_k_probabilities


def _align_distribution(
    top_k_classes: np.ndarray, top_k_probabilities: np.ndarray, class_count: int, max_weight: float, step_count: int
) -> np.ndarray:
    """Reweights squared probabilities towards a uniform class marginal, with `step_count` Sinkhorn steps.

    Class weights are clipped to [1 / `max_weight`, `max_weight`], so a class that is absent from the pool cannot take
    over confident predictions. Both arrays and the result have shape [pool, k].
    """
    class_weights = np.ones(class_count)
    for _ in range(step_count + 1):
        aligned = top_k_probabilities**2 * class_weights[top_k_classes]
        aligned /= aligned.sum(1, keepdims=True)
        marginal = np.bincount(top_k_classes.ravel(), aligned.ravel(), class_count)
        class_weights = np.clip(class_weights * marginal.mean() / (marginal + 1e-9), 1 / max_weight, max_weight)
    return aligned
