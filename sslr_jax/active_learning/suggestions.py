"""Selects, from a finished run, the clips to label and the labels to check."""

import dataclasses
from typing import NamedTuple

import numpy as np

from sslr_jax.active_learning import coreset, label_errors
from sslr_jax.active_learning.manifest_rows import build_run_references
from sslr_jax.config.resolved import FINE_TUNING_DEFAULTS, Settings
from sslr_jax.data.clip_set import ClipSet
from sslr_jax.data.sources.dataset_index import ClipReference
from sslr_jax.data.splits import Partition
from sslr_jax.errors import SslrError
from sslr_jax.inference.predictions import GlossProbability, softmax
from sslr_jax.inference.recognizer import Recognizer
from sslr_jax.models.architecture import create_architecture
from sslr_jax.storage import run_data
from sslr_jax.storage.model_file import ModelBundle
from sslr_jax.storage.run_directory import RunDirectory, load_model

MAX_QUERY_COUNT = 1000  # of each kind, since the page embeds every clip
_PREDICTIONS_PER_QUERY = 5
# Unless the user gives a count, a label is a suspect if its error score is above the threshold.
_ERROR_SCORE_THRESHOLD = 0.3
_MAX_DEFAULT_SUSPECT_COUNT = 200
_COSINE_LOGIT_SCALE = 10.0


class LabelQuery(NamedTuple):
    """A clip for a person to label or check: its row in the dataset, and its most probable glosses."""

    row: int
    predictions: tuple[GlossProbability, ...]


@dataclasses.dataclass(frozen=True)
class Suggestions:
    """The content of a labelling page.

    Attributes:
      unlabeled_queries: the clips to label, most useful first.
      suspect_queries: the labelled clips to check, most suspect first.
      example_rows: for each gloss, the row of a training clip that is not a suspect.
      entries: a reference to every clip that the run used, by row.
      clips: the clips to which the rows refer.
      glosses: the model's vocabulary.
    """

    unlabeled_queries: list[LabelQuery]
    suspect_queries: list[LabelQuery]
    example_rows: dict[str, int]
    entries: dict[int, ClipReference]
    clips: ClipSet
    glosses: list[str]


def build_suggestions(run: RunDirectory, unlabeled_count: int, suspect_count: int | None = None) -> Suggestions:
    """Selects clips to label and labels to check.

    Args:
      run: a finished run on keypoints.
      unlabeled_count: the maximum number of unlabelled clips to select.
      suspect_count: the maximum number of labels to check. None selects those whose clip is clearly more similar to
        another gloss.

    Returns:
      The queries, and the data that a page needs to show them.

    Raises:
      SslrError: if a count exceeds `MAX_QUERY_COUNT`, if the run's data has changed, or if no clip is selected.
    """
    for flag, count in (("--count", unlabeled_count), ("--suspects", suspect_count or 0)):
        if count > MAX_QUERY_COUNT:
            raise SslrError(
                f"{flag} is {count:,}, expected at most {MAX_QUERY_COUNT:,}, since the page embeds every clip. "
                "Label in several rounds."
            )
    settings, recognizer = run.read_info().settings, Recognizer.load(run.path)
    recognizer.require_keypoints()
    dataset, partition = run_data.load_run_data(run, "Train again on the data as it is now.")
    references = build_run_references(dataset, partition, settings.data, needs_val=settings.train.selects_on_validation)
    is_fine_tuned = recognizer.model.network.architecture.uses_fine_tuning(settings.init)
    source_model = _load_model_if_available(settings.init.checkpoint) if is_fine_tuned else None
    unlabeled_queries = _select_unlabeled_queries(
        recognizer, source_model, dataset.clips, partition, unlabeled_count, settings.seed
    )
    suspect_queries = _select_suspect_queries(
        settings, recognizer.model, source_model, dataset.clips, partition, suspect_count
    )
    if not unlabeled_queries and not suspect_queries:
        raise SslrError(f"{run.path} has no unlabelled clip and no suspect label. Add clips with an empty label.")
    is_trusted = ~np.isin(partition.labeled_rows, [query.row for query in suspect_queries])
    example_rows = {
        partition.glosses[label]: int(row)
        for row, label in zip(partition.labeled_rows[is_trusted], partition.labels[is_trusted], strict=True)
    }
    return Suggestions(unlabeled_queries, suspect_queries, example_rows, references, dataset.clips, partition.glosses)


def _load_model_if_available(path: str) -> ModelBundle | None:
    try:
        return load_model(path)
    except SslrError:
        return None


def _select_unlabeled_queries(
    recognizer: Recognizer,
    source_model: ModelBundle | None,
    clips: ClipSet,
    partition: Partition,
    max_count: int,
    seed: int,
) -> list[LabelQuery]:
    if not len(partition.unlabeled_rows):
        return []
    rng = np.random.default_rng(seed)
    pool_rows = rng.permutation(partition.unlabeled_rows)[: coreset.MAX_POOL_SIZE]
    labeled_rows = rng.permutation(partition.labeled_rows)[: coreset.MAX_POOL_SIZE]
    rows = np.concatenate([pool_rows, labeled_rows])
    logits, embeddings = recognizer.compute_outputs(clips, rows)
    if source_model:  # its embeddings still separate clips that were trained with the same pseudo-label
        embeddings = np.hstack([embeddings, Recognizer(source_model).compute_outputs(clips, rows).embeddings])
    return [
        LabelQuery(int(pool_rows[index]), recognizer.decoder.rank_glosses(logits[index], _PREDICTIONS_PER_QUERY))
        for index in coreset.select_coreset(embeddings, len(pool_rows), max_count)
    ]


def _derive_fold_settings(run_settings: Settings, source_model: ModelBundle | None) -> Settings:
    """Returns the settings of the models that check labels. They need a cosine head, as the check compares cosines."""
    if not create_architecture(run_settings.model).has_cosine_head:
        return Settings(seed=run_settings.seed)
    if run_settings.init.checkpoint and source_model is None:
        return run_settings.reset("init", *FINE_TUNING_DEFAULTS)
    return run_settings


def _select_suspect_queries(
    run_settings: Settings,
    model: ModelBundle,
    source_model: ModelBundle | None,
    clips: ClipSet,
    partition: Partition,
    max_count: int | None,
) -> list[LabelQuery]:
    settings = _derive_fold_settings(run_settings, source_model)
    network = settings.create_network(len(partition.glosses), model.network.mirror_pairs)
    similarities = label_errors.compute_held_out_similarities(
        network,
        clips,
        partition,
        seed=settings.seed,
        train=settings.train,
        init=settings.init,
        source_model=source_model,
    )
    error_scores = label_errors.compute_label_error_scores(similarities, partition.labels)
    ranked_indices = np.argsort(-error_scores, kind="stable")[: max_count or _MAX_DEFAULT_SUSPECT_COUNT]
    threshold = -np.inf if max_count else _ERROR_SCORE_THRESHOLD
    probabilities = softmax(_COSINE_LOGIT_SCALE * similarities)
    return [
        LabelQuery(
            int(partition.labeled_rows[index]),
            GlossProbability.select_top_k(probabilities[index], partition.glosses, _PREDICTIONS_PER_QUERY),
        )
        for index in ranked_indices[error_scores[ranked_indices] > threshold]
    ]
