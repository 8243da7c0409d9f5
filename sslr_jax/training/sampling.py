"""Which clips each step of a cycle trains on. They follow from the seed, cycle and step, so a run resumes exactly."""

import math
from typing import NamedTuple

import numpy as np

from sslr_jax.data.batches import Batcher
from sslr_jax.settings import SslSettings, TrainSettings


class LabeledRows(NamedTuple):
    """The `rows` of a batcher and their `labels`, both int [clips]."""

    rows: np.ndarray
    labels: np.ndarray


class Sampler:
    """The batches of one cycle.

    Attributes:
      uses_epochs: whether the cycle's length is set in epochs, in which each clip occurs exactly once.
      step_count: the length of the cycle.
      steps_per_epoch: the number of steps between two shuffles.
    """

    def __init__(
        self,
        batcher: Batcher,
        labeled: LabeledRows,
        pool: LabeledRows,
        *,
        seed: int,
        cycle: int,
        train: TrainSettings,
        ssl: SslSettings,
    ) -> None:
        """`labeled` has the true labels, and `pool` the unlabelled clips to train on, with any pseudo-labels."""
        self._batcher, self._batch_size, self._cycle_key = batcher, train.batch_size, (seed, cycle)
        self.uses_epochs = bool(ssl.epochs if cycle else train.epochs)
        clip_count, class_count = len(labeled.rows) + len(pool.rows), len(set(labeled.labels))
        self.step_count = count_cycle_steps(train, ssl, cycle, clip_count, class_count)
        examples = np.stack(labeled, 1)
        if cycle and not self.uses_epochs and len(examples):  # so that pseudo-labels cannot outweigh true labels
            target_count = len(pool.rows) * ssl.labeled_share / (1 - ssl.labeled_share)
            examples = np.tile(examples, (max(1, round(target_count / len(examples))), 1))
        examples = np.concatenate([examples, np.stack(pool, 1)])
        if self.uses_epochs:
            self.steps_per_epoch = math.ceil(len(examples) / train.batch_size)
        else:  # a tiny set fills its batches with several augmentations of each clip
            examples = np.tile(examples, (math.ceil(train.min_epoch_batches * train.batch_size / len(examples)), 1))
            self.steps_per_epoch = len(examples) // train.batch_size
        self._rows, self._labels = examples.T
        self._epoch = -1

    def sample_batch(self, step: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Returns the rows and labels of `step`, both int [clips], and a uint32 seed for each slot of the batch."""
        epoch, batch_index = divmod(step, self.steps_per_epoch)
        if epoch != self._epoch:
            rng = np.random.default_rng([*self._cycle_key, epoch])
            order = rng.permutation(len(self._rows))[: self.steps_per_epoch * self._batch_size]
            batches = self._batcher.shuffle_into_batches(self._rows[order], self._batch_size, rng)
            self._batches = [order[indices] for indices in batches]
            self._seeds = rng.integers(2**32, size=(self.steps_per_epoch, self._batch_size), dtype=np.uint32)
            self._epoch = epoch
        indices = self._batches[batch_index]
        return self._rows[indices], self._labels[indices], self._seeds[batch_index]


def count_cycle_steps(train: TrainSettings, ssl: SslSettings, cycle: int, clip_count: int, class_count: int) -> int:
    """Returns the steps of a `cycle` on `clip_count` clips of `class_count` classes. Cycle 0 is the supervised one."""
    section = ssl if cycle else train
    if section.epochs:
        return section.epochs * math.ceil(clip_count / train.batch_size)
    if section.steps:
        return section.steps
    exposure: float = section.exposure
    if not cycle:
        if train.exposure_per_label and class_count:
            exposure = max(1, min(exposure, train.exposure_per_label * clip_count // class_count))
        exposure *= train.effort
    return math.ceil(exposure * clip_count**0.5 / train.batch_size)
