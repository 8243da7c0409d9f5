"""Checks whether `sslr teach` may replace a file, which requires that the new model contains all that the file does."""

import collections
import os

import jax
import numpy as np
from etils import epath

from sslr_jax.data.labels import normalize_label
from sslr_jax.errors import SslrError
from sslr_jax.formatting import format_count, format_truncated_list
from sslr_jax.inference.prototypes import contains_embedding
from sslr_jax.models.architecture import HEAD
from sslr_jax.network import VARIANTS
from sslr_jax.storage.model_file import ModelBundle, read_model

_REMEDY = "Give another name, or delete it first."


def check_output_model(output_path: epath.Path, source: ModelBundle, *, keep: bool) -> ModelBundle | None:
    """Runs the checks that need no examples.

    Args:
      output_path: the file to write.
      source: the model to teach.
      keep: whether the new model retains the glosses of `source`.

    Returns:
      The taught model at `output_path`, or None if there is no file.

    Raises:
      SslrError: if `output_path` is a directory, is not a taught model, or has parameters that would be lost.
    """
    if output_path.is_dir():
        raise SslrError(f"{output_path} is a directory. Give the name of a file to write, such as mine.safetensors.")
    if not output_path.exists():
        return None
    try:
        existing = read_model(output_path)
    except SslrError:
        existing = None
    is_source = os.path.realpath(output_path) == os.path.realpath(source.path)
    if not existing or not existing.examples or (is_source and not keep):
        raise SslrError(f"{output_path} exists, and teaching would replace it. {_REMEDY}")
    if not _has_same_params(existing, source) or (existing.network.class_count and not keep):
        raise SslrError(f"{output_path} has trained weights that the new model would lack. {_REMEDY}")
    return existing


def check_examples_preserved(existing: ModelBundle, result: ModelBundle, *, keep: bool) -> None:
    """Raises `SslrError` if `result` lacks an example of the `existing` model under the same gloss.

    Without `keep`, a new example may replace one of the same name, as when a video was recorded again. But if no
    example is unchanged, the new examples count as another dictionary.
    """
    assert existing.examples
    missing_examples = _find_missing_examples(existing, result)
    allows_replacement = not keep and 0 < len(missing_examples) < len(existing.examples.names)
    added_examples = _find_missing_examples(result, existing) if allows_replacement else []
    replacement_counts = collections.Counter(key for key, _ in added_examples)
    lost_examples = []
    for key, description in missing_examples:
        replacement_counts[key] -= 1
        if replacement_counts[key] < 0:
            lost_examples.append(description)
    if lost_examples:
        raise SslrError(
            f"{existing.path} has {format_count(len(lost_examples), 'example')} that the new model would lack "
            f"({format_truncated_list(lost_examples, 3)}). To add to it, give it as the model too, with --keep. "
            f"{_REMEDY}"
        )


def _find_missing_examples(model: ModelBundle, other: ModelBundle) -> list[tuple[tuple[str, str], str]]:
    """Returns ((normalised gloss, name), description) for each example of `model` that `other` lacks for that gloss."""
    assert model.examples
    assert other.examples
    rows_by_gloss = collections.defaultdict(list)
    for row, class_index in enumerate(other.examples.classes):
        rows_by_gloss[normalize_label(other.glosses[class_index])].append(row)
    missing_examples = []
    for name, class_index, embedding in zip(*model.examples, strict=True):
        gloss = model.glosses[class_index]
        gloss_key = normalize_label(gloss)
        if not contains_embedding(other.examples.embeddings[rows_by_gloss[gloss_key]], embedding):
            missing_examples.append(((gloss_key, name), f"{gloss!r} from {name}"))
    return missing_examples


def _has_same_params(existing: ModelBundle, source: ModelBundle) -> bool:
    """Compares the parameters, except the variants, which follow from the examples, and an unused head."""
    keys = existing.params.keys() - {VARIANTS} - (set() if existing.network.class_count else {HEAD})
    existing_params, source_params = ({key: model.params.get(key) for key in keys} for model in (existing, source))
    if jax.tree.structure(existing_params) != jax.tree.structure(source_params):
        return False
    return jax.tree.all(jax.tree.map(np.array_equal, existing_params, source_params))
