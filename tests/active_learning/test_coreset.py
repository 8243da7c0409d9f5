import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from sslr_jax.active_learning.coreset import select_coreset


@given(st.integers(0, 999))
def test_select_coreset_covers_unlabeled_clusters_largest_first(seed):
    clusters = np.repeat([0, 1, 2, 3, 0], [8, 3, 9, 5, 1])  # the last clip has a label
    embeddings = np.eye(16)[clusters] + np.random.default_rng(seed).normal(0, 0.01, (len(clusters), 16))
    unlabeled_count = len(clusters) - 1
    selected_indices = select_coreset(embeddings, unlabeled_count, max_count=99)
    assert clusters[selected_indices[:3]].tolist() == [2, 3, 1]
    assert sorted(selected_indices) == list(range(unlabeled_count))
