"""The parts for a training loop of one's own: a dataset as arrays, the preprocessing function, and the Flax module."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import flax.linen as nn
import jax
import numpy as np

from sslr_jax.config.resolved import Settings
from sslr_jax.data.batches import ClipBatch
from sslr_jax.errors import check_number, check_type
from sslr_jax.inference.recognizer import Recognizer
from sslr_jax.preprocessing.base import Features
from sslr_jax.rng import Rng
from sslr_jax.ssl.base import NO_LABEL
from sslr_jax.storage import run_data
from sslr_jax.training.job import TrainingJob

_SETTINGS_REMEDY = "Make them with load_settings."


class SplitArrays(NamedTuple):
    """The clips of one split.

    Attributes:
      clips: a tree of arrays with a leading axis of clips, which the preprocessing function takes.
      labels: int32 [clips], indices into the glosses; -1 for no label, or for a gloss that training lacks.
      names: [clips], the path of each clip.
    """

    clips: ClipBatch
    labels: np.ndarray
    names: np.ndarray

    def take_rows(self, rows: np.ndarray | slice) -> SplitArrays:
        """Returns the clips with the indices `rows`, as a batch."""
        return jax.tree.map(lambda array: array[rows], self)


class DatasetArrays(NamedTuple):
    """A dataset in memory, split as `train` would split it. `unlabeled` has no label, not even a hidden one."""

    glosses: list[str]
    labeled: SplitArrays
    unlabeled: SplitArrays
    val: SplitArrays
    test: SplitArrays


def load_arrays(settings: Settings) -> DatasetArrays:
    """Loads the dataset that `settings` name into memory, with each clip cut to its sign and padded to one length.

    Raises:
      SslrError: if the data cannot be read or split.
    """
    check_type("settings", settings, Settings, _SETTINGS_REMEDY)
    job = TrainingJob(run_data.resolve_paths(settings))
    dataset, partition = job.dataset, job.partition
    batcher = settings.create_preprocessor().create_batcher(dataset.clips)
    padded_length = batcher.get_bucket_length(np.arange(len(dataset)))
    labels = dataset.encode_labels(partition.glosses).astype(np.int32)
    labels[partition.unlabeled_rows] = NO_LABEL
    splits = (
        SplitArrays(batcher.gather_batch(rows, padded_length), labels[rows], dataset.name[rows])
        for rows in (partition.labeled_rows, partition.unlabeled_rows, partition.val_rows, partition.test_rows)
    )
    return DatasetArrays(partition.glosses, *splits)


def create_preprocess_fn(model: Settings | Recognizer) -> Callable[..., tuple[Features, jax.Array]]:
    """Returns the pure, jitted function from clips to the inputs of a model's Flax module.

    The function takes `clips`, as `SplitArrays` holds them, and optionally `rng`, an `Rng` of uint32 seeds [clips], to
    augment them. It returns the module's `features` and `frame_mask`. It turns no clip into a non-sign, so every label
    stays true.

    Args:
      model: the settings of a new model, or a loaded one.
    """
    check_type("model", model, (Settings, Recognizer), "Give the result of load_settings or of Recognizer.load.")
    network = model.create_network(0) if isinstance(model, Settings) else model.model.network
    input_settings = dataclasses.replace(network.preprocessor.settings, non_signs=0.0)
    preprocessor = dataclasses.replace(network.preprocessor, settings=input_settings)

    @jax.jit
    def preprocess_clips(clips: ClipBatch, rng: Rng | None = None) -> tuple[Features, jax.Array]:
        views, frame_mask = jax.vmap(preprocessor.preprocess)(clips, rng)
        return network.adapt_features(views[0]), frame_mask

    return preprocess_clips


def create_module(settings: Settings, class_count: int) -> nn.Module:
    """Returns the Flax module of the model that `settings` describe, for `class_count` classes.

    `Architecture.build_module` describes its arguments and results.
    """
    check_type("settings", settings, Settings, _SETTINGS_REMEDY)
    check_number("class_count", class_count, 1, np.inf, "Give the number of glosses.", require_integer=True)
    return settings.create_network(class_count).build_module()
