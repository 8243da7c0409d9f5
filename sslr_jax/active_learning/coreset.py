"""Selects the unlabelled clips that best represent the rest of the pool."""

import numpy as np

from sslr_jax.numerics import l2_normalize

MAX_POOL_SIZE = 20_000  # all pairs of clips are compared, so callers subsample a larger pool
_NEIGHBOR_COUNT = 20
_CLIPS_PER_BLOCK = 512


def center_and_normalize(embeddings: np.ndarray) -> np.ndarray:
    """Subtracts the mean from `embeddings` [clips, width], and scales each row to unit length."""
    return l2_normalize(embeddings - embeddings.mean(0))


def select_coreset(embeddings: np.ndarray, unlabeled_count: int, max_count: int) -> np.ndarray:
    """Selects unlabelled clips by greedy facility location.

    A clip's coverage is its cosine similarity to the nearest labelled or selected clip, and each step selects the clip
    that adds most coverage. That is the centre of a cluster with no label yet, such as a dialect's variant of a sign.

    Args:
      embeddings: [clips, width], with the unlabelled clips before the labelled ones.
      unlabeled_count: the number of unlabelled clips.
      max_count: the number of clips to select, if there are that many.

    Returns:
      Indices [selected clips] into `embeddings`, in descending order of added coverage.
    """
    pool, labeled = np.split(center_and_normalize(embeddings), [unlabeled_count])
    neighbor_count = min(_NEIGHBOR_COUNT, len(pool))
    coverage = np.zeros(len(pool))
    neighbors = np.zeros((len(pool), neighbor_count), int)
    neighbor_similarities = np.zeros((len(pool), neighbor_count))
    for start in range(0, len(pool), _CLIPS_PER_BLOCK):
        block = slice(start, start + _CLIPS_PER_BLOCK)
        coverage[block] = (pool[block] @ labeled.T).max(1, initial=0)
        similarities = pool[block] @ pool.T
        neighbors[block] = np.argpartition(-similarities, neighbor_count - 1, 1)[:, :neighbor_count]
        neighbor_similarities[block] = np.take_along_axis(similarities, neighbors[block], 1)
    selected_indices: list[int] = []
    for _ in range(min(max_count, len(pool))):
        gains = np.maximum(neighbor_similarities - coverage[neighbors], 0).sum(1)
        gains[selected_indices] = -1
        index = int(gains.argmax())
        selected_indices.append(index)
        coverage[neighbors[index]] = np.maximum(coverage[neighbors[index]], neighbor_similarities[index])
    return np.array(selected_indices, int)
