"""Finding glosses that are each other's mirror image, as LEFT and RIGHT can be.

Training also shows each clip mirrored, so that a left-handed signer is understood. For such a pair, the mirrored clip
must take the other gloss.

A clip is summarised by its hands' features in each quarter of the sign. The summary has an even part, which mirroring
keeps, and an odd part, which it negates. Two glosses are a pair if each is the other's nearest, they are about as near
as two halves of one gloss would be, and their odd parts point in opposite directions.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np

from sslr_jax.data.batches import Batcher, ClipBatch
from sslr_jax.data.labels import normalize_label
from sslr_jax.data.splits import Partition
from sslr_jax.errors import SslrError
from sslr_jax.numerics import compute_class_ranks, l2_normalize
from sslr_jax.preprocessing import Preprocessor

MirrorPairs = tuple[tuple[int, int], ...]

# Squared distances between unit vectors. Two signers' clips of one sign are about 0.7 apart.
_MAX_PAIR_DISTANCE = 0.15
_MIN_HANDEDNESS_DISTANCE = 0.15
_TIME_BIN_COUNT = 4
_MAX_CLIPS_PER_GLOSS = 16
_BATCH_SIZE = 64
_MIN_CLIPS_PER_SIGNER = 5  # to judge a signer's handedness
_CHUNK_CLASS_COUNT = 512


def resolve_mirror_pairs(
    setting: tuple[str, ...], preprocessor: Preprocessor, batcher: Batcher, partition: Partition, signers: np.ndarray
) -> MirrorPairs:
    """Returns the pairs of classes that `train.mirror_pairs` names, or finds them in the labelled clips.

    Args:
      setting: the value of `train.mirror_pairs`.
      preprocessor: of the run.
      batcher: holds the clips.
      partition: their roles.
      signers: the signer of each row of the dataset.
    """
    if setting != ("auto",):
        return _parse_pairs(setting, partition.glosses)
    if not preprocessor.predicts_from_mirror or not partition.glosses:
        return ()
    is_used = compute_class_ranks(partition.labels, np.zeros(len(partition.labels))) < _MAX_CLIPS_PER_GLOSS
    rows, labels = partition.labeled_rows[is_used], partition.labels[is_used]

    def start_batch(batch_rows: np.ndarray) -> jax.Array:
        padded_length = batcher.get_bucket_length(batch_rows)
        return _summarize_clips(preprocessor, batcher.gather_batch(np.resize(batch_rows, _BATCH_SIZE), padded_length))

    original, mirrored = batcher.map_batches(
        rows, _BATCH_SIZE, start_batch, lambda summaries: list(np.asarray(summaries).swapaxes(0, 1))
    )
    even, odd = (original + mirrored) / 2, (original - mirrored) / 2
    is_kept = ~_is_by_other_handed_signer(odd, signers[rows])
    return _find_pairs(even[is_kept], odd[is_kept], labels[is_kept])


def _find_pairs(even: np.ndarray, odd: np.ndarray, labels: np.ndarray) -> MirrorPairs:
    """Finds the pairs from the `even` and `odd` parts [clips, values] of the clips' summaries, and their `labels`."""
    classes, class_indices, clip_counts = np.unique(labels, return_inverse=True, return_counts=True)

    def compute_class_means(values: np.ndarray) -> np.ndarray:
        sums = np.zeros((len(classes), values.shape[1]), np.float32)
        np.add.at(sums, class_indices, values)
        return sums / clip_counts[:, None].astype(np.float32)

    # A gloss's few left-handed clips are flipped to agree with the others.
    odd = np.where((odd * compute_class_means(odd)[class_indices]).sum(1, keepdims=True) < 0, -odd, odd)
    even_means, odd_means = compute_class_means(even), compute_class_means(odd)
    squared_error = ((even - even_means[class_indices]) ** 2).sum() + ((odd - odd_means[class_indices]) ** 2).sum()
    # Sampling noise adds this to the squared distances of a mean over few clips.
    bias = squared_error / max(len(labels) - len(classes), 1) / clip_counts
    squared_norms = (even_means**2).sum(1) + (odd_means**2).sum(1) - bias
    indices = np.arange(len(classes))
    nearest, nearest_distances = np.zeros(len(classes), int), np.zeros(len(classes))
    for chunk in np.split(indices, range(_CHUNK_CLASS_COUNT, len(classes), _CHUNK_CLASS_COUNT)):
        products = even_means[chunk] @ even_means.T + np.abs(odd_means[chunk] @ odd_means.T)
        distances = squared_norms[chunk, None] + squared_norms[None] - 2 * products
        distances[np.arange(len(chunk)), chunk] = np.inf
        nearest[chunk], nearest_distances[chunk] = distances.argmin(1), distances.min(1)
    # With few clips the estimate of the bias is itself uncertain, so part of it is added back.
    nearest_distances += (bias + bias[nearest]) / np.minimum(clip_counts, clip_counts[nearest])
    is_opposed = -4 * (odd_means * odd_means[nearest]).sum(1) > _MIN_HANDEDNESS_DISTANCE
    is_mutual = (nearest[nearest] == indices) & (indices < nearest)
    first_indices = np.flatnonzero(is_mutual & (nearest_distances < _MAX_PAIR_DISTANCE) & is_opposed)
    return tuple((int(classes[index]), int(classes[nearest[index]])) for index in first_indices)


@functools.partial(jax.jit, static_argnums=0)
@functools.partial(jax.vmap, in_axes=(None, 0))
def _summarize_clips(preprocessor: Preprocessor, clip: ClipBatch) -> jax.Array:
    """Returns [clips, 2 views, values], each a unit vector."""

    def pool_over_time(features: jax.Array) -> jax.Array:
        time_bins = jnp.array_split(features, min(_TIME_BIN_COUNT, len(features)))
        return l2_normalize(jnp.concatenate([time_bin.mean(0).ravel() for time_bin in time_bins]))

    views = preprocessor.preprocess(clip, None).features
    return jnp.stack([l2_normalize(jnp.concatenate([pool_over_time(stream) for stream in view])) for view in views])


def _is_by_other_handed_signer(odd: np.ndarray, signers: np.ndarray) -> np.ndarray:
    """Returns bool [clips]. A gloss that only a left-hander recorded may look like a similar one's mirror image."""
    is_flipped = odd @ odd.mean(0) < 0
    names, signer_indices, clip_counts = np.unique(signers.astype(str), return_inverse=True, return_counts=True)
    is_mostly_flipped = np.bincount(signer_indices, is_flipped) > 0.75 * clip_counts
    return (is_mostly_flipped & (clip_counts >= _MIN_CLIPS_PER_SIGNER) & (names != ""))[signer_indices]


def _parse_pairs(setting: tuple[str, ...], glosses: list[str]) -> MirrorPairs:
    class_by_gloss = {normalize_label(gloss): index for index, gloss in enumerate(glosses)}
    pairs = [[class_by_gloss.get(normalize_label(gloss), -1) for gloss in text.split("/")] for text in setting]
    named_classes = [index for pair in pairs for index in pair]
    for text, pair in zip(setting, pairs, strict=True):
        if len(pair) != 2 or any(index < 0 or named_classes.count(index) > 1 for index in pair):
            raise SslrError(
                f"train.mirror_pairs holds {text!r}, expected two glosses of the training data, as in left/right. "
                "Name no gloss twice."
            )
    return tuple((first, second) for first, second in pairs)
