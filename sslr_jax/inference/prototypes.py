"""Builds a nearest-prototype classifier from the embeddings of examples, with no gradient step.

Each gloss's examples are clustered into variants, and a variant's prototype is the mean direction of its cluster. A
clip's logit for a gloss increases with its cosine to the nearest variant of that gloss. One mean per gloss would lie
between two ways of signing it, and one prototype per example would keep each signer's idiosyncrasies.

"Similarity" below is that cosine, rescaled so that unrelated signs have 0.
"""

import collections
import dataclasses
from collections.abc import Sequence
from typing import TypedDict

import numpy as np

from sslr_jax.data.labels import normalize_label
from sslr_jax.errors import SslrError
from sslr_jax.inference.open_set import DEFAULT_THRESHOLD
from sslr_jax.models.architecture import HEAD
from sslr_jax.network import VARIANTS
from sslr_jax.numerics import l2_normalize
from sslr_jax.storage.model_file import ModelBundle, TaughtExamples
from sslr_jax.storage.results import UnknownRule

_MIN_VARIANT_SIMILARITY = 0.3
_MIN_DUPLICATE_COSINE = 0.9999
_TYPICAL_SIMILARITY = 0.65  # of another signer's clip to the example that classifies it correctly
_LOGIT_SCALE = 11.0  # from similarity to logits; it makes the probabilities roughly calibrated
_MAX_COSINE_MARGIN = 0.85  # see `_estimate_cosine_floor`

# See `_compute_margin_ratio`.
_BALANCED_MARGIN_RATIO = 0.78
_MARGIN_RATIO_EXPONENT = 0.13
_MAX_MARGIN_RATIO = 1.35

# See `_create_unknown_rule`.
_SINGLE_GLOSS_THRESHOLD = 0.3
_DEFAULT_THRESHOLD_GLOSS_COUNT = 100


class VariantParams(TypedDict):
    """The parameters that teaching adds. The keys are stored in model files, so they cannot change."""

    directions: np.ndarray  # unit vectors [variants, width]
    floor: np.ndarray  # float32 [1]: the cosine of unrelated signs
    scale: np.ndarray  # float32 [1]: from similarity to logits


def check_teachable(model: ModelBundle, keep: bool) -> None:
    """Raises `SslrError` unless `model` can be taught, while retaining its glosses if `keep` is true."""
    architecture = model.network.architecture
    if not architecture.has_cosine_head:
        raise SslrError(
            f"Cannot teach {model.path}: model.kind is {architecture.settings.kind!r}, expected one with a cosine head "
            "such as 'signnet'. Use the model 'base', or train with --config.model.kind=signnet."
        )
    if keep and not model.unknown_rule:
        raise SslrError(
            f"Cannot teach {model.path} with --keep: its run is unfinished or had no label, so it has no glosses to "
            "keep. Finish its run, or teach it without --keep."
        )


def build_taught_model(
    model: ModelBundle, names: list[str], glosses: Sequence[str], embeddings: np.ndarray, *, keep: bool
) -> ModelBundle:
    """Builds a model that classifies the glosses of some examples.

    Args:
      model: the source model, which is not modified.
      names, glosses: of each example.
      embeddings: [examples, width], computed by `model`.
      keep: whether to retain the glosses of `model`, rather than replace them.

    Returns:
      The taught model.
    """
    source = model if keep else _remove_classes(model)
    gloss_by_key = {normalize_label(gloss): gloss for gloss in source.glosses}
    for gloss in glosses:
        gloss_by_key.setdefault(normalize_label(gloss), gloss)
    class_by_key = {key: index for index, key in enumerate(gloss_by_key)}
    classes = np.array([class_by_key[normalize_label(gloss)] for gloss in glosses])
    examples = TaughtExamples(names, classes, l2_normalize(embeddings))
    if source.examples:
        examples = _merge_examples(source.examples, examples)

    cosine_floor, trained_count = _estimate_cosine_floor(model), source.network.class_count
    variant_classes, directions = _compute_variants(examples, cosine_floor)
    rule = source.unknown_rule if trained_count and source.unknown_rule else _create_unknown_rule(len(gloss_by_key))
    scale = _LOGIT_SCALE
    if trained_count:
        scale = _compute_margin_ratio(trained_count, len(set(variant_classes)), cosine_floor) * rule["typical_lead"]
    variant_params: VariantParams = {
        "directions": directions,
        "floor": np.array([cosine_floor], np.float32),
        "scale": np.array([scale], np.float32),
    }
    return dataclasses.replace(
        source,
        network=dataclasses.replace(source.network, variants=variant_classes),
        params=source.params | {VARIANTS: variant_params},
        glosses=list(gloss_by_key.values()),
        unknown_rule={**rule, "taught": {"first": trained_count, "typical": scale * _TYPICAL_SIMILARITY}},
        examples=examples,
    )


def contains_embedding(embeddings: np.ndarray, embedding: np.ndarray) -> bool:
    """Returns whether any unit vector of `embeddings` [examples, width] is of the same clip as `embedding` [width]."""
    return bool((embeddings @ embedding >= _MIN_DUPLICATE_COSINE).any())


def _remove_classes(model: ModelBundle) -> ModelBundle:
    return dataclasses.replace(
        model,
        network=dataclasses.replace(model.network, class_count=0, mirror_pairs=()),
        params=model.params | {HEAD: model.params[HEAD][:1]},  # unused, but a module has at least one class
        glosses=[],
        calibration=None,
        unknown_rule=None,
        examples=None,
    )


def _compute_margin_ratio(trained_count: int, taught_count: int, cosine_floor: float) -> float:
    """Returns the logit margin of a taught example, as a multiple of that of a training clip.

    It decreases with the number of competing taught classes, and with the cosine between unrelated signs.
    """
    ratio = _BALANCED_MARGIN_RATIO * (trained_count / taught_count) ** _MARGIN_RATIO_EXPONENT
    return min(ratio, _MAX_MARGIN_RATIO) * (1 - cosine_floor / 2)


def _create_unknown_rule(gloss_count: int) -> UnknownRule:
    """Returns a lower threshold for fewer glosses, since an unknown sign is then less likely to resemble one."""
    log_counts = (0, np.log(_DEFAULT_THRESHOLD_GLOSS_COUNT))
    threshold = np.interp(np.log(gloss_count), log_counts, (_SINGLE_GLOSS_THRESHOLD, DEFAULT_THRESHOLD))
    return {"typical_lead": _LOGIT_SCALE, "threshold": float(threshold)}


def _estimate_cosine_floor(model: ModelBundle) -> float:
    """Returns the typical cosine of two different signs: about 0 for the base model, and 0.6 for a run on ten glosses.

    The part of an embedding that does not contribute to its class margin is common to all embeddings.
    """
    if model.network.variants:
        return float(model.params[VARIANTS]["floor"][0])
    if model.unknown_rule is None:
        return 0.0
    cosine_margin = model.unknown_rule["typical_lead"] / model.network.architecture.settings.logit_scale
    return max(0.0, _MAX_COSINE_MARGIN - cosine_margin)


def _merge_examples(existing: TaughtExamples, added: TaughtExamples) -> TaughtExamples:
    """Appends the `added` examples, except those whose name, class and embedding are already in `existing`."""
    existing_rows = collections.defaultdict(list)
    for row, key in enumerate(zip(existing.names, existing.classes, strict=True)):
        existing_rows[key].append(row)
    new_rows = [
        row
        for row, key in enumerate(zip(added.names, added.classes, strict=True))
        if not contains_embedding(existing.embeddings[existing_rows[key]], added.embeddings[row])
    ]
    return TaughtExamples(
        existing.names + [added.names[row] for row in new_rows],
        np.concatenate([existing.classes, added.classes[new_rows]]),
        np.concatenate([existing.embeddings, added.embeddings[new_rows]]),
    )


def _compute_variants(examples: TaughtExamples, cosine_floor: float) -> tuple[tuple[int, ...], np.ndarray]:
    """Returns the class of each variant, and the variants' unit directions [variants, width]."""
    order = np.argsort(examples.classes, kind="stable")
    classes, class_starts = np.unique(examples.classes[order], return_index=True)
    min_cosine = cosine_floor + _MIN_VARIANT_SIMILARITY * (1 - cosine_floor)
    sums = [_cluster_embeddings(examples.embeddings[rows], min_cosine) for rows in np.split(order, class_starts[1:])]
    return tuple(np.repeat(classes, list(map(len, sums))).tolist()), l2_normalize(np.concatenate(sums))


def _cluster_embeddings(embeddings: np.ndarray, min_cosine: float) -> np.ndarray:
    """Clusters `embeddings` [examples, width] in one greedy pass, and returns each cluster's sum [clusters, width].

    An example joins the nearest cluster if its mean cosine to the members is at least `min_cosine`.
    """
    sums, sizes, cluster_count = np.zeros_like(embeddings), np.zeros(len(embeddings)), 0
    for embedding in embeddings:
        cluster = int(np.append(sums[:cluster_count] @ embedding / sizes[:cluster_count], min_cosine).argmax())
        sums[cluster] += embedding
        sizes[cluster] += 1
        cluster_count = max(cluster_count, cluster + 1)
    return sums[:cluster_count]
