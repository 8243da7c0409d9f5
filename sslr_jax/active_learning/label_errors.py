"""Finds labels that are probably wrong, by cross-validation.

A model memorises its training labels, wrong ones included. So each clip is scored by a briefly trained model from whose
training set the clip was held out.
"""

import dataclasses

import numpy as np

from sslr_jax.active_learning.coreset import center_and_normalize
from sslr_jax.data.clip_set import ClipSet
from sslr_jax.data.splits import Partition
from sslr_jax.logs import create_progress_bar
from sslr_jax.network import Network
from sslr_jax.numerics import compute_class_ranks
from sslr_jax.settings import InitSettings, TrainSettings
from sslr_jax.storage.model_file import ModelBundle
from sslr_jax.training.devices import DeviceSteps, replicate_tree
from sslr_jax.training.trainer import Trainer
from sslr_jax.training.warm_start import create_initial_params

_FOLD_COUNT = 3
_FOLD_EFFORT = 0.3  # `train.effort` of each fold's model
_MAX_REFERENCE_CLIPS_PER_GLOSS = 20
_CLIPS_PER_BLOCK = 512


def compute_held_out_similarities(
    network: Network,
    clips: ClipSet,
    partition: Partition,
    *,
    seed: int,
    train: TrainSettings,
    init: InitSettings,
    source_model: ModelBundle | None,
) -> np.ndarray:
    """Computes each labelled clip's similarity to each gloss, under a model that was trained without that clip.

    Args:
      network: the network to train for each fold.
      clips: the clips to which the rows of `partition` refer.
      partition: the labelled rows and their labels.
      seed: the seed of the folds and of training.
      train: the training settings, whose `effort` and `epochs` are replaced.
      init: the initialisation settings.
      source_model: the model that `init.checkpoint` names, or None to train from scratch.

    Returns:
      [labelled clips, glosses]: the cosine similarity to the gloss's nearest other clip, or -1 if it has no other clip.
    """
    rows, labels = partition.labeled_rows, partition.labels
    similarities = np.full((len(rows), len(partition.glosses)), -1, np.float32)
    if len(rows) == len(partition.glosses):
        return similarities
    train = dataclasses.replace(train, effort=_FOLD_EFFORT, epochs=0)
    device_steps = DeviceSteps(network, network.preprocessor.create_batcher(clips), train, frozen=init.frozen)
    random_ranks = compute_class_ranks(labels, -np.random.default_rng(seed).random(len(labels)))
    indices_by_gloss = np.lexsort((random_ranks, labels))
    reference_indices = indices_by_gloss[random_ranks[indices_by_gloss] < _MAX_REFERENCE_CLIPS_PER_GLOSS]
    gloss_offsets = np.searchsorted(labels[reference_indices], np.arange(len(partition.glosses)))
    for fold in create_progress_bar(range(_FOLD_COUNT), "Checking labels", unit="fold"):
        held_out_indices = indices_by_gloss[fold::_FOLD_COUNT]
        fold_partition = dataclasses.replace(
            partition, labeled_rows=np.delete(rows, held_out_indices), labels=np.delete(labels, held_out_indices)
        )
        initial_params = create_initial_params(device_steps, fold_partition, seed, init, source_model).params
        params = Trainer(device_steps, fold_partition, initial_params, seed=seed, train=train).run()
        embeddings = center_and_normalize(device_steps.predict(replicate_tree(params), rows).embeddings)
        for block in np.split(held_out_indices, range(_CLIPS_PER_BLOCK, len(held_out_indices), _CLIPS_PER_BLOCK)):
            is_same_clip = block[:, None] == reference_indices[None]
            cosines = np.where(is_same_clip, -1, embeddings[block] @ embeddings[reference_indices].T)
            similarities[block] = np.maximum.reduceat(cosines, gloss_offsets, 1)
    return similarities


def compute_label_error_scores(similarities: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Computes the margin by which each clip is more similar to another gloss than to the gloss of its label.

    Args:
      similarities: [clips, glosses], from `compute_held_out_similarities`.
      labels: [clips], each an index into the glosses.

    Returns:
      [clips]. The score of a gloss's only clip is -inf.
    """
    label_similarities = similarities[np.arange(len(labels)), labels]
    highest, second_highest = -np.partition(-similarities, 1, 1)[:, :2].T
    other_similarities = np.where(label_similarities == highest, second_highest, highest)
    return np.where(np.bincount(labels)[labels] > 1, other_similarities - label_similarities, -np.inf)
