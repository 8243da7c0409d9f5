import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from sslr_jax import Settings
from sslr_jax.network import ModelOutputs
from sslr_jax.ssl.balanced import ALIGNMENT_STRENGTH, IN_DISTRIBUTION_MASK
from sslr_jax.ssl.base import CycleContext, PseudoLabelState
from sslr_jax.ssl.pool_filter import fit_pool_filter

UNKNOWN_RULE = {"typical_lead": 8.0, "threshold": 0.5}
CLOSE_CALL = np.array([[0.9, 0.05, 0.05], [0.9, 0.05, 0.05], [0.5, 0.48, 0.02], [0.05, 0.05, 0.9]])


def select_labels(probabilities, *, state=None, cycle=1, extras=(), **ssl):
    algorithm = Settings().updated({"ssl": {"screen": False, **ssl}}).create_ssl_algorithm()
    pool_size = len(probabilities)
    state = state or PseudoLabelState.create_empty(pool_size, algorithm.create_extras(pool_size) | dict(extras))
    outputs = ModelOutputs(np.log(np.asarray(probabilities) + 1e-30), embeddings=None)
    return algorithm.select_pseudo_labels(state, CycleContext(cycle, outputs, labels=None, predict_labeled=None))


def test_algorithm1_selects_most_confident_clip_per_predicted_class_until_pool_is_empty():
    probabilities = [
        [0.6, 0.3, 0.1],  # second of class 0
        [0.9, 0.05, 0.05],  # first of class 0
        [0.2, 0.7, 0.1],  # first of class 1
        [0.5, 0.1, 0.4],  # third of class 0; the best that class 2 has, but not predicted as it
        [0.3, 0.4, 0.3],  # second of class 1
    ]
    state, history = None, []
    for cycle in (1, 2, 3):
        state = select_labels(probabilities, state=state, cycle=cycle, rule="algorithm1")
        history.append(state.labels.tolist())
    assert history == [[-1, 0, 1, -1, -1], [0, 0, 1, -1, 1], [0, 0, 1, 0, 1]]
    assert state.cycles.tolist() == [2, 1, 1, 3, 2]
    np.testing.assert_allclose(state.confidences, [0.6, 0.9, 0.7, 0.5, 0.4])
    assert select_labels(probabilities, state=state, cycle=4, rule="algorithm1") is None


def test_balanced_limits_each_class_to_quota_and_stops_when_labels_are_unchanged():
    # The pool lacks class 2, and class 0 has more than its quota of two clips.
    probabilities = [[0.9, 0.05, 0.05], [0.8, 0.1, 0.1], [0.7, 0.2, 0.1], [0.95, 0.03, 0.02], [0.1, 0.8, 0.1]]
    state = select_labels(probabilities, cycles=1, quota=1)
    assert state.labels.tolist() == [0, -1, -1, 0, 1]
    assert select_labels(probabilities, state=state, cycle=2, cycles=2, quota=1) is None


def test_balanced_returns_none_when_no_clip_is_in_distribution():
    assert select_labels(CLOSE_CALL, extras={IN_DISTRIBUTION_MASK: np.zeros(4, bool)}, cycles=1) is None


def test_balanced_gives_close_call_to_the_rarer_class():
    assert select_labels(CLOSE_CALL, cycles=1).labels[2] == 1


def test_balanced_does_not_align_an_uneven_pool():
    assert 1 not in select_labels(CLOSE_CALL, extras={ALIGNMENT_STRENGTH: np.float32(0)}, cycles=1).labels


def test_balanced_corrects_an_earlier_label():
    state = select_labels([[0.7, 0.3]], cycles=2)
    assert state.labels[0] == 0
    assert select_labels([[0.0, 1.0]], state=state, cycle=2, cycles=2).labels[0] == 1


@given(st.integers(0, 999), st.integers(2, 12), st.integers(1, 6))
def test_balanced_respects_quota_and_mask(seed, class_count, cycle_count):
    probabilities = np.random.default_rng(seed).dirichlet(np.linspace(0.02, 0.4, class_count), 200)
    mask = np.arange(200) % 4 > 0
    state = select_labels(probabilities, extras={IN_DISTRIBUTION_MASK: mask}, cycles=cycle_count)
    assert np.bincount(state.labels[state.is_selected]).max() <= np.ceil(2 * 200 / class_count / cycle_count) + 1
    assert mask[state.is_selected].all()


@given(st.integers(0, 999), st.integers(2, 100))
def test_pool_filter_masks_other_signs_and_downweights_a_pool_that_lacks_classes(seed, class_count):
    rng = np.random.default_rng(seed)
    unknown_logits = rng.normal(size=(20 * class_count, class_count))
    known_logits = unknown_logits + 8 * np.eye(class_count)[np.arange(len(unknown_logits)) % class_count]
    known = fit_pool_filter(known_logits, UNKNOWN_RULE)
    assert known.averaging_weight == known.alignment_strength == 1
    assert known.in_distribution_mask.mean() > 0.85
    assert fit_pool_filter(unknown_logits, UNKNOWN_RULE).in_distribution_mask.mean() < 0.02
    small = fit_pool_filter(rng.permutation(known_logits)[:class_count], UNKNOWN_RULE)
    assert class_count < 50 or small.averaging_weight > 0.6
    half = fit_pool_filter(known_logits[known_logits.argmax(1) < class_count // 2], UNKNOWN_RULE)
    assert half.alignment_strength == 0
    assert half.averaging_weight == 0.3


def test_pool_filter_downweights_a_pool_of_ambiguous_clips():
    rng = np.random.default_rng(0)
    noise, one_hot = 0.1 * rng.normal(size=(600, 20)), np.eye(20)[np.arange(600) % 20]
    ambiguous_logits = noise + rng.uniform(1, 3.5, (600, 1)) * (one_hot + np.roll(one_hot, 1, 1))
    assert fit_pool_filter(ambiguous_logits, UNKNOWN_RULE).averaging_weight == 0.3
    assert fit_pool_filter(noise + 3 * one_hot, UNKNOWN_RULE).averaging_weight == 1
