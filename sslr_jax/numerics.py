"""Array functions that run in NumPy on the host and in JAX on a device."""

import jax
import numpy as np

_EPSILON = 1e-12


def l2_normalize[Array: (np.ndarray, jax.Array)](vectors: Array) -> Array:
    """Scales `vectors` [..., width] to unit length. A zero vector stays zero."""
    squared_norms = (vectors * vectors).sum(-1, keepdims=True) + _EPSILON
    if isinstance(vectors, jax.Array):
        return vectors * jax.lax.rsqrt(squared_norms)
    return vectors / np.sqrt(squared_norms)


def compute_class_ranks(classes: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Returns int [clips]: 0 for the clip with the highest of `scores` among those of its class, 1 for the next, …"""
    order = np.lexsort((-scores, classes))
    ranks = np.empty(len(order), int)
    ranks[order] = np.arange(len(order)) - np.searchsorted(classes[order], classes[order])
    return ranks
