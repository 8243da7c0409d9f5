"""Algorithm 1 of the SSLR paper (Algafri et al., 2025)."""

import math

import numpy as np

from sslr_jax.numerics import compute_class_ranks
from sslr_jax.registry import register_ssl_algorithm
from sslr_jax.ssl.base import NO_LABEL, CycleContext, PseudoLabelState, SslAlgorithm

# Predictions are uneven, so the pool empties this many times slower than at one clip per class and cycle.
_SLOWDOWN_FACTOR = 2.5


@register_ssl_algorithm("algorithm1")
class MostConfidentPerClass(SslAlgorithm):
    """In each cycle, each predicted class takes its most confident unlabelled clip, which then keeps that label."""

    def select_pseudo_labels(self, state: PseudoLabelState, context: CycleContext) -> PseudoLabelState | None:
        if state.is_selected.all():
            return None
        probabilities = context.probabilities
        predictions, confidences = probabilities.argmax(1), probabilities.max(1)
        ranks = compute_class_ranks(np.where(state.is_selected, NO_LABEL, predictions), confidences)
        is_new = ~state.is_selected & (ranks == 0)
        return state.replace_labels(
            np.where(is_new, predictions, state.labels), np.where(is_new, confidences, state.confidences), context.cycle
        )

    def estimate_cycle_count(self, pool_size: int, class_count: int) -> int:
        return min(self.settings.cycles, math.ceil(_SLOWDOWN_FACTOR * pool_size / class_count))
