import numpy as np
import optax
import scipy

from sslr_jax.models.losses import compute_background_loss, compute_classification_loss, compute_contrastive_loss

LOGITS = np.random.default_rng(0).normal(size=(2, 3, 5)).astype(np.float32)
LABELS = np.array([4, 0, 2])


def compute_reference_loss(logits, smoothing):
    return optax.softmax_cross_entropy(logits, optax.smooth_labels(np.eye(5)[LABELS], smoothing))


def test_classification_loss_mixes_joint_and_separate_cross_entropies():
    separate = np.mean([compute_reference_loss(stream, 0.2) for stream in LOGITS], 0)
    expected = 0.6 * compute_reference_loss(LOGITS.mean(0), 0.2) + 0.4 * separate
    actual = compute_classification_loss(LOGITS, LABELS, smoothing=0.2, stream_weight=0.4)
    np.testing.assert_allclose(actual, expected, rtol=1e-5)


def test_classification_loss_is_zero_without_a_label():
    losses = compute_classification_loss(LOGITS, np.array([-1, 0, -1]), smoothing=0.2, stream_weight=0.4)
    np.testing.assert_array_equal(losses > 0, [False, True, False])
    assert losses[0] == losses[2] == 0


def test_background_loss_is_the_divergence_from_uniform():
    expected = scipy.stats.entropy(np.full_like(LOGITS, 0.2), scipy.special.softmax(LOGITS, -1), axis=-1).mean(0)
    np.testing.assert_allclose(compute_background_loss(LOGITS), expected, rtol=1e-4)
    np.testing.assert_allclose(compute_background_loss(np.full((1, 3, 5), 7.0)), 0, atol=1e-6)


def test_contrastive_loss_uses_cosines_and_ignores_padding():
    embeddings = np.array([[[2.0, 0.0], [0.0, 3.0]]])
    candidates = np.array([[[0.0, 1.0], [5.0, 0.0], [1.0, 0.0]]])  # the last is padding, and would match the first clip
    losses = compute_contrastive_loss(
        embeddings, candidates, np.array([1, 1]), np.array([True, True, False]), scale=4.0, stream_weight=0.4
    )
    np.testing.assert_allclose(losses, np.log1p(np.exp([-4.0, 4.0])), rtol=1e-4)
