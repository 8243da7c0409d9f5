"""The training losses. Each returns one value per clip."""

import math

import flax.linen as nn
import jax
import jax.numpy as jnp

from sslr_jax.numerics import l2_normalize

_MASKED_LOGIT = -1e4


def compute_classification_loss(
    logits: jax.Array, labels: jax.Array, *, smoothing: float, stream_weight: float
) -> jax.Array:
    """Computes cross-entropy with label smoothing (Szegedy et al., 2016).

    Args:
      logits: [streams, clips, classes].
      labels: int [clips]. A label of -1 gives a loss of 0.
      smoothing: s in the target (1 − s) × one-hot + s / classes.
      stream_weight: see `compute_stream_cross_entropy`.

    Returns:
      [clips].
    """
    class_count = logits.shape[-1]
    targets = (1 - smoothing) * nn.one_hot(labels, class_count) + smoothing / class_count
    return compute_stream_cross_entropy(logits, targets, stream_weight) * (labels >= 0)


def compute_background_loss(logits: jax.Array) -> jax.Array:
    """Computes the loss for clips of no known sign (Dhamija et al., 2018).

    Args:
      logits: [streams, clips, classes].

    Returns:
      [clips]: the KL divergence from the uniform distribution to each stream's prediction, averaged over the streams.
    """
    return -nn.log_softmax(logits).mean((0, 2)) - math.log(logits.shape[-1])


def compute_contrastive_loss(
    embeddings: jax.Array,
    candidates: jax.Array,
    positive_indices: jax.Array,
    candidate_mask: jax.Array,
    *,
    scale: float,
    stream_weight: float,
) -> jax.Array:
    """Computes InfoNCE (van den Oord et al., 2018): each clip must find its second augmentation by cosine.

    Args:
      embeddings: [streams, clips, width].
      candidates: [streams, candidates, width], from a second augmentation of the global batch.
      positive_indices: int [clips], the index of each clip among the candidates.
      candidate_mask: bool [candidates], false for padding.
      scale: the factor from cosines to logits.
      stream_weight: see `compute_stream_cross_entropy`.

    Returns:
      [clips].
    """
    logits = scale * jnp.einsum("scw,skw->sck", l2_normalize(embeddings), l2_normalize(candidates))
    logits = jnp.where(candidate_mask[None, None], logits, _MASKED_LOGIT)
    return compute_stream_cross_entropy(logits, nn.one_hot(positive_indices, len(candidate_mask)), stream_weight)


def compute_stream_cross_entropy(logits: jax.Array, targets: jax.Array, stream_weight: float) -> jax.Array:
    """Mixes the cross-entropy of the streams' mean logits with the mean of their separate cross-entropies.

    Args:
      logits: [streams, clips, classes].
      targets: probabilities [clips, classes].
      stream_weight: the weight of the separate cross-entropies, from 0 to 1.

    Returns:
      [clips].
    """
    joint, separate = nn.log_softmax(logits.mean(0)), nn.log_softmax(logits).mean(0)
    return -jnp.sum(targets * ((1 - stream_weight) * joint + stream_weight * separate), 1)
